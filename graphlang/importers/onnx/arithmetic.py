"""Elementwise ops, reductions and products."""

import functools
import math
from collections.abc import Callable

from graphlang.dims import ONE, product
from graphlang.frontend.expressions import Function
from graphlang.importers.onnx import axes as runtime
from graphlang.importers.onnx.broadcasting import broadcast, common_shape, stretched
from graphlang.importers.onnx.table import op
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ops import OPS
from graphlang.ops import elementwise as each
from graphlang.ops.arguments import axis_of
from graphlang.ops.control import for_loop
from graphlang.ops.indexing import get_item, set_item
from graphlang.ops.movement import full, put, reshape
from graphlang.ops.table import Shape, Value
from graphlang.ops.values import astype, constant_value, widen
from graphlang_runtime.dtypes import BF16, BOOL, F16, F32, I64

SAME_NAME = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Equal Erf Exp Expm1 Floor Greater IsNaN Less Log Log1p
Reciprocal Relu Sigmoid Sign Sin Sinh Sqrt Tan Tanh Where"""
ELEMENTWISE = {name: name.lower() for name in SAME_NAME.split()} | {
    "Neg": "negative",
    "Round": "rint",
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
    **dict.fromkeys(["Not", "BitwiseNot"], "bitwise_invert"),
}
VARIADIC = {"Add": "add", "Sum": "add", "Mul": "multiply", "Max": "maximum", "Min": "minimum"}
VARIADIC |= {kind + name: f"bitwise_{name.lower()}" for kind in ("", "Bitwise") for name in ("And", "Or", "Xor")}


def _elementwise(name: str) -> Function:
    return lambda b, *inputs: OPS[name](b, *broadcast(b, *inputs))


def _variadic(name: str) -> Function:
    return lambda b, *inputs: functools.reduce(functools.partial(OPS[name], b), broadcast(b, *inputs))


for _name, _ours in ELEMENTWISE.items():
    op(_name)(_elementwise(_ours))
for _name, _ours in VARIADIC.items():
    op(_name)(_variadic(_ours))


@op("Mean")
def mean(b: Builder, *inputs: Node) -> Node:
    return each.divide(b, _variadic("add")(b, *(widen(b, x) for x in inputs)), len(inputs))


@op("Sub")
def subtract(b: Builder, x: Node, y: Node) -> Node:
    """`x - log(sum(exp(x)))`, spelled out in four nodes, is our log_softmax, which keeps the digits of a log near 0."""
    total = _made_by("sum", log.args[0]) if (log := _made_by("log", y)) else None
    powers = _made_by("exp", total.args[0]) if total and total.operands["keepdims"] else None
    if total and powers and powers.args[0] is x and _is_centred(x, total.operands["axis"]):
        return OPS["log_softmax"](b, x, total.operands["axis"])
    return each.subtract(b, *broadcast(b, x, y))


def _made_by(name: str, x: Node) -> Node | None:
    """The node, if it is of that op. The casts that a reduction puts around a half are looked through."""
    if x.op is astype and {x.dtype, x.args[0].dtype} in ({F16, F32}, {BF16, F32}):
        x = x.args[0]
    return x if x.op.name == name else None


def _is_centred(x: Node, axes: tuple[int, ...]) -> bool:
    """Whether it is `h - max(h)`, as log_softmax would make it."""
    top = _made_by("max", x.args[1]) if x.op is each.subtract else None
    if not top or top.operands["axis"] != axes or not top.operands["keepdims"]:
        return False
    return x.args[0] in (top.args[0], _made_by(x.args[0].op.name, top.args[0]))


@op("Pow")
def power(b: Builder, x: Node, y: Node) -> Node:
    if x.dtype.kind == "f" and not y.rank and (written := constant_value(y)) is not None and written != 0.5:
        return each.pow_(b, x, float(written))  # so that a square is a product; sqrt would differ at -inf
    return each.pow_(b, *broadcast(b, x, astype(b, y, I64) if x.dtype.is_integer and y.dtype.is_integer else y))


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
    x = runtime.along(b, x, axes, lambda x, axis: astype(b, reduce(b, x, [axis], True), x.dtype))
    return x if keepdims else runtime.remove(b, x, axes)


def _mean(b: Builder, x: Node, axes: Shape, keepdims: bool) -> Node:
    if all(axis.constant is not None for axis in axes):
        return _reduce(b, OPS["mean"], x, axes, keepdims)
    count = product(b.facts.where(runtime.is_among(axis, axes), size, ONE) for axis, size in enumerate(x.dims))
    return each.divide(b, _reduce(b, OPS["sum"], widen(b, x), axes, keepdims), count)


def _of(reduce: Function, before: Function | None = None, after: Function | None = None) -> Function:
    def reduction(b: Builder, x: Node, axes: Shape, keepdims: bool) -> Node:
        if after or reduce is OPS["logsumexp"] or (before and x.dtype.is_half):
            x = widen(b, x)
        result = _reduce(b, reduce, before(b, x) if before else x, axes, keepdims)
        return after(b, result) if after else result

    return reduction


def _with_axes(reduction: Function) -> Function:
    def build(b: Builder, x: Node, axes: Value = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Node:
        chosen = () if axes is None else runtime.resolve(b, axes, x.rank)
        if not chosen and not noop_with_empty_axes:
            chosen = runtime.resolve(b, list(range(x.rank)), x.rank)
        return reduction(b, x, chosen, bool(keepdims))

    return build


REDUCTIONS: dict[str, Function] = {
    "Sum": _of(OPS["sum"]),
    "Prod": _of(OPS["prod"]),
    "Max": _of(_extreme("max", "any", 0)),
    "Min": _of(_extreme("min", "all", 1)),
    "Mean": _mean,
    "L1": _of(OPS["sum"], each.absolute),
    "L2": _of(OPS["sum"], each.square, each.sqrt),
    "SumSquare": _of(OPS["sum"], each.square),
    "LogSum": _of(OPS["sum"], None, OPS["log"]),
    "LogSumExp": _of(OPS["logsumexp"]),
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

        return runtime.along(b, x, runtime.resolve(b, reshape(b, axis, [1]), x.rank), change)

    return build


op("CumSum")(_running(OPS["cumsum"], 0))
op("CumProd")(_running(_cumprod, 1))


def _hardmax(b: Builder, x: Node, axis: int) -> Node:
    places = reshape(b, OPS["iota"](b, x.dims[axis]), put([ONE] * x.rank, axis, x.dims[axis]))
    return each.equal(b, places, OPS["argmax"](b, x, axis, True))


def _over_rows(name: str, normalise: Callable[[Builder, Node, int], Node]) -> None:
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


@op("MatMul")
def matmul(b: Builder, x: Node, y: Node) -> Node:
    batch = common_shape(b, [x.dims[:-2], y.dims[:-2]])
    return OPS["matmul"](b, *(stretched(b, node, [*batch, *node.dims[-2:]]) for node in (x, y)))


@op("Einsum")
def einsum(b: Builder, *inputs: Node, equation: str) -> Node:
    """The axes under an ellipsis broadcast."""
    terms = [term.partition("...") for term in equation.replace(" ", "").partition("->")[0].split(",")]
    under = {
        k: range(len(start), x.rank - len(end)) for k, (x, (start, dots, end)) in enumerate(zip(inputs, terms)) if dots
    }
    batch = common_shape(b, [(), *([inputs[k].dims[axis] for axis in axes] for k, axes in under.items())])
    operands = list(inputs)
    for k, axes in under.items():
        sizes = dict(zip(reversed(axes), reversed(batch)))
        operands[k] = stretched(b, inputs[k], [sizes.get(axis, size) for axis, size in enumerate(inputs[k].dims)])
    return OPS["einsum"](b, equation, operands)
