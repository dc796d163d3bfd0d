"""What an importer builds on: inputs, constants and the finished graph.

Importers call our ops as the front end does, so shapes are inferred once.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphlang.dims import I64_MAX, Dim, Symbol
from graphlang.errors import CompileError
from graphlang.ir.builder import Builder
from graphlang.ir.graph import Graph
from graphlang.ir.names import distinct
from graphlang.ir.node import Node, Region
from graphlang.ir.prune import prune
from graphlang.ir.types import TensorType
from graphlang.ops.elementwise import complex_
from graphlang.ops.table import Value
from graphlang.ops.values import constant, tensor
from graphlang.ops.weights import loaded
from graphlang.weights import Weights
from graphlang_grammar import Source
from graphlang_runtime.dtypes import DType

MAX_WRITTEN = 64  # elements of a constant that stands in the source; a larger one goes to the weights file


class Importer:
    """`source` is the model's text, or a listing of it, which spans point into."""

    def __init__(self, source: Source) -> None:
        self.source, self.b = source, Builder(text_length=len(source.text))
        self.weights_file = Path(source.name).with_suffix(".safetensors").name
        self.weight_names = {"", "__metadata__"}  # the format keeps the second for itself

    def input(self, name: str, dtype: DType, dims: Sequence[Dim]) -> Node:
        is_size = dtype.is_integer and not dims
        binds = [(Symbol(name, dtype.limits[0], min(dtype.limits[1], I64_MAX)), None)] if is_size else []
        return self.b.parameter(TensorType(dtype, tuple(dims)), name, binds)

    def constant(self, array: NDArray[Any], dtype: DType, name: str) -> Node:
        if array.size <= MAX_WRITTEN:
            return constant(self.b, np.array(array, order="C"), dtype)
        if dtype.kind == "c":  # safetensors has no c128
            parts = (self.constant(getattr(array, part), dtype.real, f"{name}.{part}") for part in ("real", "imag"))
            return complex_(self.b, *parts)
        name = distinct(re.sub(r"[^\w./-]", "_", name), self.weight_names)
        return loaded(self.b, Weights.held(np.ascontiguousarray(array), dtype, self.weights_file, name))

    @contextmanager
    def body(self, inputs: Sequence[Node]) -> Iterator[Region]:
        """Build the model inside, and end with `finish`."""
        try:
            with self.b.region(inputs, conditional=False) as region:
                yield region
        except RecursionError:
            raise self.b.error("this is nested too deeply") from None

    def finish(self, outputs: Sequence[Value], names: Sequence[str]) -> Graph:
        b = self.b
        if not outputs:
            raise CompileError(f"{self.source.name} has no outputs")
        with b.operation():
            b.current.yields = [tensor(b, value, "an output") for value in outputs]
        graph = Graph("main", _sink_constants(prune(b.current)), list(names), None, ())
        assert graph.entry  # dims that cannot be solved are an error now, and not at the first call
        graph.origin = self.source, str(graph), tuple(node.name for node in graph.inputs), tuple(names)
        return graph


def _sink_constants(region: Region) -> Region:
    """A model lists its weights first. In source, each reads best beside its first use."""
    waiting = {node for node in region.nodes if node.op.name in ("load", "constant") and not node.requires}
    ordered = [[*(arg for arg in node.inputs if arg in waiting), node] for node in region.nodes if node not in waiting]
    ordered.append([node for node in region.yields if node in waiting])
    return replace(region, nodes=list(dict.fromkeys(node for group in ordered for node in group)))


def refuse(path: Path, unsupported: Sequence[str]) -> None:
    """One error for all the ops and types that we cannot run."""
    if unsupported:
        raise CompileError(f"{path} uses what is not supported: {', '.join(sorted(set(unsupported)))}")
