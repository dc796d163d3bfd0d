"""Where the time of a compiled graph goes."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from graphlang import api
from graphlang.compiled import Artifact, Compiled
from graphlang.fuse.buffers import Work
from graphlang.inputs import match_arguments
from graphlang.ir.graph import Graph
from graphlang.ir.node import PARAMETER
from graphlang.view.kernels import with_titles
from graphlang_runtime import program as p
from graphlang_runtime.cpu import clocks
from graphlang_runtime.device import find

WARM_UP_SECONDS = 0.05
SECONDS = 0.5
LEAST_RUNS, MOST_RUNS = 3, 1000


class Line(NamedTuple):
    file: str
    line: int
    text: str


class Part(NamedTuple):
    """A kernel or the like. The figures are for one run of the graph, over all its `calls`."""

    name: str
    calls: int
    seconds: float
    bytes_read: int
    bytes_written: int
    lines: list[Line]


class Profile(NamedTuple):
    """The parts that ran, slowest first. The rest of `seconds` is the call, checks on sizes, and allocation."""

    runs: int
    seconds: float
    parts: list[Part]


def profile(graph: Graph, inputs: Mapping[str, Any]) -> Profile:
    """Medians over runs on the CPU, of a build that reads a clock around each part."""
    cpu, specs, fused = find("cpu"), api.input_specs(graph), api.lower(graph)
    arrays = [cpu.place(x, spec.dtype.numpy) for x, spec in zip(match_arguments(specs, (), dict(inputs), cpu), specs)]
    program, timed = clocks.with_clocks(fused.program)
    names = [*graph.output_names, "figures"]
    function = Compiled(Artifact("cpu", cpu.build(program), specs, names, fused.failures, fused.constants, []))
    _runs(function, arrays, WARM_UP_SECONDS, 1)
    totals, figures = map(np.array, zip(*_runs(function, arrays, SECONDS, LEAST_RUNS)))
    rest = np.median(totals - figures[:, :, 1].sum(axis=1))
    work = {id(item.statement): item for item in fused.work}
    titles = _titles(fused.program, work)
    parts = [
        Part(titles.get(id(statement), "loop"), calls, nanoseconds / 1e9, read, written, _lines(statement, work))
        for statement, (calls, nanoseconds, read, written) in zip(timed, np.median(figures, 0).astype(int).tolist())
        if calls
    ]
    parts.sort(key=lambda part: -part.seconds)
    return Profile(len(totals), float(rest) / 1e9 + sum(part.seconds for part in parts), parts)


def _runs(function: Compiled, arrays: list[Any], seconds: float, least: int) -> list[tuple[int, Any]]:
    """The nanoseconds and the figures of each."""
    runs: list[tuple[int, Any]] = []
    end = time.perf_counter() + seconds
    while len(runs) < least or (len(runs) < MOST_RUNS and time.perf_counter() < end):
        start = time.perf_counter_ns()
        figures = function(*arrays)[-1]
        runs.append((time.perf_counter_ns() - start, figures.reshape(-1, len(clocks.FIGURES)).copy()))
    return runs


def _titles(program: p.Program, work: Mapping[int, Work]) -> dict[int, str]:
    """By the `id` of a statement."""
    ordered = (work[id(statement)] for statement in p.statements(program.body) if id(statement) in work)
    return {
        id(statement): f"{title} ({statement.name})" if isinstance(statement, p.Step) else title
        for title, (statement, _) in with_titles(ordered)
    }


def _lines(statement: p.Statement, work: Mapping[int, Work]) -> list[Line]:
    items = [work[id(inner)] for inner in p.statements([statement]) if id(inner) in work]
    spans = {node.span for item in items for node in item.nodes if node.span and node.op is not PARAMETER}
    places = sorted({(span.source, span.line) for span in spans})
    return [Line(source.name, line, source.text.split("\n")[line - 1].strip()) for source, line in places]
