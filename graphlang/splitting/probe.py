"""Finds what one element of an op's result depends on, by running the op's own `element` function on symbols.

An element of row b may read only row b of split values, and nothing that it computes may mention b or B. Then it is
the same whichever block the row is in. An op therefore needs no rule here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphlang.dims import ONE, Cond, Dim, Substitution, dim
from graphlang.ir.node import Node, map_leaves
from graphlang.ops import elementwise as each
from graphlang.ops.table import Definition, Index, Shape
from graphlang.ops.values import scalar
from graphlang.splitting.kinds import ACROSS, POSITION, UNFINISHED, Context, Partial, Refusal, Rows, Shared
from graphlang_runtime.dtypes import BOOL, I64, DType
from graphlang_runtime.expr import Expr, const, var, when

MAX_INLINED = 200  # refused values that one element may look through
COMBINERS = {  # for a reduction over the split dim, what joins the blocks' results
    "sum": each.add,
    "matmul": each.add,
    "prod": each.multiply,
    "max": each.maximum,
    "min": each.minimum,
    "any": each.bitwise_or,
    "all": each.bitwise_and,
}


class _Tensor(NamedTuple):
    node: Node
    dtype: DType
    dims: Shape


@dataclass
class Findings:
    """`outer` is the layout to try if the element reduces over the split dim; with None it may not."""

    outer: Dim | None = None
    varying: dict[Expr, Dim | Cond] = field(default_factory=dict)  # the variables that stand for b or B
    partial: Expr | None = None  # the result of that reduction
    inlined: int = 0


class Probe:
    """A Site that computes nothing. A read gives a new variable, or raises a Refusal."""

    def __init__(self, context: Context, found: Findings) -> None:
        self.context, self.facts, self.found = context, context.facts, found

    def element(self, node: Node, index: Sequence[Dim]) -> Expr:
        if not isinstance(node.op, Definition) or not node.op.element_at:
            raise Refusal(f"{node.op} is not known to keep its rows apart here")
        simplify = Substitution(self.context.positions, self.facts)

        def operand(leaf: Any) -> Any:
            if isinstance(leaf, Node):
                return _Tensor(leaf, leaf.dtype, tuple(map(simplify, leaf.dims)))
            return simplify(leaf) if isinstance(leaf, Dim | Cond) else leaf

        return node.op.element_at(self, operand(node), tuple(index), **map_leaves(node.operands, operand))

    def steady(self, value: Expr) -> Expr:
        if value.free & self.found.varying.keys():
            raise Refusal(POSITION)
        return value

    def as_size(self, value: Expr) -> Dim | None:
        """An i64 that is only a position, as the indices that `arange` gives are."""
        if value.op == "select" and value.args[0].op == "lt":  # a negative index counts from the end
            left, right = map(self.as_size, value.args[0].args)
            holds = None if left is None or right is None else self.facts.decide(left < right).constant
            return None if holds is None else self.as_size(value.args[1 if holds else 2])
        size = dim(value.value) if value.op == "const" and value.dtype is I64 else self.found.varying.get(value)
        return size if isinstance(size, Dim) else None

    def read(self, tensor: Any, index: Sequence[Dim]) -> Expr:
        context, kind, others = self.context, self.context.kinds[tensor.node], list(index)
        if isinstance(kind, Refusal):
            self.found.inlined += 1
            if self.found.inlined > MAX_INLINED:
                raise kind
            return self.element(tensor.node, index)
        if tensor.node.op is scalar and kind is Shared.SAME:
            return self.element(tensor.node, index)
        if isinstance(kind, Rows):
            if not context.is_own(others.pop(kind.axis), ONE, tensor.dims[kind.axis], kind.outer):
                raise Refusal(ACROSS)
        elif kind is not Shared.SAME:
            raise Refusal(UNFINISHED)
        if context.varies(*others):
            raise Refusal(POSITION)
        return var("element", tensor.dtype)

    def expr(self, value: Dim | Cond) -> Expr:
        dtype = I64 if isinstance(value, Dim) else BOOL
        if value.constant is not None:
            return const(value.constant, dtype)
        variable = var("size", dtype)
        if self.context.varies(value):
            self.found.varying[variable] = value
        return variable

    def branch(self, cond: Cond, then: Callable[[Any], Expr], otherwise: Callable[[Any], Expr]) -> Expr:
        cond = self.facts.decide(cond)
        if cond.constant is not None:
            return (then if cond.constant else otherwise)(self)
        if self.context.varies(cond):
            raise Refusal(POSITION)
        yes, no = (Probe(self.context.assume(case), self.found) for case in (cond, ~cond))
        return when(self.expr(cond), then(yes), otherwise(no))

    def reduce(
        self, extents: Shape, item: Callable[[Any, Index], Expr], identity: Expr, combine: Callable[[Expr, Expr], Expr]
    ) -> Expr:
        context, index, total = self.context, [], var("total", identity.dtype)
        for extent in extents:
            if not context.varies(extent):
                context, position = context.count(extent)
            elif self.found.outer is None or self.found.partial:
                raise Refusal(ACROSS)
            else:
                context, position = context.place(extent, self.found.outer)
                self.found.partial = total
            index.append(position)
        self.steady(item(Probe(context, self.found), tuple(index)))
        return total


def probe(context: Context, node: Node, rows: Rows | None, outer: Dim | None = None) -> Rows | Partial | Shared:
    """Proves that the node has these rows, or with None that it is SAME or Partial. Raises a Refusal otherwise."""
    index = []
    for axis, extent in enumerate(node.dims):
        context, position = context.place(extent, rows.outer) if rows and axis == rows.axis else context.count(extent)
        index.append(position)
    site = Probe(context, Findings(outer))
    value = site.steady(site.element(node, index))
    if site.found.partial is None:
        return rows or Shared.SAME
    if value is not site.found.partial or node.op.name not in COMBINERS:
        raise Refusal(UNFINISHED)
    return Partial(COMBINERS[node.op.name])
