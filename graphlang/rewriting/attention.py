"""A softmax over a band, times a matrix, computed only near the band."""

import math

from graphlang.dims import Dim, dim
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ops import OPS
from graphlang.ops import elementwise as each
from graphlang.ops.creation import iota
from graphlang.ops.gathers import gather, take
from graphlang.ops.linear import band_part, matmul
from graphlang.ops.movement import expand_dims, reshape, stack
from graphlang.ops.reductions import all_
from graphlang.ops.sizes import int_
from graphlang.ops.values import constant_value
from graphlang.rewriting.driver import Replacement, rule

BLOCK = 48  # rows


def _windows(b: Builder, x: Node, corners: list[Node], sizes: list[Dim]) -> Node:
    """Windows of the matrices in x, along a new axis before the last two. `corners` starts at the rows."""
    lead = x.rank - 2
    return gather(
        b,
        x,
        stack(b, corners, -1),
        offset_dims=[*range(lead), lead + 1, lead + 2],
        collapsed_slice_dims=[],
        start_index_map=[lead + k for k in range(len(corners))],
        index_vector_dim=1,
        slice_sizes=[*x.dims[:lead], *sizes],
    )


@rule(matmul)
def softmax_over_a_band(b: Builder, node: Node) -> Replacement:
    """The weights outside the band are zero, so each block of rows needs only the columns that its band reaches."""
    weights, values = node.operands["x"], node.operands["y"]
    if weights.op.name != "softmax" or weights.operands["axis"] not in (-1, weights.rank - 1):
        return None
    band = weights.operands["x"]
    if band.op is not band_part or band.operands["transpose"] or constant_value(band.operands["fill"]) != -math.inf:
        return None
    scores, lower, upper, facts = band.operands["x"], band.operands["lower"], band.operands["upper"], b.facts
    m, n = scores.dims[-2:]
    if facts.proves((lower < 0) | (upper < 0) | (m <= BLOCK) | (n <= BLOCK)):
        return None
    below, above = (facts.where(limit < 0, far, facts.min(limit, far)) for limit, far in ((lower, m), (upper, n)))
    rows, count = facts.min(m, BLOCK), facts.ceil_div(m, dim(BLOCK))
    # Zero times infinity is NaN, so unless all the values are finite, every column counts.
    finite = all_(b, OPS["isfinite"](b, values))
    columns = int_(b, each.where(b, finite, rows + below + above, n), dim(0), n)
    tops = each.minimum(b, each.multiply(b, iota(b, count), BLOCK), m - rows)  # the last block overlaps the one before
    lefts = each.minimum(b, each.maximum(b, each.subtract(b, tops, below), 0), n - columns)
    i = each.add(b, expand_dims(b, tops, [1, 2]), expand_dims(b, iota(b, rows), 1))
    j = each.add(b, expand_dims(b, lefts, [1, 2]), iota(b, columns))
    near = each.less_equal(b, each.subtract(b, i, j), below), each.less_equal(b, each.subtract(b, j, i), above)
    kept = each.where(b, each.bitwise_and(b, *near), _windows(b, scores, [tops, lefts], [rows, columns]), -math.inf)
    blocks = matmul(b, OPS["softmax"](b, kept), _windows(b, values, [lefts], [columns, values.dims[-1]]))
    row = iota(b, m)
    places = each.add(b, row, each.where(b, each.less(b, row, (count - 1) * BLOCK), 0, count * rows - m))
    return take(b, reshape(b, blocks, [*node.dims[:-2], count * rows, node.dims[-1]]), places, -2, "clip")
