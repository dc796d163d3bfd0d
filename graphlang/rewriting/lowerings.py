"""Rules that turn gathers and scatters into loops, slices into dynamic-size ops, and bands into selects."""

from graphlang.dims import ONE, TRUE, ZERO, Dim, dim, equal, every, product
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ops import OPS
from graphlang.ops import elementwise as each
from graphlang.ops.control import Values, for_loop
from graphlang.ops.creation import iota, zeros
from graphlang.ops.gathers import gather, scatter
from graphlang.ops.linear import band_part
from graphlang.ops.movement import expand_dims, moveaxis, reshape, swapaxes, unflatten
from graphlang.ops.sizes import int_
from graphlang.ops.slicing import (
    dynamic_slice,
    dynamic_update_slice,
    resolve_items,
    set_dimension_size,
    stride,
    strided_slice,
    written_items,
)
from graphlang.ops.values import astype
from graphlang.rewriting.driver import Replacement, rule


class _Gather:
    """A gather as `count` slices, one for each index vector."""

    def __init__(self, node: Node) -> None:
        self.operands = operands = node.operands
        self.x, self.indices, self.vector_axis = operands["x"], operands["indices"], operands["index_vector_dim"]
        self.batch = [extent for axis, extent in enumerate(self.indices.dims) if axis != self.vector_axis]
        self.count = product(self.batch)
        self.batching = list(zip(operands["operand_batching_dims"], operands["start_indices_batching_dims"]))
        dropped = operands["collapsed_slice_dims"] + operands["operand_batching_dims"]
        self.sizes = [ONE if axis in dropped else size for axis, size in enumerate(operands["slice_sizes"])]
        self.window = [size for axis, size in enumerate(self.sizes) if axis not in dropped]

    def vectors(self, b: Builder) -> Node:
        """The indices with one vector in each row."""
        last = moveaxis(b, self.indices, self.vector_axis, -1) if self.vector_axis < self.indices.rank else self.indices
        return reshape(b, last, [self.count, len(self.operands["start_index_map"])])

    def slice(self, b: Builder, vectors: Node, i: Dim) -> Node:
        starts = [ZERO] * self.x.rank
        for k, axis in enumerate(self.operands["start_index_map"]):
            starts[axis] = dim(int_(b, dynamic_slice(b, vectors, [i, k], [1, 1])))
        with b.operation():
            b.facts = b.facts.assume(every(extent >= 1 for extent in self.batch))
            coordinates = unflatten(b.facts, i, self.batch)
            for axis, other in self.batching:
                starts[axis] = coordinates[other - (other > self.vector_axis)]
            return dynamic_slice(b, self.x, starts, self.sizes)

    def arrange(self, b: Builder, slices: Node) -> Node:
        shaped = reshape(b, slices, [*self.batch, *self.window])
        return moveaxis(b, shaped, list(range(len(self.batch), shaped.rank)), self.operands["offset_dims"])


@rule(gather)
def empty_gather(b: Builder, node: Node) -> Replacement:
    """A gather with no elements is a constant."""
    return zeros(b, node.dims, node.dtype) if any(b.facts.proves(equal(extent, 0)) for extent in node.dims) else None


@rule(gather)
def gather_of_one_index(b: Builder, node: Node) -> Replacement:
    """A gather of one index is one `dynamic_slice`."""
    parts = _Gather(node)
    return parts.arrange(b, parts.slice(b, parts.vectors(b), ZERO)) if parts.count == 1 else None


@rule(gather)
def gather_to_loop(b: Builder, node: Node) -> Replacement:
    """For each index, take a `dynamic_slice` and write it into its row with `dynamic_update_slice`."""
    parts = _Gather(node)
    vectors = parts.vectors(b)

    def body(i: Dim, carried: Values) -> Values:
        row = reshape(b, parts.slice(b, vectors, i), [1, *parts.window])
        return {"rows": dynamic_update_slice(b, carried["rows"], row, [i, *[0] * len(parts.window)])}

    rows = for_loop(b, parts.count, {"rows": zeros(b, [parts.count, *parts.window], node.dtype)}, body)["rows"]
    rows.name = None
    return parts.arrange(b, rows)


@rule(scatter)
def scatter_to_loop(b: Builder, node: Node) -> Replacement:
    """For each update in turn, write it with `dynamic_update_slice`."""
    x, updates, starts, combine = (node.operands[name] for name in ("x", "updates", "starts", "combine"))
    count, *window = updates.dims

    def body(i: Dim, carried: Values) -> Values:
        place = [int_(b, dynamic_slice(b, start, [i], [1])) if isinstance(start, Node) else start for start in starts]
        update = reshape(b, dynamic_slice(b, updates, [i, *[0] * x.rank], [1, *window]), window)
        if combine:
            update = astype(b, OPS[combine](b, dynamic_slice(b, carried["target"], place, window), update), x.dtype)
        return {"target": dynamic_update_slice(b, carried["target"], update, place)}

    result = for_loop(b, count, {"target": x}, body)["target"]
    result.name = None
    return result


@rule(strided_slice)
def slice_to_dynamic_ops(b: Builder, node: Node) -> Replacement:
    """A prefix is `set_dimension_size`, any other window is `dynamic_slice`, and a step is `stride` within it."""
    x = node.operands["x"]
    ranges, dims = resolve_items(b, x, written_items(node))
    if any(part.low != 0 for part in ranges):
        sizes = [extent if part.low == 0 else part.extent for part, extent in zip(ranges, x.dims)]
        x = dynamic_slice(b, x, [part.low for part in ranges], sizes)
    for axis, part in enumerate(ranges):
        if x.dims[axis] != part.extent:
            x = set_dimension_size(b, x, part.extent, axis)
        if part.step != 1:
            x = stride(b, x, part.step, axis)
    return x if x.rank == len(dims) and ONE not in dims else reshape(b, x, dims)


@rule(band_part)
def band_to_select(b: Builder, node: Node) -> Replacement:
    """A select and never a product, which would keep NaN. A side that keeps everything has no test."""
    x, lower, upper = (node.operands[name] for name in ("x", "lower", "upper"))
    rows, columns = x.dims[-2:]
    i, j = expand_dims(b, iota(b, rows), 1), iota(b, columns)
    keep = None
    for limit, extent, near, far in ((lower, rows, i, j), (upper, columns, j, i)):
        if b.facts.decide((limit < 0) | (limit >= extent - 1)) != TRUE:
            reach = limit if limit.constant is not None else b.facts.min(limit, extent)
            inside = each.less_equal(b, each.subtract(b, near, far), b.facts.where(limit < 0, extent, reach))
            keep = inside if keep is None else each.bitwise_and(b, keep, inside)
    band = x if keep is None else each.where(b, keep, x, node.operands["fill"])
    return swapaxes(b, band, -1, -2) if node.operands["transpose"] else band
