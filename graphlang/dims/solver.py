"""Asks z3 about what Facts left unknown: a proof, or small sizes that break the condition."""

from functools import reduce
from typing import Any, Literal

import z3

from graphlang.dims.expr import Cond, Symbol, equal
from graphlang.dims.facts import Facts
from graphlang.dims.interpret import Interpreter

RESOURCE_LIMIT = 300_000  # counted in z3's own steps, so the answer does not depend on the machine's speed
SMALL_LIMITS = (4, 64)


class _ToZ3(Interpreter):
    def __init__(self) -> None:
        super().__init__()
        self.context = z3.Context()  # z3's default context is not safe between threads
        self.solver = z3.SimpleSolver(ctx=self.context)
        self.solver.set("rlimit", RESOURCE_LIMIT)

    def integer(self, value: int) -> Any:
        return z3.IntVal(value, self.context)

    def symbol(self, symbol: Symbol) -> Any:
        value = z3.Int(len(self.values), self.context)
        self.solver.add(value >= symbol.interval[0], value <= symbol.interval[1])
        return value

    def apply(self, kind: str, args: list[Any]) -> Any:
        if kind == "div":  # z3 rounds down only for a positive divisor
            top, bottom = args
            return z3.If(bottom > 0, top / bottom, z3.If(bottom < 0, -top / -bottom, 0))
        if kind == "where":
            return z3.If(*args)
        return reduce(lambda a, b: z3.If(a <= b if kind == "min" else a >= b, a, b), args)

    def join(self, kind: str, parts: list[Any]) -> Any:
        return (z3.And if kind == "and" else z3.Or)(*parts, self.context)


def refute(cond: Cond, facts: Facts) -> dict[Symbol, int] | Literal["proved", "unknown"]:
    """Values of the condition's symbols that agree with `facts` and make it false."""
    translate = _ToZ3()
    solver = translate.solver
    solver.add(translate(~cond), *map(translate, _related(cond, facts.conds)))
    symbols = {atom: value for atom, value in translate.values.items() if isinstance(atom, Symbol)}
    verdict = solver.check()
    if verdict != z3.sat:
        return "proved" if verdict == z3.unsat else "unknown"
    model = solver.model()
    for limit in SMALL_LIMITS:
        if solver.check(*(z3.Abs(value) <= limit for value in symbols.values())) == z3.sat:
            model = solver.model()
            break
    ordered = sorted(cond.symbols, key=lambda symbol: symbol.order)
    return {symbol: model.eval(symbols[symbol], model_completion=True).as_long() for symbol in ordered}


def choose(preferred: dict[Symbol, int], wishes: list[Cond]) -> dict[Symbol, int]:
    """Values that grant each wish that earlier ones allow, and are then as preferred, or else small and positive."""
    translate = _ToZ3()
    solver = translate.solver
    small = [(s.dim >= 1) & (s.dim <= limit) for limit in reversed(SMALL_LIMITS) for s in preferred]
    values = {symbol: translate(symbol.dim) for symbol in preferred}
    solver.check()
    model = solver.model()
    for wish in [*wishes, *small[: len(preferred)], *(equal(s.dim, value) for s, value in preferred.items()), *small]:
        if solver.check(translate(wish)) == z3.sat:
            model = solver.model()
            solver.add(translate(wish))
    return {symbol: model.eval(value, model_completion=True).as_long() for symbol, value in values.items()}


def _related(cond: Cond, known: list[Cond]) -> list[Cond]:
    """The known conditions that share symbols with `cond`, directly or through each other."""
    symbols, related = set(cond.symbols), []
    while found := [fact for fact in known if fact.symbols & symbols]:
        known = [fact for fact in known if not fact.symbols & symbols]
        symbols.update(*(fact.symbols for fact in found))
        related += found
    return related
