"""ONNX's broadcasting. Ours is decided on the source, but there a dim stretches if it turns out to be 1."""

import functools
from collections.abc import Sequence

from graphlang.dims import FALSE, Cond, Dim, Substitution, equal, every, some
from graphlang.importers.building import need
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ops.movement import broadcast_to, show


def _options(size: Dim) -> list[Dim]:
    """Sizes that it must be one of."""
    return size.atom.dims if size.atom and size.atom.kind in ("min", "max", "where") else [size]


def _may_stretch(b: Builder, size: Dim, other: Dim) -> bool:
    """Whether it can be 1 while the other is not."""
    return not b.facts.proves(~equal(size, 1)) and any(
        not (b.facts.proves(~equal(option, 1)) or b.facts.assume(equal(option, 1)).proves(equal(other, 1)))
        for option in _options(size)
    )


def _same(size: Dim, other: Dim) -> Cond:
    """Says `T <= 512` for `T == min(T, 512)`, which is how a slice of a table of positions comes to us."""
    for whole, part in ((size, other), (other, size)):
        if whole.atom and whole.atom.kind == "min" and part in whole.atom.dims:
            return every(part <= limit for limit in whole.atom.dims)
    return equal(size, other)


def _includes(size: Dim, other: Dim) -> bool:
    """Whether `size` came of broadcasting with `other`. Without this, each layer of a model would nest it deeper."""
    if not size.atom or size.atom.kind != "where":
        return False
    cond, (then, otherwise) = size.atom.args[0], size.atom.dims
    return cond == equal(otherwise, 1) and any(part == other or _includes(part, other) for part in (then, otherwise))


def _meet(b: Builder, problem: str, first: Dim, second: Dim) -> Dim:
    if 1 in (first, second) or first == second:
        return second if first == 1 else first
    simplified = map(Substitution({}, b.facts), (first, second))
    first, second = sorted(simplified, key=lambda size: (bool(size.atoms), size.weight))
    if b.facts.proves(equal(first, second)):
        return first
    stretching = [size for size, other in ((first, second), (second, first)) if _may_stretch(b, size, other)]
    need(b, some([_same(first, second), *(equal(size, 1) for size in stretching)]), problem)
    if first not in stretching or _includes(first, second):
        return first
    if second not in stretching or _includes(second, first):
        return second
    return b.facts.where(equal(first, 1), second, first)


def common_shape(b: Builder, shapes: Sequence[Sequence[Dim]]) -> list[Dim]:
    meet = functools.partial(_meet, b, f"cannot broadcast the shapes {' and '.join(map(show, shapes))} together")
    return [
        functools.reduce(meet, (shape[back] for shape in shapes if len(shape) >= -back))
        for back in range(-max(map(len, shapes)), 0)
    ]


def stretched(b: Builder, x: Node, shape: Sequence[Dim]) -> Node:
    """x with the last dims of `shape`, except where it has the constant 1, which our ops stretch themselves."""
    pairs = zip(x.dims, shape[len(shape) - x.rank :])
    dims = [own if own == 1 or b.facts.proves(equal(own, size)) else size for own, size in pairs]
    with b.trusting():
        return broadcast_to(b, x, dims)


def broadcast(b: Builder, *nodes: Node) -> tuple[Node, ...]:
    shape = common_shape(b, [node.dims for node in nodes])
    return tuple(stretched(b, node, shape) for node in nodes)


def onto(b: Builder, y: Node, x: Node) -> Node:
    """y, ready to meet x where only y may stretch."""
    fits = every(equal(own, 1) | equal(own, size) for own, size in zip(reversed(y.dims), reversed(x.dims)))
    need(b, fits if y.rank <= x.rank else FALSE, f"cannot broadcast {y.type} to {show(x.dims)}")
    return stretched(b, y, x.dims)
