"""Ops that cut tensors up and piece them together along any number of axes."""

from graphlang.dims import MAX_DIM, ONE, ZERO, Dim, dim, equal
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node, leaves
from graphlang.ops import elementwise as each
from graphlang.ops.arguments import axes_of, axis_of, integers
from graphlang.ops.checks import check_range
from graphlang.ops.creation import full, iota
from graphlang.ops.gathers import take
from graphlang.ops.indexing import get_item
from graphlang.ops.movement import (
    along,
    broadcast_to,
    concat,
    expand_dims,
    put,
    ravel,
    require_sizes,
    reshape,
    stretch,
    with_dim,
)
from graphlang.ops.ordering import repeated_positions
from graphlang.ops.reductions import sum_
from graphlang.ops.sizes import int_, size, sizes
from graphlang.ops.slicing import dynamic_slice, dynamic_update_slice, stride
from graphlang.ops.table import Ints, Shape, Value, composite, macro
from graphlang.ops.values import astype, type_of
from graphlang_runtime.dtypes import BOOL, I64

MAX_PARTS = 4096
MAX_DIFFERENCES = 64
MAX_REPEATS = 2**40  # so that their sum cannot wrap


def _piece(b: Builder, x: Node, axis: int, start: Dim, length: Dim) -> Node:
    return dynamic_slice(b, x, put([ZERO] * x.rank, axis, start), put(x.dims, axis, length))


@composite
def flip(b: Builder, x: Node, axis: Ints | None = None) -> Node:
    """Reverses some axes, or all."""
    for k in axes_of(b, axis, x.rank):
        x = stride(b, x, -1, k)
    return x


@composite
def roll(b: Builder, x: Node, shift: Shape, axis: Ints | None = None) -> Node:
    """Shifts entries along axes. Those that leave at one end come back at the other."""
    if axis is None:
        return reshape(b, roll(b, ravel(b, x), [sum(shift, ZERO)], 0), x.dims)
    if len(shift) != len(axis) and 1 not in (len(shift), len(axis)):
        raise b.error("roll needs one shift, or one for each axis")
    for position in range(max(len(shift), len(axis)) if shift and axis else 0):
        k = axis_of(b, axis[position % len(axis)], x.rank)
        n = x.dims[k]
        moved = b.facts.mod(shift[position % len(shift)], b.facts.max(n, 1))
        with b.trusting():
            x = concat(b, [_piece(b, x, k, n - moved, moved), _piece(b, x, k, ZERO, n - moved)], k)
    return x


@macro
def split(b: Builder, x: Node, indices_or_sections: Value, axis: int = 0) -> Value:
    """A fixed number of equal parts, or the parts between a list of positions."""
    axis = axis_of(b, axis, x.rank)
    if isinstance(indices_or_sections, list | tuple | Node) and type_of(b, indices_or_sections).dims:
        cuts = [None, *sizes(b, indices_or_sections, "the positions of split"), None]
        return tuple(get_item(b, x, [slice(None)] * axis + [slice(*bounds)]) for bounds in zip(cuts, cuts[1:]))  # noqa: RUF007
    count = size(b, indices_or_sections, "the number of parts").constant
    if count is None or not 0 < count <= MAX_PARTS:
        raise b.error(f"split needs a list of positions, or a fixed number of parts from 1 to {MAX_PARTS}")
    length = b.facts.div(x.dims[axis], count)
    x = with_dim(b, x, axis, length * count, f"cannot split axis {axis} of {x.type} into {count} equal parts")
    return tuple(_piece(b, x, axis, length * k, length) for k in range(count))


def _pairs(b: Builder, value: Value, rank: int, what: str) -> list[tuple[Value, Value]]:
    """NumPy's shorthands: one value, one (before, after) pair, or a pair for each axis."""
    rows = value if isinstance(value, list | tuple) and all(isinstance(row, list | tuple) for row in value) else [value]
    rows = [list(row) if isinstance(row, list | tuple) else [row] for row in rows]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise b.error(f"{what} must be one value, one pair, or a pair for each of the {rank} axes")
    return [(row[0], row[-1]) for row in (rows * rank)[:rank]]


@composite
def pad(b: Builder, x: Node, pad_width: Value, mode: str = "constant", constant_values: Value = 0) -> Node:
    """Adds entries at both ends of each axis. The modes are "constant", "edge", "reflect", "symmetric" and "wrap"."""
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise b.error(f'pad has no mode "{mode}"')
    if isinstance(pad_width, Node) and pad_width.rank:
        flat = sizes(b, ravel(b, pad_width), "pad_width")
        row = 1 if pad_width.dims[-1] == 1 else 2
        pad_width = [flat[k : k + row] for k in range(0, len(flat), row)]
    fills = _pairs(b, constant_values if mode == "constant" else 0, x.rank, "constant_values")
    padded, borders = x, []
    for axis, widths in enumerate(_pairs(b, pad_width, x.rank, "pad_width")):
        (before, after), n = sizes(b, widths, "pad_width"), x.dims[axis]
        require_sizes(b, [before, after])
        ends = [
            [full(b, put(padded.dims, axis, w), fill, x.dtype)] * (w != 0)
            for w, fill in zip((before, after), fills[axis])
        ]
        padded = concat(b, [*ends[0], padded, *ends[1]], axis)
        if mode != "constant":
            problem = f'cannot pad the empty axis {axis} of {x.type} in mode "{mode}"'
            b.require((n >= 1) | equal(before + after, 0), problem)
            borders += [(axis, before, start, w) for start, w in ((ZERO, before), (before + n, after)) if w != 0]
    with b.trusting():  # the borders are filled in place, so the middle is a plain copy
        for axis, before, start, width in borders:
            places = _continued(b, each.add(b, iota(b, width), start - before), x.dims[axis], mode)
            border = take(b, padded, each.add(b, places, before), axis, "clip")
            padded = dynamic_update_slice(b, padded, border, put([ZERO] * x.rank, axis, start))
    return padded


def _continued(b: Builder, places: Node, n: Dim, mode: str) -> Value:
    """The places within an axis of length n whose entries `mode` shows at `places`."""
    if mode == "edge":
        return each.minimum(b, each.maximum(b, places, 0), n - 1)
    period = {"wrap": n, "symmetric": 2 * n, "reflect": 2 * n - 2}[mode]
    places = each.remainder(b, places, b.facts.max(period, 1))
    if mode == "wrap":
        return places
    return each.minimum(b, places, each.subtract(b, period - (mode == "symmetric"), places))


@composite
def tile(b: Builder, x: Node, reps: Shape) -> Node:
    """Repeats the whole of x along each axis."""
    rank = max(x.rank, len(reps))
    counts, dims = ((ONE,) * (rank - len(given)) + given for given in (reps, x.dims))
    spread = reshape(b, x, [extent for own in dims for extent in (ONE, own)])
    repeated = broadcast_to(b, spread, [extent for pair in zip(counts, dims) for extent in pair])
    return reshape(b, repeated, [count * extent for count, extent in zip(counts, dims)])


@composite
def repeat(b: Builder, x: Node, repeats: Value, axis: int | None = None) -> Node:
    """Repeats each entry a number of times, or as often as its own count says."""
    x, axis = along(b, x, axis)
    n = x.dims[axis]
    if not type_of(b, repeats).dims:
        count = size(b, repeats, "'repeats' of repeat")
        spread = broadcast_to(b, expand_dims(b, x, axis + 1), [*x.dims[: axis + 1], count, *x.dims[axis + 1 :]])
        return reshape(b, spread, put(x.dims, axis, n * count))
    counts = stretch(b, integers(b, repeats, "'repeats' of repeat"), [n], "repeat needs a count for each entry")
    fixed = (
        isinstance(repeats, list | tuple) and len(repeats) > 1 and all(type(leaf) is int for leaf in leaves(repeats))
    )
    counts = checked_counts(b, counts)
    total = dim(sum(repeats)) if fixed else int_(b, sum_(b, counts), ZERO, dim(MAX_DIM))
    with b.trusting():
        return take(b, x, repeated_positions(b, counts, total), axis, "clip")


@composite
def checked_counts(b: Builder, counts: Node) -> Node:
    """The counts as i64. None may be negative."""
    check_range(b, counts, 0, MAX_REPEATS, "a count of repeats")
    return each.maximum(b, astype(b, counts, I64), 0)


@composite
def diff(b: Builder, x: Node, n: int = 1, axis: int = -1) -> Node:
    """Each entry minus the one before it, `n` times over."""
    if not 0 <= n <= MAX_DIFFERENCES:
        raise b.error(f"diff takes an n from 0 to {MAX_DIFFERENCES}, not {n}")
    before = [slice(None)] * axis_of(b, axis, x.rank)
    for _ in range(n):
        later, earlier = (get_item(b, x, [*before, part]) for part in (slice(1, None), slice(None, -1)))
        x = (each.not_equal if x.dtype is BOOL else each.subtract)(b, later, earlier)
    return x
