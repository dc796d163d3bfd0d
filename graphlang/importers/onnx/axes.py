"""Axes that may be known only at run time. Their number is fixed, so ranks stay static.

Each axis is a size, and whatever depends on it is a choice among sizes, which folds away when the axis is a constant.
"""

import itertools
from collections.abc import Callable, Iterable

from graphlang.dims import ONE, ZERO, Cond, Dim, dim, equal, every, some
from graphlang.importers.building import choose, need
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ops.movement import ravel, reshape, show
from graphlang.ops.sizes import sizes
from graphlang.ops.table import Shape, Value


def integers(b: Builder, value: Value, what: str) -> Shape:
    """An attribute or an input, as sizes."""
    return sizes(b, ravel(b, value) if isinstance(value, Node) else value, what)


def resolve_axes(b: Builder, written: Value, rank: int) -> Shape:
    """Distinct axes, counted from the start."""
    given = integers(b, written, "the axes")
    problem = f"the axes {show(given)} must be distinct axes of a tensor of rank {rank}"
    need(b, every((axis >= -rank) & (axis < rank) for axis in given), problem)
    axes = tuple(b.facts.where(axis < 0, axis + rank, axis) for axis in given)
    need(b, every(~equal(*pair) for pair in itertools.combinations(axes, 2)), problem)
    return axes


def is_among(axis: int, axes: Shape) -> Cond:
    return some(equal(given, axis) for given in axes)


def pick(b: Builder, key: Dim | int, table: Iterable[tuple[Dim | int, Dim]], default: Dim) -> Dim:
    """The value that the table has for `key`."""
    for candidate, value in table:
        default = b.facts.where(equal(dim(candidate), key), value, default)
    return default


def _without(b: Builder, axis: int, axes: Shape) -> Dim:
    """The position of an axis once `axes` are gone, or -1 if it is one of them."""
    before = sum((b.facts.where(given < axis, ONE, ZERO) for given in axes), ZERO)
    return b.facts.where(is_among(axis, axes), -ONE, axis - before)


def remove_axes(b: Builder, x: Node, axes: Shape) -> Node:
    """For axes of length 1."""
    kept, count = [(_without(b, axis, axes), size) for axis, size in enumerate(x.dims)], len(axes)
    with b.trusting():
        return reshape(b, x, [pick(b, k, kept[k : k + count], x.dims[k + count]) for k in range(x.rank - count)])


def insert_axes(b: Builder, x: Node, axes: Shape) -> Node:
    dims = [pick(b, _without(b, axis, axes), enumerate(x.dims), ONE) for axis in range(x.rank + len(axes))]
    with b.trusting():
        return reshape(b, x, dims)


def along_axes(b: Builder, x: Node, axes: Shape, change: Callable[[Node, int], Node]) -> Node:
    """Applies `change`, which keeps the dtype and rank, along each of the axes in turn."""

    def step(x: Node, axis: int) -> Node:
        chosen = b.facts.decide(is_among(axis, axes))
        return choose(b, chosen, lambda: {"chosen": change(x, axis)}, lambda: {"chosen": x})["chosen"]

    for axis in range(x.rank):
        x = step(x, axis)
    return x
