"""The layout of f32 and f64, and the small steps that the elementary functions share."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from graphlang_runtime.dtypes import F32, F64, I32, I64, DType
from graphlang_runtime.expr import Expr, Operand, intrinsic, select

HORNER_TERMS = 6  # a longer chain of dependent steps leaves the processor waiting


class Format(NamedTuple):
    integer: DType
    fraction_bits: int
    bias: int

    @property
    def rounder(self) -> float:
        """Adding this rounds a number to an integer, and leaves that integer in the low bits of the sum."""
        return 1.5 * 2.0**self.fraction_bits


FORMATS = {F32: Format(I32, 23, 127), F64: Format(I64, 52, 1023)}


def bits_of(x: Expr) -> Expr:
    return x.bits_as(FORMATS[x.dtype].integer)


def power_of_two(biased: Expr, dtype: DType) -> Expr:
    """Only the low bits of `biased` count; the rest are shifted out."""
    return (biased << FORMATS[dtype].fraction_bits).bits_as(dtype)


def fabs(x: Expr) -> Expr:
    return intrinsic("fabs", x)


def sqrt(x: Expr) -> Expr:
    return intrinsic("sqrt", x)


def copysign(magnitude: Operand, sign: Expr) -> Expr:
    return intrinsic("copysign", magnitude, sign)


def at_most(x: Expr, limit: Operand) -> Expr:
    return select(x > limit, limit, x)


def at_least(x: Expr, limit: Operand) -> Expr:
    return select(x < limit, limit, x)


def mul_add(a: Operand, b: Operand, c: Operand) -> Expr:
    """a * b + c, fused if that is faster."""
    return intrinsic("fmuladd", a, b, c)


def fused(a: Operand, b: Operand, c: Operand) -> Expr:
    """a * b + c with one rounding on every machine, for where the terms cancel."""
    return intrinsic("fma", a, b, c)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's rule, but for the high terms of a long one, whose even and odd powers are summed side by side."""
    if len(coefficients) > HORNER_TERMS:
        low, high = coefficients[:2], coefficients[2:]
        total = mul_add(polynomial(x * x, high[1::2]), x, polynomial(x * x, high[::2]))
    else:
        low, total = coefficients[:-1], x.like(coefficients[-1])
    for coefficient in reversed(low):
        total = mul_add(total, x, coefficient)
    return total


def split(value: Fraction, *places: int) -> list[float]:
    """`value` as a sum, cut at each of these places after the point, so that small multiples of a part are exact."""
    cuts = [Fraction(math.floor(value * 2**place), 2**place) for place in places]
    return [float(upper - lower) for lower, upper in zip([Fraction(0), *cuts], [*cuts, value])]
