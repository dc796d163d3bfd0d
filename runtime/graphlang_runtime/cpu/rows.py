"""Two ways for the CPU to compute a slow function less often in a kernel that also reduces over each row."""

from dataclasses import replace

from graphlang_runtime.cpu.tasks import Tasks
from graphlang_runtime.expr import Expr, const, load, substitute, transform, walk, when
from graphlang_runtime.loops import always_computed
from graphlang_runtime.program import Code, Kernel

TOGETHER = 2048  # elements


def spread_into_branches(value: Expr, counters: tuple[Expr, ...]) -> Expr:
    """`f(when(c, x, fill))` as `when(c, f(x), f(fill))`, where `f(fill)` is the same all along the row."""
    loops = {*counters, *(e.attr[0] for e in walk([value]) if e.op == "reduce")}

    def spread(old: Expr, e: Expr) -> Expr:
        choice = next((arg for arg in e.args if arg.op == "when" and arg.attr), None)
        if choice is None or e.op in ("when", "reduce", "load") or e.dtype.kind != "f":
            return e
        cond, *sides = choice.args
        innermost = max(cond.free & loops, key=lambda counter: counter.serial, default=None)
        if all(innermost in side.free for side in sides) or any(innermost in a.free for a in e.args if a is not choice):
            return e
        then, otherwise = (
            Expr.of(e.op, e.dtype, *(side if a is choice else a for a in e.args), attr=e.attr) for side in sides
        )
        return when(cond, then, otherwise, both_valid=True)

    return transform([value], spread)[0]


class KeptRow(Tasks):
    """What both the reduction and the result need is computed once, and kept in the row of the output."""

    def __init__(self, kernel: Kernel, kept: Expr, rest: Expr) -> None:
        self.column, self.stages = kernel.counters[-1], (kept, rest)
        length = kernel.extents[-1].max(1)  # short rows go several at a time, so that their latencies overlap
        super().__init__(kernel, {kernel.counters[-2]: (const(TOGETHER) / length).max(1), self.column: length})

    @staticmethod
    def stages_of(kernel: Kernel) -> tuple[Expr, Expr] | None:
        store, column = kernel.store, kernel.counters[-1]
        own = set(always_computed([store.value]))
        if not store.guard.value or any(e.op == "load" and e.args[0] is store.address for e in walk([store.value])):
            return None
        for total in sorted(own, key=lambda e: -e.serial):
            if total.op != "reduce" or column in total.free or total.args[0] is not kernel.extents[-1]:
                continue
            for part in reversed(list(always_computed([total.args[1]]))):
                (kept,) = substitute([part], {total.attr[0]: column})
                slow = any(e.op == "library" and column in e.free for e in always_computed([kept]))
                if kept in own and kept.dtype is store.value.dtype and slow:
                    here = load(kept.dtype, store.address, store.index)
                    known = {kept: here, part: substitute([here], {column: total.attr[0]})[0]}
                    return kept, substitute([store.value], known)[0]
        return None

    def write(self, code: Code, first: Expr, last: Expr) -> None:
        counters = self.kernel.counters[-2:]
        with self.each(code, first, last) as ranges:
            top, bottom = ranges[counters[0]]
            for value in self.stages:
                store = replace(self.kernel.store, value=value)
                code.add(Kernel(counters, (bottom, self.kernel.extents[-1]), store, starts=(top, const(0))))
