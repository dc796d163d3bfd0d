"""Constants, and the ops that work on each element."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from graphlang.importers.stablehlo.literals import Dense, Type
from graphlang.importers.stablehlo.shapes import COMPARISONS, is_short
from graphlang.importers.stablehlo.table import Axis, handles, run
from graphlang.importers.stablehlo.translator import Translator, same_dtype
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ops.bits import bitcast, unsigned
from graphlang.ops.movement import broadcast_to
from graphlang.ops.values import astype, constant_value
from graphlang.ops.weights import loaded
from graphlang_runtime.dtypes import BF16, C128, DTYPES, F16, F32, F64, DType

MANTISSA_BITS = {F16: 10, BF16: 7, F32: 23, F64: 52}
Meaning = str | Callable[..., Node]


def signed(dtype: DType) -> DType:
    return DTYPES[f"i{dtype.bits}"]


def _as(kind: Callable[[DType], DType], name: str) -> Meaning:
    """An op on the same bits as signed or unsigned integers."""
    return lambda b, *args: astype(b, run(b, name, *(astype(b, x, kind(x.dtype)) for x in args)), args[0].dtype)


def _complex(name: str) -> Meaning:
    return lambda b, *args: astype(b, run(b, f"complex_{name}", *(astype(b, x, C128) for x in args)), args[0].dtype)


def _elementary(name: str) -> dict[str, Meaning]:
    return {"f": name, "c": _complex(name)}


def _leading_zeros(b: Builder, x: Node) -> Node:
    return astype(b, run(b, "leading_zeros", astype(b, x, unsigned(x.dtype)), x.dtype.bits), x.dtype)


# An op's meaning for each kind of dtype: an op of ours, a graph of ops.graph, or a function.
UNARY: dict[str, dict[str, Meaning]] = {
    "abs": {"iufc": "abs"},
    "negate": {"iufc": "negative"},
    "not": {"biu": "bitwise_invert"},
    "sign": {"iu": "sign", "f": "float_sign", "c": _complex("sign")},
    "floor": {"f": "floor"},
    "ceil": {"f": "ceil"},
    "round_nearest_even": {"f": "rint"},
    "round_nearest_afz": {"f": "round_away"},
    "is_finite": {"f": "isfinite"},
    "real": {"fc": "real"},
    "imag": {"fc": "imag"},
    "popcnt": {"iu": _as(unsigned, "bitwise_count")},
    "count_leading_zeros": {"iu": _leading_zeros},
    "cbrt": {"f": "cube_root"},
    "exponential": _elementary("exp"),
    "exponential_minus_one": _elementary("expm1"),
    "log_plus_one": _elementary("log1p"),
    "logistic": _elementary("sigmoid"),
    "sine": _elementary("sin"),
    "cosine": _elementary("cos"),
    **{name: _elementary(name) for name in ("log", "sqrt", "rsqrt", "tan", "tanh")},
    **{f"chlo.{name}": {"f": name} for name in "acos acosh asin asinh atan atanh cosh erf sinh square tan".split()},  # noqa: SIM905
    "custom_call @mhlo.erf": {"f": "erf"},
}
BINARY: dict[str, dict[str, Meaning]] = {
    "add": {"biufc": "add"},
    "subtract": {"iufc": "subtract"},
    "multiply": {"biufc": "multiply"},
    "divide": {"iu": "quotient", "fc": "divide"},
    "remainder": {"iu": "integer_remainder", "f": "float_remainder"},
    "power": {"i": "signed_power", "uf": "raw_power", "c": _complex("power")},
    "maximum": {"biuf": "maximum", "c": "complex_maximum"},
    "minimum": {"biuf": "minimum", "c": "complex_minimum"},
    "atan2": {"f": "atan2"},
    "complex": {"f": "complex"},
    "and": {"biu": "bitwise_and"},
    "or": {"biu": "bitwise_or"},
    "xor": {"biu": "bitwise_xor"},
    "shift_left": {"iu": "bitwise_left_shift"},
    "shift_right_arithmetic": {"iu": _as(signed, "bitwise_right_shift")},
    "shift_right_logical": {"iu": _as(unsigned, "bitwise_right_shift")},
    "chlo.next_after": {"f": "nextafter"},
}


def meaning_of(name: str, dtype: DType) -> Meaning | None:
    row = UNARY.get(name) or BINARY.get(name) or {}
    return next((meaning for kinds, meaning in row.items() if dtype.kind in kinds), None)


def _operands(t: Translator, values: Sequence[Node]) -> list[Node]:
    """Operands of one shape. Our ops broadcast, so all but one may shed the broadcast that made them."""
    operands = t.alike(values)
    if t.lifted or is_short(operands[0]):  # arithmetic on shapes is read back as it was written
        return operands
    for k in reversed(range(len(operands))):
        x, others = operands[k], operands[:k] + operands[k + 1 :]
        if x.op is broadcast_to and not x.requires and any(other.dims == x.dims for other in others):
            sizes = zip(reversed(x.args[0].dims), reversed(x.dims))
            operands[k] = x.args[0] if all(own in (1, full) for own, full in sizes) else x
    return operands


def apply(t: Translator, name: str, *operands: Node) -> Node:
    same_dtype(*operands)
    if (meaning := meaning_of(name, operands[0].dtype)) is None:
        raise ValueError(f"it is not supported for {operands[0].dtype}")
    args = _operands(t, operands)
    return run(t.b, meaning, *args) if isinstance(meaning, str) else meaning(t.b, *args)


def _enter(name: str) -> None:
    unary, binary = (lambda t, x: apply(t, name, x)), (lambda t, x, y: apply(t, name, x, y))
    handles(name, elementwise=True)(unary if name in UNARY else binary)


for _name in UNARY | BINARY:
    _enter(_name)


@handles(elementwise=True)
def constant(t: Translator, *, value: Dense) -> Node:
    values, dtype = value.values, value.type.dtype
    if id(value) in t.weights:
        return loaded(t.b, t.weights[id(value)])
    name = f"constant{len(t.weights)}"
    if dtype.kind == "f" and (nans := values[values != values]).tobytes() != np.full_like(nans, np.nan).tobytes():
        dtype = unsigned(dtype)  # our source has only one NaN, so any other is written as its bits
    node = t.constant(values.view(dtype.numpy), dtype, name)
    if node.op.name == "load" and dtype is value.type.dtype:
        t.weights[id(value)] = node.operands["weights"]
    return broadcast_to(t.b, bitcast(t.b, node, value.type.dtype), value.type.shape)


def total_order(b: Builder, x: Node) -> Node:
    return run(b, "total_order", x, signed(x.dtype), signed(x.dtype).limits[1]) if x.dtype.kind == "f" else x


@handles(elementwise=True)
def compare(t: Translator, x: Node, y: Node, *, comparison_direction: str, compare_type: str = "NOTYPE") -> Node:
    same_dtype(x, y)
    kinds = {"NOTYPE": "biufc", "SIGNED": "i", "UNSIGNED": "bu", "FLOAT": "fc", "TOTALORDER": "f"}
    if comparison_direction not in COMPARISONS or x.dtype.kind not in kinds.get(compare_type, ""):
        raise ValueError(f"there is no comparison {comparison_direction}, {compare_type} of {x.dtype}")
    name = COMPARISONS[comparison_direction]
    if x.dtype.kind == "c" and comparison_direction not in ("EQ", "NE"):
        name = f"complex_{name}"
    return run(t.b, name, *(total_order(t.b, z) if compare_type == "TOTALORDER" else z for z in _operands(t, [x, y])))


@handles(elementwise=True)
def select(t: Translator, cond: Node, x: Node, y: Node) -> Node:
    same_dtype(x, y)
    if cond.dtype.kind != "b":
        raise ValueError(f"its condition must be bool, not {cond.type}")
    if cond.rank:
        return run(t.b, "where", *_operands(t, [cond, x, y]))
    if not t.lifted and (fixed := constant_value(cond)) is not None:
        return t.alike([x, y])[not fixed]
    return run(t.b, "where", cond, *_operands(t, [x, y]))


@handles(elementwise=True)
def clamp(t: Translator, low: Node, x: Node, high: Node) -> Node:
    low, high = (bound if bound.rank or t.lifted else broadcast_to(t.b, bound, x.dims) for bound in (low, high))
    return apply(t, "minimum", apply(t, "maximum", x, low), high)


@handles(elementwise=True)
def convert(t: Translator, x: Node, *, result: Type) -> Node:
    return astype(t.b, x, result.dtype)


@handles(elementwise=True)
def bitcast_convert(t: Translator, x: Node, *, result: Type) -> Node:
    return bitcast(t.b, x, result.dtype)


@handles(elementwise=True)
def reduce_precision(
    t: Translator, x: Node, *, format: str = "", exponent_bits: Axis = 0, mantissa_bits: Axis = 0
) -> Node:
    if written := re.fullmatch(r"e([0-9]+)m([0-9]+)", format):
        exponent_bits, mantissa_bits = map(int, written.groups())
    if x.dtype not in MANTISSA_BITS or not exponent_bits:
        raise ValueError("it takes floats, and a format with at least one bit of exponent")
    own = MANTISSA_BITS[x.dtype]
    limits: list[float | None] = [None, None]
    if exponent_bits < x.dtype.bits - 1 - own:
        reach = 2 ** (exponent_bits - 1)
        limits = [2.0**reach, 2.0 ** (2 - reach)]
    return run(t.b, "fewer_bits", x, unsigned(x.dtype), own - mantissa_bits, *limits)


@handles("optimization_barrier", "sdy.sharding_constraint", "custom_call @Sharding", elementwise=True)
def identity(t: Translator, *values: Node) -> list[Node]:
    return list(values)
