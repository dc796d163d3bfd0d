"""What is known about sizes at one place in a graph: proofs, and the simplifications that rest on them.

To prove `e >= 0`, take the last atom `a` of `e`, so that `e = c*a + r`. A known `f = k*a + s >= 0`, with `k` of the
sign of `c`, cancels it: `|k|*(e + 1) - |c|*f > 0` implies `e + 1 > 0`. What is left has only earlier atoms, so the
search ends. A min, max or where is also split into its cases. A failed search means "unknown", never "false".
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from graphlang.dims.expr import FALSE, TRUE, ZERO, Atom, Cond, Dim, dim, equal, every, some

SEARCH_STEPS = 120  # for one question; what needs more is left to a run-time check or to z3
MAX_EXTREMES = 6  # mins and maxes in a fact that is also learned for each of their arguments, which doubles it


@dataclass
class _Budget:
    steps: int = SEARCH_STEPS


class Facts:
    """Immutable: `assume` gives a new one."""

    def __init__(self) -> None:
        self._bounds: dict[Atom, tuple[Dim, ...]] = {}  # expressions known to be >= 0, by their last atom
        self._others: frozenset[Cond] = frozenset()
        self._answers: dict[Dim, bool] = {}

    def assume(self, cond: Cond) -> Facts:
        if cond.kind == "and":
            facts = self
            for part in cond.parts:
                facts = facts.assume(part)
            return facts
        if cond == FALSE or (cond.kind == "ge" and cond.dim.interval[0] >= 0):
            return self
        facts = Facts()
        facts._bounds, facts._others = dict(self._bounds), self._others
        if cond.kind in ("ge", "eq"):
            for bound in [cond.dim] if cond.kind == "ge" else [cond.dim, -cond.dim]:
                facts._learn(bound)
        else:
            facts._others |= {cond}
            for signed in [cond.dim, -cond.dim] if cond.kind == "ne" else []:
                if self._nonnegative(signed, _Budget()):
                    facts._learn(signed - 1)
        return facts

    def _learn(self, bound: Dim) -> None:
        if not bound.atoms or bound in self._bounds.get(last := bound.atoms[-1], ()):
            return
        self._bounds[last] = (bound, *self._bounds.get(last, ()))
        factor, rest = bound.split(last.dim)
        if factor.constant and (looser := rest + factor * last.interval[factor.constant > 0]).interval[0] < 0:
            self._learn(looser)  # `k <= N` also keeps k far from overflow, where N is not in the question
        if bound.offset < 0 and len(bound.terms) == 2 and factor.constant is None:
            for atom in bound.atoms:  # a product that is positive has no factor of 0
                if atom.interval[0] == 0:
                    self._learn(atom.dim - 1)
        if sum(atom.kind in ("min", "max") for atom in bound.atoms) > MAX_EXTREMES:
            return
        if factor.constant and last.kind == ("min" if factor.constant > 0 else "max") and not last.is_long:
            for arg in last.dims:
                self._learn(factor * arg + rest)
        elif factor.constant and last.kind in ("min", "max") and not last.is_long:  # it holds for one of the args
            possible = [case for arg in last.dims if (case := factor * arg + rest).interval[1] >= 0]
            if len(possible) == 1:
                self._learn(possible[0])

    @property
    def conds(self) -> list[Cond]:
        return [bound >= 0 for bounds in self._bounds.values() for bound in bounds] + list(self._others)

    def proves(self, cond: Cond) -> bool:
        if cond in self._others:
            return True
        if cond.kind in ("and", "or"):
            return (all if cond.kind == "and" else any)(self.proves(part) for part in cond.parts)
        if cond.kind == "ge":
            return self._nonnegative(cond.dim, _Budget())
        if cond.kind == "eq":
            return self.proves(cond.dim >= 0) and self.proves(cond.dim <= 0)
        return self.proves(cond.dim > 0) or self.proves(cond.dim < 0)

    def proves_by_cases(self, cond: Cond) -> bool:
        """Slower than `proves`: each alternative of an `or` may rely on the others being false."""
        if cond.kind == "and":
            return all(map(self.proves_by_cases, cond.parts))
        return self.proves(cond) or any(
            self.assume(every(~other for other in cond.parts if other is not part)).proves_by_cases(part)
            for part in cond.parts
        )

    def decide(self, cond: Cond) -> Cond:
        """`cond` without the parts that are known to be true or false."""
        if cond.kind in ("and", "or") and cond not in self._others:
            return (every if cond.kind == "and" else some)(self.decide(part) for part in cond.parts)
        return TRUE if self.proves(cond) else FALSE if self.proves(~cond) else cond

    def _nonnegative(self, e: Dim, budget: _Budget) -> bool:
        low, high = e.interval
        if low >= 0 or high < 0:
            return low >= 0
        if e in self._answers:
            return self._answers[e]
        outermost = budget.steps == SEARCH_STEPS
        budget.steps -= 1
        proved = budget.steps > 0 and self._eliminate(e, budget)
        if proved or budget.steps > 0 or outermost:
            self._answers[e] = proved
        return proved

    def _eliminate(self, e: Dim, budget: _Budget) -> bool:
        atom = e.atoms[-1]
        factor, rest = e.split(atom.dim)
        if atom in factor.atoms:
            return any((e - known).interval[0] >= 0 for known in self._bounds.get(atom, ()))
        sign = self._sign(factor, 0, budget)
        for known in self._bounds_on(atom, budget):
            scale, _ = known.split(atom.dim)
            if scale == factor:
                if self._nonnegative(e - known, budget):
                    return True
            elif sign and atom not in scale.atoms and self._sign(scale, 1, budget) == sign:
                times, left = factor.split(scale)
                goal = e - times * known if left == 0 else (scale * (e + 1) - factor * known) * sign - 1
                if self._nonnegative(goal, budget):
                    return True
        if atom.kind in ("min", "max", "where") and not atom.is_long:
            return all(
                self.assume(case)._nonnegative(factor * value + rest, budget) or self._refutes(case, budget)
                for case, value in _cases(atom)
            )
        return False

    def _refutes(self, cond: Cond, budget: _Budget) -> bool:
        return cond.kind == "ge" and self._nonnegative(-cond.dim - 1, budget)

    def _sign(self, e: Dim, margin: int, budget: _Budget) -> int:
        """1 if e >= margin, -1 if e <= -margin, and 0 if neither is known."""
        return 1 if self._nonnegative(e - margin, budget) else -1 if self._nonnegative(-e - margin, budget) else 0

    def _bounds_on(self, atom: Atom, budget: _Budget) -> Iterator[Dim]:
        yield from self._bounds.get(atom, ())
        if atom.kind in ("min", "max") and not atom.is_long:
            yield from (arg - atom.dim if atom.kind == "min" else atom.dim - arg for arg in atom.dims)
        if atom.kind == "div":
            top, bottom = atom.dims
            if sign := self._sign(bottom, 1, budget):
                remainder = (top - bottom * atom.dim) * sign
                yield from (remainder, bottom * sign - 1 - remainder)
        yield from (atom.dim - atom.interval[0], atom.interval[1] - atom.dim)

    def min(self, *args: Dim | int) -> Dim:
        return self._extreme("min", [dim(arg) for arg in args])

    def max(self, *args: Dim | int) -> Dim:
        return self._extreme("max", [dim(arg) for arg in args])

    def clamp(self, value: Dim, low: Dim | int, high: Dim | int) -> Dim:
        """For low <= high."""
        return self.min(self.max(value, low), high)

    def _extreme(self, kind: str, args: list[Dim]) -> Dim:
        kept = self._contenders(kind, args)
        if len(kept) > 1:
            kept = self._contenders(kind, [part for arg in kept for part in _flatten(kind, arg)])
        kept.sort(key=lambda arg: [([a.order for a in monomial], factor) for monomial, factor in arg.sorted_terms])
        return kept[0] if len(kept) == 1 else Atom.of(kind, *kept)

    def _contenders(self, kind: str, args: list[Dim]) -> list[Dim]:
        def beats(a: Dim, b: Dim) -> bool:
            return self.proves(a <= b if kind == "min" else a >= b)

        kept: list[Dim] = []
        for arg in sorted(args, key=lambda arg: arg.weight):
            if not any(beats(other, arg) for other in kept):
                kept = [other for other in kept if not beats(arg, other)] + [arg]
        return kept

    def where(self, cond: Cond, then: Dim, otherwise: Dim) -> Dim:
        cond = self.decide(cond)
        if cond.constant is not None or then == otherwise:
            return then if cond.constant else otherwise
        return Atom.of("where", cond, then, otherwise)

    def div(self, top: Dim, bottom: Dim | int) -> Dim:
        """Floor division. By zero it gives zero; whatever uses the result requires that it is not."""
        bottom = dim(bottom)
        if bottom.constant is None:
            if not self.proves(~equal(bottom, 0)):
                return Atom.of("div", top, bottom)
            whole, rest = top.split(bottom)
            if rest == 0 or self.proves((rest >= 0) & (rest < bottom)):
                return whole
            return whole + Atom.of("div", rest, bottom) if rest.weight < top.weight else Atom.of("div", top, bottom)
        divisor = bottom.constant
        if divisor <= 0:
            return self.div(-top, -divisor) if divisor else ZERO
        whole, rest = (top - top.offset).split(bottom)
        whole, rest = whole + top.offset // divisor, rest + top.offset % divisor
        if self.proves((rest >= 0) & (rest < divisor)):
            return whole
        common = math.gcd(divisor, *(factor for monomial, factor in rest.terms.items() if monomial))
        rest, divisor = Dim({m: factor // common for m, factor in rest.terms.items()}), divisor // common
        inner = (rest - rest.offset).atom
        if inner and inner.kind == "div" and 0 < (inner.dims[1].constant or 0) * divisor < 2**62:
            return whole + self.div(inner.dims[0] + inner.dims[1] * rest.offset, inner.dims[1] * divisor)
        return whole + Atom.of("div", rest, dim(divisor))

    def mod(self, top: Dim, bottom: Dim | int) -> Dim:
        return top - self.div(top, bottom) * bottom

    def ceil_div(self, top: Dim, bottom: Dim) -> Dim:
        if bottom.constant and abs(bottom.constant) < 2**32:
            return self.div(top + bottom - (1 if bottom.constant > 0 else -1), bottom)
        return -self.div(-top, bottom)  # nothing is added to `bottom`, which may be at the end of the 64-bit range


def _flatten(kind: str, arg: Dim) -> list[Dim]:
    """The parts of `min(a, b) + c`, as `a + c` and `b + c`, where those cannot overflow."""
    for atom in arg.atoms:
        if atom.kind == kind and arg.terms.get((atom,)) == 1 and not atom.is_long:
            rest = arg - atom.dim
            parts = [part + rest for part in atom.dims]
            if rest == 0 or (rest.constant is not None and all(part.fits_i64 for part in parts)):
                return parts
    return [arg]


def _cases(atom: Atom) -> Iterator[tuple[Cond, Dim]]:
    """Conditions that cover every case, each with the atom's value there."""
    if atom.kind == "where":
        cond = atom.args[0]
        assert isinstance(cond, Cond)
        yield from zip((cond, ~cond), atom.dims)
    else:
        for value in atom.dims:
            yield every(value <= other if atom.kind == "min" else value >= other for other in atom.dims), value
