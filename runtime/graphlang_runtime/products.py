"""Recognises a kernel that computes a matrix product and then something of each of its elements."""

from typing import NamedTuple

from graphlang_runtime.dtypes import F32, F64
from graphlang_runtime.expr import Expr, reductions
from graphlang_runtime.loops import NEAR_STRIDE, always_valid, is_strided
from graphlang_runtime.program import Kernel


class Product(NamedTuple):
    """`total` sums `left * right`. `left` is a load with even strides, and the same for every `column`. `right` is
    anything that is the same for every `row`."""

    total: Expr
    left: Expr
    right: Expr
    row: Expr
    column: Expr

    @property
    def counter(self) -> Expr:
        counter: Expr = self.total.attr[0]
        return counter

    @property
    def depth(self) -> Expr:
        return self.total.args[0]


def find_product(kernel: Kernel) -> Product | None:
    value = kernel.store.value
    totals = reductions(value, kernel.store.guard, kernel.store.index)
    if len(totals) != 1 or len(kernel.counters) < 2:
        return None
    (total,), column = totals, kernel.counters[-1]
    depth, item, _, combine = total.args
    if total.dtype not in (F32, F64) or (combine.op, item.op) != ("add", "mul") or depth.free & {*kernel.counters}:
        return None
    if total not in always_valid([value]):
        return None  # its loads are valid only at some points
    left, right = item.args[::-1] if column in item.args[0].free else item.args
    rows = [counter for counter in kernel.counters[:-1] if counter in left.free - right.free]
    if column in left.free or column not in right.free or not rows or not is_strided(left, rows[-1], total.attr[0]):
        return None
    sizes = depth, kernel.extents[-1], kernel.extents[kernel.counters.index(rows[-1])]
    if sum(size.value is not None and size.value <= NEAR_STRIDE for size in sizes) > 1:
        return None  # it would not fill a tile
    return Product(total, left, right, rows[-1], column)
