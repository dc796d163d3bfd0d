"""NumPy's meaning of the operations that are more than one instruction. None traps, whatever its operands."""

import math

from graphlang_runtime.dtypes import BOOL, DTYPES, F32, F64, U64
from graphlang_runtime.expr import Expr, const, intrinsic, library, select, when
from graphlang_runtime.numerics.convert import convert, imag, make_complex, real
from graphlang_runtime.numerics.floats import FORMATS, bits_of

UNROLLED_POWERS = (3, 4)
SMALL = 2**50  # 64-bit integers below this are divided as f64


def add(x: Expr, y: Expr) -> Expr:
    if x.dtype.kind == "c":
        return make_complex(real(x) + real(y), imag(x) + imag(y), x.dtype)
    return x | y if x.dtype is BOOL else x + y


def subtract(x: Expr, y: Expr) -> Expr:
    return make_complex(real(x) - real(y), imag(x) - imag(y), x.dtype) if x.dtype.kind == "c" else x - y


def multiply(x: Expr, y: Expr) -> Expr:
    if x.dtype.kind == "c":
        return make_complex(real(x) * real(y) - imag(x) * imag(y), real(x) * imag(y) + imag(x) * real(y), x.dtype)
    return x & y if x.dtype is BOOL else x * y


def divide(x: Expr, y: Expr) -> Expr:
    """For complex numbers, Smith's method: scaling by the larger part of y avoids overflow."""
    if x.dtype.kind != "c":
        return x / y
    wide = absolute(real(y)) >= absolute(imag(y))
    large, small = select(wide, real(y), imag(y)), select(wide, imag(y), real(y))
    ratio = small / large
    scale = 1.0 / (large + small * ratio)
    re = select(wide, real(x) + imag(x) * ratio, real(x) * ratio + imag(x)) * scale
    im = select(wide, imag(x) - real(x) * ratio, imag(x) * ratio - real(x)) * scale
    by_zero = wide & large.eq(0)
    return make_complex(select(by_zero, real(x) * math.inf, re), select(by_zero, imag(x) * math.inf, im), x.dtype)


def negative(x: Expr) -> Expr:
    return make_complex(-real(x), -imag(x), x.dtype) if x.dtype.kind == "c" else -x


def conjugate(x: Expr) -> Expr:
    return make_complex(real(x), -imag(x), x.dtype) if x.dtype.kind == "c" else x


def equal(x: Expr, y: Expr) -> Expr:
    return real(x).eq(real(y)) & imag(x).eq(imag(y)) if x.dtype.kind == "c" else x.eq(y)


def absolute(x: Expr) -> Expr:
    if x.dtype.kind == "c":
        return library("hypot", real(x), imag(x))
    return intrinsic("fabs", x) if x.dtype.kind == "f" else x.max(-x) if x.dtype.kind == "i" else x


def sign(x: Expr) -> Expr:
    return select(x > 0, x.like(1), select(x < 0, x.like(-1), select(x.eq(0), 0, x)))


def sign_bit(x: Expr) -> Expr:
    return x.bits_as(DTYPES[f"i{x.dtype.bits}"]) < 0


def is_nan(x: Expr) -> Expr:
    return real(x).ne(real(x)) | imag(x).ne(imag(x))


def is_infinite(x: Expr) -> Expr:
    return absolute(real(x)).eq(math.inf) | absolute(imag(x)).eq(math.inf) if x.dtype.kind in "fc" else x.ne(x)


def divmod_(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """The quotient rounded down, and a remainder with the sign of y. Integers give 0 and 0 for a zero divisor."""
    if x.dtype.kind == "f":
        rest = library("fmod", x, y)
        adjust = rest.ne(0) & ((y < 0) ^ (rest < 0))
        exact = (x - rest) / y - adjust.to(x.dtype)
        floor = intrinsic("floor", exact)
        quotient = select(exact.eq(0), intrinsic("copysign", 0.0, x / y), floor + (exact - floor > 0.5).to(x.dtype))
        remainder = select(rest.eq(0), intrinsic("copysign", 0.0, y), select(adjust, rest + y, rest))
        return select(y.eq(0), x / y, quotient), remainder
    if x.dtype.bits < 64:  # LLVM multiplies by the reciprocal of a constant, in lanes
        return _divmod_integers(x, y) if y.op == "const" else _divmod_through_floats(x, y)
    if not x.reads_memory:  # sizes and positions
        return _divmod_integers(x, y)
    lowest = -SMALL if x.dtype.kind == "i" else 0
    large = ((x - lowest) | (y - lowest)).to(U64) >= SMALL - lowest
    (quotient, rest), (small_quotient, small_rest) = _divmod_integers(x, y), _divmod_through_floats(x, y)
    return when(large, quotient, small_quotient), when(large, rest, small_rest)


def _divmod_through_floats(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """Machines divide only floats in lanes. With bits to spare, no quotient rounds up to the next integer."""
    dtype = F32 if x.dtype.bits <= 16 else F64
    rounder = const(FORMATS[dtype].rounder, dtype)

    def as_float(n: Expr) -> Expr:  # few machines convert vectors of i64
        return n.to(dtype) if n.dtype.bits < 64 else (n + bits_of(rounder).to(n.dtype)).bits_as(dtype) - rounder

    quotient = (bits_of(intrinsic("floor", as_float(x) / as_float(y)) + rounder) - bits_of(rounder)).to(x.dtype)
    return select(y.eq(0), 0, quotient), select(y.eq(0), 0, x - quotient * y)


def _divmod_integers(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    if x.dtype.kind == "u":
        return select(y.eq(0), 0, x / y.max(1)), x % y.max(1)
    divisor = select(y.eq(0) | y.eq(-1), 1, y)  # the least integer over -1 would trap
    rest = x % divisor
    adjust = rest.ne(0) & ((rest ^ divisor) < 0)
    quotient = select(y.eq(0), 0, select(y.eq(-1), -x, x / divisor - adjust.to(x.dtype)))
    return quotient, rest + select(adjust, divisor, 0)


def power(x: Expr, y: Expr) -> Expr:
    if x.dtype.kind == "f" and y.value not in UNROLLED_POWERS:
        return library("pow", x, y)
    result = x.like(1)
    for bit in range(x.dtype.bits if y.value is None or y.value < 0 else int(y.value).bit_length()):
        if y.value is None:
            result = select(((y >> bit) & 1).ne(0), result * x, result)
        elif int(y.value) >> bit & 1:
            result *= x
        x *= x
    return result


def shift(x: Expr, count: Expr, left: bool) -> Expr:
    """A count that is negative or past the width shifts everything out."""
    inside = (count >= 0) & (count < x.dtype.bits)
    count = select(inside, count, x.dtype.bits - 1)
    moved = x << count if left else x >> count
    return moved if x.dtype.kind == "i" and not left else select(inside, moved, 0)


def next_after(x: Expr, y: Expr) -> Expr:
    """Works on the bits, so it is right for halves too."""
    unsigned, compared = DTYPES[f"u{x.dtype.bits}"], DTYPES["f64"]
    a, b, bits = convert(x, compared), convert(y, compared), x.bits_as(unsigned)
    least = select(b < 0, bits.like(1 << x.dtype.bits - 1), 0) | 1
    moved = select(a.eq(0), least, select((a < b) ^ (a < 0), bits + 1, bits - 1)).bits_as(x.dtype)
    return select(a.ne(a), x, select(a.eq(b) | b.ne(b), y, moved))


def log_add_exp(x: Expr, y: Expr) -> Expr:
    return select(x.eq(y), x + math.log(2), x.max(y) + library("log1p", library("exp", -absolute(x - y))))
