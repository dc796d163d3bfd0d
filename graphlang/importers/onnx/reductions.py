"""Reductions, running totals, and the ops that normalise rows."""

import math

from graphlang.dims import ONE, product
from graphlang.frontend.expressions import Function
from graphlang.importers.onnx.axes import along_axes, is_among, remove_axes, resolve_axes
from graphlang.importers.onnx.table import op
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ops import OPS
from graphlang.ops import elementwise as each
from graphlang.ops.arguments import axis_of
from graphlang.ops.control import for_loop
from graphlang.ops.creation import full, iota_along
from graphlang.ops.indexing import get_item, set_item
from graphlang.ops.movement import put, reshape
from graphlang.ops.table import Shape, Value
from graphlang.ops.values import astype, widen
from graphlang_runtime.dtypes import BOOL


def _extreme(name: str, of_bools: str, end: int) -> Function:
    """Over an empty axis, ONNX gives the far end of the dtype."""

    def reduce(b: Builder, x: Node, axis: list[int], keepdims: bool) -> Node:
        if x.dtype is BOOL:
            return OPS[of_bools](b, x, axis, keepdims)
        return OPS[name](b, x, axis, keepdims, (x.dtype.limits if x.dtype.is_integer else (-math.inf, math.inf))[end])

    return reduce


def _reduce(b: Builder, reduce: Function, x: Node, axes: Shape, keepdims: bool) -> Node:
    if all(axis.constant is not None for axis in axes):
        return reduce(b, x, axes, keepdims) if axes else x
    x = widen(b, x) if x.dtype.is_half else x
    x = along_axes(b, x, axes, lambda x, axis: astype(b, reduce(b, x, [axis], True), x.dtype))
    return x if keepdims else remove_axes(b, x, axes)


def _mean(b: Builder, x: Node, axes: Shape, keepdims: bool) -> Node:
    if all(axis.constant is not None for axis in axes):
        return _reduce(b, OPS["mean"], x, axes, keepdims)
    count = product(b.facts.where(is_among(axis, axes), size, ONE) for axis, size in enumerate(x.dims))
    return each.divide(b, _reduce(b, OPS["sum"], widen(b, x), axes, keepdims), count)


def _composed(reduce: Function, before: Function | None = None, after: Function | None = None) -> Function:
    def reduction(b: Builder, x: Node, axes: Shape, keepdims: bool) -> Node:
        if after or reduce is OPS["logsumexp"] or (before and x.dtype.is_half):
            x = widen(b, x)
        result = _reduce(b, reduce, before(b, x) if before else x, axes, keepdims)
        return after(b, result) if after else result

    return reduction


def _with_axes(reduction: Function) -> Function:
    def build(b: Builder, x: Node, axes: Value = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Node:
        chosen = () if axes is None else resolve_axes(b, axes, x.rank)
        if not chosen and not noop_with_empty_axes:
            chosen = resolve_axes(b, list(range(x.rank)), x.rank)
        return reduction(b, x, chosen, bool(keepdims))

    return build


REDUCTIONS: dict[str, Function] = {
    "Sum": _composed(OPS["sum"]),
    "Prod": _composed(OPS["prod"]),
    "Max": _composed(_extreme("max", "any", 0)),
    "Min": _composed(_extreme("min", "all", 1)),
    "Mean": _mean,
    "L1": _composed(OPS["sum"], each.absolute),
    "L2": _composed(OPS["sum"], each.square, each.sqrt),
    "SumSquare": _composed(OPS["sum"], each.square),
    "LogSum": _composed(OPS["sum"], None, OPS["log"]),
    "LogSumExp": _composed(OPS["logsumexp"]),
}
for _name, _reduction in REDUCTIONS.items():
    op(f"Reduce{_name}")(_with_axes(_reduction))


def _cumprod(b: Builder, x: Node, axis: int) -> Node:
    def step(i: Value, carried: dict[str, Node]) -> dict[str, Node]:
        place = [slice(None)] * axis + [i]
        running = each.multiply(b, carried["running"], get_item(b, x, place))
        return {"running": running, "products": set_item(b, carried["products"], place, running)}

    start = full(b, x.dims[:axis] + x.dims[axis + 1 :], 1, x.dtype)
    return for_loop(b, x.dims[axis], {"running": start, "products": x}, step)["products"]


def _running(accumulate: Function, identity: int) -> Function:
    def build(b: Builder, x: Node, axis: Node, *, exclusive: int, reverse: int) -> Node:
        def change(x: Node, k: int) -> Node:
            y = OPS["flip"](b, x, k) if reverse else x
            if exclusive:
                longer = OPS["concat"](b, [full(b, put(x.dims, k, ONE), identity, x.dtype), y], k)
                y = OPS["set_dimension_size"](b, longer, x.dims[k], k)
            y = astype(b, accumulate(b, y, k), x.dtype)
            return OPS["flip"](b, y, k) if reverse else y

        return along_axes(b, x, resolve_axes(b, reshape(b, axis, [1]), x.rank), change)

    return build


op("CumSum")(_running(OPS["cumsum"], 0))
op("CumProd")(_running(_cumprod, 1))


def _hardmax(b: Builder, x: Node, axis: int) -> Node:
    return each.equal(b, iota_along(b, x.dims[axis], axis, x.rank), OPS["argmax"](b, x, axis, True))


def _over_rows(name: str, normalise: Function) -> None:
    @op(name, since=13)
    def along_one_axis(b: Builder, x: Node, *, axis: int) -> Node:
        return normalise(b, x, axis_of(b, axis, x.rank))

    @op(name)
    def over_the_rest(b: Builder, x: Node, *, axis: int) -> Node:
        k = axis_of(b, axis, x.rank)
        return reshape(b, normalise(b, reshape(b, x, [*x.dims[:k], product(x.dims[k:])]), k), x.dims)


_over_rows("Softmax", OPS["softmax"])
_over_rows("LogSoftmax", OPS["log_softmax"])
_over_rows("Hardmax", _hardmax)
