"""The table of ONNX's ops. One that is not here is expanded from its schema, if ONNX defines it as a function.

An entry is a function marked `@op`, or a graph in `ops.graph`. It takes the node's inputs in order, with None for one
that is left out, and its attributes by name. So `axes` is one parameter, whether the opset makes it an input or an
attribute. A parameter named `outputs` gets the number of the node's outputs.
"""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import NamedTuple

import onnx
from onnx.defs import OpSchema

from graphlang.frontend.expressions import Function
from graphlang.importers.building import written_ops
from graphlang.importers.onnx.broadcasting import broadcast, onto
from graphlang.importers.onnx.tensors import dtype_of
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ops.arguments import axis_of
from graphlang.ops.table import F, Value

OLDEST = 7  # before it, broadcasting was by attributes
WRITTEN_SINCE = {"OneHot": 11}  # the graphs in ops.graph whose op meant something else before


class Entry(NamedTuple):
    build: Function
    keywords: Collection[str]
    since: int = OLDEST  # the first opset in which the op means this


TABLE: dict[str, list[Entry]] = {}


def op(*names: str, since: int = OLDEST) -> Callable[[F], F]:
    def register(build: F) -> F:
        for name in names:
            TABLE.setdefault(name, []).append(Entry(build, inspect.signature(build).parameters, since))
        return build

    return register


def _known(b: Builder, holds: Value, rule: str) -> None:
    if holds is not True:
        raise b.error(rule)


def _axes_from(b: Builder, x: Node, axis: int) -> list[int]:
    return list(range(axis_of(b, axis, x.rank), x.rank))


# What `ops.graph` may call beside our ops.
EXTRAS: dict[str, Function] = {
    "broadcast": broadcast,
    "onto": onto,
    "dtype_of": dtype_of,
    "known": _known,
    "axes_from": _axes_from,
}


@functools.cache
def _written() -> dict[str, list[Entry]]:
    return {
        name: [Entry(graph, [parameter.items[0] for parameter in graph.written], WRITTEN_SINCE.get(name, OLDEST))]
        for name, graph in written_ops("graphlang.importers.onnx", EXTRAS).items()
    }


def lookup(schema: OpSchema) -> Entry | None:
    """The newest entry that covers this version of the op."""
    entries = [] if schema.domain else TABLE.get(schema.name) or _written().get(schema.name, [])
    fitting = [entry for entry in entries if schema.since_version >= _version_at(schema.name, entry.since)]
    return max(fitting, key=lambda entry: entry.since, default=None)


@functools.cache
def _version_at(name: str, opset: int) -> int:
    return onnx.defs.get_schema(name, opset).since_version if onnx.defs.has(name, opset) else 0
