"""Nodes and regions. A region is an ordered list: a check stands before the nodes that rely on it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from graphlang.dims import TRUE, Cond, Dim, Symbol
from graphlang.errors import Failure, GraphError, RunError, verbatim
from graphlang.ir.types import TensorType
from graphlang_grammar import Span
from graphlang_runtime.dtypes import BOOL, DType

OVERFLOW = "a size here does not fit in 64 bits"
OUT_OF_MEMORY = "there is not enough memory for"


class Op:
    """What the IR needs to know of an op. `graphlang.ops` adds its type rule and its meanings."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.defaults: dict[str, Any] = {}  # operands that are printed by keyword, and only if they differ
        self.infix: str | None = None
        self.promoted: tuple[str, ...] = ()  # operands that share a dtype, so that a literal among them needs none
        self.is_check = False  # kept although nothing uses it
        self.is_composite = False  # means what its one region does
        self.teaches: Callable[..., Cond] | None = None  # what holds after the node, from the node and its operands

    def __repr__(self) -> str:
        return self.name


PARAMETER = Op("parameter")  # an input, a carried value, or a result of a loop or branch
SUBSCRIPT = Op("subscript")  # never a node; the source of requirements that indexing makes
FOR, WHILE, IF = Op("for"), Op("while"), Op("if")


class Requirement(NamedTuple):
    """A fact about sizes that an op needs and that was not proved."""

    cond: Cond
    message: str
    span: Span | None
    op: Op | None = None  # the op that needs it, which may be one that left only other nodes

    def failure(self, kind: type[GraphError] = RunError) -> tuple[Failure, list[Symbol]]:
        """The error for a run that breaks it, and the symbols whose values it shows."""
        symbols = sorted(self.cond.symbols, key=lambda symbol: symbol.name)
        values = ", ".join(f"{verbatim(symbol.name)} = {{}}" for symbol in symbols)
        detail = f": requires {verbatim(str(self.cond))}, but {values}" if symbols else ""
        return Failure(verbatim(self.message) + detail, self.span, kind), symbols

    def error(self, values: Mapping[Symbol, int], kind: type[GraphError] = RunError) -> GraphError:
        failure, shown = self.failure(kind)
        return failure.error([values[symbol] for symbol in shown])


@dataclass(eq=False)
class Node:
    """Never changed once built, except that the source may give it a `name`.

    An operand is a Node, a Dim, a Cond, a plain value, or a tuple of those.
    `binds` lists the symbols that get their value here: the size of an axis, or for None the node's one element.
    `requires` is checked before the node is computed. Rewriting writes it out as `require` statements.
    A loop or branch has no value of its own; its `results` have.
    `calls` has the operands of each macro or graph whose call gave this node. Patterns take them as hints.
    """

    op: Op
    operands: dict[str, Any]
    type: TensorType
    span: Span | None
    requires: tuple[Requirement, ...] = ()
    regions: tuple[Region, ...] = ()
    results: tuple[Node, ...] = ()
    binds: tuple[tuple[Symbol, int | None], ...] = ()
    name: str | None = None
    is_promotion: bool = False  # a cast that the source does not spell out
    calls: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<{self.name or self.op.name}: {self.type}>"

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def dims(self) -> tuple[Dim, ...]:
        return self.type.dims

    @property
    def rank(self) -> int:
        return len(self.type.dims)

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.type.shape

    @cached_property
    def args(self) -> list[Node]:
        return [leaf for leaf in leaves(self.operands) if isinstance(leaf, Node)]

    @cached_property
    def sizes(self) -> list[Dim | Cond]:
        """Every size expression in the node itself."""
        found = [leaf for leaf in leaves(self.operands) if isinstance(leaf, Dim | Cond)]
        return [*found, *self.dims, *(requirement.cond for requirement in self.requires)]

    @cached_property
    def inputs(self) -> list[Node]:
        """The arguments, and the outer nodes that its regions use."""
        return list(dict.fromkeys([*self.args, *(node for region in self.regions for node in region.captures)]))

    @property
    def carried(self) -> list[Node]:
        """A loop's carried values, as its body sees them."""
        return self.regions[0].parameters[self.op is FOR :]

    @property
    def lesson(self) -> Cond:
        return self.op.teaches(self, **self.operands) if self.op.teaches else TRUE


NO_VALUE = TensorType(BOOL, ())


@dataclass(eq=False)
class Region:
    """`assumes` holds inside: a counter's range, a branch's condition, or a graph's `where` clause.

    A `for` has its counter and then the carried values as parameters, and yields the next carried values.
    A `while` has only carried values, the first of which is its condition.
    """

    parameters: list[Node] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    yields: list[Node] = field(default_factory=list)
    assumes: Cond = TRUE

    @cached_property
    def captures(self) -> dict[Node, None]:
        """The outer nodes that it uses, as an ordered set."""
        own = {*self.parameters, *self.nodes, *(result for node in self.nodes for result in node.results)}
        used = [*(arg for node in self.nodes for arg in node.inputs), *self.yields]
        return {node: None for node in used if node not in own}

    @cached_property
    def last_use(self) -> dict[Node, int]:
        """The position of each value's last user. The yields come after every node."""
        positions = {arg: position for position, node in enumerate(self.nodes) for arg in node.inputs}
        return positions | dict.fromkeys(self.yields, len(self.nodes))

    def bound_symbols(self) -> set[Symbol]:
        """Those that get their value here, and not in an inner region."""
        owners = [*self.parameters, *(owner for node in self.nodes for owner in (node, *node.results))]
        return {symbol for owner in owners for symbol, _ in owner.binds}

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()


def note_call(name: str, operands: dict[str, Any], result: Any) -> None:
    """Adds a call to the `calls` of each node that it made."""
    for node in leaves(result):
        is_new = isinstance(node, Node) and node.op.name not in (name, "scalar") and name not in node.calls
        if is_new and all(node is not operand for operand in leaves(operands)):
            node.calls = node.calls | {name: operands}


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (dict, tuple, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {name: map_leaves(item, change) for name, item in value.items()}
    return tuple([map_leaves(item, change) for item in value]) if isinstance(value, (tuple, list)) else change(value)
