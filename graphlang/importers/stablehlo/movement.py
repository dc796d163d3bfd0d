"""Ops that move elements, with fixed sizes or with sizes in tensors; and products."""

import string
from collections.abc import Sequence
from typing import Any

from graphlang import ops
from graphlang.dims import ONE, Dim, dim, every
from graphlang.importers.stablehlo.literals import Type
from graphlang.importers.stablehlo.table import Axes, Axis, convert, handles, run
from graphlang.importers.stablehlo.translator import Translator, same_dtype
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ir.types import TensorType, promote
from graphlang.ops.movement import broadcast_to, put, reshape, show, transpose
from graphlang.ops.slicing import dynamic_slice, stride
from graphlang.ops.table import Ints, Shape
from graphlang.ops.values import astype
from graphlang_runtime.dtypes import I32


def fixed(sizes: Sequence[int]) -> Shape:
    return tuple(map(dim, sizes))


def _shape(t: Translator, x: Node) -> Shape:
    shape = t.shapes.sizes(x)
    t.require(every(size >= 0 for size in shape), f"a size cannot be negative, as in {show(shape)}")
    if not t.b.conditional:
        t.shapes.note_fitting(shape, x.dtype)
    return shape


def _starts(t: Translator, starts: Sequence[Node]) -> list[Dim]:
    if any(start.rank for start in starts):
        raise ValueError("each start must be a scalar")
    return [t.shapes.positions(start)[0] for start in starts]


@handles("reshape")
def reshape_(t: Translator, x: Node, *, result: Type) -> Node:
    return reshape(t.b, x, result.shape)


@handles()
def dynamic_reshape(t: Translator, x: Node, shape: Node) -> Node:
    return reshape(t.b, x, _shape(t, shape))


@handles("transpose")
def transpose_(t: Translator, x: Node, *, dims: Axes) -> Node:
    return transpose(t.b, x, dims)


@handles()
def reverse(t: Translator, x: Node, *, dims: Axes) -> Node:
    return run(t.b, "flip", x, dims)


@handles()
def concatenate(t: Translator, first: Node, *rest: Node, dim: Axis) -> Node:
    same_dtype(first, *rest)
    return run(t.b, "concat", [first, *rest], dim)


def _broadcast(b: Builder, x: Node, shape: Shape, dims: Ints) -> Node:
    own = dict(zip(dims, x.dims, strict=True))
    if len(own) < len(dims) or max(dims, default=-1) >= len(shape):
        raise ValueError("dims must be distinct axes of the result")
    x = transpose(b, x, sorted(range(x.rank), key=lambda axis: dims[axis]))
    x = reshape(b, x, [own.get(axis, ONE) for axis in range(min(dims, default=len(shape)), len(shape))])
    return broadcast_to(b, x, shape)


@handles()
def broadcast_in_dim(t: Translator, x: Node, *, dims: Axes, result: Type) -> Node:
    return _broadcast(t.b, x, fixed(result.shape), dims)


@handles()
def dynamic_broadcast_in_dim(t: Translator, x: Node, shape: Node, *, dims: Axes) -> Node:
    return _broadcast(t.b, x, _shape(t, shape), dims)


def _iota(b: Builder, shape: Shape, axis: int, result: Type) -> Node:
    return _broadcast(b, astype(b, run(b, "iota", shape[axis]), result.dtype), shape, (axis,))


@handles()
def iota(t: Translator, *, dim: Axis, result: Type) -> Node:
    return _iota(t.b, fixed(result.shape), dim, result)


@handles()
def dynamic_iota(t: Translator, shape: Node, *, dim: Axis, result: Type) -> Node:
    return _iota(t.b, _shape(t, shape), dim, result)


@handles()
def get_dimension_size(t: Translator, x: Node, *, dim: Axis) -> Node:
    return t.shapes.held(x.dims[dim], I32)


@handles()
def set_dimension_size(t: Translator, x: Node, size: Node, *, dim: Axis) -> Node:
    return ops.slicing.set_dimension_size(t.b, x, t.shapes.sizes(t.sized(size, ()))[0], dim)


def window(b: Builder, x: Node, starts: Sequence[Dim], extents: Sequence[Dim], steps: Sequence[Dim]) -> Node:
    x = dynamic_slice(b, x, starts, extents)
    for axis, step in zip(range(x.rank), steps, strict=True):
        x = x if step == 1 else stride(b, x, step, axis)
    return x


def _slice(t: Translator, x: Node, starts: Shape, extents: Shape, steps: Shape) -> Node:
    t.require(every(step >= 1 for step in steps), "the strides of a slice must be positive")
    return window(t.b, x, starts, extents, steps)


@handles("slice")
def slice_(
    t: Translator, x: Node, *, ranges: Any = (), start_indices: Axes = (), limit_indices: Axes = (), strides: Axes = ()
) -> Node:
    if ranges:  # [0:4, 1:7:2]
        written = convert(list, ranges, "ranges")
        if not all(isinstance(row, tuple) and row[1::2] == (":",) * (len(row) // 2) for row in written):
            raise ValueError("each range must be start:limit or start:limit:stride")
        rows = [convert(Axes, [*row[::2], *[1] * (len(row) == 3)], "a range") for row in written]
        start_indices, limit_indices, strides = zip(*rows, strict=True)
    inside = every(limit <= extent for limit, extent in zip(limit_indices, x.dims, strict=True))
    t.require(inside, f"the limits {list(limit_indices)} are past the end of {x.type}")
    extents = [limit - start for start, limit in zip(start_indices, limit_indices, strict=True)]
    return _slice(t, x, fixed(start_indices), fixed(extents), fixed(strides))


@handles()
def real_dynamic_slice(t: Translator, x: Node, starts: Node, limits: Node, strides: Node) -> Node:
    if limits.op.name == "add" and starts in limits.args:  # the sizes are known, though the starts come from data
        extents = t.shapes.sizes(limits.args[limits.args[0] is starts])
    else:
        extents = tuple(z - a for a, z in zip(t.shapes.sizes(starts), t.shapes.sizes(limits), strict=True))
    return _slice(t, x, t.shapes.positions(starts), extents, t.shapes.sizes(strides))


@handles("dynamic_slice")
def dynamic_slice_(t: Translator, x: Node, *starts: Node, sizes: Axes) -> Node:
    return dynamic_slice(t.b, x, _starts(t, starts), sizes)


@handles()
def dynamic_update_slice(t: Translator, x: Node, update: Node, *starts: Node) -> Node:
    return ops.slicing.dynamic_update_slice(t.b, x, update, _starts(t, starts))


def padded(t: Translator, x: Node, fill: Node, low: Shape, high: Shape, interior: Shape) -> Node:
    """Negative padding at an edge takes elements away."""
    b = t.b
    same_dtype(x, t.sized(fill, ()))
    t.require(every(gap >= 0 for gap in interior), "interior padding cannot be negative")
    for axis, gap in zip(range(x.rank), interior, strict=True):
        if gap != 0:  # a gap follows each element, and the last gap is cut off
            n, gaps = x.dims[axis], put([(0, 0)] * (x.rank + 1), axis + 1, (0, gap))
            spaced = run(b, "pad", run(b, "expand_dims", x, axis + 1), gaps, "constant", fill)
            x = reshape(b, spaced, put(x.dims, axis, n * (gap + 1)))
            x = ops.slicing.set_dimension_size(b, x, n + b.facts.max(n - 1, 0) * gap, axis)
    shape = [before + n + after for before, n, after in zip(low, x.dims, high, strict=True)]
    widths = [(b.facts.max(before, 0), b.facts.max(after, 0)) for before, after in zip(low, high)]
    x = run(b, "pad", x, widths, "constant", fill) if x.rank else x
    return dynamic_slice(b, x, [b.facts.max(-before, 0) for before in low], shape)


@handles()
def pad(t: Translator, x: Node, fill: Node, *, low: Ints, high: Ints, interior: Ints) -> Node:
    return padded(t, x, fill, fixed(low), fixed(high), fixed(interior))


@handles()
def dynamic_pad(t: Translator, x: Node, fill: Node, low: Node, high: Node, interior: Node) -> Node:
    return padded(t, x, fill, t.shapes.sizes(low), t.shapes.sizes(high), t.shapes.sizes(interior))


@handles("gather", "dynamic_gather")
def gather(
    t: Translator,
    x: Node,
    indices: Node,
    dynamic_sizes: Node | None = None,
    *,
    sizes: Axes = (),
    offset_dims: Axes = (),
    collapsed_slice_dims: Axes = (),
    operand_batching_dims: Axes = (),
    start_indices_batching_dims: Axes = (),
    start_index_map: Axes = (),
    index_vector_dim: Axis = 0,
) -> Node:
    return ops.gathers.gather(
        t.b,
        x,
        indices,
        offset_dims=offset_dims,
        collapsed_slice_dims=collapsed_slice_dims,
        start_index_map=start_index_map,
        index_vector_dim=index_vector_dim,
        slice_sizes=t.shapes.sizes(dynamic_sizes) if dynamic_sizes else sizes,
        operand_batching_dims=operand_batching_dims,
        start_indices_batching_dims=start_indices_batching_dims,
    )


def _sides(written: Any, name: str) -> tuple[Ints, Ints] | None:
    """The pretty form's `[0] x [1]`, if it is there."""
    if not written:
        return None
    if not isinstance(written, tuple) or written[1:-1] != ("x",):
        raise ValueError(f"'{name}' must be two lists of axes")
    return convert(Axes, written[0], name), convert(Axes, written[2], name)


@handles()
def dot_general(
    t: Translator,
    x: Node,
    y: Node,
    *,
    result: Type,
    batching_dims: Any = None,
    contracting_dims: Any = None,
    lhs_batching_dimensions: Axes = (),
    rhs_batching_dimensions: Axes = (),
    lhs_contracting_dimensions: Axes = (),
    rhs_contracting_dimensions: Axes = (),
) -> Node:
    batch = _sides(batching_dims, "batching_dims") or (lhs_batching_dimensions, rhs_batching_dimensions)
    summed = _sides(contracting_dims, "contracting_dims") or (lhs_contracting_dimensions, rhs_contracting_dimensions)
    pairs = [*zip(*batch, strict=True), *zip(*summed, strict=True)]
    if any(len(set(side)) < len(pairs) for side in zip(*pairs)):
        raise ValueError("an axis is named twice")
    left, right = string.ascii_letters[: x.rank], list(string.ascii_letters[x.rank :][: y.rank])
    for own, other in pairs:
        right[other], y = left[own], t.sized(y, put(y.dims, other, x.dims[own]))
    kept = [left[axis] for axis in batch[0]] + [k for k in [*left, *right] if (k in left) != (k in right)]
    dtype = promote([x.type, y.type, TensorType(result.dtype, ())]) if result.dtype.kind in "fc" else result.dtype
    equation = f"{left},{''.join(right)}->{''.join(kept)}"
    return astype(t.b, ops.linear.einsum(t.b, equation, [astype(t.b, z, dtype) for z in (x, y)]), result.dtype)


@handles()
def dot(t: Translator, x: Node, y: Node, *, result: Type) -> Node:
    return dot_general(t, x, y, result=result, contracting_dims=([x.rank - 1], "x", [0]))
