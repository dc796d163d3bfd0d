"""One LLVM instruction, or a few, for each operation. Operands are all scalars or all vectors of one width."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from graphlang_runtime.dtypes import BOOL, F16, F32, F64, DType
from graphlang_runtime.expr import Expr

Value = Any  # llvmlite has no type annotations
BIT, BYTE, INT, WORD = (ir.IntType(bits) for bits in (1, 8, 32, 64))
POINTER = ir.PointerType()

# The builder's method for signed integers, for unsigned integers and bool, and for floats.
INSTRUCTIONS = {
    "add": ("add", "add", "fadd"),
    "sub": ("sub", "sub", "fsub"),
    "mul": ("mul", "mul", "fmul"),
    "div": ("sdiv", "udiv", "fdiv"),
    "rem": ("srem", "urem", None),
    "and": ("and_", "and_", None),
    "or": ("or_", "or_", None),
    "xor": ("xor", "xor", None),
    "shl": ("shl", "shl", None),
    "shr": ("ashr", "lshr", None),
    "neg": (None, None, "fneg"),
}
PREDICATES = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}


def scalar_type(dtype: DType) -> Value:
    """Halves and complex numbers are held as integers of their size."""
    return (
        BIT
        if dtype is BOOL
        else ir.FloatType()
        if dtype is F32
        else ir.DoubleType()
        if dtype is F64
        else ir.IntType(dtype.bits)
    )


def memory_type(dtype: DType) -> Value:
    return BYTE if dtype is BOOL else scalar_type(dtype)


def shaped_like(value: Value, element: Value) -> Value:
    return ir.VectorType(element, value.type.count) if isinstance(value.type, ir.VectorType) else element


def filled(type_: Value, number: Any) -> Value:
    return ir.Constant(type_, [number] * type_.count if isinstance(type_, ir.VectorType) else number)


def constant(e: Expr) -> Value:
    raw = isinstance(e.attr, bytes) and e.dtype not in (F32, F64)
    return ir.Constant(scalar_type(e.dtype), int.from_bytes(e.attr, "little") if raw else e.value)


def _mangle(type_: Value) -> str:
    return f"v{type_.count}{_mangle(type_.element)}" if isinstance(type_, ir.VectorType) else str(type_.intrinsic_name)


class Builder(ir.IRBuilder):  # type: ignore[misc]
    memory = POINTER  # the type of a pointer to a buffer

    def invoke_named(self, name: str, returns: Value, args: Sequence[Value]) -> Value:
        known = self.module.globals.get(name)
        return self.call(
            known or ir.Function(self.module, ir.FunctionType(returns, [a.type for a in args]), name), args
        )

    def intrinsic(self, name: str, overloads: Sequence[Value], returns: Value, args: Sequence[Value]) -> Value:
        return self.invoke_named(".".join(["llvm", name, *map(_mangle, overloads)]), returns, args)

    def from_memory(self, value: Value, dtype: DType) -> Value:
        return self.icmp_unsigned("!=", value, ir.Constant(value.type, None)) if dtype is BOOL else value

    def to_memory(self, value: Value, dtype: DType) -> Value:
        return self.zext(value, shaped_like(value, BYTE)) if dtype is BOOL else value

    def element_pointer(self, address: Value, index: Value, dtype: DType) -> Value:
        return self.gep(self.inttoptr(address, self.memory), [index], source_etype=memory_type(dtype))

    def prefetch(self, pointer: Value, cache_level: int) -> None:
        to_read, locality, as_data = (ir.Constant(INT, option) for option in (0, 4 - cache_level, 1))
        self.intrinsic("prefetch", [POINTER], ir.VoidType(), [pointer, to_read, locality, as_data])

    def operation(self, e: Expr, args: list[Value]) -> Value:
        source, first = e.args[0].dtype, args[0]
        result = shaped_like(first, scalar_type(e.dtype))
        column = 2 if source.kind == "f" else 0 if source.kind == "i" else 1
        if e.op in INSTRUCTIONS:
            return getattr(self, str(INSTRUCTIONS[e.op][column]))(*args)
        if e.op in PREDICATES:
            floats = self.fcmp_unordered if e.op == "ne" else self.fcmp_ordered
            return (self.icmp_signed, self.icmp_unsigned, floats)[column](PREDICATES[e.op], *args)
        match e.op:
            case "select":
                return self.select(*args)
            case "min" | "max":
                return self.intrinsic("su"[column] + e.op, [result], result, args)
            case "intrinsic":
                return self.intrinsic(e.attr, [result], result, args)
            case "overflows":
                both = ir.LiteralStructType([first.type, result])
                return self.extract_value(self.intrinsic(f"s{e.attr}.with.overflow", [first.type], both, args), 1)
            case "bitcast":
                return self.bitcast(first, result)
            case "cast":
                return self.convert(first, source, e.dtype, result)
            case "part":
                shifted = self.lshr(first, filled(first.type, e.dtype.bits)) if e.attr else first
                return self.bitcast(self.trunc(shifted, shaped_like(first, ir.IntType(e.dtype.bits))), result)
            case "pair":
                half = shaped_like(first, ir.IntType(source.bits))
                low, high = (self.zext(self.bitcast(arg, half), result) for arg in args)
                return self.or_(low, self.shl(high, filled(result, source.bits)))
        raise AssertionError(f"no instruction for {e.op}")

    def convert(self, value: Value, source: DType, target: DType, result: Value) -> Value:
        signed = source.kind == "i"
        if F16 in (source, target):
            half = shaped_like(value, ir.HalfType())
            return (
                self.fpext(self.bitcast(value, half), result)
                if source is F16
                else self.bitcast(self.fptrunc(value, half), result)
            )
        if source.kind == target.kind == "f":
            return (self.fpext if target.bits > source.bits else self.fptrunc)(value, result)
        if source.kind == "f":
            # By hand, since LLVM takes its saturating conversions apart into scalars on x86.
            low, high = target.limits
            converted = (self.fptosi if target.kind == "i" else self.fptoui)(value, result)
            for test, limit, outcome in (("<=", low, low), (">=", high + 1, high)):
                outside = self.fcmp_ordered(test, value, filled(value.type, float(limit)))
                converted = self.select(outside, filled(result, outcome), converted)
            return self.select(self.fcmp_unordered("uno", value, value), filled(result, 0), converted)
        if target.kind == "f":
            return (self.sitofp if signed else self.uitofp)(value, result)
        if value.type == result:
            return value
        return (self.trunc if target.bits < source.bits else self.sext if signed else self.zext)(value, result)
