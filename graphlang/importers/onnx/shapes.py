"""Constants, and ops that measure, reshape, join and cut tensors."""

import itertools

from graphlang.dims import MAX_DIM, ONE, ZERO, Dim, dim, equal, every, product
from graphlang.importers.building import need
from graphlang.importers.onnx.axes import insert_axes, integers, is_among, pick, remove_axes, resolve_axes
from graphlang.importers.onnx.broadcasting import common_shape
from graphlang.importers.onnx.table import op
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ops import OPS
from graphlang.ops.arguments import axis_of
from graphlang.ops.creation import full
from graphlang.ops.indexing import get_item
from graphlang.ops.movement import broadcast_to, concat, put, reshape, show
from graphlang.ops.slicing import dynamic_slice
from graphlang.ops.table import Shape, Value
from graphlang.ops.values import astype
from graphlang_runtime.dtypes import F32, I64


@op("Constant")
def constant(
    b: Builder,
    value: Node | None = None,
    value_float: Node | None = None,
    value_floats: Node | None = None,
    value_int: Node | None = None,
    value_ints: Node | None = None,
) -> Node:
    given = [node for node in (value, value_float, value_floats, value_int, value_ints) if node]
    if len(given) != 1:
        raise b.error("Constant needs exactly one value")
    return given[0]


@op("ConstantOfShape")
def constant_of_shape(b: Builder, shape: Node, value: Node | None = None) -> Node:
    return full(b, shape, astype(b, 0, F32) if value is None else reshape(b, value, []))


@op("Shape")
def shape_of(b: Builder, x: Node, start: int = 0, end: int | None = None) -> Node:
    return astype(b, OPS["shape"](b, x)[start:end], I64)


@op("Reshape")
def reshape_(b: Builder, x: Node, shape: Node, allowzero: int = 0) -> Node:
    """0 copies a dim and -1 takes what is left, also where a size turns out to be one of those at run time."""
    given = integers(b, shape, "the shape")
    dims = list(given) if allowzero else [_copied(b, x, axis, size) for axis, size in enumerate(given)]
    is_open = [b.facts.decide(equal(size, -1)) for size in dims]
    problem = f"cannot reshape {x.type} to {show(given)}"
    need(b, every(~(first & second) for first, second in itertools.combinations(is_open, 2)), problem)
    others = product(b.facts.where(cond, ONE, size) for cond, size in zip(is_open, dims))
    left, remainder = x.type.size.split(others)
    if remainder != 0 or others == 0:
        if any(cond.constant for cond in is_open):
            return reshape(b, x, dims)
        need(b, every(~cond for cond in is_open) | (others >= 1), problem)
        left = b.facts.div(x.type.size, b.facts.max(others, 1))
    return reshape(b, x, [b.facts.where(cond, left, size) for cond, size in zip(is_open, dims)])


def _copied(b: Builder, x: Node, axis: int, size: Dim) -> Dim:
    if axis >= x.rank:
        need(b, ~equal(size, 0), f"a 0 in the shape copies a dim, and {x.type} has no axis {axis}")
        return size
    if size.constant is not None or size.interval[0] < 0 or x.type.size.split(size)[1] != 0:
        return b.facts.where(equal(size, 0), x.dims[axis], size)
    # A factor of x's size, such as B * T, is 0 only if x is empty. Refusing that case keeps all later dims plain.
    if x.dims[axis].split(size)[1] != 0:
        need(b, ~equal(size, 0) | equal(x.dims[axis], 0), f"a size of 0 here would copy axis {axis} of {x.type}")
    return size


@op("Flatten")
def flatten(b: Builder, x: Node, *, axis: int) -> Node:
    k = axis if axis == x.rank else axis_of(b, axis, x.rank)
    return reshape(b, x, [product(x.dims[:k]), product(x.dims[k:])])


@op("Squeeze")
def squeeze(b: Builder, x: Node, axes: Value = None) -> Node:
    if axes is None:
        problem = f"Squeeze of {x.type} needs its axes, or its rank would depend on the sizes"
        need(b, every(~equal(size, 1) for size in x.dims if size != 1), problem)
        return reshape(b, x, [size for size in x.dims if size != 1])
    gone = resolve_axes(b, axes, x.rank)
    units = (~is_among(axis, gone) | equal(size, 1) for axis, size in enumerate(x.dims))
    need(b, every(units), f"cannot squeeze the axes {show(gone)} of {x.type}")
    return remove_axes(b, x, gone)


@op("Unsqueeze")
def unsqueeze(b: Builder, x: Node, axes: Value) -> Node:
    given = integers(b, axes, "the axes")
    return insert_axes(b, x, resolve_axes(b, given, x.rank + len(given)))


@op("Expand")
def expand(b: Builder, x: Node, shape: Node) -> Node:
    given = integers(b, shape, "the shape")
    need(b, every(size >= 0 for size in given), f"a size cannot be negative, as in {show(given)}")
    dims = common_shape(b, [x.dims, given])
    with b.trusting():
        return broadcast_to(b, x, dims)


@op("Concat")
def concat_(b: Builder, *parts: Node, axis: int) -> Node:
    return concat(b, parts, axis)


@op("Split")
def split(
    b: Builder, x: Node, split: Value = None, *, axis: int, outputs: int, num_outputs: int | None = None
) -> tuple[Node, ...]:
    axis = axis_of(b, axis, x.rank)
    total = x.dims[axis]
    if split is not None:
        lengths = integers(b, split, "the lengths of the parts")
    else:
        part = b.facts.ceil_div(total, dim(outputs))
        lengths = (part,) * (outputs - 1) + (total - part * (outputs - 1) if num_outputs else part,)
    if len(lengths) != outputs or num_outputs not in (None, outputs):
        raise b.error("Split needs one output for each part")
    problem = f"cannot split axis {axis} of {x.type} into {show(lengths)}"
    need(b, every(length >= 0 for length in lengths) & equal(sum(lengths, ZERO), total), problem)
    with b.trusting():
        return tuple(
            dynamic_slice(b, x, put([ZERO] * x.rank, axis, start), put(x.dims, axis, length))
            for start, length in zip(itertools.accumulate(lengths, initial=ZERO), lengths)
        )


def _by_axis(b: Builder, x: Node, axes: Shape, values: Shape, default: int) -> list[Dim]:
    if len(values) != len(axes):
        raise b.error(f"expected one value for each of {len(axes)} axes, not {show(values)}")
    return [pick(b, axis, zip(axes, values), dim(default)) for axis in range(x.rank)]


@op("Slice")
def slice_(b: Builder, x: Node, starts: Value, ends: Value, axes: Value = None, steps: Value = None) -> Node:
    firsts, lasts = integers(b, starts, "the starts"), integers(b, ends, "the ends")
    chosen = resolve_axes(b, list(range(len(firsts))) if axes is None else axes, x.rank)
    strides = (ONE,) * len(firsts) if steps is None else integers(b, steps, "the steps")
    columns = (_by_axis(b, x, chosen, *given) for given in ((firsts, 0), (lasts, MAX_DIM), (strides, 1)))
    return get_item(b, x, [_python_slice(b, *row) for row in zip(x.dims, *columns)])


def _python_slice(b: Builder, length: Dim, start: Dim, end: Dim, step: Dim) -> slice:
    if b.facts.proves(step > 0):
        return slice(None if start == 0 else start, None if b.facts.proves(end >= length) else end, step)
    # Backwards from before the first element, Python takes nothing and ONNX takes that element.
    start = start if start == -1 else b.facts.max(start, -length)
    return slice(start, None if b.facts.proves((step < 0) & (end < -length)) else end, step)


@op("Pad")
def pad(b: Builder, x: Node, pads: Value, value: Value = None, axes: Value = None, *, mode: str) -> Node:
    """A negative pad crops. That comes first, except that a constant fill from the other end can be cropped too."""
    chosen = resolve_axes(b, list(range(x.rank)) if axes is None else axes, x.rank)
    widths = integers(b, pads, "the pads")
    before, after = (_by_axis(b, x, chosen, half, 0) for half in (widths[: len(chosen)], widths[len(chosen) :]))
    fill = reshape(b, value, []) if isinstance(value, Node) else value or 0
    pairs = [[b.facts.max(width, 0) for width in pair] for pair in zip(before, after)]

    def cropped(x: Node) -> Node:
        kept = [size + b.facts.min(low, 0) + b.facts.min(high, 0) for size, low, high in zip(x.dims, before, after)]
        return dynamic_slice(b, x, [b.facts.max(-low, 0) for low in before], kept)

    if not x.rank:
        return x
    if mode == "constant":
        return cropped(OPS["pad"](b, x, pairs, mode, fill))
    return OPS["pad"](b, cropped(x), pairs, mode)
