"""Reductions over axes, and the index of an extreme."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphlang.dims import ONE, ZERO, Dim, dim
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ir.types import TensorType
from graphlang.ops import elementwise as each
from graphlang.ops.arguments import axes_of, axis_of
from graphlang.ops.creation import iota_along
from graphlang.ops.movement import ravel, reshape
from graphlang.ops.sizes import int_
from graphlang.ops.table import (
    CONVERSIONS,
    OPS,
    Array,
    Definition,
    Index,
    Ints,
    Site,
    Tensor,
    Value,
    alias,
    composite,
    macro,
    primitive,
)
from graphlang.ops.values import astype, round_like, tensor, type_of
from graphlang_runtime.dtypes import BOOL, F32, I64, U64, DType, from_numpy
from graphlang_runtime.expr import Expr, const, select
from graphlang_runtime.numerics import arithmetic

REDUCTION_COST = 1000  # more than anything worth computing twice


def accumulator(dtype: DType) -> DType:
    """The dtype that NumPy sums in."""
    return F32 if dtype.is_half else U64 if dtype.kind == "u" else I64 if dtype.kind in "bi" else dtype


def _reduce(b: Builder, op: Definition, x: Node, axis: Ints | None, keepdims: bool, **options: Any) -> Node:
    axes = tuple(sorted(axes_of(b, axis, x.rank)))
    dims = tuple(ONE if k in axes else extent for k, extent in enumerate(x.dims) if keepdims or k not in axes)
    return b.add(op, TensorType(x.dtype, dims), x=x, axis=axes, keepdims=keepdims, **options)


def _define(
    op: Definition, ufunc: np.ufunc, combine: Callable[[Expr, Expr], Expr], identity: Callable[[DType], Any]
) -> None:
    op.cost = REDUCTION_COST

    @op.evaluate
    def _(x: Array, axis: Ints, keepdims: bool, **options: Any) -> Array:
        start = identity(from_numpy(x.dtype) or F32)
        return ufunc.reduce(x, axis=axis, keepdims=keepdims, initial=start)

    @op.element
    def _(site: Site, out: Tensor, index: Index, x: Tensor, axis: Ints, keepdims: bool, **options: Any) -> Expr:
        def item(inner: Site, counters: Index) -> Expr:
            kept, reduced = (i for k, i in enumerate(index) if not keepdims or k not in axis), iter(counters)
            return inner.read(x, [next(reduced if k in axis else kept) for k in range(len(x.dims))])

        return site.reduce(tuple(x.dims[k] for k in axis), item, const(identity(x.dtype), x.dtype), combine)


def _arithmetic(b: Builder, op: Definition, x: Node, axis: Ints | None, keepdims: bool, dtype: DType | None) -> Node:
    x = astype(b, x, dtype or x.dtype)
    total = _reduce(b, op, astype(b, x, accumulator(x.dtype)), axis, keepdims)
    return astype(b, total, dtype) if dtype else round_like(b, total, x)


@primitive
def sum_(b: Builder, x: Node, axis: Ints | None = None, keepdims: bool = False, dtype: DType | None = None) -> Node:
    """The sum over some axes, or all."""
    if (dtype or x.dtype).kind == "c":  # by parts, so that each gets the accuracy of a real sum
        x = astype(b, x, dtype or x.dtype)
        return each.complex_(b, *(sum_(b, OPS[part](b, x), axis, keepdims) for part in ("real", "imag")))
    return _arithmetic(b, sum_, x, axis, keepdims, dtype)


@primitive
def prod(b: Builder, x: Node, axis: Ints | None = None, keepdims: bool = False, dtype: DType | None = None) -> Node:
    """The product over some axes, or all."""
    return _arithmetic(b, prod, x, axis, keepdims, dtype)


@primitive
def any_(b: Builder, x: Node, axis: Ints | None = None, keepdims: bool = False) -> Node:
    """Whether some element is true."""
    return _reduce(b, any_, astype(b, x, BOOL), axis, keepdims)


@primitive
def all_(b: Builder, x: Node, axis: Ints | None = None, keepdims: bool = False) -> Node:
    """Whether every element is true."""
    return _reduce(b, all_, astype(b, x, BOOL), axis, keepdims)


def _extreme(
    name: str, pairwise: Definition, ufunc: np.ufunc, combine: Callable[[Expr, Expr], Expr], end: int
) -> Definition:
    def identity(dtype: DType) -> Any:
        return (-math.inf, math.inf)[end] if dtype.kind == "f" else dtype.limits[end]

    def build(b: Builder, x: Value, axis: Value = None, keepdims: bool = False, initial: Value = None) -> Value:
        """Over axes, which must not be empty unless there is an `initial` value.

        With two scalars, `min(a, b)` and `max(a, b)` are `minimum` and `maximum`.
        """
        is_pair = axis is not None and not isinstance(axis, list | tuple) and not keepdims and initial is None
        if is_pair and not type_of(b, x).dims:
            return pairwise(b, x, axis)
        x = tensor(b, x)
        axes = None if axis is None else CONVERSIONS[Ints](b, axis, f"'axis' of {name}")
        if x.dtype.kind == "c":
            raise b.error(f"complex numbers have no {name}")
        for k in axes_of(b, axes, x.rank) if initial is None else ():
            b.require(x.dims[k] >= 1, f"cannot take the {name} over an empty axis of {x.type}")
        working = astype(b, x, F32 if x.dtype.is_half else x.dtype)
        neutral = None if initial is None else identity(working.dtype)
        result = round_like(b, _reduce(b, op, working, axes, keepdims, initial=neutral), x)
        return result if initial is None or initial == neutral else pairwise(b, result, astype(b, initial, x.dtype))

    op = Definition(build, name)
    _define(op, ufunc, combine, identity)
    alias(op, f"a{name}")
    return op


def _better(beats: Any, for_integers: Any, best: Expr, item: Expr) -> Expr:
    """Only the item is tested for NaN, which keeps that test off the chain from one step to the next."""
    if best.dtype.kind != "f":
        return for_integers(best, item)
    return select(item.ne(item), math.nan, select(beats(item, best), item, best))


_define(sum_, np.add, arithmetic.add, lambda dtype: 0)
_define(prod, np.multiply, arithmetic.multiply, lambda dtype: 1)
_define(any_, np.logical_or, Expr.__or__, lambda dtype: False)
_define(all_, np.logical_and, Expr.__and__, lambda dtype: True)
max_ = _extreme("max", each.maximum, np.maximum, partial(_better, operator.gt, Expr.max), 0)
min_ = _extreme("min", each.minimum, np.minimum, partial(_better, operator.lt, Expr.min), 1)


def _position(b: Builder, extreme: Definition, x: Node, axis: int | None, keepdims: bool) -> Node:
    """The first position that holds the extreme. NaN is the extreme wherever there is one."""
    if axis is None:
        return reshape(b, _position(b, extreme, ravel(b, x), 0, False), [1] * (x.rank * keepdims))
    axis = axis_of(b, axis, x.rank)
    found = each.equal(b, x, extreme(b, x, [axis], True))
    found = each.bitwise_or(b, found, each.isnan(b, x)) if x.dtype.kind == "f" else found
    positions = iota_along(b, x.dims[axis], axis, x.rank)
    return min_(b, each.where(b, found, positions, x.dims[axis] - 1), [axis], keepdims)


@composite
def argmax(b: Builder, x: Node, axis: int | None = None, keepdims: bool = False) -> Node:
    """The first position of the greatest element, or of NaN."""
    return _position(b, max_, x, axis, keepdims)


@composite
def argmin(b: Builder, x: Node, axis: int | None = None, keepdims: bool = False) -> Node:
    """The first position of the least element, or of NaN."""
    return _position(b, min_, x, axis, keepdims)


def count_true(b: Builder, mask: Node) -> Dim:
    """One mask always gives the same symbol, so what it selects from two tensors is equally long."""
    return dim(int_(b, sum_(b, mask), ZERO, mask.type.size))


@macro
def count_nonzero(b: Builder, x: Node, axis: Ints | None = None, keepdims: bool = False) -> Node:
    """How many elements are not zero."""
    return sum_(b, astype(b, x, BOOL), axis, keepdims)
