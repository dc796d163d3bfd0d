"""Exponentials and logarithms, and what is made of them: powers, hyperbolic functions and erf."""

import math
from fractions import Fraction

from graphlang_runtime.dtypes import F32, F64, I32, DType
from graphlang_runtime.expr import Expr, intrinsic, select, when
from graphlang_runtime.numerics.floats import (
    FORMATS,
    Format,
    at_least,
    at_most,
    bits_of,
    copysign,
    fabs,
    fused,
    mul_add,
    polynomial,
    power_of_two,
    split,
    sqrt,
)
from graphlang_runtime.numerics.polynomials import ERF, ERF_KNEE, EXP, LOG, LOG_ERFC, LOG_TAIL, WIDE_EXP2, WIDE_LOG2

LN2 = Fraction("0.693147180559945309417232121458176568")
LN10 = Fraction("2.302585092994045684017991454684364208")

SATURATED = 40.0  # exp(-40) is lost beside 1, even in f64
BEYOND_F32 = 200.0  # an exponent of two that gives zero or infinity
BEYOND_F64 = 750.0  # the same, of e


def _split_for_exponents(value: Fraction, form: Format) -> list[float]:
    return split(value, form.fraction_bits - form.bias.bit_length())


def _nearest(x: Expr, factor: float, offset: int) -> tuple[Expr, Expr]:
    """The integer n nearest to x * factor, and an integer whose low bits are n + offset."""
    rounder = FORMATS[x.dtype].rounder + offset
    rounded = mul_add(x, factor, rounder)
    return rounded - rounder, bits_of(rounded)


def _reduce(x: Expr, offset: int, precise: bool = True) -> tuple[Expr, Expr]:
    """Finds n and r with exp(x) = 2**n * exp(r). Gives an integer whose low bits are n + offset, and r."""
    (n, bits), r = _nearest(x, float(1 / LN2), offset), x
    for part in _split_for_exponents(LN2, FORMATS[x.dtype]) if precise else [float(LN2)]:
        r = mul_add(n, -part, r)
    return bits, r


def _small_expm1(r: Expr) -> Expr:
    return mul_add(r * r, polynomial(r, EXP[r.dtype]), r)


def _two_powers(bits: Expr, dtype: DType) -> tuple[Expr, Expr]:
    """2**n as a product, from n + 2 * bias. One power of two could not reach both subnormals and infinity."""
    return power_of_two(bits >> 1, dtype), power_of_two(bits - (bits >> 1), dtype)


def _exp_parts(x: Expr) -> tuple[Expr, Expr, Expr]:
    """exp(x) = exp(r) * a * b, as (r, a, b)."""
    bias = FORMATS[x.dtype].bias
    bits, r = _reduce(at_most(x, (bias + 3) * math.log(2)), 2 * bias)
    return r, *_two_powers(bits, x.dtype)


def _wide_exp2(t: Expr, shift: int = 0) -> tuple[Expr, Expr]:
    """2**(t + shift) = (1 + e) * scale, as (e, scale): in f64, to a little over the precision of f32."""
    n, bits = _nearest(t, 1.0, FORMATS[F64].bias + shift)
    return (t - n) * polynomial(t - n, WIDE_EXP2), power_of_two(bits, F64)


def exp(x: Expr) -> Expr:
    # At the clamp both powers are zero. Underflow is slow on many machines, and masked softmax would be full of it.
    r, a, b = _exp_parts(at_least(x, -2 * FORMATS[x.dtype].bias * math.log(2)))
    return polynomial(r, (1.0, 1.0, *EXP[x.dtype])) * a * b


def expm1(x: Expr) -> Expr:
    r, a, b = _exp_parts(at_least(x, -SATURATED))
    return copysign(mul_add(_small_expm1(r), a, a - 1.0 / b) * b, x)


def _expm1_of_negative(x: Expr) -> Expr:
    """For -2 * SATURATED <= x <= 0, where 2**n is normal and shrinks the error of a cheap reduction."""
    bits, r = _reduce(x, FORMATS[x.dtype].bias, precise=False)
    scale = power_of_two(bits, x.dtype)
    return mul_add(_small_expm1(r), scale, scale - 1.0)


def tanh(x: Expr) -> Expr:
    t = _expm1_of_negative(at_most(fabs(x), SATURATED / 2) * -2.0)
    return copysign(t / (t + 2.0), x)


def erf(x: Expr) -> Expr:
    """One polynomial serves the whole range, inside a function that saturates as erf does and so damps its error."""
    if x.dtype is F32:
        a = at_most(fabs(x), 4.0)
        t = mul_add(a, polynomial(a * a, ERF), a)
        return copysign(t / sqrt(mul_add(t, t, ERF_KNEE)), x)
    a = at_most(fabs(x), 6.0)
    return copysign(_expm1_of_negative(mul_add(a, polynomial(a, LOG_ERFC), -a)), x)


def _half_exp(x: Expr, less: float) -> Expr:
    """(exp(|x|) - less) / 2 in f64, halved before it can overflow."""
    if x.dtype is F32:
        e, scale = _wide_exp2(at_most(fabs(x), BEYOND_F32).to(F64) * float(1 / LN2), shift=-1)
        return mul_add(e, scale, scale - less / 2)
    r, a, b = _exp_parts(fabs(x))
    return mul_add(_small_expm1(r), a, a - less / b if less else a) * (b * 0.5)


def sinh(x: Expr) -> Expr:
    """With t = expm1(|x|), it is (t + t / (t + 1)) / 2, in which nothing cancels."""
    half = _half_exp(x, less=1)
    if x.dtype is F32:
        return copysign((half + half / mul_add(half, 2.0, 1.0)).to(F32), x)
    bounded = at_most(half, math.exp(SATURATED))
    # Halving would round a subnormal.
    return select(fabs(x) < math.exp(-SATURATED), x, copysign(half + bounded / mul_add(bounded, 2.0, 1.0), x))


def cosh(x: Expr) -> Expr:
    half = _half_exp(x, less=0)
    return (half + 0.25 / half).to(x.dtype)


def _exponent(x: Expr, least: float) -> Expr:
    """The k for which least <= x / 2**k < 2 * least, in the place of a float's exponent. x is normal."""
    return (bits_of(x) - bits_of(x.like(least))) & -(1 << FORMATS[x.dtype].fraction_bits)


def _over(x: Expr, exponent: Expr) -> Expr:
    return (bits_of(x) - exponent).bits_as(x.dtype)


def _count(exponent: Expr, like: Expr) -> Expr:
    """Through i32, since few machines convert vectors of i64."""
    return (exponent >> FORMATS[like.dtype].fraction_bits).to(I32).to(like.dtype)


def _decompose(x: Expr) -> tuple[Expr, Expr]:
    """x = 2**k * (1 + f) with 1 + f between sqrt(1/2) and sqrt(2), as (k, f)."""
    form = FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - form.bias)
    x = select(subnormal, x * 2.0**form.fraction_bits, x)
    exponent = _exponent(x, math.sqrt(0.5))
    k = _count(exponent, x)
    return select(subnormal, k - form.fraction_bits, k), _over(x, exponent) - 1.0


def _log_of_parts(k: Expr, f: Expr, ln_base: Fraction = Fraction(1)) -> Expr:
    """ln(1 + f) = 2 atanh(s), and 2 s = f - s f, so the leading term is the exact f and not the rounded s."""
    s = f / (f + 2.0)
    tail = s * mul_add(s * s, polynomial(s * s, LOG[f.dtype]), -f)
    high, low = _split_for_exponents(LN2 / ln_base, FORMATS[f.dtype])
    scale = float(1 / ln_base)
    return mul_add(k, high, mul_add(f, scale, mul_add(k, low, tail * scale)))


def _inside(x: Expr, pole: float, result: Expr) -> Expr:
    """The ends of a logarithm's domain."""
    return select(x > pole, select(x < math.inf, result, x), select(x.eq(pole), x.like(-math.inf), math.nan))


def log(x: Expr, ln_base: Fraction = Fraction(1)) -> Expr:
    return _inside(x, 0.0, _log_of_parts(*_decompose(x), ln_base))


def _log1p(x: Expr, doubled: Expr | None = None) -> Expr:
    """For finite x > -1. With 1 + f from 3/4 to 3/2, f = x / 2**k + (1 / 2**k - 1) is exact unless k is large."""
    exponent = _exponent(x + 1.0, 0.75)
    k, f = _count(exponent, x), _over(x, exponent) + mul_add(_over(x.like(4), exponent), 0.25, -1.0)
    return _log_of_parts(k if doubled is None else select(doubled, k + 1.0, k), f)


def log1p(x: Expr) -> Expr:
    return _inside(x, -1.0, copysign(_log1p(x), x))


def _log1p_or_log_twice(a: Expr, argument: Expr) -> Expr:
    """log1p(argument), which tends to log(2 a) and takes that form before a * a overflows."""
    huge = a > 2.0 ** FORMATS[a.dtype].fraction_bits
    return select(a < math.inf, _log1p(select(huge, a, argument), huge), a)


def asinh(x: Expr) -> Expr:
    a = fabs(x)
    return copysign(_log1p_or_log_twice(a, mul_add(a, a / (sqrt(mul_add(a, a, 1.0)) + 1.0), a)), x)


def acosh(x: Expr) -> Expr:
    t = x - 1.0
    return select(x < 1, math.nan, _log1p_or_log_twice(x, t + sqrt(mul_add(t, t, t + t))))


def atanh(x: Expr) -> Expr:
    a = fabs(x)
    return copysign(select(a < 1, _log1p((a + a) / (1.0 - a)) * 0.5, select(a.eq(1), a.like(math.inf), math.nan)), x)


def _power_f32(base: Expr, y: Expr) -> Expr:
    """The product magnifies the error of the logarithm, so both are in f64."""
    x = base.to(F64)
    exponent = _exponent(x, math.sqrt(0.5))
    m = _over(x, exponent)
    s = (m - 1.0) / (m + 1.0)
    t = mul_add(s, polynomial(s * s, WIDE_LOG2), _count(exponent, x)) * y.to(F64)
    e, scale = _wide_exp2(at_least(at_most(t, BEYOND_F32), -BEYOND_F32))
    return mul_add(e, scale, scale).to(F32)


def _sum(large: Expr, small: Expr) -> tuple[Expr, Expr]:
    """The rounded sum and its error. `large` may also be zero."""
    total = large + small
    return total, large - total + small


def _product(a: Expr, b: Expr | float) -> tuple[Expr, Expr]:
    """The rounded product and its error."""
    return a * b, fused(a, b, -(a * b))


def _long_log(x: Expr) -> tuple[Expr, Expr]:
    """ln(x) as a sum of two f64. The terms of 2 atanh(s) = 2 s + 2 s**3 / 3 + ... carry their errors up to s**3."""
    k, f = _decompose(x)
    inverse = 1.0 / (f + 2.0)
    s = f * inverse
    s_error = fused(-s, f, mul_add(s, -2.0, f)) * inverse
    square, square_error = _product(s, s)
    cube, cube_error = _product(square, s)
    third, third_error = _product(cube, 2 / 3)
    rest = mul_add(square, polynomial(square, LOG_TAIL), float(Fraction(2, 3) - Fraction(2 / 3)))
    rest = mul_add(cube, rest, mul_add(mul_add(square_error, s, cube_error), 2 / 3, third_error))
    high, low = _split_for_exponents(LN2, FORMATS[F64])
    total, first_error = _sum(k * high, s + s)
    total, second_error = _sum(total, third)
    slope = mul_add(square, mul_add(square, 2.0, 2.0), 2.0)
    return _sum(total, rest + mul_add(s_error, slope, mul_add(k, low, first_error + second_error)))


def _power_f64(base: Expr, y: Expr) -> Expr:
    """Only the last sum rounds by as much as half a unit, so a power that f64 can hold comes out exact."""
    logarithm, error = _long_log(base)
    t, t_error = _product(logarithm, y)
    t_error = select(fabs(t) < BEYOND_F64, mul_add(error, y, t_error), 0.0)
    t = at_least(at_most(t, BEYOND_F64), -BEYOND_F64)
    n, bits = _nearest(t, float(1 / LN2), 2 * FORMATS[F64].bias)
    r, r_error = fused(n, -float(LN2), t), mul_add(n, float(Fraction(float(LN2)) - LN2), t_error)
    (linear, lost), curve = _sum(r.like(1), r), r * r * polynomial(r, EXP[F64])
    a, b = _two_powers(bits, F64)
    return (linear + (curve + mul_add(r_error, linear + curve, lost))) * a * b


def power(x: Expr, y: Expr) -> Expr:
    base = fabs(x)
    usual = (_power_f32 if x.dtype is F32 else _power_f64)(base, y)
    limit = select(base.eq(0) ^ (y > 0), x.like(math.inf), 0.0)
    magnitude = select(x.ne(x) | y.ne(y), math.nan, select(base.eq(0) | base.eq(math.inf), limit, usual))
    magnitude = select(base.eq(1) & (y.eq(y) | (x > 0)) | y.eq(0), 1.0, magnitude)
    whole = intrinsic("trunc", y).eq(y)
    odd = whole & intrinsic("trunc", y * 0.5).ne(y * 0.5)
    undefined = (x < 0) & (x > -math.inf) & ~whole
    unusual = select(undefined, math.nan, select(odd, copysign(magnitude, x), magnitude))
    return when((x > 0) & (x < math.inf) & usual.eq(usual), usual, unusual)
