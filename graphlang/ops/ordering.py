"""Sorting, searching and scans. Each is a library step, which the device computes in its own way."""

import numpy as np

from graphlang.dims import Dim, product
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ir.types import TensorType
from graphlang.ops import elementwise as each
from graphlang.ops.arguments import Indices
from graphlang.ops.movement import along, moveaxis, ravel, require_sizes
from graphlang.ops.reductions import accumulator, count_true
from graphlang.ops.table import Array, Value, macro, primitive
from graphlang.ops.values import array, astype, round_like, unify
from graphlang_runtime.dtypes import BOOL, F32, I64, DType


def _ordered(b: Builder, x: Node) -> Node:
    if x.dtype.kind == "c":
        raise b.error("complex numbers have no order")
    return astype(b, x, F32 if x.dtype.is_half else x.dtype)


def _rows(b: Builder, x: Node, axis: int | None) -> tuple[Node, int]:
    """What to order, with the axis moved last, and where that was."""
    keys, axis = along(b, _ordered(b, x), axis)
    return moveaxis(b, keys, axis, -1), axis


@primitive
def sort(b: Builder, x: Node, axis: int | None = -1) -> Node:
    """Ascending and stable, with NaN last."""
    keys, axis = _rows(b, x, axis)
    return round_like(b, moveaxis(b, b.add(sort, keys.type, x=keys, axis=keys.rank - 1), -1, axis), x)


@primitive
def argsort(b: Builder, x: Node, axis: int | None = -1) -> Node:
    """The indices that `sort` would put in order."""
    keys, axis = _rows(b, x, axis)
    return moveaxis(b, b.add(argsort, TensorType(I64, keys.dims), x=keys, axis=keys.rank - 1), -1, axis)


@primitive
def top_positions(b: Builder, x: Node, k: Dim, axis: int = -1) -> Node:
    """Those of the k greatest entries along an axis, descending, with the lower one first on ties. NaN is greatest.

    These are the indices that `top_k` gives.
    """
    keys, axis = _rows(b, x, axis)
    b.require((k >= 0) & (k <= x.dims[axis]), f"cannot take the top {k} along axis {axis} of {x.type}")
    found = b.add(top_positions, TensorType(I64, (*keys.dims[:-1], k)), x=keys, k=k, axis=keys.rank - 1)
    return moveaxis(b, found, -1, axis)


@primitive
def searchsorted(b: Builder, x: Node, values: Value, side: str = "left") -> Node:
    """Where each value would go in the sorted vector x."""
    if x.rank != 1 or side not in ("left", "right"):
        raise b.error('searchsorted takes a vector, and a side of "left" or "right"')
    x, values = (_ordered(b, node) for node in unify(b, [x, array(b, values)]))
    return b.add(searchsorted, TensorType(I64, values.dims), x=x, values=values, side=side)


@primitive
def cumsum(b: Builder, x: Node, axis: int | None = None, dtype: DType | None = None) -> Node:
    """Running sums along an axis, or over the flattened tensor."""
    x, axis = along(b, astype(b, x, dtype or x.dtype), axis)
    wide = astype(b, x, accumulator(x.dtype))
    sums = b.add(cumsum, wide.type, x=wide, axis=axis)
    return astype(b, sums, dtype) if dtype else round_like(b, sums, x)


@primitive
def true_positions(b: Builder, mask: Node, count: Dim) -> Node:
    """The first `count` flat positions where the mask holds, and 0 if there are fewer. It is behind `nonzero`."""
    require_sizes(b, [count])
    return b.add(true_positions, TensorType(I64, (count,)), mask=astype(b, mask, BOOL), count=count)


@primitive
def repeated_positions(b: Builder, counts: Indices, total: Dim) -> Node:
    """Each flat position as often as its count says: the first `total` of those, and 0 if there are fewer.

    It is behind `repeat`.
    """
    require_sizes(b, [total])
    return b.add(repeated_positions, TensorType(I64, (total,)), counts=ravel(b, astype(b, counts, I64)), total=total)


def _positions(counts: Array, total: int) -> Array:
    ends = np.cumsum(np.clip(counts.ravel().astype(np.int64), 0, total))
    found = np.searchsorted(ends, np.arange(total), "right")
    return np.where(found < counts.size, found, 0)


def _top_positions(x: Array, k: int, axis: int) -> Array:
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1][..., :k]


top_positions.step(_top_positions)
sort.step(lambda x, axis: np.sort(x, axis, kind="stable"))
argsort.step(lambda x, axis: np.argsort(x, axis, kind="stable"))
searchsorted.step(lambda x, values, side: np.searchsorted(x, values, side))
cumsum.step(lambda x, axis: np.cumsum(x, axis))
true_positions.step(lambda mask, count: _positions(mask, count))
repeated_positions.step(_positions)


@macro
def flatnonzero(b: Builder, x: Node) -> Node:
    """The flat positions of the elements that are not zero."""
    mask = astype(b, x, BOOL)
    return true_positions(b, mask, count_true(b, mask))


@macro
def nonzero(b: Builder, x: Node) -> Value:
    """A tuple with the coordinates of the elements that are not zero, a vector for each axis."""
    if not x.rank:
        raise b.error("nonzero needs a tensor with at least one axis")
    flat = flatnonzero(b, x)
    rows = [each.floor_divide(b, flat, product(x.dims[axis + 1 :])) for axis in range(x.rank - 1)] + [flat]
    return tuple(each.remainder(b, row, x.dims[axis]) if axis else row for axis, row in enumerate(rows))
