"""The scatters, and the gather that shares their indices. The other lookups are in `ops.graph`."""

from collections.abc import Callable

from graphlang.importers.onnx.table import op
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ops import OPS
from graphlang.ops import elementwise as each
from graphlang.ops.arguments import axis_of
from graphlang.ops.creation import iota_along, ones_like
from graphlang.ops.indexing import get_item, set_item
from graphlang.ops.movement import put
from graphlang.ops.slicing import set_dimension_size
from graphlang.ops.values import astype
from graphlang_runtime.dtypes import F64, I64, U64

COMBINE = {"none": None, "add": each.add, "mul": each.multiply, "max": each.maximum, "min": each.minimum}


def _own_axis(b: Builder, x: Node, ids: Node, axis: int) -> int:
    if ids.rank != x.rank:
        raise b.error(f"{x.type} and its indices {ids.type} must have the same rank")
    return axis_of(b, axis, x.rank)


@op("GatherElements")
def gather_elements(b: Builder, x: Node, ids: Node, *, axis: int) -> Node:
    """On the other axes, the indices may be shorter than x."""
    axis = _own_axis(b, x, ids, axis)
    for k, size in enumerate(ids.dims):
        x = x if k == axis else set_dimension_size(b, x, size, k)
    return OPS["take_along_axis"](b, x, ids, axis)


@op("ScatterElements", "Scatter")
def scatter_elements(b: Builder, x: Node, ids: Node, updates: Node, *, axis: int, reduction: str = "none") -> Node:
    axis = _own_axis(b, x, ids, axis)
    grids = [iota_along(b, size, k, x.rank) for k, size in enumerate(ids.dims)]
    return _scatter(b, x, list(put(grids, axis, ids)), updates, reduction)


@op("ScatterND")
def scatter_nd(b: Builder, x: Node, ids: Node, updates: Node, reduction: str = "none") -> Node:
    length = ids.dims[-1].constant if ids.rank else None
    if length is None or length > x.rank:
        raise b.error(f"the last axis of {ids.type} must have a fixed length that {x.type} has axes for")
    return _scatter(b, x, [get_item(b, ids, [..., k]) for k in range(length)], updates, reduction)


def _scatter(b: Builder, x: Node, places: list[Node], updates: Node, reduction: str) -> Node:
    if reduction == "mean":
        return _scatter_mean(b, x, places, updates)
    if reduction not in COMBINE:
        raise b.error(f"there is no reduction {reduction!r}")
    return set_item(b, x, places, updates, COMBINE[reduction])


def _scatter_mean(b: Builder, x: Node, places: list[Node], updates: Node) -> Node:
    """Each term is divided before it is added, so that no sum overflows. Integers round down."""
    dtype = {"f": F64, "i": I64, "u": U64}.get(x.dtype.kind)
    if dtype is None:
        raise b.error(f"there is no mean of {x.dtype}")
    counts = set_item(b, ones_like(b, x, dtype), places, 1, each.add)

    def total(share: Callable[..., Node]) -> Node:
        terms = share(b, astype(b, updates, dtype), get_item(b, counts, places))
        return set_item(b, share(b, astype(b, x, dtype), counts), places, terms, each.add)

    if dtype is F64:
        return total(each.divide)
    return each.add(b, total(each.floor_divide), each.floor_divide(b, total(each.remainder), counts))
