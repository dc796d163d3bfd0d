"""Integer expressions in normal form, and conditions on them.

A Dim is an expanded polynomial over atoms. An atom is a symbol, or a floor division, min, max or where of further
expressions. A remainder is `a - b * (a // b)`, so quotient and remainder cancel with no rule of their own.
`==` compares normal forms; to ask whether two values are equal, give `equal(a, b)` to a Facts.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, ClassVar

from graphlang.errors import CompileError

I64_MIN, I64_MAX = -(2**63), 2**63 - 1
MAX_DIM = 2**56  # far above any memory, and low enough that sums of dims cannot overflow
MAX_WEIGHT = 10  # a heavier atom is printed by name, so that nested expressions do not double at each level
MAX_LENGTH = 150  # a longer atom is a plain symbol to sympy, and Facts does not look inside it
MAX_PRODUCT = 1 << 12  # terms; a product of n sums has 2**n

Interval = tuple[int, int]
_serial = itertools.count()


class Atom:
    """Interned, so atoms compare by identity."""

    _interned: ClassVar[weakref.WeakValueDictionary[object, Atom]] = weakref.WeakValueDictionary()
    kind: str
    args: tuple[Dim | Cond, ...]
    symbols: frozenset[Symbol]
    order: tuple[int, int, int]  # an atom comes after everything that it is made of
    interval: Interval
    divisors: frozenset[Dim] = frozenset()  # the symbolic ones, at every depth
    weight = 1  # of its text, where an abbreviation counts 1
    length = 1  # of its text with no abbreviations, roughly
    abbreviated = False
    label = ""  # its name in messages, if it has needed one

    @staticmethod
    def of(kind: str, *args: Dim | Cond) -> Dim:
        atom = Atom._interned.get((kind, args))
        if atom is None:
            atom = Atom()
            atom.kind, atom.args = kind, args
            parts = [part for arg in args for part in arg.atoms]
            atom.symbols = frozenset().union(*(part.symbols for part in parts))
            atom.order = (max(p.order[0] for p in parts), max(p.order[1] for p in parts) + 1, next(_serial))
            atom.interval = _interval(kind, [_in_i64(arg.interval) for arg in args if isinstance(arg, Dim)])
            weight = 1 + sum(arg.weight for arg in args)
            atom.abbreviated = weight > MAX_WEIGHT
            atom.length = min(1 + len(args) + sum(part.length for part in parts), 2 * MAX_LENGTH)
            own = [size for size in atom.dims[1:] if kind == "div" and size.constant is None]
            atom.divisors = frozenset(own).union(*(part.divisors for part in parts))
            atom.weight = 1 if atom.abbreviated else weight
            atom = Atom._interned.setdefault((kind, args), atom)
        return atom.dim

    @cached_property
    def dim(self) -> Dim:
        return Dim({(self,): 1})

    @property
    def is_long(self) -> bool:
        return self.length > MAX_LENGTH

    @property
    def dims(self) -> list[Dim]:
        return [arg for arg in self.args if isinstance(arg, Dim)]


class Symbol(Atom):
    """An integer known only at run time. One made by the compiler is `anonymous` until the source names it."""

    def __init__(self, name: str, low: int = 0, high: int = MAX_DIM, anonymous: bool = False) -> None:
        self.kind, self.args = "symbol", ()
        self.name, self.anonymous = name, anonymous
        self.symbols = frozenset([self])
        self.order = (next(_serial), 0, 0)
        self.interval = (low, high)


def _in_i64(interval: Interval) -> Interval:
    """An atom's argument that overflows is an error, so what follows may take it to fit."""
    low, high = (min(max(bound, I64_MIN), I64_MAX) for bound in interval)
    return low, high


def _interval(kind: str, args: list[Interval]) -> Interval:
    lows, highs = zip(*args)
    if kind == "div":
        (low, high), (least, most) = args
        if least > 0:
            return min(low // least, low // most), max(high // least, high // most)
        largest = max(-low, high)
        return (0 if low >= 0 and least >= 0 else -largest), largest
    return (max if kind == "max" else min)(lows), (min if kind == "min" else max)(highs)


Monomial = tuple[Atom, ...]


def _order(atom: Atom) -> tuple[int, int, int]:
    return atom.order


class Dim:
    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = {monomial: factor for monomial, factor in terms.items() if factor}
        self.offset = terms.get((), 0)
        self.constant = self.offset if len(self.terms) == (self.offset != 0) else None

    @cached_property
    def _hash(self) -> int:
        return hash(frozenset(self.terms.items()) if self.constant is None else self.constant)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return (
            self.terms == other.terms if isinstance(other, Dim) else self.constant is not None and self.offset == other
        )

    def __add__(self, other: Dim | int) -> Dim:
        terms = dict(self.terms)
        for monomial, factor in dim(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return Dim(terms)

    def __mul__(self, other: Dim | int) -> Dim:
        if isinstance(other, int):
            return Dim({monomial: factor * other for monomial, factor in self.terms.items()})
        if len(self.terms) * len(other.terms) > MAX_PRODUCT:
            raise CompileError(f"a product of sizes expands to more than {MAX_PRODUCT:,} terms")
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right, key=_order)) if left and right else left + right
                terms[monomial] = terms.get(monomial, 0) + a * b
        return Dim(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim | int) -> Dim:
        terms = dict(self.terms)
        for monomial, factor in dim(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) - factor
        return Dim(terms)

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __ge__(self, other: Dim | int) -> Cond:
        return _compare("ge", self - other)

    def __le__(self, other: Dim | int) -> Cond:
        return _compare("ge", other - self)

    def __gt__(self, other: Dim | int) -> Cond:
        return self >= other + 1

    def __lt__(self, other: Dim | int) -> Cond:
        return self <= other - 1

    def __repr__(self) -> str:
        from graphlang.dims.text import Notation

        return Notation().show(self)

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        """The atoms of the polynomial itself, in order."""
        return tuple(sorted({atom for monomial in self.terms for atom in monomial}, key=_order))

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(atom.symbols for atom in self.atoms))

    @property
    def atom(self) -> Atom | None:
        """The atom, if the polynomial is nothing more."""
        return self.atoms[0] if self.atoms and self.terms == {self.atoms[:1]: 1} else None

    @property
    def weight(self) -> int:
        return sum(sum(atom.weight for atom in monomial) or 1 for monomial in self.terms) or 1

    @cached_property
    def interval(self) -> Interval:
        least = most = 0
        for monomial, factor in self.terms.items():
            low = high = factor
            for atom in monomial:
                corners = [a * b for a in (low, high) for b in atom.interval]
                low, high = min(corners), max(corners)
            least, most = least + low, most + high
        return least, most

    @property
    def fits_i64(self) -> bool:
        return self.interval[0] >= I64_MIN and self.interval[1] <= I64_MAX

    @cached_property
    def without_remainders(self) -> tuple[Dim, list[tuple[Dim, Dim]]]:
        """The rest, and (factor, remainder) for each large `a % b`. That fits in 64 bits, but its terms may not."""
        rest, found = self, list[tuple[Dim, Dim]]()
        for atom in reversed(self.atoms):
            if atom.kind == "div" and max(map(abs, atom.dims[0].interval)) > MAX_DIM:
                top, bottom = atom.dims
                factor, remainder = -rest.split(atom.dim * bottom)[0], top - atom.dim * bottom
                if (simpler := rest - factor * remainder).weight < rest.weight:
                    rest, found = simpler, [*found, (factor, remainder)]
        return rest, found

    @cached_property
    def sorted_terms(self) -> list[tuple[Monomial, int]]:
        return sorted(self.terms.items(), key=lambda term: [atom.order for atom in reversed(term[0])])

    def split(self, divisor: Dim) -> tuple[Dim, Dim]:
        """(q, r) with self == q * divisor + r, where q takes the terms that `divisor` divides."""
        if not divisor.terms:
            return ZERO, self
        lead, scale = divisor.sorted_terms[-1]
        if len(divisor.terms) == 1:  # the usual case, in one pass
            parts = {
                m: left for m, f in self.terms.items() if not f % scale and (left := _without(m, lead)) is not None
            }
            rest = Dim({monomial: factor for monomial, factor in self.terms.items() if monomial not in parts})
            return Dim({left: self.terms[monomial] // scale for monomial, left in parts.items()}), rest
        quotient, rest = ZERO, self
        for _ in range(len(self.terms)):
            for monomial, factor in reversed(rest.sorted_terms):
                left = _without(monomial, lead)
                if left is not None and factor % scale == 0:
                    step = Dim({left: factor // scale})
                    quotient, rest = quotient + step, rest - step * divisor
                    break
            else:
                break
        return quotient, rest


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    left = list(monomial)
    for atom in factors:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def dim(value: Dim | int) -> Dim:
    return value if isinstance(value, Dim) else Dim({(): value})


ZERO, ONE = dim(0), dim(1)


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims, start=ONE)


class Cond:
    """`ge`, `eq` or `ne` of a Dim against zero, or `and` or `or` of further conditions."""

    def __init__(self, kind: str, args: tuple[Dim | Cond, ...]) -> None:
        self.kind, self.args = kind, args
        self._key = (kind, frozenset(args))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Cond) and self._key == other._key

    def __bool__(self) -> bool:
        raise TypeError("a condition is decided by Facts.proves")

    def __and__(self, other: Cond) -> Cond:
        return every([self, other])

    def __or__(self, other: Cond) -> Cond:
        return some([self, other])

    def __invert__(self) -> Cond:
        if self.kind == "ge":
            return self.dim < 0
        if self.kind in ("eq", "ne"):
            return Cond("ne" if self.kind == "eq" else "eq", self.args)
        return (some if self.kind == "and" else every)(~part for part in self.parts)

    def __repr__(self) -> str:
        from graphlang.dims.text import Notation

        return Notation().show(self)

    @property
    def dim(self) -> Dim:
        assert isinstance(self.args[0], Dim)
        return self.args[0]

    @property
    def parts(self) -> list[Cond]:
        return [arg for arg in self.args if isinstance(arg, Cond)]

    @property
    def constant(self) -> bool | None:
        return None if self.args else self.kind == "and"

    @property
    def atoms(self) -> tuple[Atom, ...]:
        return tuple(atom for arg in self.args for atom in arg.atoms)

    @property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(arg.symbols for arg in self.args))

    @property
    def weight(self) -> int:
        return 1 + sum(arg.weight for arg in self.args)


TRUE, FALSE = Cond("and", ()), Cond("or", ())


def _compare(kind: str, difference: Dim) -> Cond:
    if difference.constant is not None:
        return TRUE if (difference.offset >= 0 if kind == "ge" else difference.offset == 0) else FALSE
    scale = math.gcd(*(factor for monomial, factor in difference.terms.items() if monomial))
    if kind == "eq":
        if difference.offset % scale:
            return FALSE
        if difference.sorted_terms[-1][1] < 0:
            scale = -scale
    if scale != 1:
        difference = Dim({monomial: factor // scale for monomial, factor in difference.terms.items()})
    return Cond(kind, (difference,))


def equal(a: Dim, b: Dim | int) -> Cond:
    return _compare("eq", a - b)


def _join(kind: str, conds: Iterable[Cond]) -> Cond:
    parts = dict.fromkeys(part for cond in conds for part in (cond.parts if cond.kind == kind else [cond]))
    decisive = FALSE if kind == "and" else TRUE
    return decisive if decisive in parts else next(iter(parts)) if len(parts) == 1 else Cond(kind, tuple(parts))


def every(conds: Iterable[Cond]) -> Cond:
    return _join("and", conds)


def some(conds: Iterable[Cond]) -> Cond:
    return _join("or", conds)


def plain(value: Any) -> Any:
    """A fixed size or condition as Python's int or bool, and anything else as it is."""
    return value.constant if isinstance(value, Dim | Cond) and value.constant is not None else value


def all_atoms(value: Dim | Cond, enter: Callable[[Atom], bool] = lambda atom: True) -> list[Atom]:
    """The atoms at every depth that `enter` allows, each after those that it is made of."""
    found, pending = set(), list(value.atoms)
    while pending:
        atom = pending.pop()
        if atom not in found:
            found.add(atom)
            pending += [part for arg in atom.args if enter(atom) for part in arg.atoms]
    return sorted(found, key=_order)
