"""Checks. They have no value, and once in a graph they are never dropped."""

import numpy as np

from graphlang.dims import FALSE, TRUE, Cond, Dim, equal, every, some
from graphlang.errors import Failure, verbatim
from graphlang.ir.builder import Builder
from graphlang.ir.node import NO_VALUE, Node
from graphlang.ops.arguments import Indices
from graphlang.ops.known import progression
from graphlang.ops.sizes import condition
from graphlang.ops.table import Array, Value, primitive
from graphlang.ops.values import constant_value


@primitive
def require(b: Builder, cond: Value, message: str) -> None:
    """States a requirement on sizes. Rewriting writes each one out in this form. What follows may rely on it."""
    cond = condition(b, cond)
    if not isinstance(cond, Cond):
        raise b.error("require is for sizes; use assert for data")
    if not b.facts.proves(cond):
        b.add(require, NO_VALUE, cond=cond, message=message)


@primitive
def assert_(b: Builder, cond: Value, message: str) -> None:
    """The `assert` statement. It checks data, and is never dropped."""
    cond = condition(b, cond)
    if not (isinstance(cond, Cond) and b.facts.proves(cond)):
        b.add(assert_, NO_VALUE, cond=cond, message=message)


def _lesson(node: Node, cond: Cond | Node, message: str) -> Cond:
    return cond if isinstance(cond, Cond) else TRUE


require.teaches = assert_.teaches = _lesson


@primitive
def check_range(b: Builder, x: Indices, low: Dim, high: Dim, what: str) -> None:
    """Fails unless every element is in `low..high`."""
    if (known := constant_value(x)) is not None:
        holds = (low <= int(known.min())) & (high >= int(known.max())) if known.size else TRUE
    elif spaced := progression(b, x):
        ends = spaced.first, spaced.last(x.dims[0])
        holds = equal(x.dims[0], 0) | every((low <= end) & (end <= high) for end in ends)
    else:
        holds = FALSE
    if not b.facts.proves_by_cases(holds):
        b.add(check_range, NO_VALUE, x=x, low=low, high=high, what=what)


check_range.teaches = lambda node, x, low, high, what: some([low <= high, *(equal(size, 0) for size in x.dims)])


def range_failure(node: Node) -> Failure:
    """Takes the first element that is out of range, and the two bounds."""
    return Failure(f"{{}} is out of range for {verbatim(node.operands['what'])}: it must be in {{}}..{{}}", node.span)


def first_outside(x: Array, low: int, high: int) -> int | None:
    outside = np.flatnonzero((x < low) | (x > high))
    return int(x.flat[outside[0]]) if outside.size else None


require.is_check = assert_.is_check = check_range.is_check = True
