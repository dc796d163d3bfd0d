"""Elementary functions of f32 and f64, without branches or tables, so that they run in any number of lanes.

Each polynomial is a minimax fit for the relative error of the function it serves, made by Lawson's reweighted least
squares on 600 Chebyshev points. Coefficients were rounded one at a time from the lowest, refitting the rest each time.

A NaN fails every comparison, so it passes the clamps and spreads to the result by arithmetic.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from graphlang_runtime.dtypes import F32, F64, I32, I64, DType
from graphlang_runtime.expr import Expr, Operand, intrinsic, library, select, transform, when

LN2 = Fraction("0.693147180559945309417232121458176568")
LN10 = Fraction("2.302585092994045684017991454684364208")
PI = Fraction("3.141592653589793238462643383279502884")

SATURATED = 40.0  # exp(-40) is lost beside 1, even in f64
SINE_LIMIT = 2.0**24


class Format(NamedTuple):
    integer: DType
    fraction_bits: int
    bias: int
    exp: tuple[float, ...]  # (exp(r) - 1 - r) / r**2 for |r| <= ln(2) / 2
    log: tuple[float, ...]  # (2 atanh(s) / s - 2) / s**2, in s**2, for |s| <= 3 - sqrt(8)

    @property
    def rounder(self) -> float:
        """Adding this rounds a number to an integer, and leaves that integer in the low bits of the sum."""
        return 1.5 * 2.0**self.fraction_bits


# fmt: off
FORMATS = {
    F32: Format(
        I32, 23, 127,
        exp=(0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646),
        log=(0.66666776, 0.39977586, 0.29870695),
    ),
    F64: Format(
        I64, 52, 1023,
        exp=(0.5000000000000006, 0.16666666666666646, 0.04166666666657612, 0.00833333333336186,
             0.001388888893145565, 0.00019841269766863987, 2.480150552297443e-05, 2.7557372217298412e-06,
             2.762592508191306e-07, 2.5063253016614772e-08),
        log=(0.6666666666666734, 0.3999999999941695, 0.2857142874192814, 0.22222198616802172,
             0.18183562208336146, 0.15314101481474032, 0.1479546876181496),
    ),
}
# log(erfc(a)) / a + 1 for 0 <= a <= 4, to the precision of f32
ERF = (-0.12837917, -0.63661957, -0.102776304, 0.019147823, 0.00016950326, -0.0016756732, 0.0006373598,
       -0.000118859614, 9.387673e-06)
# (sin(r) / r - 1) / r**2, in r**2, for |r| <= pi / 2, to the precision of f32
SINE = (-0.16666659543330375, 0.008333066048035144, -0.00019809587384118994, 2.6057443380529853e-06)
# fmt: on


def expand(roots: list[Expr]) -> list[Expr]:
    """Puts our own versions, where there are any, in place of calls of the maths library."""
    return transform(roots, lambda _, e: function(e.attr, *e.args) if e.op == "library" else e)


def function(name: str, *args: Expr) -> Expr:
    """`name` is that of the f64 function in the C maths library, which is called where we have no version."""
    ours = VERSIONS[args[0].dtype].get(name)
    return ours(*args) if ours else library(name, *args)


def _fma(a: Operand, b: Operand, c: Operand) -> Expr:
    return intrinsic("fmuladd", a, b, c)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _fma(total, x, coefficient)
    return total


def _split(value: Fraction, bits: int) -> tuple[float, float]:
    """`value` cut off `bits` after the point, so that its small multiples are exact, and the rest."""
    high = Fraction(math.floor(value * 2**bits), 2**bits)
    return float(high), float(value - high)


def _split_for_exponents(value: Fraction, form: Format) -> tuple[float, float]:
    return _split(value, form.fraction_bits - form.bias.bit_length())


def _at_most(x: Expr, limit: float) -> Expr:
    return select(x > limit, limit, x)


def _power_of_two(biased: Expr, dtype: DType) -> Expr:
    """Only the low bits of `biased` count; the rest are shifted out."""
    return (biased << FORMATS[dtype].fraction_bits).bits_as(dtype)


def _reduce(x: Expr, offset: int, precise: bool = True) -> tuple[Expr, Expr]:
    """Finds n and e with exp(x) = 2**n * (1 + e). Gives an integer whose low bits are n + offset, and e."""
    form = FORMATS[x.dtype]
    rounded = _fma(x, float(1 / LN2), form.rounder + offset)
    n, r = rounded - (form.rounder + offset), x
    for part in _split_for_exponents(LN2, form) if precise else [float(LN2)]:
        r = _fma(n, -part, r)
    return rounded.bits_as(form.integer), _fma(r * r, _polynomial(r, form.exp), r)


def _exp_parts(x: Expr) -> tuple[Expr, Expr, Expr]:
    """exp(x) = (1 + e) * a * b, as (e, a, b). One power of two could not reach both subnormals and infinity."""
    bias = FORMATS[x.dtype].bias
    bits, e = _reduce(_at_most(x, (bias + 2) * math.log(2)), 2 * bias)
    half = bits >> 1
    return e, _power_of_two(half, x.dtype), _power_of_two(bits - half, x.dtype)


def _exp(x: Expr) -> Expr:
    form = FORMATS[x.dtype]
    # Reaching zero by underflow is slow on many machines, and masked softmax would do it all the time.
    vanishes = x < -(form.bias + form.fraction_bits) * math.log(2)
    e, a, b = _exp_parts(select(vanishes, 0.0, x))
    return select(vanishes, 0.0, _fma(e, a, a) * b)


def _expm1(x: Expr) -> Expr:
    e, a, b = _exp_parts(select(x < -SATURATED, -SATURATED, x))
    return intrinsic("copysign", _fma(e, a, a - 1.0 / b) * b, x)


def _expm1_of_negative(x: Expr) -> Expr:
    """For -2 * SATURATED <= x <= 0, where 2**n is normal and shrinks the error of a cheap reduction."""
    bits, e = _reduce(x, FORMATS[x.dtype].bias, precise=False)
    scale = _power_of_two(bits, x.dtype)
    return _fma(e, scale, scale - 1.0)


def _tanh(x: Expr) -> Expr:
    t = _expm1_of_negative(_at_most(intrinsic("fabs", x), SATURATED / 2) * -2.0)
    return intrinsic("copysign", t / (t + 2.0), x)


def _erf(x: Expr) -> Expr:
    """erf(a) = -expm1(log(erfc(a))), and that logarithm is smooth enough for one polynomial over the whole range."""
    a = _at_most(intrinsic("fabs", x), 4.0)
    return intrinsic("copysign", _expm1_of_negative(_fma(a, _polynomial(a, ERF), -a)), x)


def _log(x: Expr, ln_base: Fraction = Fraction(1), correction: Expr | None = None) -> Expr:
    """(ln(x) + correction) / ln_base, from x = 2**k * (1 + f) with 1 + f between sqrt(1/2) and sqrt(2)."""
    form = FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = select(subnormal, x * 2.0**form.fraction_bits, x).bits_as(form.integer)
    exponent = (bits - x.like(math.sqrt(0.5)).bits_as(form.integer)) >> form.fraction_bits
    f = (bits - (exponent << form.fraction_bits)).bits_as(x.dtype) - 1.0
    k = exponent.to(I32).to(x.dtype)  # few machines convert vectors of i64
    k = select(subnormal, k - form.fraction_bits, k)
    # ln(1 + f) = 2 atanh(s), and 2 s = f - s f, so the leading term is the exact f and not the rounded s.
    s = f / (f + 2.0)
    tail = s * _fma(s * s, _polynomial(s * s, form.log), -f)
    if correction is not None:
        tail += correction
    high, low = _split_for_exponents(LN2 / ln_base, form)
    scale = float(1 / ln_base)
    result = _fma(k, high, _fma(f, scale, _fma(k, low, tail * scale)))
    return select(x > 0, select(x < math.inf, result, x), select(x.eq(0), x.like(-math.inf), math.nan))


def _log1p(x: Expr) -> Expr:
    rounded = x + 1.0
    lost = x - (rounded - 1.0)
    return select(x.eq(0), x, _log(rounded, correction=lost / rounded))


def _sine(x: Expr, name: str) -> Expr:
    """sin or cos of an f32. The reduction is in f64, which has the bits to spare near multiples of pi."""
    phase, rounder, r = 0.5 * (name == "cos"), FORMATS[F64].rounder, x.to(F64)
    rounded = _fma(r, float(1 / PI), phase) + rounder
    half_turns = rounded - rounder - phase
    for part in _split(PI, 26):
        r = _fma(half_turns, -part, r)
    sine = r * _polynomial(r * r, (1.0, *SINE))
    signed = (sine.bits_as(I64) ^ (rounded.bits_as(I64) << 63)).bits_as(F64)
    return when(intrinsic("fabs", x) > SINE_LIMIT, library(name, x), signed.to(F32))


def _pow(x: Expr, y: Expr) -> Expr:
    """Of f32. The product magnifies the error of the logarithm, so both are in f64."""
    base = intrinsic("fabs", x)
    magnitude = select(base.eq(1) | y.eq(0), 1.0, _exp(y.to(F64) * _log(base.to(F64))).to(F32))
    whole = intrinsic("trunc", y).eq(y)
    odd = whole & intrinsic("trunc", y * 0.5).ne(y * 0.5)
    undefined = (x < 0) & (x > -math.inf) & ~whole
    return select(undefined, math.nan, select(odd, intrinsic("copysign", magnitude, x), magnitude))


def _sinh(x: Expr) -> Expr:
    """Of f32. In f64, exp does not overflow before the result does."""
    t = _expm1(_at_most(intrinsic("fabs", x), 100.0).to(F64))
    return intrinsic("copysign", ((t + t / (t + 1.0)) * 0.5).to(F32), x)


def _cosh(x: Expr) -> Expr:
    grown = _exp(x.to(F64))
    return ((grown + 1.0 / grown) * 0.5).to(F32)


_GENERIC: dict[str, Callable[..., Expr]] = {
    "exp": _exp,
    "expm1": _expm1,
    "tanh": _tanh,
    "log": _log,
    "log1p": _log1p,
    "log2": lambda x: _log(x, LN2),
    "log10": lambda x: _log(x, LN10),
}
VERSIONS: dict[DType, dict[str, Callable[..., Expr]]] = {
    F64: _GENERIC,
    F32: {
        **_GENERIC,
        "erf": _erf,
        "sin": lambda x: _sine(x, "sin"),
        "cos": lambda x: _sine(x, "cos"),
        "pow": _pow,
        "sinh": _sinh,
        "cosh": _cosh,
    },
}
