"""Scalar expressions of the kernel IR: typed, interned, and free of side effects except `call` and `atomic`.

The operations are those of a machine. `/` and `%` on integers truncate and must not see a zero divisor, and shifts
must be in range. Half and complex values are only moved and selected here; `numerics` computes with them.
Addresses are i64.
"""

from __future__ import annotations

import itertools
import math
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

import numpy as np

from graphlang_runtime.dtypes import BOOL, I64, DType

_serial = itertools.count()


class Expr:
    """Equal expressions are one object, so `==` is identity; `eq` and `ne` compare values."""

    __slots__ = ("__weakref__", "args", "attr", "dtype", "free", "op", "reads_memory", "serial")
    _interned: ClassVar[weakref.WeakValueDictionary[object, Expr]] = weakref.WeakValueDictionary()

    def __init__(self, op: str, dtype: DType, args: tuple[Expr, ...], attr: Any) -> None:
        self.op, self.dtype, self.args, self.attr = op, dtype, args, attr
        self.serial = next(_serial)  # greater than that of every argument
        self.reads_memory: bool = op == "load" or any(arg.reads_memory for arg in args)
        self.free: frozenset[Expr] = frozenset([self]) if op == "var" else frozenset().union(*(a.free for a in args))
        if op == "reduce":
            self.free -= set(attr)

    @staticmethod
    def of(op: str, dtype: DType, *args: Expr, attr: Any = None) -> Expr:
        key = (op, dtype, args, attr)
        return Expr._interned.get(key) or Expr._interned.setdefault(key, Expr(*key))

    @property
    def value(self) -> Any:
        """The Python value of a constant, and otherwise None."""
        if self.op != "const":
            return None
        return self.attr if isinstance(self.attr, int) else np.frombuffer(self.attr, self.dtype.numpy)[0].item()

    def like(self, value: Operand) -> Expr:
        return value if isinstance(value, Expr) else const(value, self.dtype)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        from graphlang_runtime.text import Writer

        return Writer().expression(self)

    def __add__(self, other: Operand) -> Expr:
        return binary("add", self, self.like(other))

    def __sub__(self, other: Operand) -> Expr:
        return binary("sub", self, self.like(other))

    def __mul__(self, other: Operand) -> Expr:
        return binary("mul", self, self.like(other))

    def __truediv__(self, other: Operand) -> Expr:
        return binary("div", self, self.like(other))

    def __mod__(self, other: Operand) -> Expr:
        return binary("rem", self, self.like(other))

    def __and__(self, other: Operand) -> Expr:
        return binary("and", self, self.like(other))

    def __or__(self, other: Operand) -> Expr:
        return binary("or", self, self.like(other))

    def __xor__(self, other: Operand) -> Expr:
        return binary("xor", self, self.like(other))

    def __lshift__(self, other: Operand) -> Expr:
        return binary("shl", self, self.like(other))

    def __rshift__(self, other: Operand) -> Expr:
        return binary("shr", self, self.like(other))

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Expr:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Expr:
        return self.like(other) / self

    def __neg__(self) -> Expr:
        return Expr.of("neg", self.dtype, self) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Expr:
        return self ^ (1 if self.dtype is BOOL else -1)

    def __lt__(self, other: Operand) -> Expr:
        return binary("lt", self, self.like(other))

    def __le__(self, other: Operand) -> Expr:
        return binary("le", self, self.like(other))

    def __gt__(self, other: Operand) -> Expr:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Expr:
        return self.like(other) <= self

    def eq(self, other: Operand) -> Expr:
        return binary("eq", self, self.like(other))

    def ne(self, other: Operand) -> Expr:
        return binary("ne", self, self.like(other))

    def min(self, other: Operand) -> Expr:
        """For floats, NaN wins."""
        other = self.like(other)
        return (
            select((self < other) | self.ne(self), self, other)
            if self.dtype.kind == "f"
            else binary("min", self, other)
        )

    def max(self, other: Operand) -> Expr:
        other = self.like(other)
        return (
            select((self > other) | self.ne(self), self, other)
            if self.dtype.kind == "f"
            else binary("max", self, other)
        )

    def to(self, dtype: DType) -> Expr:
        """Converts among bool, integers, f32 and f64. A float saturates in an integer type, and NaN gives 0."""
        if dtype is self.dtype:
            return self
        if dtype is BOOL:
            return self.ne(0)
        return (
            const(self.attr, dtype) if self.op == "const" and self.dtype.kind != "f" else Expr.of("cast", dtype, self)
        )

    def bits_as(self, dtype: DType) -> Expr:
        source = self.args[0] if self.op == "bitcast" else self
        return source if source.dtype is dtype else Expr.of("bitcast", dtype, source)


Operand = Expr | int | float


def const(value: Any, dtype: DType = I64) -> Expr:
    if dtype.kind in "fc":  # kept as bytes, which tell -0.0 from 0.0 and make NaN equal to itself
        with np.errstate(over="ignore"):
            return Expr.of("const", dtype, attr=np.array(value, dtype.numpy).tobytes())
    low, high = dtype.limits
    return Expr.of("const", dtype, attr=(int(value) - low) % (high - low + 1) + low)


def var(name: str, dtype: DType = I64) -> Expr:
    """A new variable. The name is only for reading."""
    return Expr("var", dtype, (), name)


def integer(value: Expr | int) -> Expr:
    return value if isinstance(value, Expr) else const(value)


def product(factors: Iterable[Expr], times: int = 1) -> Expr:
    return math.prod(factors, start=const(times))


COMPARISONS = ("lt", "le", "eq", "ne")
_FOLD: dict[str, Callable[[int, int], int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor", *COMPARISONS)},
    **{"and": operator.and_, "or": operator.or_, "min": min, "max": max},
}
_RIGHT_IDENTITY = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "shr": 0, "mul": 1, "div": 1}


def binary(op: str, a: Expr, b: Expr) -> Expr:
    assert a.dtype is b.dtype, (op, a.dtype, b.dtype)
    dtype = BOOL if op in COMPARISONS else a.dtype
    if a.dtype.kind != "f":
        if a.op == b.op == "const" and op in _FOLD:
            return const(_FOLD[op](a.attr, b.attr), dtype)
        if a.op == "const" and op in ("add", "mul", "and", "or", "xor"):
            a, b = b, a
        if b.op == "const":
            if _RIGHT_IDENTITY.get(op) == b.attr or (op, dtype, b.attr) == ("and", BOOL, 1):
                return a
            if (op in ("mul", "and") and b.attr == 0) or (op, dtype, b.attr) == ("or", BOOL, 1):
                return b
    return Expr.of(op, dtype, a, b)


def intrinsic(name: str, *args: Operand) -> Expr:
    """sqrt, fabs, floor, ceil, trunc, roundeven, copysign, fma (`a * b + c`, fused) or fmuladd (fused if faster)."""
    first = next(arg for arg in args if isinstance(arg, Expr))
    return Expr.of("intrinsic", first.dtype, *map(first.like, args), attr=name)


def overflows(op: str, a: Expr, b: Expr) -> Expr:
    """Whether the signed `add`, `sub` or `mul` wraps."""
    return Expr.of("overflows", BOOL, a, b, attr=op)


def select(cond: Expr, then: Operand, otherwise: Operand) -> Expr:
    """Computes both sides."""
    typed = then if isinstance(then, Expr) else otherwise if isinstance(otherwise, Expr) else const(0)
    a, b = typed.like(then), typed.like(otherwise)
    assert cond.dtype is BOOL and a.dtype is b.dtype
    if cond.op == "const" or a is b:
        return a if cond.attr else b
    return Expr.of("select", a.dtype, cond, a, b)


def when(cond: Expr, then: Expr, otherwise: Expr, both_valid: bool = False) -> Expr:
    """Computes only the side that is chosen. With `both_valid`, parts of either may still be moved out of loops."""
    if cond.op == "const" or (then is otherwise and then.op == "const"):
        return then if cond.attr else otherwise
    return Expr.of("when", then.dtype, cond, then, otherwise, attr=both_valid)


def load(dtype: DType, address: Expr, index: Expr | int = 0) -> Expr:
    return Expr.of("load", dtype, address, integer(index))


def prefetching(value: Expr, address: Expr, wanted: Expr | None = None) -> Expr:
    """`value`. Unless it is not `wanted`, computing it hints that the address, valid or not, will be read soon."""
    return Expr.of("prefetch", value.dtype, value, address, wanted or const(True, BOOL))


def reduction(counter: Expr, count: Expr, item: Expr, identity: Expr, combine: Callable[[Expr, Expr], Expr]) -> Expr:
    """Combines `item` over `0 <= counter < count`, in any order."""
    total, next_item = var("total", item.dtype), var("item", item.dtype)
    args = count, item, identity, combine(total, next_item)
    return Expr.of("reduce", item.dtype, *args, attr=(counter, total, next_item))


def library(name: str, *args: Expr) -> Expr:
    """A function of the C maths library, by the name of its f64 version, on f32 or f64."""
    return Expr.of("library", args[0].dtype, *args, attr=name)


def call(function: str | Expr, *args: Expr | int, returns: DType = I64) -> Expr:
    """Host code only. Every call is a new expression, made when its statement runs."""
    target = symbol(function) if isinstance(function, str) else function
    return Expr("call", returns, (target, *map(integer, args)), None)


def symbol(name: str) -> Expr:
    """The address of a function or of data, for the linker to fill in."""
    return Expr.of("symbol", I64, attr=name)


def stack(words: int) -> Expr:
    """The address of new memory that lasts until the function returns."""
    return Expr("stack", I64, (), words)


def atomic(action: str, address: Expr, *operands: Expr | int) -> Expr:
    """`load`, `add`, `xchg` or `cmpxchg` (expected, new) of an i64. Gives the value that was there."""
    return Expr("atomic", I64, (address, *map(integer, operands)), action)


def walk(roots: Iterable[Expr], children: Callable[[Expr], Iterable[Expr]] = lambda e: e.args) -> Iterator[Expr]:
    """Every expression reachable through `children`, arguments first."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        for child in children(pending.pop()):
            if child not in seen:
                seen.add(child)
                pending.append(child)
    return iter(sorted(seen, key=lambda e: e.serial))


def reductions(*roots: Expr) -> list[Expr]:
    """Each after those inside it."""
    return [e for e in walk(roots) if e.op == "reduce"]


def loads_from(buffer: Expr, *roots: Expr) -> list[Expr]:
    return [e for e in walk(roots) if e.op == "load" and e.args[0] is buffer]


def transform(roots: list[Expr], change: Callable[[Expr, Expr], Expr]) -> list[Expr]:
    """Rebuilds expressions from the leaves up. `change` takes each as it was, and as it is with its new arguments."""
    new: dict[Expr, Expr] = {}
    for e in walk(roots):
        args = tuple(new[arg] for arg in e.args)
        rebuilt = (
            e
            if args == e.args
            else binary(e.op, *args)
            if e.op in _FOLD
            else when(args[0], args[1], args[2], e.attr)
            if e.op == "when"
            else Expr.of(e.op, e.dtype, *args, attr=e.attr)
        )
        new[e] = change(e, rebuilt)
    return [new[root] for root in roots]


def substitute(roots: list[Expr], replacements: dict[Expr, Expr]) -> list[Expr]:
    return transform(roots, lambda old, new: replacements.get(old, new)) if replacements else roots


def canonical(roots: list[Expr]) -> tuple[object, list[Expr]]:
    """A key that is equal for expressions that differ only in their variables, and those variables in order."""
    numbers: dict[Expr, int] = {}
    form, pending = [], roots[::-1]
    while pending:
        e = pending[-1]
        parts = [*e.args, *(e.attr if e.op == "reduce" else ())]
        if missing := [part for part in parts if part not in numbers]:
            pending += missing
        elif pending.pop() not in numbers:
            numbers[e] = len(numbers)
            form.append((e.op, e.dtype, None if e.op in ("var", "reduce") else e.attr, *map(numbers.get, parts)))
    return (tuple(form), tuple(map(numbers.get, roots))), [e for e in numbers if e.op == "var"]
