"""Small ways of adding nodes that both importers need."""

from collections.abc import Callable, Mapping, Sequence
from importlib import resources

from graphlang.dims import Cond, plain
from graphlang.errors import CompileError
from graphlang.frontend.expressions import Function
from graphlang.frontend.module import Helper, parse_items
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ops import OPS
from graphlang.ops.checks import require
from graphlang.ops.control import Values, branch
from graphlang.ops.known import map_elements
from graphlang.ops.table import Array
from graphlang.ops.values import astype
from graphlang_grammar import Source
from graphlang_runtime.dtypes import DType


def written_ops(package: str, extras: Mapping[str, Function]) -> dict[str, Helper]:
    """The graphs in an importer's `ops.graph`, which may call `extras` too. Their nodes get the caller's place."""
    text = resources.files(package).joinpath("ops.graph").read_text(encoding="utf-8")
    functions: dict[str, Function] = {**OPS, **extras}
    helpers = (Helper(syntax, functions, pinned=True) for syntax in parse_items(Source("ops.graph", text)))
    graphs = {helper.name: helper for helper in helpers}
    functions.update(graphs)
    return graphs


def need(b: Builder, cond: Cond, message: str) -> None:
    """A requirement that the nodes after it may rely on."""
    if b.is_impossible(cond):
        raise b.error(message)
    require(b, cond, message)


def choose(b: Builder, cond: Cond | Node, then: Callable[[], Values], otherwise: Callable[[], Values]) -> Values:
    """A branch, or only the side that is known to be taken."""
    if isinstance(cond, Cond) and (known := b.facts.decide(cond).constant) is not None:
        return then() if known else otherwise()
    results = branch(b, cond, [then, otherwise])
    for result in results.values():
        if isinstance(result, CompileError):
            raise result
    return results


def named(values: Sequence[Node], stem: str = "v") -> Values:
    """Values as a loop or a branch carries them."""
    return {f"{stem}{k}": value for k, value in enumerate(values)}


def sizes_as_tensor(b: Builder, elements: Array, dtype: DType) -> Node:
    """An array of Dims or Conds. If they are all constant, so is the tensor."""
    return astype(b, map_elements(plain, elements).tolist(), dtype)
