"""sort and top_k. A comparator that compares keys becomes a stable sort by each; any other ranks by counting."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from graphlang.dims import Dim
from graphlang.importers.stablehlo.elementwise import total_order
from graphlang.importers.stablehlo.regions import apply_region, is_elementwise, lift, placeholders
from graphlang.importers.stablehlo.table import Axis, handles, run
from graphlang.importers.stablehlo.translator import Body, Translator
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ops import elementwise as each
from graphlang.ops.arguments import axis_of
from graphlang.ops.creation import iota, iota_along
from graphlang.ops.movement import broadcast_to, expand_dims, moveaxis, swapaxes
from graphlang.ops.ordering import argsort, top_positions
from graphlang.ops.values import astype
from graphlang_runtime.dtypes import BOOL, I32


class Key(NamedTuple):
    left: Node
    right: Node
    descending: bool


def _keys(test: Node) -> list[Key] | None:
    """Reads `a < b`, and `a < b or (a == b and ...)`, most significant first."""
    if test.op in (each.less, each.greater):
        return [Key(test.args[0], test.args[1], test.op is each.greater)]
    if test.op is each.bitwise_or and test.args[1].op is each.bitwise_and:
        tie, rest = test.args[1].args
        first, later = _keys(test.args[0]), _keys(rest)
        if first and later and len(first) == 1 and tie.op is each.equal and tie.args == test.args[0].args:
            return first + later
    return None


def _paired(left: Sequence[Node], right: Sequence[Node]) -> list[Node]:
    return [x for pair in zip(left, right) for x in pair]


def _sort_keys(t: Translator, body: Body, inputs: list[Node]) -> list[Key] | None:
    """The keys of the inputs. Each side of a comparison must be the same function of only its own element."""
    if not is_elementwise(t, body.block):
        return None
    with placeholders(t, body, 2) as args:
        x, y, z = args[: len(inputs) * 2 : 2], args[1 : len(inputs) * 2 : 2], args[len(inputs) * 2 :: 2]
        first, second = (_keys(t.run(body, _paired(*sides))[0]) for sides in ((x, y), (y, z)))
        if not first or not second or [key.right for key in first] != [key.left for key in second]:
            return None
    return _keys(lift(t, body, _paired(inputs, inputs))[0])


def _plain_key(b: Builder, key: Key, inputs: Sequence[Node]) -> Node:
    """JAX sorts floats in total order once all zeros and all NaNs are made equal, which is just our order."""
    if key.descending:  # NaN must come first, and negating a float would leave it last
        return key.left
    for x in (x for x in inputs if x.dtype.kind == "f"):
        zero, nan = (astype(b, value, x.dtype) for value in (0.0, math.nan))
        merged = each.where(b, each.not_equal(b, x, x), nan, each.where(b, each.equal(b, x, zero), zero, x))
        if key.left is total_order(b, merged):
            return x
    return key.left


def _order(b: Builder, key: Node, descending: bool, axis: int) -> Node:
    reverse = each.negative if key.dtype.kind == "f" else each.bitwise_invert
    return argsort(b, reverse(b, key) if descending else key, axis)


def _pick(b: Builder, x: Node, order: Node, axis: int) -> Node:
    return run(b, "take_along_axis", x, order, axis)


def _ranks(t: Translator, body: Body, inputs: list[Node], axis: int) -> Node:
    """How many elements come before each. Of two that the comparator does not tell apart, the earlier does."""
    b, rows = t.b, [moveaxis(t.b, x, axis, -1) for x in inputs]
    n, rank = rows[0].dims[-1], rows[0].rank + 1
    sides = ([expand_dims(b, x, place) for x in rows] for place in (-2, -1))
    (before,) = apply_region(t, body, _paired(*sides), [*rows[0].dims, n])
    earlier = each.less(b, iota(b, n), iota_along(b, n, rank - 2, rank))
    tied = each.equal(b, before, swapaxes(b, before, -1, -2))
    return moveaxis(b, run(b, "sum", each.where(b, tied, earlier, before), -1), -1, axis)


@handles()
def sort(t: Translator, first: Node, *rest: Node, regions: list[Body], dim: int = -1) -> list[Node]:
    b, (body,), inputs = t.b, regions, t.alike([first, *rest])
    axis = axis_of(b, dim, first.rank)
    if body.block.yield_types != [(BOOL, ())] or len(body.block.types) != 2 * len(inputs):
        raise ValueError("its region must take two scalars for each input, and give one bool")
    if (keys := _sort_keys(t, body, inputs)) is None:
        keys = [Key(ranks := _ranks(t, body, inputs, axis), ranks, False)]
    plain = [(broadcast_to(b, _plain_key(b, key, inputs), inputs[0].dims), key.descending) for key in keys]
    if plain == [(inputs[0], False)] and not rest:
        return [run(b, "sort", inputs[0], axis)]
    order = _order(b, *plain[-1], axis)
    for key, descending in reversed(plain[:-1]):
        order = _pick(b, order, _order(b, _pick(b, key, order, axis), descending, axis), axis)
    return [_pick(b, x, order, axis) for x in inputs]


def _top(b: Builder, x: Node, k: Dim | int) -> list[Node]:
    order = top_positions(b, total_order(b, x), k)
    return [_pick(b, x, order, -1), astype(b, order, I32)]


@handles("chlo.top_k")
def top_k(t: Translator, x: Node, *, k: Axis) -> list[Node]:
    return _top(t.b, x, k)


@handles("custom_call @stablehlo.dynamic_top_k")
def dynamic_top_k(t: Translator, x: Node, k: Node) -> list[Node]:
    return _top(t.b, x, t.shapes.sizes(t.sized(k, ()))[0])
