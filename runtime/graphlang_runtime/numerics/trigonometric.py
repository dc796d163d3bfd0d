"""The circular functions, their inverses, and hypot."""

import math
from collections.abc import Sequence
from fractions import Fraction

from graphlang_runtime.dtypes import F32, F64
from graphlang_runtime.expr import Expr, library, select, when
from graphlang_runtime.numerics.floats import (
    FORMATS,
    bits_of,
    copysign,
    fabs,
    fused,
    mul_add,
    polynomial,
    split,
    sqrt,
)
from graphlang_runtime.numerics.polynomials import ASIN, ATAN, COS, SIN, TAN, WIDE_SIN

PI = Fraction("3.14159265358979323846264338327950288419716939937510582097")

# Larger angles need more digits of pi, and go to the library.
WIDE_LIMIT = 2.0**24
LIMITS = {F32: 2.0**16, F64: 2.0**40}


def _odd(x: Expr, coefficients: Sequence[float], square: Expr | None = None) -> Expr:
    """x + x**3 * P(x**2)."""
    square = square or x * x
    return mul_add(x * square, polynomial(square, coefficients), x)


def _negated(x: Expr, flag: Expr) -> Expr:
    """Changes sign if the integer `flag` is odd."""
    return (bits_of(x) ^ (flag << x.dtype.bits - 1)).bits_as(x.dtype)


def _quarter_turns(x: Expr) -> tuple[Expr, Expr]:
    """x = n * pi / 2 + r with |r| <= pi / 4 or so, as an integer whose low bits are n, and r."""
    form, r = FORMATS[x.dtype], x
    rounded = mul_add(x, float(2 / PI), form.rounder)
    for part in split(PI / 2, form.fraction_bits, 2 * form.fraction_bits + 1):
        r = fused(rounded - form.rounder, -part, r)
    return bits_of(rounded), r


def _wide_sine(x: Expr, phase: float) -> Expr:
    """sin(x + phase * pi) of an f32. The reduction is in f64, which has the bits to spare near multiples of pi."""
    rounder, r = FORMATS[F64].rounder, x.to(F64)
    rounded = mul_add(r, float(1 / PI), phase) + rounder
    for part in split(PI, 26):
        r = mul_add(rounded - rounder - phase, -part, r)
    return _negated(r * polynomial(r * r, (1.0, *WIDE_SIN)), bits_of(rounded)).to(F32)


def sine(x: Expr, name: str) -> Expr:
    """sin or cos."""
    if x.dtype is F32:
        return when(fabs(x) > WIDE_LIMIT, library(name, x), _wide_sine(x, 0.5 * (name == "cos")))
    n, r = _quarter_turns(x)
    n += int(name == "cos")
    unsigned = select((n & 1).eq(0), copysign(_odd(r, SIN), r), polynomial(r * r, (1.0, *COS)))
    return when(fabs(x) > LIMITS[F64], library(name, x), _negated(unsigned, n >> 1))


def tan(x: Expr) -> Expr:
    n, r = _quarter_turns(x)
    t = _odd(r, TAN[x.dtype])
    return when(fabs(x) > LIMITS[x.dtype], library("tan", x), select((n & 1).eq(0), t, -1.0 / t))


def _arcsine(x: Expr) -> tuple[Expr, Expr]:
    """Whether |x| > 1/2, and then acos(|x|) / 2, which is asin(sqrt((1 - |x|) / 2)); otherwise asin(|x|)."""
    a = fabs(x)
    steep, rest = a > 0.5, mul_add(a, -0.5, 0.5)
    return steep, _odd(select(steep, sqrt(rest), a), ASIN[x.dtype], select(steep, rest, a * a))


def asin(x: Expr) -> Expr:
    steep, angle = _arcsine(x)
    return copysign(select(steep, mul_add(angle, -2.0, math.pi / 2), angle), x)


def acos(x: Expr) -> Expr:
    steep, angle = _arcsine(x)
    angle = copysign(angle, x)
    return select(steep, mul_add(angle, 2.0, select(x < 0, x.like(math.pi), 0.0)), math.pi / 2 - angle)


def _arctangent(ratio: Expr, inverted: Expr) -> Expr:
    angle = _odd(ratio, ATAN[ratio.dtype])
    return select(inverted, math.pi / 2 - angle, angle)


def atan(x: Expr) -> Expr:
    a = fabs(x)
    return copysign(_arctangent(select(a > 1, 1.0 / a, a), a > 1), x)


def atan2(y: Expr, x: Expr) -> Expr:
    rise, run = fabs(y), fabs(x)
    steep = rise > run
    ratio = select(steep, run, rise) / select(steep, rise, run)
    angle = _arctangent(select(rise.eq(run), select(run.eq(0), run, 1.0), ratio), steep)  # zeros and infinities
    return copysign(select(bits_of(x) < 0, math.pi - angle, angle), y)


def hypot(x: Expr, y: Expr) -> Expr:
    """Both are scaled by a power of two that brings the larger near 1, so that no square overflows or vanishes."""
    form, a, b = FORMATS[x.dtype], fabs(x), fabs(y)
    unit = 1 << form.fraction_bits
    exponent = (bits_of(a).max(bits_of(b)) & -unit).max(unit).min((2 * form.bias - 1) * unit)
    shrink = (2 * form.bias * unit - exponent).bits_as(x.dtype)
    u, v = a * shrink, b * shrink
    return select(a.eq(math.inf) | b.eq(math.inf), math.inf, sqrt(mul_add(u, u, v * v)) * exponent.bits_as(x.dtype))
