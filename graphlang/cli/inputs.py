"""The options that give a graph its inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from graphlang.cli import arrays, completion
from graphlang.cli.options import pairs, sampling_options

if TYPE_CHECKING:
    from graphlang.ir.graph import Graph


class Inputs(NamedTuple):
    given: dict[str, str]
    bundles: tuple[Path, ...]
    random: bool
    dims: dict[str, int]
    seed: int

    def read(self) -> dict[str, Any]:
        """Those that are given."""
        values = {name: value for path in self.bundles for name, value in arrays.read_bundle(path).items()}
        return values | {name: arrays.read_value(name, text) for name, text in self.given.items()}

    def of(self, graph: Graph) -> dict[str, Any]:
        """Those that are given, and with --random the others too."""
        from graphlang.examples import random_inputs

        return random_inputs(graph, self.read(), self.dims, self.seed) if self.random else self.read()


def with_inputs(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command these options as one argument, `inputs`."""

    @click.option(
        "-i",
        "--input",
        "given",
        multiple=True,
        metavar="NAME=VALUE",
        callback=pairs,
        help="An input: JSON, or a .npy or .json file.",
    )
    @click.option(
        "--inputs",
        "bundles",
        multiple=True,
        type=click.Path(path_type=Path),
        shell_complete=completion.files(".npz", ".safetensors", ".json"),
        help="Inputs from a .npz, .safetensors or .json file.",
    )
    @click.option("--random", is_flag=True, help="Make up the inputs that are not given.")
    @sampling_options("--random")
    @functools.wraps(command)
    def gathering(*arguments: Any, **options: Any) -> None:
        inputs = Inputs(*map(options.pop, Inputs._fields))
        if inputs.dims and not inputs.random:
            raise click.UsageError("--dim gives a size for --random")
        command(*arguments, inputs=inputs, **options)

    return gathering
