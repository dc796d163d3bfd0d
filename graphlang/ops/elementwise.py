"""Elementwise ops: one row each. NumPy's ufunc gives a row its dtypes and its meaning."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphlang.dims import I64_MAX, I64_MIN, ZERO, Cond, Dim, dim
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ir.types import TensorType, from_stand_in, promote, stand_ins
from graphlang.ops.checks import check_range, require
from graphlang.ops.creation import zeros_like
from graphlang.ops.known import LOGIC, SIZE_ARITHMETIC, SIZE_COMPARISONS
from graphlang.ops.movement import broadcast
from graphlang.ops.sizes import condition
from graphlang.ops.table import OPS, Array, Definition, Index, Site, Tensor, Value, alias, composite, macro, primitive
from graphlang.ops.values import Number, adopt, astype, cast_array, describe, tensor, type_of, unify
from graphlang_runtime.dtypes import BOOL, C64, C128, F32, F64, I8, I64, U64, DType
from graphlang_runtime.expr import Expr, intrinsic, library, select, when
from graphlang_runtime.numerics import arithmetic as k
from graphlang_runtime.numerics import convert as parts

MAX_LITERAL_BITS = 4096
SLOW = 12  # the cost of a division or an elementary function
VERBS = ("add", "subtract", "multiply", "divide")
ELEMENTARY = "exp expm1 log log1p log2 log10 sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh hypot"
EXACT: dict[str, Callable[..., int]] = {  # integer literals are not limited to 64 bits until they meet a dtype
    "raw_power": operator.pow,
    "bitwise_left_shift": operator.lshift,
    "bitwise_right_shift": operator.rshift,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_invert": operator.invert,
}
ON_SIZES: dict[str, Any] = SIZE_ARITHMETIC | SIZE_COMPARISONS
ON_SIZES |= {
    "floor_divide": lambda b, x, y: b.facts.div(x, y),
    "remainder": lambda b, x, y: b.facts.mod(x, y),
    "square": lambda b, x: x * x,
}


def read_broadcast(site: Site, x: Tensor, index: Index) -> Expr:
    return site.read(x, [ZERO if extent == 1 else i for i, extent in zip(index[len(index) - len(x.dims) :], x.dims)])


class Elementwise(Definition):
    """Halves compute in f32, unless the row is `on_bits`. Only rows marked `on_complex` take complex numbers."""

    def __init__(
        self,
        name: str,
        ufunc: np.ufunc,
        kernel: Callable[..., Expr],
        infix: str | None = None,
        *,
        cost: int = 1,
        meaning: Callable[..., Array] | None = None,
        on_complex: bool = False,
        on_bits: bool = False,
    ) -> None:
        unary, binary = (lambda b, x: self.apply(b, [x])), (lambda b, x, y: self.apply(b, [x, y]))
        super().__init__(unary if ufunc.nin == 1 else binary, name)
        self.ufunc, self.kernel, self.infix, self.cost = ufunc, kernel, infix, cost
        self.function, self.on_complex, self.on_bits = meaning or ufunc, on_complex, on_bits
        self.promoted = tuple(self.parameters)
        self.meaning, self.element_at = self.compute, self.compute_element
        if not meaning:
            alias(self, ufunc.__name__)

    def apply(self, b: Builder, args: list[Value]) -> Value:
        if (result := self.on_sizes(b, args)) is not None:
            return result
        args = [
            arg if isinstance(arg, Number | Dim | Cond) else tensor(b, arg, f"an operand of {self.name}")
            for arg in args
        ]
        if self.name in SIZE_COMPARISONS:
            args = [_comparable(b, arg, other) for arg, other in zip(args, reversed(args))]
        types = [type_of(b, arg) for arg in args]
        subject = " and ".join(map(describe, args))
        problem = f"cannot {self.name} {subject}" if self.name in VERBS else f"cannot apply {self.name} to {subject}"
        try:
            *wanted, dtype = (from_stand_in(d, types) for d in self.ufunc.resolve_dtypes((*stand_ins(types), None)))
        except TypeError:
            raise b.error(f"{problem}: it is not defined for these dtypes") from None
        if not self.on_complex and any(d.kind == "c" for d in wanted):
            raise b.error(f"{problem}: it is not defined for complex numbers")
        if len(set(wanted)) > 1:
            return self.compare_across_signs(b, args, wanted.index(U64))
        weak = all(type_.weak for type_ in types)
        if weak and dtype.kind == "f":
            wanted, dtype = [C128 if d.kind == "c" else F64 for d in wanted], F64
        if all(isinstance(arg, Number) for arg in args):
            operands = [cast_array(np.array(adopt(b, arg, d).operands["value"]), d) for arg, d in zip(args, wanted)]
            with np.errstate(all="ignore"):
                return self.compute(*operands).item()
        nodes, dims = broadcast(b, [adopt(b, arg, d, weak) for arg, d in zip(args, wanted)], problem)
        return b.add(self, TensorType(dtype, dims, weak and dtype in (BOOL, I64, F64, C128)), **dict(zip("xy", nodes)))

    def on_sizes(self, b: Builder, args: list[Value]) -> Value:
        if self.name in LOGIC and all(isinstance(arg, bool | Cond) for arg in args):
            return LOGIC[self.name](b, *(condition(b, arg) for arg in args))
        if not all(isinstance(arg, int | Dim) and not isinstance(arg, bool) for arg in args):
            return None
        if self.name in EXACT and all(isinstance(arg, int) for arg in args):
            bits_added = {"raw_power": max(abs(args[0]) - 1, 0).bit_length(), "bitwise_left_shift": 1}.get(self.name, 0)
            if bits_added * args[-1] > MAX_LITERAL_BITS or (args[-1] < 0 and self.name.endswith(("shift", "power"))):
                raise b.error("this integer is out of range")
            return EXACT[self.name](*args)
        if self.name not in ON_SIZES:
            return None
        if self.name in ("floor_divide", "remainder") and args[1] == 0:
            if not b.conditional:
                raise b.error("division by zero in a size")
            require(b, False, "division by zero in a size")
            return 0
        result = ON_SIZES[self.name](b, *map(dim, args))
        if isinstance(result, Dim) and (len(result.terms) > 256 or max(map(abs, result.interval)) >> MAX_LITERAL_BITS):
            raise b.error("this size expression is too large")
        return result

    def compare_across_signs(self, b: Builder, args: list[Value], unsigned: int) -> Node:
        """u64 against a signed integer: no dtype holds both, so a negative one settles it."""
        negative = less(b, args[1 - unsigned], 0)
        settled = bool(self.ufunc(*((0, -1) if unsigned == 0 else (-1, 0))))
        return where(b, negative, settled, self(b, *(astype(b, arg, U64) for arg in args)))

    def compute(self, x: Array, y: Array = None) -> Array:
        args = [x] if y is None else [x, y]
        if x.dtype.itemsize != 2 or x.dtype.kind in "iu" or self.on_bits:
            return np.asarray(self.function(*args))
        result = np.asarray(self.function(*(arg.astype(np.float32) for arg in args)))
        return result if result.dtype == bool else result.astype(x.dtype)

    def compute_element(self, site: Site, out: Tensor, index: Index, **operands: Tensor) -> Expr:
        args = [read_broadcast(site, x, index) for x in operands.values()]
        if args[0].dtype.is_half and not self.on_bits:
            return parts.convert(self.kernel(*(parts.convert(arg, F32) for arg in args)), out.dtype)
        return self.kernel(*args)


def _comparable(b: Builder, value: Value, other: Value) -> Value:
    """A weak integer need not fit the integers that it is compared with."""
    own, dtype = type_of(b, value), type_of(b, other).dtype
    if not own.weak or own.dtype is not I64 or dtype.kind in "fc":
        return value
    if not isinstance(value, int):
        return value if dtype is I64 else astype(b, value, I64)
    if dtype.is_integer and dtype.limits[0] <= value <= dtype.limits[1]:
        return value
    if not I64_MIN <= value <= U64.limits[1]:
        return math.inf if value > 0 else -math.inf
    return astype(b, value, I64 if value <= I64_MAX else U64)


def _rounding(name: str) -> Callable[[Expr], Expr]:
    return lambda x: intrinsic(name, x) if x.dtype.kind == "f" else x


def _erf(x: Array) -> Array:
    return np.vectorize(math.erf, otypes=[np.float64])(x).astype(x.dtype)


def _power(x: Array, y: Array) -> Array:
    """Takes an integer exponent as unsigned; `pow` checks that it is not negative."""
    if x.dtype.kind in "iu":
        return np.power(x.astype(f"u{x.itemsize}"), y.astype(f"u{x.itemsize}")).astype(x.dtype)
    return np.float_power(x, y).astype(x.dtype)  # np.power turns an exponent of 0.5 into sqrt, but only sometimes


def _next_after(x: Array, y: Array) -> Array:
    return np.where(x == y, y, np.nextafter(x, y))  # NumPy's f16 alone gives x for equal zeros


add = Elementwise("add", np.add, k.add, "+", on_complex=True)
subtract = Elementwise("subtract", np.subtract, k.subtract, "-", on_complex=True)
multiply = Elementwise("multiply", np.multiply, k.multiply, "*", on_complex=True)
divide = Elementwise("divide", np.divide, k.divide, "/", cost=4, on_complex=True)
floor_divide = Elementwise("floor_divide", np.floor_divide, lambda x, y: k.divmod_(x, y)[0], "//", cost=SLOW)
remainder = Elementwise("remainder", np.remainder, lambda x, y: k.divmod_(x, y)[1], "%", cost=SLOW)
raw_power = Elementwise("raw_power", np.power, k.power, cost=SLOW, meaning=_power)
negative = Elementwise("negative", np.negative, k.negative, "-", on_complex=True)
square = Elementwise("square", np.square, lambda x: k.multiply(x, x), on_complex=True)
absolute = Elementwise("abs", np.absolute, k.absolute, on_complex=True)
conj = Elementwise("conj", np.conjugate, k.conjugate, on_complex=True)
sign = Elementwise("sign", np.sign, k.sign)
maximum = Elementwise("maximum", np.maximum, Expr.max)
minimum = Elementwise("minimum", np.minimum, Expr.min)
equal = Elementwise("equal", np.equal, k.equal, "==", on_complex=True)
not_equal = Elementwise("not_equal", np.not_equal, lambda x, y: ~k.equal(x, y), "!=", on_complex=True)
less = Elementwise("less", np.less, operator.lt, "<")
less_equal = Elementwise("less_equal", np.less_equal, operator.le, "<=")
greater = Elementwise("greater", np.greater, operator.gt, ">")
greater_equal = Elementwise("greater_equal", np.greater_equal, operator.ge, ">=")
bitwise_and = Elementwise("bitwise_and", np.bitwise_and, operator.and_, "&")
bitwise_or = Elementwise("bitwise_or", np.bitwise_or, operator.or_, "|")
bitwise_xor = Elementwise("bitwise_xor", np.bitwise_xor, operator.xor, "^")
bitwise_invert = Elementwise("bitwise_invert", np.invert, operator.invert, "~")
Elementwise("bitwise_left_shift", np.left_shift, partial(k.shift, left=True), "<<")
Elementwise("bitwise_right_shift", np.right_shift, partial(k.shift, left=False), ">>")
Elementwise("floor", np.floor, _rounding("floor"))
Elementwise("ceil", np.ceil, _rounding("ceil"))
Elementwise("trunc", np.trunc, _rounding("trunc"))
rint = Elementwise("rint", np.rint, _rounding("roundeven"))
isnan = Elementwise("isnan", np.isnan, k.is_nan, on_complex=True)
Elementwise("isinf", np.isinf, k.is_infinite, on_complex=True)
Elementwise("isfinite", np.isfinite, lambda x: ~(k.is_nan(x) | k.is_infinite(x)), on_complex=True)
Elementwise("signbit", np.signbit, k.sign_bit)
Elementwise("copysign", np.copysign, partial(intrinsic, "copysign"))
Elementwise("nextafter", np.nextafter, k.next_after, meaning=_next_after, on_bits=True)
Elementwise("logaddexp", np.logaddexp, k.log_add_exp, cost=SLOW)
sqrt = Elementwise("sqrt", np.sqrt, partial(intrinsic, "sqrt"), cost=SLOW)
Elementwise("erf", np.tanh, partial(library, "erf"), cost=SLOW, meaning=_erf)
for _name in ELEMENTARY.split():
    Elementwise(_name, getattr(np, _name), partial(library, _name), cost=SLOW)
alias(remainder, "mod")


@macro
def pow_(b: Builder, x: Value, y: Value) -> Value:
    """x to the power y. An integer has no negative powers."""
    base, exponent = type_of(b, x), type_of(b, y)
    if isinstance(x, Dim) and type(y) is int and 0 <= y <= 16:
        return math.prod([x] * y, start=dim(1))
    if isinstance(y, int | float) and not isinstance(x, Number) and base.dtype.kind in "fc" and y in (2, 0.5, -1):
        return square(b, x) if y == 2 else sqrt(b, x) if y == 0.5 else divide(b, 1, x)
    if promote([base, exponent]).kind != "i" or exponent.dtype.kind != "i" or (isinstance(y, int) and y >= 0):
        return raw_power(b, x, y)
    if isinstance(y, int):
        if base.weak:
            return raw_power(b, x, float(y))
        raise b.error("an integer cannot be raised to a negative power")
    weak = base.weak and exponent.weak
    result = integer_power(b, *(astype(b, node, node.dtype) for node in unify(b, [x, y])))
    return b.add(astype, TensorType(I64, result.dims, weak=True), x=result, dtype=I64) if weak else result


alias(pow_, "power")


@composite
def integer_power(b: Builder, x: Node, y: Node) -> Node:
    """x to the power y, for integers. A negative exponent is an error."""
    check_range(b, y, 0, I64_MAX, "the exponent of an integer")
    return raw_power(b, x, y)


@primitive
def where(b: Builder, cond: Value, x: Value, y: Value) -> Value:
    """x where `cond` holds and y elsewhere. Both are computed."""
    if isinstance(cond, bool | Cond) and all(type(value) is int or isinstance(value, Dim) for value in (x, y)):
        known = condition(b, cond)
        assert isinstance(known, Cond)
        return b.facts.where(known, dim(x), dim(y))
    problem = f"cannot choose between {describe(x)} and {describe(y)} by {describe(cond)}"
    sides = unify(b, [x, y])
    weak = all(type_of(b, value).weak for value in (x, y))
    (cond, x, y), dims = broadcast(b, [adopt(b, cond, BOOL), *sides], problem)
    return b.add(where, TensorType(x.dtype, dims, weak), cond=cond, x=x, y=y)


where.promoted, where.cost = ("x", "y"), 1
where.evaluate(lambda cond, x, y: np.where(cond, x, y))
alias(where, "select")


@where.element
def _(site: Site, out: Tensor, index: Index, **operands: Tensor) -> Expr:
    cond, x, y = (read_broadcast(site, operand, index) for operand in operands.values())
    # A condition on positions alone changes rarely, so it pays to skip the side that is not wanted.
    lazy = bool(out.dims) and not cond.reads_memory and (x.reads_memory or y.reads_memory)
    return when(cond, x, y, both_valid=True) if lazy else select(cond, x, y)


def _logical(name: str, bitwise: Definition) -> Definition:
    def truth(b: Builder, value: Value) -> Value:
        return condition(b, value) if isinstance(value, Number | Dim | Cond) else adopt(b, value, BOOL)

    if len(bitwise.parameters) == 1:
        op = Definition(lambda b, x: bitwise(b, truth(b, x)), name)
    else:
        op = Definition(lambda b, x, y: bitwise(b, truth(b, x), truth(b, y)), name)
    op.build.__doc__ = f"The {name.replace('_', ' ')} of truth values. A number is true unless it is 0."
    return op


logical_and = _logical("logical_and", bitwise_and)
logical_or = _logical("logical_or", bitwise_or)
logical_xor = _logical("logical_xor", bitwise_xor)
logical_not = _logical("logical_not", bitwise_invert)


@macro
def positive(b: Builder, x: Value) -> Value:
    """x itself."""
    if isinstance(x, Number | Dim):
        return x
    if (x := tensor(b, x, "the operand of +")).dtype is BOOL:
        raise b.error(f"cannot apply positive to {x.type}: it is not defined for these dtypes")
    return x


@macro
def round_(b: Builder, x: Value, decimals: int = 0) -> Value:
    """To the nearest, and ties to even."""
    dtype = type_of(b, x).dtype
    if not decimals:
        return x if dtype.is_integer else rint(b, x)
    scale = 10.0 ** min(abs(decimals), 308)
    if decimals > 0:
        return x if dtype.is_integer else divide(b, rint(b, multiply(b, x, scale)), scale)
    return astype(b, multiply(b, rint(b, divide(b, x, scale)), scale), dtype)


@macro
def reciprocal(b: Builder, x: Value) -> Value:
    """1 / x. An integer keeps its dtype, as in NumPy."""
    type_, inverse = type_of(b, x), divide(b, 1, x)
    if type_.dtype.kind == "c":
        raise b.error(f"reciprocal is not defined for {type_}; write 1 / x")
    if type_.weak or type_.dtype.kind == "f":
        return inverse
    return astype(b, inverse, I8 if type_.dtype is BOOL else type_.dtype)


def _complex_part(name: str, kernel: Callable[[Expr], Expr], of_real: Callable[[Builder, Node], Node]) -> None:
    def build(b: Builder, x: Node) -> Node:
        return b.add(op, TensorType(x.dtype.real, x.dims, x.type.weak), x=x) if x.dtype.kind == "c" else of_real(b, x)

    build.__doc__ = f"The {'real' if name == 'real' else 'imaginary'} part."
    op = Definition(build, name)
    op.evaluate(lambda x: getattr(x, name))
    op.element(lambda site, out, index, x: kernel(site.read(x, index)))


_complex_part("real", parts.real, lambda b, x: x)
_complex_part("imag", parts.imag, zeros_like)


@primitive
def complex_(b: Builder, x: Value, y: Value) -> Value:
    """x + iy."""
    if isinstance(x, int | float) and isinstance(y, int | float):
        return complex(*(adopt(b, part, F64).operands["value"] for part in (x, y)))
    common = promote([type_of(b, x), type_of(b, y)])
    if common.kind == "c":
        raise b.error("the parts of a complex number must be real")
    dtype: DType = C64 if common.kind == "f" and common.bits <= 32 else C128
    (x, y), dims = broadcast(b, [adopt(b, part, dtype.real) for part in (x, y)], "the parts of a complex number differ")
    return b.add(complex_, TensorType(dtype, dims), x=x, y=y)


@complex_.evaluate
def _(x: Array, y: Array) -> Array:
    result = np.empty(np.broadcast_shapes(x.shape, y.shape), np.result_type(x.dtype, np.complex64))
    result.real, result.imag = x, y
    return result


@complex_.element
def _(site: Site, out: Tensor, index: Index, x: Tensor, y: Tensor) -> Expr:
    return parts.make_complex(read_broadcast(site, x, index), read_broadcast(site, y, index), out.dtype)


BINARY_OPERATORS = {op.infix: op for op in OPS.values() if op.infix and len(op.parameters) == 2} | {"**": pow_}
UNARY_OPERATORS = {"-": negative, "+": positive, "~": bitwise_invert}
