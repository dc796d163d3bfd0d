"""Slices: the dynamic-size primitives, and strided_slice, which is lowered to them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphlang.dims import ONE, ZERO, Dim, Facts, dim, equal, every
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ir.types import TensorType
from graphlang.ops.arguments import axis_of
from graphlang.ops.creation import assigned
from graphlang.ops.movement import like, put, require_sizes, show
from graphlang.ops.table import Array, Index, Ints, Shape, Site, Tensor, Value, macro, primitive
from graphlang.ops.values import type_of
from graphlang_runtime.expr import Expr


def clamp_starts(facts: Facts, starts: Sequence[Dim], sizes: Sequence[Dim], dims: Sequence[Dim]) -> Index:
    return tuple(facts.clamp(start, 0, extent - size) for start, size, extent in zip(starts, sizes, dims))


def window(starts: Sequence[int], sizes: Sequence[int], shape: Sequence[int]) -> tuple[Any, ...]:
    firsts = [min(max(start, 0), extent - size) for start, size, extent in zip(starts, sizes, shape)]
    return (*(slice(first, first + size) for first, size in zip(firsts, sizes)), ...)


def require_window(b: Builder, x: Node, starts: Sequence[Any], sizes: Sequence[Dim]) -> None:
    if not len(starts) == len(sizes) == x.rank:
        raise b.error(f"a window of {x.type} needs {x.rank} starts and sizes, not {len(starts)} and {len(sizes)}")
    for size, extent in zip(sizes, x.dims):
        b.require(size <= extent, f"a window of {show(sizes)} does not fit in {x.type}")


@primitive
def dynamic_slice(b: Builder, x: Node, starts: Shape, sizes: Shape) -> Node:
    """The window of `sizes` at `starts`, which are clamped so that it fits. The sizes must fit in x."""
    require_sizes(b, sizes)
    require_window(b, x, starts, sizes)
    return b.add(dynamic_slice, like(x, sizes), x=x, starts=starts, sizes=sizes)


dynamic_slice.evaluate(lambda x, starts, sizes: x[window(starts, sizes, x.shape)].copy())


@dynamic_slice.element
def _(site: Site, out: Tensor, index: Index, x: Tensor, starts: Shape, sizes: Shape) -> Expr:
    facts = site.facts.assume(every(size <= extent for size, extent in zip(sizes, x.dims)))
    return site.read(x, [first + i for first, i in zip(clamp_starts(facts, starts, sizes, x.dims), index)])


@primitive
def dynamic_update_slice(b: Builder, x: Node, update: Value, starts: Shape) -> Node:
    """x with `update` written at `starts`, which are clamped so that it fits."""
    if isinstance(update, Node) and not update.type.weak and update.dtype is not x.dtype:
        raise b.error(f"cannot write {update.type} into {x.type}: their dtypes differ")
    require_window(b, x, starts, type_of(b, update).dims)
    return b.add(
        dynamic_update_slice, TensorType(x.dtype, x.dims), x=x, update=assigned(b, update, x.dtype), starts=starts
    )


@dynamic_update_slice.evaluate
def _(x: Array, update: Array, starts: Ints, in_place: bool = False) -> Array:
    result = x if in_place else x.copy()
    result[window(starts, update.shape, x.shape)] = update
    return result


@macro
def get_dimension_size(b: Builder, x: Node, axis: int) -> Dim:
    """The dim, as a weak scalar."""
    return x.dims[axis_of(b, axis, x.rank)]


@primitive
def set_dimension_size(b: Builder, x: Node, size: Dim, axis: int) -> Node:
    """The first `size` entries along `axis`."""
    axis = axis_of(b, axis, x.rank)
    b.require((size >= 0) & (size <= x.dims[axis]), f"cannot set axis {axis} of {x.type} to the size {size}")
    return b.add(set_dimension_size, like(x, put(x.dims, axis, size)), x=x, size=size, axis=axis)


set_dimension_size.evaluate(lambda x, size, axis: x[(slice(None),) * axis + (slice(size),)])
set_dimension_size.element(lambda site, out, index, x, size, axis: site.read(x, index))


def stepped_length(facts: Facts, extent: Dim, step: Dim) -> Dim:
    """ceil(extent / |step|), without negating a step that may be the least i64."""
    if step.constant is not None:
        return facts.ceil_div(extent, dim(min(abs(step.constant), 2**62)))
    return -facts.div(extent * facts.where(step > 0, dim(-1), ONE), step)


def require_step(b: Builder, step: Dim) -> None:
    b.require(~equal(step, 0), "the step of a slice cannot be zero")


@primitive
def stride(b: Builder, x: Node, step: Dim, axis: int) -> Node:
    """Every `step`-th entry along `axis`, from the last one backwards if the step is negative."""
    axis = axis_of(b, axis, x.rank)
    require_step(b, step)
    return b.add(
        stride, like(x, put(x.dims, axis, stepped_length(b.facts, x.dims[axis], step))), x=x, step=step, axis=axis
    )


stride.evaluate(lambda x, step, axis: x[(slice(None),) * axis + (slice(None, None, step),)])


@stride.element
def _(site: Site, out: Tensor, index: Index, x: Tensor, step: Dim, axis: int) -> Expr:
    first = site.facts.where(step > 0, ZERO, x.dims[axis] - 1)
    return site.read(x, put(index, axis, first + index[axis] * step))


class Range(NamedTuple):
    """What one entry of a slice takes from its axis: every `step`-th of the `extent` entries from `low`."""

    low: Dim
    extent: Dim
    step: Dim
    length: Dim


def resolve_slice(facts: Facts, n: Dim, begin: Dim | None, end: Dim | None, step: Dim) -> Range:
    """Python's slice of an axis of length n."""

    def bound(value: Dim | None, default: Dim, shift: int, above: bool, below: bool) -> Dim:
        if value is None:
            return default
        from_end, from_start = value + n + shift, (facts.min(value, n - shift) if above else value) + shift
        return facts.where(value < 0, facts.max(from_end, 0) if below else from_end, from_start)

    def run(first: Dim | None, last: Dim | None, shift: int) -> tuple[Dim, Dim]:
        # An empty range needs only one clamp on each bound, which is shorter. That must not overflow.
        low, high = bound(first, ZERO, shift, False, True), bound(last, n, shift, True, False)
        if any(value is not None and not (value * 4).fits_i64 for value in (first, last)):
            low, high = bound(first, ZERO, shift, True, True), bound(last, n, shift, True, True)
        return low, high

    forward = facts.decide(step > 0)
    cases = [run(begin, end, 0) if forward.constant is not False else (ZERO, ZERO)]
    cases.append(run(end, begin, 1) if forward.constant is not True else (ZERO, ZERO))
    low, high = (facts.where(forward, *pair) for pair in zip(*cases))
    extent = facts.max(high - low, 0)
    return Range(low, extent, step, stepped_length(facts, extent, step))


def slice_items(
    rank: int, begin: Sequence[Any], end: Sequence[Any], strides: Sequence[Any], **masks: int
) -> list[Any] | None:
    """The masks resolved to a NumPy index: None for a new axis, and a slice or a position for each axis of x."""
    items: list[Any] = []
    for k, (first, last, step) in enumerate(zip(begin, end, strides)):
        bit = {name.removesuffix("_mask"): mask >> k & 1 for name, mask in masks.items()}
        whole = slice(None if bit["begin"] else first, None if bit["end"] else last, step)
        items.append(... if bit["ellipsis"] else None if bit["new_axis"] else first if bit["shrink_axis"] else whole)
    return fill_ellipsis(items, rank - sum(item is not None and item is not ... for item in items))


def fill_ellipsis(items: list[Any], spare: int) -> list[Any] | None:
    """None if there are too many items, or two ellipses."""
    places = [k for k, item in enumerate(items) if item is ...] or [len(items)]
    if spare < 0 or len(places) > 1:
        return None
    return [*items[: places[0]], *[slice(None, None, 1)] * spare, *items[places[0] + 1 :]]


def resolve_items(b: Builder, x: Node, items: list[Any]) -> tuple[list[Range], Shape]:
    """A Range for each axis of x, and the result's dims."""
    ranges: list[Range] = []
    dims = []
    for item in items:
        if item is None:
            dims.append(ONE)
            continue
        n = x.dims[len(ranges)]
        if isinstance(item, slice):
            require_step(b, dim(item.step))
            ranges.append(resolve_slice(b.facts, n, item.start, item.stop, dim(item.step)))
            dims.append(ranges[-1].length)
            if dims[-1].constant is None and _at_most_one(item):
                b.unit_dims.add(dims[-1])
        else:
            b.require((item >= -n) & (item < n), f"index {item} is out of range for axis {len(ranges)} of {x.type}")
            ranges.append(Range(b.facts.where(item < 0, item + n, item), ONE, ONE, ONE))
    return ranges, tuple(dims)


def written_items(node: Node) -> list[Any]:
    """A `stride` or a `strided_slice` as a NumPy index."""
    operands = dict(node.operands)
    x = operands.pop("x")
    if node.op is stride:
        return list(put([slice(None, None, ONE)] * x.rank, operands["axis"], slice(None, None, operands["step"])))
    return slice_items(x.rank, **operands) or []


def taken_ranges(b: Builder, node: Node) -> list[Range]:
    """What a `stride` or a `strided_slice` takes from each axis."""
    with b.operation(node.args), b.trusting():
        return resolve_items(b, node.operands["x"], written_items(node))[0]


def _at_most_one(item: slice) -> bool:
    if item.step != 1:
        return False
    if item.stop is None:
        return bool(item.start == -1)
    return bool(item.stop - (item.start or 0) == 1)


@primitive
def strided_slice(
    b: Builder,
    x: Node,
    begin: Shape,
    end: Shape,
    strides: Shape | None = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Node:
    """TensorFlow's strided_slice. Bit i of a mask belongs to entry i; ellipsis beats new axis, which beats shrink.

    Each entry may be negative, and known only at run time.
    """
    operands: dict[str, Any] = {
        "begin": begin,
        "end": end,
        "strides": (ONE,) * len(begin) if strides is None else strides,
    }
    if len({len(entries) for entries in operands.values()}) > 1:
        raise b.error("begin, end and strides must be equally long")
    operands |= {
        "begin_mask": begin_mask,
        "end_mask": end_mask,
        "ellipsis_mask": ellipsis_mask,
        "new_axis_mask": new_axis_mask,
        "shrink_axis_mask": shrink_axis_mask,
    }
    items = slice_items(x.rank, **operands)
    if items is None:
        raise b.error(f"cannot index {x.type}: there are too many indices, or more than one ellipsis")
    return b.add(strided_slice, like(x, resolve_items(b, x, items)[1]), x=x, **operands)


@strided_slice.evaluate
def _(x: Array, **operands: Any) -> Array:
    return np.array(x[tuple(slice_items(x.ndim, **operands) or ())])
