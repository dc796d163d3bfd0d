"""A value while a program is being made: in a buffer, in a variable, or still only a function of its index."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from graphlang.dims import Atom, Cond, Dim, Facts, Symbol
from graphlang.ir.node import Node, Region
from graphlang_runtime.dtypes import DType
from graphlang_runtime.expr import Expr
from graphlang_runtime.program import Block

if TYPE_CHECKING:
    from graphlang.fuse.sites import Site


@dataclass(eq=False)
class Scope:
    """A region whose statements are being written. `pending` holds the values that it will use again."""

    region: Region
    parent: Scope | None
    facts: Facts
    variables: ChainMap[Atom, Expr]
    overflows: ChainMap[Atom, Expr]  # for each compound atom among the variables, whether computing it overflowed
    checked: ChainMap[Dim | Cond, None]  # sizes known not to overflow
    block: Block = field(default_factory=Block)
    is_loop: bool = False
    counter: Symbol | None = None
    pending: dict[Node, Tensor] = field(default_factory=dict)

    def child(self, region: Region, is_loop: bool) -> Scope:
        known = self.variables.new_child(), self.overflows.new_child(), self.checked.new_child()
        return Scope(region, self, self.facts.assume(region.assumes), *known, is_loop=is_loop)


@dataclass(eq=False)
class Tensor:
    """Lazy until it has a `buffer` or a `value`. `owner` is the map loop whose body it belongs to, if any."""

    node: Node
    dims: tuple[Dim, ...]
    scope: Scope
    element: Callable[[Site, tuple[Dim, ...]], Expr] | None = None
    inputs: list[Tensor] = field(default_factory=list)
    own_cost: int = 0
    own_size: int = 1
    buffer: Expr | None = None
    value: Expr | None = None
    size: Dim | None = None  # that the value stands for, if it is known to
    owner: Tensor | None = None
    users: int = 0  # the nodes that take it, and the region if it is yielded

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def is_lazy(self) -> bool:
        return self.buffer is None and self.value is None

    @property
    def axes(self) -> int:
        """How many dims are not the constant 1."""
        return sum(extent != 1 for extent in self.dims)

    def closure(self, skip: Iterable[Tensor] = ()) -> list[Tensor]:
        """Itself, what would be fused into it, and the stored values that those read."""
        found, seen = [self], {self, *skip}
        for tensor in found:
            for source in tensor.inputs if tensor.is_lazy else ():
                if source not in seen:
                    seen.add(source)
                    found.append(source)
        return found

    @property
    def cost(self) -> int:
        return sum(tensor.own_cost for tensor in self.closure() if tensor.is_lazy)

    def holds_all_uses_of(self, source: Tensor) -> bool:
        """Whether nothing else needs `source`, or what is computed from it on the way here."""
        lazy = [tensor for tensor in self.closure() if tensor.is_lazy]
        between = (tensor for tensor in lazy[1:] if source in tensor.closure())
        return all(sum(tensor in user.inputs for user in lazy) >= tensor.users for tensor in between)

    def reads(self, buffer: Expr, skip: Iterable[Tensor] = ()) -> bool:
        return any(tensor.buffer is buffer for tensor in self.closure(skip))


def is_single(node: Node) -> bool:
    """Whether its one element is kept in a variable."""
    return all(extent == 1 for extent in node.dims)
