"""Conversions between all dtypes.

Halves are converted with integer operations, since LLVM would call library functions that a process may not have.
Only between f16 and f32 is there a `cast`, which a machine without the instruction replaces by `cast_in_software`.
"""

from graphlang_runtime.dtypes import BF16, BOOL, F16, F32, F64, U16, U32, DType
from graphlang_runtime.expr import Expr, const, intrinsic, select

F32_INFINITY = 0x7F800000
F32_MAGNITUDE = 0x7FFFFFFF
F16_REBIAS = (127 - 15) << 23


def convert(x: Expr, dtype: DType) -> Expr:
    if x.dtype is dtype:
        return x
    if dtype.kind == "c":
        return make_complex(convert(real(x), dtype.real), convert(imag(x), dtype.real), dtype)
    if x.dtype.kind == "c":
        return real(x).ne(0) | imag(x).ne(0) if dtype is BOOL else convert(real(x), dtype)
    if x.dtype.is_half and x.op == "const":
        return convert(const(x.value, F32), dtype)
    if x.dtype.is_half:
        return convert(Expr.of("cast", F32, x) if x.dtype is F16 else _widen(x), dtype)
    if dtype is F16:
        return Expr.of("cast", F16, _round_to_odd(x) if x.dtype is F64 else x.to(F32))
    return _round_to_bf16(x.to(F32)) if dtype is BF16 else x.to(dtype)


def cast_in_software(e: Expr) -> Expr:
    return _round_to_f16(e.args[0]) if e.dtype is F16 else _widen(e.args[0])


def real(x: Expr) -> Expr:
    return _part(x, 0) if x.dtype.kind == "c" else x


def imag(x: Expr) -> Expr:
    return _part(x, 1) if x.dtype.kind == "c" else const(0, x.dtype)


def _part(x: Expr, which: int) -> Expr:
    return x.args[which] if x.op == "pair" else Expr.of("part", x.dtype.real, x, attr=which)


def make_complex(re: Expr, im: Expr, dtype: DType) -> Expr:
    return Expr.of("pair", dtype, re, im)


def _widen(x: Expr) -> Expr:
    bits = x.bits_as(U16).to(U32)
    if x.dtype is BF16:
        return (bits << 16).bits_as(F32)
    magnitude = bits & 0x7FFF
    subnormal = (magnitude.to(F32) * 2.0**-24).bits_as(U32)
    rebiased = (magnitude << 13) + select(magnitude >= 0x7C00, bits.like(2 * F16_REBIAS), F16_REBIAS)
    return (select(magnitude < 0x400, subnormal, rebiased) | ((bits & 0x8000) << 16)).bits_as(F32)


def _drop_bits(bits: Expr, count: int) -> Expr:
    """Shifts right, rounding to nearest and ties to even."""
    return (bits + ((1 << count - 1) - 1) + ((bits >> count) & 1)) >> count


def _round_to_bf16(x: Expr) -> Expr:
    bits = x.bits_as(U32)
    return select(x.ne(x), (bits >> 16) | 0x40, _drop_bits(bits, 16)).to(U16).bits_as(BF16)


def _round_to_f16(x: Expr) -> Expr:
    bits = x.bits_as(U32)
    magnitude = bits & F32_MAGNITUDE
    # Beside 0.5, an f32 has a spacing of 2**-24, that of f16's subnormals, so the addition does the rounding.
    subnormal = (magnitude.bits_as(F32) + 0.5).bits_as(U32) - 0x3F000000
    normal = _drop_bits(magnitude - F16_REBIAS, 13).min(0x7C00)
    rounded = select(magnitude < F16_REBIAS + (1 << 23), subnormal, select(magnitude > F32_INFINITY, 0x7E00, normal))
    return (rounded | ((bits >> 16) & 0x8000)).to(U16).bits_as(F16)


def _round_to_odd(x: Expr) -> Expr:
    """f64 to f32, truncating and marking an inexact result in its last bit, so that a second rounding is right."""
    nearest = x.to(F32)
    back = nearest.to(F64)
    truncated = nearest.bits_as(U32) - (intrinsic("fabs", back) > intrinsic("fabs", x)).to(U32)
    return (truncated | back.ne(x).to(U32)).bits_as(F32)
