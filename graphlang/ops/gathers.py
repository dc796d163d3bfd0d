"""gather and scatter, which rewriting lowers to loops, and the ops that are a range check and one of those."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphlang.dims import ONE, dim, equal, some
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ir.types import TensorType
from graphlang.ops import elementwise as each
from graphlang.ops.arguments import Indices, axes_of, axis_of, integers
from graphlang.ops.checks import check_range
from graphlang.ops.creation import iota_along
from graphlang.ops.movement import along, broadcast, ravel, require_sizes, reshape, show, stack, stretch, with_dim
from graphlang.ops.sizes import size as as_size
from graphlang.ops.slicing import dynamic_slice
from graphlang.ops.table import OPS, Array, Ints, Shape, Value, composite, primitive
from graphlang.ops.values import astype, cast_array, describe
from graphlang_runtime.dtypes import I64, from_numpy


@primitive
def gather(
    b: Builder,
    x: Node,
    indices: Indices,
    *,
    offset_dims: Ints,
    collapsed_slice_dims: Ints,
    start_index_map: Ints,
    index_vector_dim: int,
    slice_sizes: Shape,
    operand_batching_dims: Ints = (),
    start_indices_batching_dims: Ints = (),
) -> Node:
    """StableHLO's gather: a slice of x for each index vector. Starts are clamped so that the slice fits."""
    dropped = collapsed_slice_dims + operand_batching_dims
    batch = [extent for axis, extent in enumerate(indices.dims) if axis != index_vector_dim]
    rank = len(batch) + len(offset_dims)
    rules = [
        (0 <= index_vector_dim <= indices.rank, f"index_vector_dim must be in 0..{indices.rank}"),
        (len(slice_sizes) == x.rank, f"slice_sizes needs one size for each axis of {x.type}"),
        (_distinct(dropped, x.rank), "collapsed and batching dims must be distinct axes of x"),
        (
            _distinct(start_index_map + operand_batching_dims, x.rank),
            "indexed and batching dims must be distinct axes of x",
        ),
        (len(offset_dims) + len(dropped) == x.rank, "offset_dims needs an entry for each axis of x that is kept"),
        (
            _distinct(offset_dims, rank) and list(offset_dims) == sorted(offset_dims),
            "offset_dims must be increasing axes of the result",
        ),
        (
            len(operand_batching_dims) == len(start_indices_batching_dims),
            "the two lists of batching dims must be equally long",
        ),
        (
            _distinct(start_indices_batching_dims, indices.rank)
            and index_vector_dim not in start_indices_batching_dims,
            "start_indices_batching_dims must be distinct axes of the indices, other than index_vector_dim",
        ),
    ]
    for holds, problem in rules:
        if not holds:
            raise b.error(f"invalid gather: {problem}")
    vector = indices.dims[index_vector_dim] if index_vector_dim < indices.rank else ONE
    b.require_equal(vector, dim(len(start_index_map)), "each index vector needs one entry for each of start_index_map")
    for own, other in zip(operand_batching_dims, start_indices_batching_dims):
        b.require_equal(x.dims[own], indices.dims[other], f"the batch sizes of {x.type} and {indices.type} differ")
    require_sizes(b, slice_sizes)
    no_indices = some(equal(extent, 0) for extent in batch)
    for axis, (size, extent) in enumerate(zip(slice_sizes, x.dims)):
        if axis in dropped:
            b.require(
                equal(size, 1) | (equal(size, 0) & no_indices), f"the slice size of collapsed axis {axis} must be 1"
            )
        if axis not in operand_batching_dims:
            b.require((size <= extent) | no_indices, f"a slice of {show(slice_sizes)} does not fit in {x.type}")
    kept, batches = (size for axis, size in enumerate(slice_sizes) if axis not in dropped), iter(batch)
    dims = tuple(next(kept if axis in offset_dims else batches) for axis in range(rank))
    return b.add(
        gather,
        TensorType(x.dtype, dims),
        x=x,
        indices=indices,
        offset_dims=offset_dims,
        collapsed_slice_dims=collapsed_slice_dims,
        start_index_map=start_index_map,
        index_vector_dim=index_vector_dim,
        slice_sizes=slice_sizes,
        operand_batching_dims=operand_batching_dims,
        start_indices_batching_dims=start_indices_batching_dims,
    )


def _distinct(axes: Ints, rank: int) -> bool:
    return len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)


@gather.evaluate
def _(x: Array, indices: Array, offset_dims: Ints, index_vector_dim: int, slice_sizes: Ints, **axes: Ints) -> Array:
    """Builds one index array for each axis of x, over the batch axes and then the slice's."""
    vectors = np.moveaxis(indices, index_vector_dim, -1) if index_vector_dim < indices.ndim else indices[..., None]
    batch = vectors.shape[:-1]
    kept = [axis for axis in range(x.ndim) if axis not in axes["collapsed_slice_dims"] + axes["operand_batching_dims"]]
    shape = (*batch, *(slice_sizes[axis] for axis in kept))
    if 0 in shape:
        result = np.empty(shape, x.dtype)
    else:
        grid = np.indices(shape, sparse=True)
        index: list[Array] = [grid[len(batch) + kept.index(axis)] if axis in kept else 0 for axis in range(x.ndim)]
        for k, axis in enumerate(axes["start_index_map"]):
            starts = _clamped(vectors[..., k], x.shape[axis] - slice_sizes[axis])
            index[axis] = index[axis] + starts.reshape(batch + (1,) * len(kept))
        for axis, other in zip(axes["operand_batching_dims"], axes["start_indices_batching_dims"]):
            index[axis] = grid[other - (other > index_vector_dim)]
        result = np.broadcast_to(x[tuple(index)], shape)
    return np.moveaxis(result, range(len(batch), len(shape)), offset_dims)


def _clamped(starts: Array, last: int) -> Array:
    return np.asarray(np.where(starts > last, last, np.maximum(starts, 0).astype(np.int64)))


def positions(b: Builder, ids: Node, x: Node, axis: int) -> Node:
    """Checks indices for an axis, and counts the negative ones from its end."""
    n = x.dims[axis]
    check_range(b, ids, -n, n - 1, f"an index into axis {axis} of {x.type}")
    wide = astype(b, ids, I64)
    return each.where(b, each.less(b, wide, 0), each.add(b, wide, n), wide) if ids.dtype.kind == "i" else wide


def _lookup(
    b: Builder, x: Node, vectors: Node, axes: Sequence[int], place: int, batch_dims: int = 0, flat: bool = False
) -> Node:
    """Gathers single entries along `axes`. The indices' own axes go to position `place` of the result."""
    count = vectors.rank - (not flat)
    dropped = [*range(batch_dims), *axes]
    rank = x.rank - len(dropped) + count
    own = [*range(batch_dims), *range(place, place + count - batch_dims)]
    return gather(
        b,
        x,
        vectors,
        offset_dims=[axis for axis in range(rank) if axis not in own],
        collapsed_slice_dims=sorted(axes),
        start_index_map=axes,
        index_vector_dim=count,
        slice_sizes=[ONE if axis in dropped else extent for axis, extent in enumerate(x.dims)],
        operand_batching_dims=list(range(batch_dims)),
        start_indices_batching_dims=list(range(batch_dims)),
    )


def _share_batch(b: Builder, x: Node, ids: Node, batch_dims: int, limit: int) -> Node:
    if not 0 <= batch_dims <= limit:
        raise b.error(f"batch_dims must be in 0..{limit} here, not {batch_dims}")
    problem = f"the batch sizes of {x.type} and {ids.type} differ"
    for axis in range(batch_dims):
        ids = with_dim(b, ids, axis, x.dims[axis], problem)
    return ids


@composite
def take(b: Builder, x: Node, ids: Indices, axis: int | None = None, mode: str = "raise", batch_dims: int = 0) -> Node:
    """Entries along an axis. An index out of range is an error, unless `mode` is "clip" or "wrap".

    The first `batch_dims` axes of x and ids are paired.
    """
    batch_dims += ids.rank if batch_dims < 0 else 0
    if axis is None:
        x, axis = (x, batch_dims) if batch_dims else (ravel(b, x), 0)
    axis = axis_of(b, axis, x.rank)
    ids = _share_batch(b, x, ids, batch_dims, min(axis, ids.rank))
    if mode not in ("raise", "clip", "wrap"):
        raise b.error(f'the mode of take is "raise", "clip" or "wrap", not "{mode}"')
    if mode == "raise":
        ids = positions(b, ids, x, axis)
    elif mode == "wrap":
        dtype = ids.dtype if ids.dtype.bits == 64 else I64
        ids = each.remainder(b, astype(b, ids, dtype), astype(b, x.dims[axis], dtype))
    with b.trusting(b.trusted or mode == "raise"):
        return _lookup(b, x, ids, [axis], axis, batch_dims, flat=True)


def align(b: Builder, indices: Sequence[Node]) -> list[Node]:
    """Index arrays in their common shape."""
    problem = f"cannot broadcast the indices {', '.join(map(describe, indices))} together"
    nodes, shape = broadcast(b, indices, problem)
    return [stretch(b, ids, shape, problem) for ids in nodes]


def _vectors(b: Builder, x: Node, indices: Sequence[Node], axes: Sequence[int]) -> Node:
    return stack(b, align(b, [positions(b, ids, x, axis) for ids, axis in zip(indices, axes)]), -1)


@composite
def index(b: Builder, x: Node, indices: Value, axes: Ints, place: int = 0) -> Node:
    """`x[i, j]` for integer arrays on the given axes. Their common shape goes to position `place` of the result."""
    if not isinstance(indices, list | tuple) or not 0 < len(indices) == len(axes):
        raise b.error("there must be a list of index arrays, one for each of the axes")
    indices, axes = [integers(b, ids, "an index") for ids in indices], axes_of(b, axes, x.rank)
    vectors = _vectors(b, x, indices, axes)
    with b.trusting():
        return _lookup(b, x, vectors, axes, axis_of(b, place, x.rank - len(axes) + 1))


@composite
def gather_nd(b: Builder, x: Node, ids: Indices, batch_dims: int = 0) -> Node:
    """TensorFlow's gather_nd: the last axis of `ids` holds indices into the leading axes of x.

    That axis may have length 0. Negative indices count from the end; out of range is an error.
    """
    length = ids.dims[-1].constant if ids.rank else None
    if length is None or batch_dims + length > x.rank:
        raise b.error(f"the last axis of {ids.type} must have a fixed length that {x.type} has axes for")
    ids = _share_batch(b, x, ids, batch_dims, ids.rank - 1)
    axes = list(range(batch_dims, batch_dims + length))
    columns = [dynamic_slice(b, ids, [0] * (ids.rank - 1) + [k], [*ids.dims[:-1], 1]) for k in range(length)]
    vectors = _vectors(b, x, [reshape(b, column, ids.dims[:-1]) for column in columns], axes) if axes else ids
    with b.trusting():
        return _lookup(b, x, vectors, axes, batch_dims, batch_dims)


@composite
def take_along_axis(b: Builder, x: Node, ids: Indices, axis: int | None = -1) -> Node:
    """Entries along an axis, by indices of the same rank as x. The other axes broadcast."""
    x, axis = along(b, x, axis)
    if ids.rank != x.rank:
        raise b.error(f"{x.type} and its indices {ids.type} must have the same rank")
    grids = [positions(b, ids, x, axis) if k == axis else iota_along(b, n, k, x.rank) for k, n in enumerate(x.dims)]
    vectors = stack(b, align(b, grids), -1)
    with b.trusting():
        return _lookup(b, x, vectors, list(range(x.rank)), 0)


@primitive
def scatter(b: Builder, x: Node, updates: Node, starts: Value, combine: str | None = None) -> Node:
    """Writes `updates[i]` into x for each i in order, or combines it with what is there by an elementwise op.

    `starts` has an entry for each axis of x: a size, or an integer vector with a start for each i. They are clamped.
    """
    if not isinstance(starts, list | tuple) or not len(starts) == x.rank == updates.rank - 1:
        raise b.error(f"scatter into {x.type} needs {x.rank} starts, and updates of rank {x.rank + 1}")
    starts = tuple(start if isinstance(start, Node) and start.rank else as_size(b, start) for start in starts)
    for start in starts:
        if isinstance(start, Node):
            if start.rank != 1 or not start.dtype.is_integer:
                raise b.error(f"a start must be an integer or a vector of them, not {start.type}")
            b.require_equal(start.dims[0], updates.dims[0], "scatter needs a start for each update")
    for length, extent in zip(updates.dims[1:], x.dims):
        b.require((length <= extent) | equal(updates.dims[0], 0), f"the updates {updates.type} do not fit in {x.type}")
    if combine is None:
        updates = astype(b, updates, x.dtype)
    elif not isinstance(op := OPS.get(combine), each.Elementwise) or len(op.parameters) != 2:
        raise b.error(f"'{combine}' is not an elementwise op of two operands")
    else:
        with b.region():
            updates_as = op(b, astype(b, 1, x.dtype), astype(b, 1, updates.dtype)).args[0].dtype
        updates = astype(b, updates, updates_as)
    return b.add(scatter, TensorType(x.dtype, x.dims), x=x, updates=updates, starts=starts, combine=combine)


@scatter.evaluate
def _(x: Array, updates: Array, starts: Sequence[Any], combine: str | None) -> Array:
    result, dtype, wide = x.copy(), from_numpy(x.dtype), from_numpy(updates.dtype)
    assert dtype and wide
    if not updates.size:
        return result
    grid = np.indices(updates.shape, sparse=True)
    firsts = [_clamped(np.asarray(s), n - size) for s, n, size in zip(starts, x.shape, updates.shape[1:])]
    index = [first.reshape((-1,) + (1,) * x.ndim) + offsets for first, offsets in zip(firsts, grid[1:])]
    places = np.broadcast_to(np.ravel_multi_index(index, x.shape) if index else 0, updates.shape).ravel()
    values, flat = updates.ravel(), result.reshape(-1)
    op: Any = OPS.get(combine or "")
    if op is None:
        targets, latest = np.unique(places[::-1], return_index=True)
        flat[targets] = values[::-1][latest]
    elif dtype is wide and not dtype.is_half and op.function is op.ufunc:
        op.ufunc.at(flat, places, values)
    else:  # in rounds, each of which makes the next update for every place
        order = np.argsort(places, kind="stable")
        turns = np.arange(places.size) - np.searchsorted(places[order], places[order])
        for now in np.split(order[np.argsort(turns, kind="stable")], np.cumsum(np.bincount(turns))[:-1]):
            flat[places[now]] = cast_array(op.compute(cast_array(flat[places[now]], wide), values[now]), dtype)
    return result
