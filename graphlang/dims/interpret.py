"""One walk over size expressions, and its meanings as integers and as other expressions."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Mapping, MutableMapping
from functools import reduce
from typing import Any

from graphlang.dims.expr import I64_MAX, I64_MIN, Atom, Cond, Dim, Symbol, dim, equal, every, some
from graphlang.dims.facts import Facts

COMPARISONS = {"ge": operator.ge, "eq": operator.eq, "ne": operator.ne}


class Interpreter(ABC):
    """Maps expressions into a domain whose values support `+` and `*`. Each atom is visited once."""

    def __init__(self) -> None:
        self.values: MutableMapping[Atom, Any] = {}

    def __call__(self, value: Dim | Cond) -> Any:
        if isinstance(value, Dim):
            return self.polynomial(value)
        if value.kind in COMPARISONS:
            return self.compare(value.kind, value.dim)
        return self.join(value.kind, [self(part) for part in value.parts])

    def polynomial(self, value: Dim) -> Any:
        total = self.integer(0)
        for monomial, factor in value.sorted_terms:
            total = total + reduce(operator.mul, map(self.atom, monomial), self.integer(factor))
        return total

    def atom(self, atom: Atom) -> Any:
        pending = [atom]  # a stack of our own: a chain of slices nests as deep as it is long
        while pending:
            last = pending[-1]
            if last in self.values:
                pending.pop()
            elif isinstance(last, Symbol):
                self.values[last] = self.symbol(last)
            elif missing := [part for arg in last.args for part in arg.atoms if part not in self.values]:
                pending += missing
            else:
                self.values[last] = self.compound(last)
        return self.values[atom]

    def compound(self, atom: Atom) -> Any:
        return self.apply(atom.kind, [self(arg) for arg in atom.args])

    def integer(self, value: int) -> Any:
        return value

    def compare(self, kind: str, difference: Dim) -> Any:
        return COMPARISONS[kind](self(difference), 0)

    def symbol(self, symbol: Symbol) -> Any:
        raise KeyError(f"{symbol.name} has no value")

    @abstractmethod
    def apply(self, kind: str, args: list[Any]) -> Any:
        """A `div`, `min`, `max` or `where`."""

    @abstractmethod
    def join(self, kind: str, parts: list[Any]) -> Any:
        """An `and` or `or` of any number of parts."""


class Evaluation(Interpreter):
    """Exact values. Use a new one once a symbol has changed."""

    def __init__(self, symbols: Mapping[Symbol, int]) -> None:
        super().__init__()
        self.symbols = symbols

    def symbol(self, symbol: Symbol) -> int:
        return self.symbols[symbol]

    def apply(self, kind: str, args: list[Any]) -> Any:
        if kind == "div":
            return args[0] // args[1] if args[1] else 0
        if kind == "where":
            return args[1] if args[0] else args[2]
        return min(args) if kind == "min" else max(args)

    def join(self, kind: str, parts: list[Any]) -> bool:
        return all(parts) if kind == "and" else any(parts)


class CheckedEvaluation(Evaluation):
    """Raises OverflowError where a value that is used does not fit in 64 bits. Until then it is carried as NaN."""

    def __init__(self, symbols: Mapping[Symbol, int]) -> None:
        super().__init__(symbols)
        self.sizes: dict[Dim | Cond, Any] = {}

    def size(self, value: Dim | Cond) -> Any:
        if value not in self.sizes:
            self.sizes[value] = self(value)
        if (result := self.sizes[value]) != result:
            raise OverflowError
        return result

    def polynomial(self, value: Dim) -> Any:
        result = super().polynomial(value)
        return result if I64_MIN <= result <= I64_MAX else math.nan

    def compare(self, kind: str, difference: Dim) -> Any:
        result = super().polynomial(difference)
        return COMPARISONS[kind](result, 0) if result == result else result

    def apply(self, kind: str, args: list[Any]) -> Any:
        used = args[:1] if kind == "where" else args
        return super().apply(kind, args) if all(arg == arg for arg in used) else math.nan

    def join(self, kind: str, parts: list[Any]) -> Any:
        return super().join(kind, parts) if all(part == part for part in parts) else math.nan


class Substitution(Interpreter):
    """Replaces symbols, and simplifies again under `facts`."""

    def __init__(self, replacements: Mapping[Symbol, Dim], facts: Facts) -> None:
        super().__init__()
        self.replacements, self.facts = replacements, facts

    def polynomial(self, value: Dim) -> Any:
        if all(self.atom(atom).atom is atom for atom in value.atoms):
            return value
        return super().polynomial(value)

    def integer(self, value: int) -> Dim:
        return dim(value)

    def symbol(self, symbol: Symbol) -> Dim:
        return self.replacements.get(symbol) or symbol.dim

    def compare(self, kind: str, difference: Dim) -> Cond:
        value: Dim = self(difference)
        return value >= 0 if kind == "ge" else equal(value, 0) if kind == "eq" else ~equal(value, 0)

    def apply(self, kind: str, args: list[Any]) -> Any:
        return getattr(self.facts, kind)(*args)

    def join(self, kind: str, parts: list[Any]) -> Cond:
        return every(parts) if kind == "and" else some(parts)
