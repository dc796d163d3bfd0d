"""Ops that make new tensors: counted or filled."""

import numpy as np

from graphlang.dims import ONE, Dim, dim
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ir.types import TensorType
from graphlang.ops.movement import broadcast_to, put, require_sizes, reshape
from graphlang.ops.sizes import size
from graphlang.ops.table import OPS, Shape, Value, macro, primitive
from graphlang.ops.values import adopt, astype, type_of
from graphlang_runtime.dtypes import F64, I64, DType


@primitive
def iota(b: Builder, count: Dim) -> Node:
    """0, 1, ... below `count`, as i64."""
    require_sizes(b, [count])
    return b.add(iota, TensorType(I64, (count,)), count=count)


iota.evaluate(lambda count: np.arange(count, dtype=np.int64))
iota.element(lambda site, out, index, count: site.expr(index[0]))


def iota_along(b: Builder, count: Dim, axis: int, rank: int) -> Node:
    """An iota along one axis of a tensor whose other dims are 1."""
    return reshape(b, iota(b, count), put([ONE] * rank, axis, count))


@macro
def arange(b: Builder, start: Value, stop: Value = None, step: Value = 1, dtype: DType | None = None) -> Node:
    """From `start` up to but not including `stop`, in steps. With one argument, from 0."""
    start, stop = (0, start) if stop is None else (start, stop)
    if all(type_of(b, value).dtype.is_integer for value in (start, stop, step)):
        start, stop, step = (size(b, value, "a bound of arange") for value in (start, stop, step))
        if step == 0:
            raise b.error("the step of arange cannot be zero")
        count, natural = b.facts.max(0, b.facts.ceil_div(stop - start, step)), I64
    else:
        start, stop, step = (
            adopt(b, value, F64) if isinstance(value, Node) else value for value in (start, stop, step)
        )
        steps = OPS["ceil"](b, OPS["divide"](b, OPS["subtract"](b, stop, start), step))
        count, natural = b.facts.max(0, dim(OPS["int"](b, steps))), F64
    values = adopt(b, iota(b, count), natural)
    values = values if step == 1 else OPS["multiply"](b, values, step)
    return astype(b, values if start == 0 else OPS["add"](b, values, start), dtype or natural)


@macro
def full(b: Builder, shape: Shape, fill_value: Value, dtype: DType | None = None) -> Node:
    """`fill_value` in this shape."""
    return broadcast_to(b, assigned(b, fill_value, dtype or type_of(b, fill_value).dtype), shape)


def assigned(b: Builder, value: Value, dtype: DType) -> Node:
    """`value` as NumPy stores it in an array of `dtype`: converted, except that a weak integer must fit."""
    type_ = type_of(b, value)
    return astype(b, adopt(b, value, dtype) if type_.weak and type_.dtype is I64 else value, dtype)


@macro
def zeros(b: Builder, shape: Shape, dtype: DType = F64) -> Node:
    """Zeros in this shape."""
    return full(b, shape, 0, dtype)


@macro
def ones(b: Builder, shape: Shape, dtype: DType = F64) -> Node:
    """Ones in this shape."""
    return full(b, shape, 1, dtype)


@macro
def full_like(b: Builder, x: Node, fill_value: Value, dtype: DType | None = None) -> Node:
    """`fill_value` in x's shape, and by default its dtype."""
    return full(b, x.dims, fill_value, dtype or x.dtype)


@macro
def zeros_like(b: Builder, x: Node, dtype: DType | None = None) -> Node:
    """Zeros in x's shape, and by default its dtype."""
    return full_like(b, x, 0, dtype)


@macro
def ones_like(b: Builder, x: Node, dtype: DType | None = None) -> Node:
    """Ones in x's shape, and by default its dtype."""
    return full_like(b, x, 1, dtype)
