"""Size expressions as kernel IR."""

from collections.abc import Mapping, MutableMapping
from functools import reduce
from typing import Any

from graphlang.dims import ZERO, Atom, Cond, Dim, Facts, Interpreter, Symbol
from graphlang_runtime.dtypes import BOOL
from graphlang_runtime.expr import Expr, const, overflows, select
from graphlang_runtime.numerics.arithmetic import divmod_

NEVER = const(False, BOOL)
SMALL = 2**60


def sides(difference: Dim) -> tuple[Dim, Dim]:
    """(left, right) with difference == left - right. A term that may be near the 64-bit limits stays unsubtracted."""
    terms = [Dim({monomial: factor}) for monomial, factor in difference.without_remainders[0].terms.items()]
    large = [term for term in terms if max(map(abs, term.interval)) > SMALL] or terms
    if any(term.constant is None and min(term.terms.values()) > 0 for term in large):
        left = sum((term for term in large if min(term.terms.values()) > 0 and term.constant is None), ZERO)
        return left, left - difference
    right = -sum((term for term in large if term.constant is None), ZERO)
    return difference + right, right


class Sizes(Interpreter):
    """Arithmetic wraps, so a value is exact whenever it fits. `polynomials` remembers what each result stands for."""

    def __init__(self, known: MutableMapping[Atom, Expr], facts: Facts, polynomials: dict[Expr, Dim]) -> None:
        super().__init__()
        self.values, self.facts, self.polynomials = known, facts, polynomials

    def integer(self, value: int) -> Expr:
        return const(value)

    def polynomial(self, value: Dim) -> Expr:
        total = const(0)
        for monomial, factor in sorted(value.sorted_terms, key=lambda term: not term[0]):
            term = reduce(Expr.__mul__, map(self.atom, monomial), const(abs(factor)))
            total = total + term if factor > 0 else total - term
        self.polynomials[total] = value
        return total

    def compare(self, kind: str, difference: Dim) -> Expr:
        left, right = sides(difference)
        if not (right.constant is None or right.fits_i64) or not (left.constant is None or left.fits_i64):
            return const({"ge": difference.offset > 0, "eq": False, "ne": True}[kind], BOOL)
        a, b = self.polynomial(left), self.polynomial(right)
        return a >= b if kind == "ge" else a.eq(b) if kind == "eq" else a.ne(b)

    def compound(self, atom: Atom) -> Expr:
        if atom.kind == "div" and self.facts.proves((atom.dims[0] >= 0) & (atom.dims[1] > 0)):
            top, bottom = map(self.polynomial, atom.dims)
            return top / bottom.max(1)  # a lane that is switched off must not trap either
        result: Expr = super().compound(atom)
        return result

    def apply(self, kind: str, args: list[Any]) -> Expr:
        if kind == "div":
            return divmod_(*args)[0]
        return select(*args) if kind == "where" else reduce(Expr.min if kind == "min" else Expr.max, args)

    def join(self, kind: str, parts: list[Any]) -> Expr:
        return reduce(Expr.__and__ if kind == "and" else Expr.__or__, parts, const(kind == "and", BOOL))


class Overflow(Interpreter):
    """Whether computing an expression overflows. `known` has the answer for some atoms."""

    def __init__(self, sizes: Sizes, known: Mapping[Atom, Expr]) -> None:
        super().__init__()
        self.sizes, self.known = sizes, known

    def atom(self, atom: Atom) -> Expr:
        if atom not in self.values:
            self.values[atom] = NEVER if isinstance(atom, Symbol) else self.known.get(atom) or self.compound(atom)
        flag: Expr = self.values[atom]
        return flag

    def polynomial(self, value: Dim) -> Expr:
        flag, total = self.join("or", [self.atom(atom) for atom in value.atoms]), const(0)
        rest, remainders = (ZERO, []) if value.fits_i64 else value.without_remainders
        for times, remainder in remainders:
            a, b = self.sizes.polynomial(times), self.sizes.polynomial(remainder)
            flag |= self.polynomial(times) | overflows("mul", a, b) | overflows("add", total, a * b)
            total += a * b
        for monomial, factor in rest.sorted_terms:
            term = const(1)
            for part in [*map(self.sizes.atom, monomial), const(abs(factor))]:
                flag |= NEVER if 1 in (term.value, part.value) else overflows("mul", term, part)
                term *= part
            if abs(factor) >= 2**63:
                return const(True, BOOL)
            if total.value != 0 or factor < 0:
                flag |= overflows("add" if factor > 0 else "sub", total, term)
            total = total + term if factor > 0 else total - term
        return flag

    def compare(self, kind: str, difference: Dim) -> Expr:
        return self.join("or", [self.polynomial(side) for side in sides(difference) if side.constant is None])

    def compound(self, atom: Atom) -> Expr:
        flags = [self(arg) for arg in atom.args]
        if isinstance(cond := atom.args[0], Cond):
            return self.join("or", [flags[0], select(self.sizes(cond), flags[1], flags[2])])
        if atom.kind == "div" and atom.dims[0].interval[0] <= -(2**63) and atom.dims[1].interval[0] < 0:
            flags.append(self.sizes(atom.dims[0]).eq(-(2**63)) & self.sizes(atom.dims[1]).eq(-1))
        return self.join("or", flags)

    def apply(self, kind: str, args: list[Any]) -> Expr:
        return self.join("or", args)

    def join(self, kind: str, parts: list[Any]) -> Expr:
        return reduce(Expr.__or__, parts, NEVER)
