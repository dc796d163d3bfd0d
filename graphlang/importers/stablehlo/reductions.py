"""reduce and reduce_window: our reductions where the region is a usual one, and otherwise a loop."""

import math
from collections import ChainMap
from collections.abc import Sequence
from typing import Any

from graphlang.dims import ONE, ZERO, Dim, equal, every, product
from graphlang.importers.stablehlo.movement import fixed, padded, window
from graphlang.importers.stablehlo.regions import apply_region, combiners, placeholders, repeat, require_combiner, row
from graphlang.importers.stablehlo.table import Axes, convert, handles, run
from graphlang.importers.stablehlo.translator import Body, Translator
from graphlang.ir.node import Node
from graphlang.ops.arguments import axes_of
from graphlang.ops.control import Values, for_loop
from graphlang.ops.creation import zeros
from graphlang.ops.elementwise import bitwise_and, bitwise_or, greater, less, not_equal, where
from graphlang.ops.elementwise import equal as same
from graphlang.ops.movement import broadcast_to, put, reshape, transpose, unflatten
from graphlang.ops.slicing import dynamic_slice, dynamic_update_slice
from graphlang.ops.table import Ints, Shape
from graphlang.ops.values import astype, constant_value
from graphlang_runtime.dtypes import BOOL, DType

REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
OF_BOOLS = dict.fromkeys(["add", "maximum", "bitwise_or"], "any")
OF_BOOLS |= dict.fromkeys(["multiply", "minimum", "bitwise_and"], "all")


def _reduction(combiner: str, dtype: DType) -> str | None:
    return (OF_BOOLS if dtype is BOOL else REDUCTIONS).get(combiner)


def _identity(reduction: str | None, dtype: DType) -> Any:
    low, high = dtype.limits if dtype.kind in "biu" else (-math.inf, math.inf)
    return {"sum": 0, "prod": 1, "max": low, "min": high, "any": False, "all": True}.get(reduction or "")


def _is_identity(start: Node, reduction: str | None) -> bool:
    value = constant_value(start)
    return value is not None and value.item() == _identity(reduction, start.dtype)


def _reduce(t: Translator, reduction: str, x: Node, axes: Ints, keepdims: bool = False) -> Node:
    options = {"sum": {"dtype": x.dtype}, "prod": {"dtype": x.dtype}, "any": {}, "all": {}}
    return run(t.b, reduction, x, axes, keepdims, **options.get(reduction, {"initial": _identity(reduction, x.dtype)}))


def _operands(t: Translator, operands: Sequence[Node], body: Body) -> tuple[list[Node], list[Node]]:
    """The inputs and their starts, in the dtypes of the region, which may be wider."""
    count, odd = divmod(len(operands), 2)
    if odd or not count:
        raise ValueError("it needs a start for each input")
    require_combiner(body, count)
    wide = [astype(t.b, x, type_.dtype) for x, type_ in zip(operands, body.block.types)]
    return t.alike(wide[:count]), [t.sized(start, ()) for start in wide[count:]]


def _extreme_sought(t: Translator, body: Body) -> str | None:
    """Whether the region is argmax or argmin: it keeps the better value or a NaN, and of equals the lower index."""
    b = t.b
    if len(body.block.types) != 4 or body.block.types[0].dtype.kind == "c" or not body.block.types[1].dtype.is_integer:
        return None
    with placeholders(t, body) as (x, i, y, j):
        results = t.run(body, [x, i, y, j])
        for reduction, beats in (("max", greater), ("min", less)):
            wins = bitwise_or(b, beats(b, x, y), not_equal(b, x, x))
            first = bitwise_or(b, wins, bitwise_and(b, same(b, x, y), less(b, i, j)))
            if results == [where(b, wins, x, y), where(b, first, i, j)]:
                return reduction
    return None


@handles()
def reduce(t: Translator, *operands: Node, dims: Axes, regions: list[Body]) -> list[Node]:
    b, (body,) = t.b, regions
    inputs, starts = _operands(t, operands, body)
    axes = axes_of(b, dims, inputs[0].rank)
    kept = [axis for axis in range(inputs[0].rank) if axis not in axes]
    shape = [inputs[0].dims[axis] for axis in kept]
    reductions = [_reduction(name, x.dtype) or "" for name, x in zip(combiners(t, body) or [""], inputs)]
    if all(reductions):
        totals = [_reduce(t, reduction, x, axes) for reduction, x in zip(reductions, inputs)]
        return totals if all(map(_is_identity, starts, reductions)) else apply_region(t, body, starts + totals, shape)
    if extreme := _extreme_sought(t, body):
        x, ids = inputs
        best = _reduce(t, extreme, x, axes, keepdims=True)
        hits = bitwise_or(b, same(b, x, best), not_equal(b, x, x))
        first = _reduce(t, "min", where(b, hits, ids, ids.dtype.limits[1]), axes)
        return apply_region(t, body, [*starts, reshape(b, best, shape), first], shape)
    count = product(inputs[0].dims[axis] for axis in axes)
    rows = [reshape(b, transpose(b, x, [*sorted(axes), *kept]), [count, *shape]) for x in inputs]

    def trip(i: Dim, totals: list[Node]) -> list[Node]:
        return apply_region(t, body, totals + [row(b, x, i) for x in rows], shape)

    return repeat(b, count, [broadcast_to(b, start, shape) for start in starts], trip)


def _running(t: Translator, x: Node, start: Node, body: Body, reduction: str, axis: int) -> Node:
    """Each element combined with all before it along the axis."""
    b, shape = t.b, put(x.dims, axis, ONE)
    if reduction == "sum":
        return run(b, "cumsum", x, axis, x.dtype)

    def trip(i: Dim, carried: Values) -> Values:
        place = put([ZERO] * x.rank, axis, i)
        (total,) = apply_region(t, body, [carried["total"], dynamic_slice(b, x, place, shape)], shape)
        return {"total": total, "totals": dynamic_update_slice(b, carried["totals"], total, place)}

    initial = {"total": broadcast_to(b, start, shape), "totals": zeros(b, x.dims, x.dtype)}
    return for_loop(b, x.dims[axis], initial, trip)["totals"]


def _reduce_window(t: Translator, operands: Sequence[Node], body: Body, *geometry: Shape) -> list[Node]:
    b, (inputs, starts) = t.b, _operands(t, operands, body)
    x, (sizes, steps, spacings, dilations, padding) = inputs[0], geometry
    low, high = padding[::2], padding[1::2]
    if any(len(part) != x.rank for part in (sizes, steps, spacings, dilations, low, high)):
        raise ValueError(f"its window must have an entry for each axis of {x.type}")
    wide = [axis for axis in range(x.rank) if (sizes[axis], low[axis], high[axis]) != (ONE, ZERO, ZERO)]
    reduction = _reduction((combiners(t, body) or [""])[0], x.dtype)
    is_plain = len(inputs) == len(wide) == 1 and {*steps, *spacings, *dilations} == {ONE}
    if is_plain and reduction and _is_identity(starts[0], reduction):  # it may be a running total, from either end
        axis, n = wide[0], x.dims[wide[0]]
        for before, after, flipped in ((n - 1, ZERO, []), (ZERO, n - 1, [axis])):
            if b.facts.proves(equal(sizes[axis], n) & equal(low[axis], before) & equal(high[axis], after)):
                totals = _running(t, run(b, "flip", x, flipped), starts[0], body, reduction, axis)
                return [run(b, "flip", totals, flipped)]
    positive = every(size >= 1 for size in (*sizes, *steps, *spacings, *dilations))
    t.require(positive, "the sizes, strides and dilations of a window must be positive")
    inputs = [padded(t, *pair, low, high, tuple(gap - 1 for gap in spacings)) for pair in zip(inputs, starts)]
    extents = [b.facts.max(n - (size - 1) * gap, 0) for n, size, gap in zip(inputs[0].dims, sizes, dilations)]
    shape = window(b, inputs[0], [ZERO] * x.rank, extents, steps).dims

    def trip(i: Dim, totals: list[Node]) -> list[Node]:
        corner = [offset * gap for offset, gap in zip(unflatten(b.facts, i, sizes), dilations)]
        return apply_region(t, body, totals + [window(b, source, corner, extents, steps) for source in inputs], shape)

    return repeat(b, product(sizes), [broadcast_to(b, start, shape) for start in starts], trip)


@handles()
def reduce_window(
    t: Translator,
    *operands: Node,
    regions: list[Body],
    window_dimensions: Ints,
    window_strides: Ints = (),
    base_dilations: Ints = (),
    window_dilations: Ints = (),
    padding: Ints = (),
) -> list[Node]:
    (body,), ones = regions, (1,) * len(window_dimensions)
    geometry = window_dimensions, window_strides or ones, base_dilations or ones, window_dilations or ones
    return _reduce_window(t, operands, body, *map(fixed, geometry), fixed(padding or (0, 0) * len(ones)))


@handles("custom_call @stablehlo.dynamic_reduce_window")
def dynamic_reduce_window(t: Translator, *operands: Node, called_computations: list) -> list[Node]:  # type: ignore[type-arg]
    (name,) = called_computations
    if convert(str, name, "called_computations") not in t.functions:
        raise ValueError(f"there is no function '{name}'")
    body = Body(t.functions[name].body, ChainMap())
    return _reduce_window(t, operands[:-5], body, *map(t.shapes.sizes, operands[-5:]))
