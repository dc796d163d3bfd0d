"""NumPy's `x[...]` and `x[...] = v`, in terms of slices, gathers and scatters."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphlang.dims import ONE, ZERO, Cond, Dim, product
from graphlang.ir.builder import Builder
from graphlang.ir.node import SUBSCRIPT, Node, leaves, note_call
from graphlang.ops import elementwise as each
from graphlang.ops.arguments import integers
from graphlang.ops.creation import assigned, iota
from graphlang.ops.gathers import align, index, positions, scatter, take
from graphlang.ops.known import known_size
from graphlang.ops.movement import expand_dims, moveaxis, ravel, reshape, show, stretch, with_dim
from graphlang.ops.ordering import nonzero
from graphlang.ops.sizes import size
from graphlang.ops.slicing import (
    Range,
    dynamic_update_slice,
    fill_ellipsis,
    resolve_items,
    resolve_slice,
    stride,
    strided_slice,
)
from graphlang.ops.table import Definition, Value, composite
from graphlang.ops.values import adopt, astype, constant_value, tensor
from graphlang_runtime.dtypes import BOOL, F16, DType

WHOLE = slice(None, None, ONE)
GET, SET = "[]", "[]="  # their names in `Node.calls`


def _normalise(b: Builder, item: Value) -> Any:
    """None, an ellipsis, a slice of Dims, a Dim, or a tensor. An index that comes from data stays a tensor."""
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        start, stop = (
            None if bound is None else size(b, bound, "a bound of a slice") for bound in (item.start, item.stop)
        )
        return slice(start, stop, ONE if item.step is None else size(b, item.step, "the step of a slice"))
    if isinstance(item, int | Dim) and not isinstance(item, bool):
        return size(b, item)
    if isinstance(item, bool | Cond) or (list(leaves(item)) and tensor(b, item, "an index").dtype is BOOL):
        return astype(b, item, BOOL)
    node = integers(b, item, "an index")
    known = None if node.rank else known_size(b, node)
    return node if known is None else known


def _is_mask(item: Any) -> bool:
    return isinstance(item, Node) and item.dtype is BOOL


def axes_taken(item: Any) -> int:
    """How many axes of the indexed tensor an item of an index uses."""
    return item.rank if _is_mask(item) else item is not None and item is not ...


def _is_typed_unit_slice(item: Value) -> bool:
    """`k:k + 1` or `k - 1:k` for a typed k, whose two bounds are unrelated as sizes."""

    def one_apart(result: Value, op: Definition, base: Value) -> bool:
        fits = isinstance(result, Node) and result.op is op and base in result.args
        return fits and any(constant_value(arg) == 1 for arg in result.args[op is each.subtract :] if arg is not base)

    if not isinstance(item, slice) or item.step not in (None, 1):
        return False
    return one_apart(item.stop, each.add, item.start) or one_apart(item.start, each.subtract, item.stop)


class Subscript:
    """An index in two steps: the `basic` items, and then integer `arrays` on some axes of what those leave.

    `place` is where the arrays' common shape goes in the result. `x` has the dims that the masks require of it.
    """

    def __init__(self, b: Builder, x: Node, written: Sequence[Value]) -> None:
        items = [_normalise(b, item) for item in written]
        units = [item for item, original in zip(items, written) if _is_typed_unit_slice(original)]
        spots = [k for k, item in enumerate(items) if isinstance(item, Node | Dim)]
        filled = fill_ellipsis(items, x.rank - sum(map(axes_taken, items)))
        if filled is None:
            raise b.error(f"cannot index {x.type}: there are too many indices, or more than one ellipsis")
        self.basic: list[Any] = []
        self.arrays: dict[int, Node] = {}
        places = []
        for item in filled:
            source = sum(earlier is not None for earlier in self.basic)
            axis = sum(not isinstance(earlier, Dim) for earlier in self.basic)
            places += [axis] * isinstance(item, Node | Dim)
            if _is_mask(item):
                x = _match_mask(b, x, item, source)
                self.arrays.update(enumerate(nonzero(b, item if item.rank else expand_dims(b, item)), axis))
                self.basic += [WHOLE] * item.rank or [None]
            elif isinstance(item, Node):
                self.arrays[axis] = item
                self.basic.append(WHOLE)
            else:
                self.basic.append(item)
                if any(item is unit for unit in units):
                    b.unit_dims.add(resolve_slice(b.facts, x.dims[source], item.start, item.stop, ONE).length)
        self.x = x
        self.place = places[0] if spots and spots[-1] - spots[0] == len(spots) - 1 else 0

    def sliced(self, b: Builder) -> Node:
        items = list(self.basic)
        while items and items[-1] == WHOLE:
            items.pop()
        if all(item is None or item == WHOLE for item in items):
            return expand_dims(b, self.x, [axis for axis, item in enumerate(items) if item is None])
        entries = [item if isinstance(item, slice) else slice(item or ZERO, ZERO, ONE) for item in items]

        def mask(flags: Any) -> int:
            return sum(flag << k for k, flag in enumerate(flags))

        return strided_slice(
            b,
            self.x,
            [entry.start or ZERO for entry in entries],
            [entry.stop or ZERO for entry in entries],
            [entry.step for entry in entries],
            begin_mask=mask(entry.start is None for entry in entries),
            end_mask=mask(entry.stop is None for entry in entries),
            new_axis_mask=mask(item is None for item in items),
            shrink_axis_mask=mask(isinstance(item, Dim) for item in items),
        )


def _match_mask(b: Builder, x: Node, mask: Node, axis: int = 0) -> Node:
    """x with the dims that the mask requires of it."""
    problem = f"the mask {mask.type} does not match {x.type}"
    if axis + mask.rank > x.rank:
        raise b.error(f"{problem}: it has too many axes")
    for k, extent in enumerate(mask.dims):
        x = with_dim(b, x, axis + k, extent, problem)
    return x


def _flatten_mask(b: Builder, x: Node, items: Sequence[Value]) -> tuple[Node, Sequence[Value]]:
    """A lone mask of several axes selects the same from both flattened, with no division to find coordinates."""
    if len(items) != 1 or not _is_mask(mask := items[0]) or mask.rank < 2:
        return x, items
    return reshape(b, _match_mask(b, x, mask), [mask.type.size, *x.dims[mask.rank :]]), [ravel(b, mask)]


def get_item(b: Builder, x: Node, items: Sequence[Value]) -> Node:
    with b.operation([x], SUBSCRIPT):
        subscript = Subscript(b, *_flatten_mask(b, x, items))
        y, axes, arrays = subscript.sliced(b), list(subscript.arrays), list(subscript.arrays.values())
        if len(axes) == 1 and axes[0] == subscript.place:
            y = take(b, y, arrays[0], axes[0])
        elif axes:
            y = index(b, y, arrays, axes, subscript.place)
        note_call(GET, {"x": x, "items": as_operands(b, items)}, y)
        return y


def as_operands(b: Builder, items: Sequence[Value]) -> tuple[Any, ...]:
    """An index in the form that `Node.calls` keeps, where a slice is a dict."""
    normal = [_normalise(b, item) for item in items]
    return tuple({"start": i.start, "stop": i.stop, "step": i.step} if isinstance(i, slice) else i for i in normal)


def require_same_kind(b: Builder, result: DType, target: DType) -> None:
    """NumPy's rule for an update in place."""
    source, wanted = ((F16 if dtype.is_half else dtype).numpy for dtype in (result, target))
    if not np.can_cast(source, wanted, "same_kind"):
        raise b.error(f"the result is {result}, which cannot be stored in place in {target}; use astype")


def set_item(b: Builder, x: Node, items: Sequence[Value], value: Value, combine: Definition | None = None) -> Node:
    """`x[items] = value`, or `x[items] += value` and the like."""
    x, name, given = astype(b, x, x.dtype), SET + (combine.name if combine else ""), value
    if combine is not None:
        items = [item if isinstance(item, slice) else _normalise(b, item) for item in items]
        repeats = any(isinstance(item, Node) and item.rank and not _is_mask(item) for item in items)
        combined = combine(b, get_item(b, x, items), value)
        require_same_kind(b, combined.dtype, x.dtype)
        if not repeats:
            value, combine = combined, None
        elif not isinstance(combine, each.Elementwise):
            raise b.error(f"{combine.name} cannot update at an array of indices")
        else:
            value = adopt(b, value, combined.dtype)
    with b.operation([x], SUBSCRIPT):
        value = value if combine else assigned(b, value, x.dtype)
        if len(items) == 1 and _is_mask(mask := _normalise(b, items[0])) and not value.rank:
            spread = expand_dims(b, mask, list(range(mask.rank, x.rank)))
            updated = each.where(b, spread, value, _match_mask(b, x, mask))
        else:
            updated = _update(b, Subscript(b, *_flatten_mask(b, x, items)), value, combine)
        with b.trusting():
            updated = reshape(b, updated, x.dims)
        note_call(name, {"x": x, "items": as_operands(b, items), "value": given}, updated)
        return updated


def _update(b: Builder, subscript: Subscript, value: Node, combine: Definition | None) -> Node:
    """Brings the update to the form [index axes..., a window for each axis of x], and scatters it."""
    x, basic = subscript.x, subscript.basic
    ranges, dims = resolve_items(b, x, basic)
    if subscript.arrays:  # new axes may be indexed too, so they become real
        target = expand_dims(b, x, [axis for axis, item in enumerate(basic) if item is None])
        known = iter(ranges)
        ranges = [Range(ZERO, ONE, ONE, ONE) if item is None else next(known) for item in basic]
        sources = [axis for axis, item in enumerate(basic) if not isinstance(item, Dim)]
        arrays = {sources[axis]: ids for axis, ids in subscript.arrays.items()}
        batch = align(b, list(arrays.values()))[0].dims
        rest = [extent for axis, extent in enumerate(dims) if axis not in subscript.arrays]
        shape = (*rest[: subscript.place], *batch, *rest[subscript.place :])
    else:
        target, arrays, batch, shape = x, {}, (), dims
    value = stretch(b, value, shape, f"cannot assign {value.type} to a place of shape {show(shape)}")
    if arrays:
        value = moveaxis(b, value, list(range(subscript.place, subscript.place + len(batch))), list(range(len(batch))))
    with b.trusting():
        value = reshape(
            b, value, [*batch, *(ONE if axis in arrays else part.length for axis, part in enumerate(ranges))]
        )
    starts: list[Any] = [arrays.get(axis, part.low) for axis, part in enumerate(ranges)]
    for axis, part in enumerate(ranges):
        if part.step == -1:
            value = stride(b, value, -1, value.rank - len(ranges) + axis)
        elif part.step != 1:  # a stepped slice is one more index array
            first = b.facts.where(part.step > 0, part.low, part.low + part.extent - 1)
            with b.trusting():
                starts = [expand_dims(b, start, -1) if isinstance(start, Node) else start for start in starts]
                starts[axis] = each.add(b, each.multiply(b, iota(b, part.length), part.step), first)
                count = value.rank - len(ranges)
                value = expand_dims(b, moveaxis(b, value, count + axis, count), count + 1 + axis)
    if not any(isinstance(start, Node) for start in starts):
        with b.trusting():
            return dynamic_update_slice(b, x, value, starts)
    updated = put_windows(b, target, value, starts, combine.name if combine else None)
    return reshape(b, updated, x.dims)


@composite
def put_windows(b: Builder, x: Node, updates: Node, starts: Value, combine: str | None = None) -> Node:
    """scatter, for index arrays of any shape. They are checked, and may count from the end."""
    if not isinstance(starts, list | tuple) or not len(starts) == x.rank <= updates.rank:
        raise b.error(f"put_windows needs a start for each axis of {x.type}")
    batch, window = updates.dims[: updates.rank - x.rank], updates.dims[updates.rank - x.rank :]
    starts = list(starts)
    for axis, start in enumerate(starts):
        if isinstance(start, Node):
            checked = positions(b, integers(b, start, "an index"), x, axis)
            starts[axis] = ravel(b, stretch(b, checked, batch, "the indices do not match the updates"))
    flat = reshape(b, updates, [product(batch), *window])
    for length, extent, start in zip(window, x.dims, starts):
        if not (isinstance(start, Node) and length == 1):
            b.require(length <= extent, f"the updates {updates.type} do not fit in {x.type}")
    with b.trusting():
        return scatter(b, x, flat, starts, combine)
