"""Ops that rearrange elements: reshape, transpose, broadcast and concat."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from graphlang.dims import ONE, ZERO, Dim, Facts, dim, equal, every, plain, product
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ir.types import TensorType
from graphlang.ops.arguments import axes_of, axis_of
from graphlang.ops.table import Index, Ints, Shape, Site, Tensor, Value, alias, macro, primitive
from graphlang.ops.values import astype, describe, tensor, type_of, unify
from graphlang_runtime.expr import Expr

T = TypeVar("T")


def like(x: Node, dims: Sequence[Dim]) -> TensorType:
    return TensorType(x.dtype, tuple(dims), x.type.weak)


def put(items: Sequence[T], position: int, item: T) -> tuple[T, ...]:
    return (*items[:position], item, *items[position + 1 :])


def show(dims: Sequence[Dim]) -> str:
    return f"[{', '.join(map(str, dims))}]"


def require_sizes(b: Builder, dims: Sequence[Dim]) -> None:
    for extent in dims:
        b.require(extent >= 0, f"a size cannot be negative, as in {show(dims)}")


def flatten(index: Sequence[Dim], dims: Sequence[Dim]) -> Dim:
    position = ZERO
    for coordinate, extent in zip(index, dims):
        position = position * extent + coordinate
    return position


def unflatten(facts: Facts, position: Dim, dims: Sequence[Dim]) -> Index:
    """For a position that exists, so that no dim is 0."""
    facts = facts.assume(every(extent >= 1 for extent in dims))
    index = []
    for axis in reversed(range(len(dims))):
        rest = ZERO if all(extent == 1 for extent in dims[:axis]) else facts.div(position, dims[axis])
        index.append(ZERO if dims[axis] == 1 else position - rest * dims[axis])
        position = rest
    return tuple(reversed(index))


@primitive
def copy(b: Builder, x: Node) -> Node:
    """The same value. It carries a type that an annotation gave."""
    return b.add(copy, x.type, x=x)


copy.evaluate(lambda x: x)
copy.element(lambda site, out, index, x: site.read(x, index))


@primitive
def reshape(b: Builder, x: Node, shape: Shape) -> Node:
    """The elements in row-major order, in a new shape. One size may be -1."""
    problem = f"cannot reshape {x.type} to {show(shape)}"
    if shape.count(dim(-1)) > 1:
        raise b.error(f"{problem}: only one size may be -1")
    given = [extent for extent in shape if extent != -1]
    require_sizes(b, given)
    if len(given) < len(shape):
        for extent in given:
            b.require(extent >= 1, f"{problem}, where -1 could be any size")
        b.facts = b.facts.assume(product(given) >= 1)
    dims = tuple(b.facts.div(x.type.size, product(given)) if extent == -1 else extent for extent in shape)
    b.require_equal(product(dims), x.type.size, problem)
    return x if dims == x.dims and not b.pending else b.add(reshape, like(x, dims), x=x, shape=shape)


reshape.evaluate(lambda x, shape: np.reshape(x, shape))


@reshape.element
def _(site: Site, out: Tensor, index: Index, x: Tensor, shape: Shape) -> Expr:
    """Axes are matched in groups of equal size, so that a division arises only where axes merge."""
    source: list[Dim] = []
    start, position, covered = 0, ZERO, ONE
    for coordinate, extent in zip(index, out.dims):
        position, covered = position * extent + coordinate, covered * extent
        for end in range(start, len(x.dims) + 1):
            if product(x.dims[start:end]) == covered:
                source += unflatten(site.facts, position, x.dims[start:end])
                start, position, covered = end, ZERO, ONE
                break
    return site.read(x, [*source, *unflatten(site.facts, position, x.dims[start:])])


@primitive
def transpose(b: Builder, x: Node, axes: Ints | None = None) -> Node:
    """Axis i of the result is axis `axes[i]` of x. By default the axes are reversed."""
    order = tuple(reversed(range(x.rank))) if axes is None else axes_of(b, axes, x.rank)
    if len(order) != x.rank:
        raise b.error(f"cannot transpose {x.type} by {list(order)}: every axis must be named once")
    if order == tuple(range(x.rank)):
        return x
    return b.add(transpose, like(x, [x.dims[axis] for axis in order]), x=x, axes=order)


transpose.evaluate(lambda x, axes: np.transpose(x, axes))
alias(transpose, "permute_dims")


@transpose.element
def _(site: Site, out: Tensor, index: Index, x: Tensor, axes: Ints) -> Expr:
    return site.read(x, [index[axes.index(axis)] for axis in range(len(axes))])


@primitive
def broadcast_to(b: Builder, x: Node, shape: Shape) -> Node:
    """Repeats x to fill `shape`. Here, and only here, a symbolic dim that turns out to be 1 stretches.

    `shape` may be a run-time vector.
    """
    problem = f"cannot broadcast {x.type} to {show(shape)}"
    if x.rank > len(shape):
        raise b.error(f"{problem}: it has too many axes")
    require_sizes(b, shape)
    for have, want in zip(reversed(x.dims), reversed(shape)):
        b.require(equal(have, want) | equal(have, 1), problem)
    return x if shape == x.dims and not b.pending else b.add(broadcast_to, like(x, shape), x=x, shape=shape)


broadcast_to.evaluate(lambda x, shape: np.broadcast_to(x, shape))


@broadcast_to.element
def _(site: Site, out: Tensor, index: Index, x: Tensor, shape: Shape) -> Expr:
    lead = len(index) - len(x.dims)
    pairs = zip(index[lead:], x.dims, out.dims[lead:])
    return site.read(
        x, [i * site.facts.where(equal(have, want), ONE, ZERO) if have != 1 else ZERO for i, have, want in pairs]
    )


def broadcast(b: Builder, nodes: Sequence[Node], problem: str) -> tuple[list[Node], Shape]:
    """NumPy's broadcasting, decided now: afterwards a dim is either the result's or the constant 1."""
    nodes, shape = list(nodes), []
    for back in range(-max(node.rank for node in nodes), 0):
        sizes = [node.dims[back] for node in nodes if node.rank >= -back and node.dims[back] != 1]
        firm = [extent for extent in sizes if extent not in b.unit_dims]
        result = min(firm or sizes or [ONE], key=lambda extent: (extent.constant is None, extent.weight))
        for k, node in enumerate(nodes):
            if node.rank >= -back and (extent := node.dims[back]) not in (1, result):
                if firm and extent in b.unit_dims:
                    nodes[k] = with_dim(b, node, back, ONE, problem)
                else:
                    first, second = sorted([extent, result], key=sizes.index)
                    b.require_equal(first, second, problem)
        shape.append(result)
    return nodes, tuple(shape)


def with_dim(b: Builder, x: Node, axis: int, extent: Dim, problem: str) -> Node:
    """Requires a dim to be `extent`, and gives x with that in its type."""
    if x.dims[axis] == extent:
        return x
    b.require_equal(x.dims[axis], extent, problem)
    return b.add(copy, like(x, put(x.dims, axis % x.rank, extent)), x=x)


def retype(b: Builder, x: Node, dims: Shape, since: int) -> Node:
    """x with other expressions for its dims, which are known or required to be equal. See `Builder.retract`."""
    if dims == x.dims:
        return x
    if b.retract(x, since):
        return b.append(replace(x, type=like(x, dims), requires=x.requires + b.pending))
    return b.add(copy, like(x, dims), x=x)


def stretch(b: Builder, x: Node, shape: Sequence[Dim], problem: str) -> Node:
    """Broadcasts x to `shape` by the rule of elementwise ops, as an assignment does."""
    while x.rank > len(shape):
        if x.dims[0] != 1 and x.dims[0] not in b.unit_dims:
            raise b.error(f"{problem}: it has too many axes")
        x = squeeze(b, x, 0)
    for back in range(-x.rank, 0):
        if x.dims[back] != 1:
            unit = x.dims[back] in b.unit_dims and shape[back] not in b.unit_dims
            x = with_dim(b, x, back, ONE if unit else shape[back], problem)
    return broadcast_to(b, x, shape)


def _tensors(b: Builder, values: Value, name: str) -> list[Node]:
    if not isinstance(values, list | tuple) or not values:
        raise b.error(f"{name} takes a list of one or more tensors, not {describe(values)}")
    return unify(
        b, [astype(b, value, type_of(b, value).dtype) if not isinstance(value, Node) else value for value in values]
    )


@primitive
def concat(b: Builder, arrays: Value, axis: int | None = 0) -> Node:
    """Joins a list of tensors along an axis."""
    parts = _tensors(b, arrays, "concat")
    if axis is None:
        parts, axis = [ravel(b, part) for part in parts], 0
    first = parts[0]
    axis = axis_of(b, axis, first.rank)
    for part in parts[1:]:
        problem = f"cannot join {first.type} and {part.type} along axis {axis}"
        if part.rank != first.rank:
            raise b.error(f"{problem}: their ranks differ")
        for other in set(range(first.rank)) - {axis}:
            b.require_equal(first.dims[other], part.dims[other], problem)
    dims = put(first.dims, axis, sum((part.dims[axis] for part in parts), ZERO))
    return first if len(parts) == 1 else b.add(concat, TensorType(first.dtype, dims), arrays=tuple(parts), axis=axis)


concat.evaluate(lambda arrays, axis: np.concatenate(arrays, axis))
concat.cost = 2
alias(concat, "concatenate")


@concat.element
def _concat_element(site: Site, out: Tensor, index: Index, arrays: Sequence[Tensor], axis: int) -> Expr:
    if len(arrays) == 1:
        return site.read(arrays[0], index)
    front, back = arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]
    border = sum((part.dims[axis] for part in front), ZERO)
    return site.branch(
        index[axis] < border,
        lambda inner: _concat_element(inner, out, index, front, axis),
        lambda inner: _concat_element(inner, out, put(index, axis, index[axis] - border), back, axis),
    )


@macro
def ravel(b: Builder, x: Node) -> Node:
    """The elements in row-major order, as a vector."""
    return reshape(b, x, [x.type.size])


alias(ravel, "flatten")


def along(b: Builder, x: Node, axis: int | None) -> tuple[Node, int]:
    """The tensor and the axis to work on, where no axis means the flattened tensor."""
    return (ravel(b, x), 0) if axis is None else (x, axis_of(b, axis, x.rank))


@macro
def expand_dims(b: Builder, x: Node, axis: Ints = (0,)) -> Node:
    """Adds an axis of size 1 at each of these positions."""
    rank, old = x.rank + len(axis), iter(x.dims)
    new = axes_of(b, axis, rank)
    return reshape(b, x, [ONE if k in new else next(old) for k in range(rank)])


@macro
def squeeze(b: Builder, x: Node, axis: Ints) -> Node:
    """Removes axes of size 1. Unlike in NumPy, `axis` must be given."""
    gone = axes_of(b, axis, x.rank)
    for k in gone:
        x = with_dim(b, x, k, ONE, f"cannot squeeze axis {k} of {x.type}")
    return reshape(b, x, [extent for k, extent in enumerate(x.dims) if k not in gone])


@macro
def swapaxes(b: Builder, x: Node, axis1: int, axis2: int) -> Node:
    """Exchanges two axes."""
    first, second = axis_of(b, axis1, x.rank), axis_of(b, axis2, x.rank)
    return transpose(b, x, [{first: second, second: first}.get(axis, axis) for axis in range(x.rank)])


@macro
def moveaxis(b: Builder, x: Node, source: Ints, destination: Ints) -> Node:
    """Moves axes to new positions. The others keep their order."""
    if len(source) != len(destination):
        raise b.error("moveaxis needs a destination for each source axis")
    moved = dict(zip(axes_of(b, destination, x.rank), axes_of(b, source, x.rank)))
    others = (axis for axis in range(x.rank) if axis not in moved.values())
    return transpose(b, x, [moved[k] if k in moved else next(others) for k in range(x.rank)])


@macro
def stack(b: Builder, arrays: Value, axis: int = 0) -> Node:
    """Joins a list of tensors along a new axis."""
    return concat(b, [expand_dims(b, part, axis) for part in _tensors(b, arrays, "stack")], axis)


@macro
def size_(b: Builder, x: Node, axis: Ints | None = None) -> Dim:
    """The number of elements, or the product of the dims of `axis`."""
    return product(x.dims[k] for k in axes_of(b, axis, x.rank))


@macro
def shape(b: Builder, x: Node) -> Value:
    """The dims, as a tuple of weak scalars."""
    return tuple(map(plain, x.dims))


@macro
def len_(b: Builder, x: Value) -> Value:
    """The length of a list, or the first dim of a tensor."""
    return len(x) if isinstance(x, list | tuple) else size_(b, tensor(b, x), 0)
