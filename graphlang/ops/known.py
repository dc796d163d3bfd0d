"""What is known of a tensor's elements before the graph runs.

Typed integers wrap and sizes do not, so typed arithmetic is followed only where bounds rule that out.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphlang.dims import FALSE, I64_MAX, MAX_DIM, ONE, TRUE, ZERO, Cond, Dim, dim, equal, plain
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node, map_leaves
from graphlang.ops.table import Array, Definition, Value, macro
from graphlang.ops.values import constant_value, scalar
from graphlang_runtime.dtypes import BOOL, I64, U64

MAX_KNOWN = 64  # elements: enough for a shape, or a pair of pads for each axis
MAX_TERMS = 16  # of a size that is not proved to fit; products of sums grow fast
MAX_DEPTH = 12  # how far back arithmetic is followed

SIZE_ARITHMETIC: dict[str, Any] = {
    "negative": lambda b, x: -x,
    "add": lambda b, x, y: x + y,
    "subtract": lambda b, x, y: x - y,
    "multiply": lambda b, x, y: x * y,
    "minimum": lambda b, x, y: b.facts.min(x, y),
    "maximum": lambda b, x, y: b.facts.max(x, y),
    "abs": lambda b, x: b.facts.max(x, -x),
    "floor_divide": lambda b, x, y: b.facts.div(x, y) if b.facts.proves(~equal(y, 0)) else None,
    "remainder": lambda b, x, y: b.facts.mod(x, y) if b.facts.proves(~equal(y, 0)) else None,
}
SIZE_COMPARISONS: dict[str, Any] = {
    "less": lambda b, x, y: x < y,
    "less_equal": lambda b, x, y: x <= y,
    "greater": lambda b, x, y: x > y,
    "greater_equal": lambda b, x, y: x >= y,
    "equal": lambda b, x, y: equal(x, y),
    "not_equal": lambda b, x, y: ~equal(x, y),
}
LOGIC: dict[str, Any] = {
    "bitwise_and": lambda b, x, y: x & y,
    "bitwise_or": lambda b, x, y: x | y,
    "bitwise_invert": lambda b, x: ~x,
}
ON_BOOLS: dict[str, Any] = LOGIC | {
    **dict.fromkeys(["bitwise_xor", "not_equal"], lambda b, x, y: (x & ~y) | (~x & y)),
    "equal": lambda b, x, y: (x & y) | (~x & ~y),
}
MOVING = {  # they compute nothing, so they cannot wrap
    *("copy", "reshape", "transpose", "broadcast_to", "concat", "gather", "take", "where"),
    *("strided_slice", "dynamic_slice", "dynamic_update_slice", "set_dimension_size", "stride"),
}
GENERIC = MOVING | {"sum", "prod", "iota"}  # their meanings in NumPy work as well on arrays of expressions


class _Unknown(Exception):
    pass


def known_elements(b: Builder, x: Node, as_sizes: bool = False) -> Array | None:
    """A short integer tensor as an array of Dims, or a bool one as an array of Conds.

    With `as_sizes`, i64 arithmetic on dims is taken for arithmetic on sizes, where overflow is an error.
    """

    @functools.cache
    def elements(node: Node, depth: int) -> Array:
        if node.dtype.kind not in "biu" or node.requires or depth > MAX_DEPTH:
            raise _Unknown
        if any(size.constant is None for size in node.dims) or node.type.size.offset > MAX_KNOWN:
            raise _Unknown
        if node.binds and node.binds[0][1] is None and (node.dtype is not U64 or node is x):
            return np.array(node.binds[0][0].dim)
        found = _compute(b, node, lambda arg: elements(arg, depth + 1))
        found = map_elements(lambda value: _typed(b, value, node, as_sizes), found)
        return found.reshape([size.offset for size in node.dims])

    try:
        return elements(x, 0)
    except _Unknown:
        return None


def map_elements(function: Callable[..., Any], *arrays: Array) -> Array:
    """For arrays of Dims or Conds, which broadcast."""
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _typed(b: Builder, value: Dim | Cond | int | None, node: Node, as_sizes: bool) -> Dim | Cond:
    """The value in the node's dtype, which it must fit."""
    if value is None:
        raise _Unknown
    if node.dtype is BOOL:
        return value if isinstance(value, Cond) else ~equal(dim(value), 0)
    size = b.facts.where(value, ONE, ZERO) if isinstance(value, Cond) else dim(int(value) if value is True else value)
    if node.dtype is I64 and size.constant is None:
        of_dims = as_sizes and all(symbol.interval[0] >= 0 and symbol.interval[1] <= MAX_DIM for symbol in size.symbols)
        if node.op is scalar or node.op.name in MOVING or (of_dims and len(size.terms) <= MAX_TERMS):
            return size
    low, high = node.dtype.limits
    if not b.facts.proves((size >= low) & (size <= min(high, I64_MAX))):
        raise _Unknown
    return size


def _fixed(value: Dim) -> int:
    if value.constant is None:
        raise _Unknown
    return value.constant


def _compute(b: Builder, node: Node, elements: Callable[[Node], Array]) -> Array:
    op, name = node.op, node.op.name
    if op is scalar:
        return np.array(node.operands["value"], object)
    if (written := constant_value(node)) is not None:
        return written.astype(object)
    if op.is_composite and not any(inner.op.is_check or inner.requires for inner in node.regions[0].walk()):
        return elements(node.regions[0].yields[0])
    if name == "astype":
        return elements(node.args[0])
    on_bools = bool(node.args) and node.args[-1].dtype is BOOL
    if rule := (ON_BOOLS if on_bools else SIZE_ARITHMETIC | SIZE_COMPARISONS).get(name):
        return map_elements(functools.partial(rule, b), *map(elements, node.args))
    if name == "where":
        choose = (lambda cond, x, y: (cond & x) | (~cond & y)) if on_bools else b.facts.where
        return map_elements(choose, *map(elements, node.args))
    if name not in GENERIC or op.is_composite:
        raise _Unknown
    assert isinstance(op, Definition) and op.meaning
    operands = map_leaves(
        node.operands, lambda x: elements(x) if isinstance(x, Node) else _fixed(x) if isinstance(x, Dim) else x
    )
    if name == "gather":
        operands["indices"] = map_elements(_fixed, operands["indices"]).astype(np.int64)
    try:
        return np.asarray(op.meaning(**operands)).astype(object)
    except (ValueError, IndexError):  # it stands behind a requirement that fails
        raise _Unknown from None


def _known_one(b: Builder, x: Node) -> Any:
    found = known_elements(b, x) if all(size == 1 for size in x.dims) else None
    return None if found is None else found.item()


def known_size(b: Builder, x: Node) -> Dim | None:
    """An integer scalar's value as a size."""
    return _known_one(b, x) if x.dtype.is_integer else None


def known_condition(b: Builder, x: Node) -> Cond | None:
    """A bool scalar's value as a condition on sizes."""
    if x.op is scalar and isinstance(value := x.operands["value"], bool):
        return TRUE if value else FALSE
    return _known_one(b, x)


class Progression(NamedTuple):
    """Element i is `first + i * step`."""

    first: Dim
    step: Dim

    def last(self, count: Dim) -> Dim:
        return self.first + (count - 1) * self.step


def progression(b: Builder, x: Node, depth: int = MAX_DEPTH) -> Progression | None:
    """An integer vector whose elements are evenly spaced."""
    if x.rank != 1 or not x.dtype.is_integer or x.requires or not depth:
        return None
    found = _spacing(b, x, depth - 1)
    low, high = x.dtype.limits
    if found is None or (x.op.name in ("iota", "stride", "flip") and x.dtype is I64):
        return found
    ends = found.first, found.last(x.dims[0])
    return found if all(b.facts.proves((end >= low) & (end <= min(high, I64_MAX))) for end in ends) else None


@macro
def progression_of(b: Builder, x: Node) -> Value:
    """The first element and the step of an integer vector that is known to be evenly spaced."""
    if (found := progression(b, x)) is None:
        raise b.error(f"this {x.type} is not known to be evenly spaced")
    return tuple(map(plain, found))


def _spacing(b: Builder, x: Node, depth: int) -> Progression | None:
    name = x.op.name
    if name == "iota":
        return Progression(ZERO, ONE)
    if name == "constant":
        values = x.operands["values"].astype(object)
        steps = set(np.diff(values))
        return Progression(dim(values[0]), dim(steps.pop())) if len(steps) == 1 else None
    if name in ("astype", "copy", "set_dimension_size"):
        return progression(b, x.args[0], depth)
    if name == "flip":
        return progression(b, x.regions[0].yields[0], depth)
    if name in ("stride", "strided_slice"):
        from graphlang.ops.slicing import taken_ranges

        inner = progression(b, x.args[0], depth)
        if inner is None or not (step := (taken := taken_ranges(b, x)[0]).step.constant):
            return None
        start = taken.low if step > 0 else taken.low + taken.extent - 1
        return Progression(inner.first + start * inner.step, step * inner.step)
    if name not in ("add", "subtract", "multiply", "negative"):
        return None
    parts = []
    for arg in x.args:
        level = known_size(b, arg)
        if (part := progression(b, arg, depth) if level is None else Progression(level, ZERO)) is None:
            return None
        parts.append(part)
    if name == "multiply" and all(part.step != 0 for part in parts):
        return None
    first, second = (SIZE_ARITHMETIC[name](b, *(part.first + k * part.step for part in parts)) for k in (0, 1))
    return Progression(first, second - first)
