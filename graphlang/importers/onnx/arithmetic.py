"""Elementwise ops and products."""

import functools

from graphlang.frontend.expressions import Function
from graphlang.importers.onnx.broadcasting import broadcast, common_shape, stretched
from graphlang.importers.onnx.table import op
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ops import OPS
from graphlang.ops import elementwise as each
from graphlang.ops.values import astype, constant_value, widen
from graphlang_runtime.dtypes import BF16, F16, F32, I64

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
