"""The command that shows where the time goes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from graphlang.api import Origin
from graphlang.cli.inputs import Inputs, with_inputs
from graphlang.cli.options import main, with_origin

if TYPE_CHECKING:
    from graphlang.profiling import Part, Profile

LINE_WIDTH = 110


@main.command()
@with_origin
@with_inputs
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def profile(origin: Origin, inputs: Inputs, as_json: bool) -> None:
    """Print the time and bytes of each kernel, slowest first, with the source lines fused into it."""
    from graphlang import profiling

    graph = origin.build()
    found = profiling.profile(graph, inputs.of(graph))
    click.echo(_as_json(found) if as_json else "\n".join(_as_text(found)))


def _gb_per_second(part: Part) -> float:
    return (part.bytes_read + part.bytes_written) / max(part.seconds * 1e9, 1)


def _as_json(found: Profile) -> str:
    kernels = [
        part._asdict()
        | {"lines": [line._asdict() for line in part.lines], "share": part.seconds / found.seconds}
        | {"gb_per_second": _gb_per_second(part)}
        for part in found.parts
    ]
    return json.dumps({"runs": found.runs, "seconds": found.seconds, "kernels": kernels})


def _scaled(amount: float, *units: str) -> str:
    """Three digits, in the largest unit that fits. Each is a thousand of the one before."""
    while amount >= 999.5 and len(units) > 1:
        amount, units = amount / 1000, units[1:]
    return f"{amount:.3g} {units[0]}" if amount < 999.5 else f"{amount:.0f} {units[0]}"


def _as_text(found: Profile) -> Iterator[str]:
    width = max(map(len, ["host code", *(part.name for part in found.parts)]))

    def row(name: str, *cells: object) -> str:
        return name.ljust(width) + "".join(f" {cell:>9}" for cell in cells)

    def taken(seconds: float) -> tuple[str, str]:
        return _scaled(seconds * 1e9, "ns", "µs", "ms", "s"), f"{seconds / found.seconds:.1%}"

    yield row("", "calls", "time", "share", "read", "written", "GB/s")
    for part in found.parts:
        moved = (_scaled(count, "B", "kB", "MB", "GB") for count in (part.bytes_read, part.bytes_written))
        rate = f"{_gb_per_second(part):.1f}"
        yield click.style(row(part.name, part.calls, *taken(part.seconds), *moved, rate), bold=True)
        for _, number, text in part.lines:
            yield f"{number:6} | {text if len(text) <= LINE_WIDTH else text[: LINE_WIDTH - 3] + '...'}"
    yield row("host code", "", *taken(max(0, found.seconds - sum(part.seconds for part in found.parts))))
    yield row("total", "", *taken(found.seconds)) + f"   medians of {found.runs} runs"
