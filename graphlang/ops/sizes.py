"""Integer tensors as sizes, and bool tensors as conditions on sizes."""

from dataclasses import replace

import numpy as np

from graphlang.dims import FALSE, I64_MAX, I64_MIN, TRUE, Cond, Dim, dim, equal
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ir.types import TensorType
from graphlang.ops.known import MAX_KNOWN, known_condition, known_elements, known_size
from graphlang.ops.table import OPS, Array, Index, Shape, Site, Tensor, Value, primitive
from graphlang.ops.values import Number, adopt, astype, describe, tensor
from graphlang_runtime.dtypes import BOOL, I64, U64
from graphlang_runtime.expr import Expr


@primitive
def int_(b: Builder, x: Value, low: Dim | None = None, high: Dim | None = None) -> Dim:
    """The one element of an integer tensor as a size, brought into `low..high` where those are given."""
    if isinstance(x, float) and not np.isfinite(x):
        raise b.error(f"{x} is not an integer")
    if isinstance(x, int | float | Dim) and low is None and high is None:
        return x if isinstance(x, Dim) else dim(int(x))
    x = tensor(b, x, "'x' of int")
    x = x if x.dtype.is_integer else astype(b, x, I64)
    if any(size != 1 for size in x.dims):
        raise b.error(f"int takes one element, not {x.type}")
    if low is None and high is None and (known := known_size(b, x)) is not None:
        return known
    if low is None and high is None:
        low, high = _natural_bounds(b, x)
    if low is not None and high is not None:
        b.require(low <= high, "the bounds of int cross")
    least, most = x.dtype.limits[0], min(x.dtype.limits[1], I64_MAX)
    if low is not None:
        least, most = max(least, low.interval[0]), min(max(most, low.interval[1]), I64_MAX)
    if high is not None:
        least, most = max(min(least, high.interval[0]), I64_MIN), min(most, high.interval[1])
    node = b.make(int_, TensorType(I64, ()), x=x, low=low, high=high)
    return b.append(replace(node, binds=((b.symbol(least, most), None),))).binds[0][0].dim


def _natural_bounds(b: Builder, x: Node) -> tuple[Dim | None, Dim | None]:
    """A count of True and the position of an extreme have bounds that need no proof."""
    if x.op.name in ("argmax", "argmin"):
        return dim(0), b.facts.max(x.args[0].type.size - 1, 0)
    counts = x.op.name == "sum" and x.args[0].op is astype and x.args[0].args[0].dtype is BOOL and x.dtype is I64
    return (dim(0), x.args[0].type.size) if counts and b.facts.proves(x.args[0].type.size >= 0) else (None, None)


def _bounds_of_int(node: Node, x: Node, low: Dim | None, high: Dim | None) -> Cond:
    value = node.binds[0][0].dim
    return (TRUE if low is None else value >= low) & (TRUE if high is None else value <= high)


int_.teaches = _bounds_of_int


@int_.evaluate
def _(x: Array, low: int | None, high: int | None) -> Array:
    value = min(x.item(), I64_MAX) if low is None else max(min(x.item(), I64_MAX), low)
    return np.array(value if high is None else min(value, high), np.int64)


def as_i64(value: Expr) -> Expr:
    return (value.min(I64_MAX) if value.dtype is U64 else value).to(I64)


@int_.element
def _(site: Site, out: Tensor, index: Index, x: Tensor, low: Dim | None, high: Dim | None) -> Expr:
    value = as_i64(site.read(x, [dim(0)] * len(x.dims)))
    value = value if low is None else value.max(site.expr(low))
    return value if high is None else value.min(site.expr(high))


def size(b: Builder, value: Value, what: str = "a size") -> Dim:
    if isinstance(value, Dim):
        return value
    if isinstance(value, int) and not isinstance(value, bool):
        return dim(max(I64_MIN, min(value, I64_MAX)))
    if isinstance(value, Node) and value.dtype.is_integer and not value.rank:
        return dim(int_(b, value))
    raise b.error(f"{what} must be an integer scalar, not {describe(value)}")


def sizes(b: Builder, value: Value, what: str = "a shape") -> Shape:
    if isinstance(value, Node) and value.rank:
        length = value.dims[0].constant
        if value.rank > 1 or length is None or length > MAX_KNOWN or not value.dtype.is_integer:
            raise b.error(f"{what} must be integers of a short, fixed count, not {value.type}")
        if (known := known_elements(b, value)) is not None:
            return tuple(known)
        return tuple(dim(int_(b, OPS["dynamic_slice"](b, value, [k], [1]))) for k in range(length))
    return tuple(size(b, item, f"each of {what}") for item in (value if isinstance(value, list | tuple) else [value]))


def condition(b: Builder, value: Value) -> Cond | Node:
    """A truth value: a Cond where it is about sizes, so that it can be learned from, and otherwise a bool scalar."""
    if isinstance(value, Number):
        return TRUE if value else FALSE
    if isinstance(value, Dim | Cond):
        return value if isinstance(value, Cond) else ~equal(value, 0)
    node = tensor(b, value, "a condition")
    if any(size != 1 for size in node.dims):
        raise b.error(f"a condition must be one value, not {node.type}; use any() or all()")
    node = adopt(b, OPS["reshape"](b, node, []), BOOL)
    known = known_condition(b, node)
    return node if known is None else known
