"""scatter. An element whose place is out of range is skipped, where our own scatter would clamp it."""

from collections.abc import Sequence
from typing import NamedTuple

from graphlang.dims import ONE, ZERO, Dim, dim, equal, every, product
from graphlang.importers.building import choose, named
from graphlang.importers.stablehlo.regions import apply_region, combiners, placeholders, repeat, require_combiner, row
from graphlang.importers.stablehlo.table import Axes, Axis, handles, run
from graphlang.importers.stablehlo.translator import Body, Translator
from graphlang.ir.node import Node
from graphlang.ops import gathers
from graphlang.ops.arguments import axes_of
from graphlang.ops.control import Values
from graphlang.ops.creation import iota, iota_along
from graphlang.ops.elementwise import add, less
from graphlang.ops.movement import broadcast_to, expand_dims, moveaxis, put, ravel, reshape, transpose
from graphlang.ops.ordering import flatnonzero
from graphlang.ops.sizes import int_
from graphlang.ops.slicing import dynamic_slice, dynamic_update_slice
from graphlang.ops.table import Shape
from graphlang.ops.values import astype
from graphlang_runtime.dtypes import I64, U64


class Windows(NamedTuple):
    """Update i goes to `starts`: a size, or a vector with a start for each i. On `doubtful` axes it may be outside."""

    updates: list[Node]
    starts: list[Dim | Node]
    doubtful: list[int]


def _windows(
    t: Translator, dims: Shape, indices: Node, updates: list[Node], columns: Sequence[int], batching: dict[int, int]
) -> Windows:
    """`indices` has its vectors last, and the updates have its other axes and then a window for each of `dims`."""
    b, batch = t.b, list(indices.dims[:-1])
    starts: list[Dim | Node] = [ZERO] * len(dims)
    for axis, other in batching.items():
        starts[axis] = iota_along(b, batch[other], other, len(batch))
    doubtful = []
    known = t.shapes.of(indices)
    for k, axis in enumerate(columns):
        column = dynamic_slice(b, indices, [*[0] * len(batch), k], [*batch, 1])
        starts[axis] = astype(b, reshape(b, column, batch), I64)
        room = dims[axis] - updates[0].dims[len(batch) + axis]
        values = set(known.elements[..., k].flat) if known and known.is_exact else None
        if values is None or not b.facts.proves(every((value >= 0) & (value <= room) for value in values)):
            doubtful.append(axis)
        elif len(values) == 1:
            starts[axis] = values.pop()
    for axis in doubtful:  # a window that may be only partly inside becomes one update for each entry along the axis
        rank, length = len(batch), updates[0].dims[len(batch) + axis]
        if length != 1:
            starts = [expand_dims(b, start, -1) if isinstance(start, Node) else start for start in starts]
            starts[axis] = add(b, starts[axis], iota(b, length))
            updates = [expand_dims(b, moveaxis(b, x, rank + axis, rank), rank + 1 + axis) for x in updates]
            batch.append(length)
    starts = [ravel(b, broadcast_to(b, start, batch)) if isinstance(start, Node) else start for start in starts]
    return Windows([reshape(b, x, [product(batch), *x.dims[len(batch) :]]) for x in updates], starts, doubtful)


def _fused(t: Translator, inputs: list[Node], windows: Windows, ops: Sequence[str | None]) -> list[Node]:
    b, (updates, starts, doubtful) = t.b, windows
    if doubtful:
        tests = [less(b, astype(b, starts[axis], U64), astype(b, inputs[0].dims[axis], U64)) for axis in doubtful]
        kept = flatnonzero(b, tests[0] if len(tests) == 1 else run(b, "all", run(b, "stack", tests), 0))
    with b.trusting():  # what is left is inside
        if doubtful:
            updates = [gathers.take(b, x, kept, 0, "clip") for x in updates]
            starts = [gathers.take(b, x, kept, 0, "clip") if isinstance(x, Node) else x for x in starts]
        return [gathers.scatter(b, x, update, starts, op) for x, update, op in zip(inputs, updates, ops)]


def _one_by_one(t: Translator, inputs: list[Node], windows: Windows, body: Body) -> list[Node]:
    b, (count, *shape) = t.b, windows.updates[0].dims

    def trip(i: Dim, carried: list[Node]) -> list[Node]:
        place = [int_(b, dynamic_slice(b, x, [i], [1])) if isinstance(x, Node) else x for x in windows.starts]

        def write() -> Values:
            old = [dynamic_slice(b, x, place, shape) for x in carried]
            new = apply_region(t, body, old + [row(b, x, i) for x in windows.updates], shape)
            return named([dynamic_update_slice(b, x, update, place) for x, update in zip(carried, new)])

        inside = every((place[axis] >= ZERO) & (place[axis] < inputs[0].dims[axis]) for axis in windows.doubtful)
        return list(choose(b, inside, write, lambda: named(carried)).values())

    return trip(ZERO, inputs) if count == 1 else repeat(b, count, inputs, trip)


@handles()
def scatter(
    t: Translator,
    *operands: Node,
    regions: list[Body],
    update_window_dims: Axes = (),
    inserted_window_dims: Axes = (),
    input_batching_dims: Axes = (),
    scatter_indices_batching_dims: Axes = (),
    scatter_dims_to_operand_dims: Axes = (),
    index_vector_dim: Axis = 0,
) -> list[Node]:
    b, (body,), count = t.b, regions, len(operands) // 2
    if len(operands) % 2 == 0 or not count or not operands[count].dtype.is_integer:
        raise ValueError("it takes inputs, integer indices, and an update for each input")
    require_combiner(body, count)
    indices = operands[count]
    inputs, updates = (
        t.alike([astype(b, x, type_.dtype) for x, type_ in zip(part, body.block.types)])
        for part in (operands[:count], operands[count + 1 :])
    )
    dims, known = inputs[0].dims, t.shapes.of(indices)
    if index_vector_dim == indices.rank:
        indices = expand_dims(b, indices, -1)
    else:
        indices = moveaxis(b, indices, index_vector_dim, -1)
    indices = t.sized(indices, put(indices.dims, indices.rank - 1, dim(len(scatter_dims_to_operand_dims))))
    if known and index_vector_dim >= indices.rank - 1:
        t.shapes.known.setdefault(indices, known._replace(elements=known.elements.reshape(indices.shape)))
    axes_of(b, scatter_dims_to_operand_dims + input_batching_dims, len(dims))
    dropped = axes_of(b, inserted_window_dims + input_batching_dims, len(dims))
    if len(dropped) + len(update_window_dims) != len(dims) or index_vector_dim in scatter_indices_batching_dims:
        raise ValueError("its dimension numbers do not account for each axis once")
    batching = {
        axis: other - (other > index_vector_dim)
        for axis, other in zip(input_batching_dims, scatter_indices_batching_dims, strict=True)
    }
    for axis, other in batching.items():
        t.require(equal(dims[axis], indices.dims[other]), "the batch sizes of the input and the indices differ")
    batch = indices.dims[:-1]
    order = [axis for axis in range(updates[0].rank) if axis not in update_window_dims] + list(update_window_dims)
    lengths = [updates[0].dims[axis] for axis in update_window_dims]
    updates = [t.sized(transpose(b, x, order), [*batch, *lengths]) for x in updates]
    remaining = iter(lengths)
    shape = [ONE if axis in dropped else next(remaining) for axis in range(len(dims))]
    fits = every(shape[axis] <= dims[axis] for axis in range(len(dims)) if axis not in dropped)
    t.require(fits, f"the updates do not fit in {inputs[0].type}")
    updates = [reshape(b, x, [*batch, *shape]) for x in updates]
    windows = _windows(t, dims, indices, updates, scatter_dims_to_operand_dims, batching)
    # An inserted axis that no index names is written at 0, which is outside if the axis is empty.
    unnamed = set(inserted_window_dims) - set(scatter_dims_to_operand_dims)
    empty = [axis for axis in sorted(unnamed) if not b.facts.proves(dims[axis] >= 1)]
    with placeholders(t, body) as args:
        replaces = t.run(body, args) == args[count:]
    ops = [None] * count if replaces else combiners(t, body)
    if ops is None or empty or windows.updates[0].dims[0] == 1:
        return _one_by_one(t, inputs, windows._replace(doubtful=windows.doubtful + empty), body)
    return _fused(t, inputs, windows, ops)
