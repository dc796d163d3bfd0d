"""The CPU's schedule for a kernel that reduces over each row and then fills it, as softmax does."""

from dataclasses import replace

from graphlang_runtime.cpu.tasks import Tasks
from graphlang_runtime.expr import Expr, const, load, loads_from, reductions, stack, substitute, transform, when
from graphlang_runtime.loops import always_computed, always_valid
from graphlang_runtime.numerics.elementary import expand
from graphlang_runtime.program import Code, Kernel, Store

TOGETHER = 1024  # elements
MOST_ROWS = 32
MAX_REDUCTIONS = 8


def spread_into_branches(value: Expr, counters: tuple[Expr, ...]) -> Expr:
    """`f(when(c, x, fill))` as `when(c, f(x), f(fill))`, where `f(fill)` is the same all along the row."""
    loops = {*counters, *(e.attr[0] for e in reductions(value))}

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


def row_reductions(kernel: Kernel) -> list[Expr]:
    """Those over the length of the last loop that differ from row to row, each after those that it needs."""
    if len(kernel.counters) < 2 or not kernel.store.guard.value:
        return []
    found = reductions(kernel.store.value)
    row, column = kernel.counters[-2:]
    inner = {column, *(e.attr[0] for e in found)}
    plain = all(row in e.free and not e.free & inner and e.args[0] is kernel.extents[-1] for e in found)
    sure = set(always_valid([kernel.store.value], in_reductions=True))
    return found if plain and sure.issuperset(found) and len(found) <= MAX_REDUCTIONS else []


class Rows(Tasks):
    """Each reduction is made for several rows before the next begins, so that the waits for their results overlap."""

    def __init__(self, kernel: Kernel) -> None:
        self.row, self.column = kernel.counters[-2:]
        length = kernel.extents[-1].max(1)
        super().__init__(kernel, {self.row: (const(TOGETHER) / length).max(1).min(MOST_ROWS), self.column: length})

    @property
    def settings(self) -> list[Expr]:
        return [*super().settings, self.kernel.streams or const(0)]

    def worth_keeping(self, total: Expr, value: Expr) -> tuple[Expr, Expr] | None:
        """A slow part of a reduction's item that the result needs too, as each of them has it."""
        store = self.kernel.store
        if loads_from(store.address, value):
            return None
        for part in reversed(list(always_computed([total.args[1]]))):
            (kept,) = substitute([part], {total.attr[0]: self.column})
            slow = any(e.op == "library" and self.column in e.free for e in always_computed([kept]))
            if slow and kept.dtype is store.value.dtype and kept in always_computed([value]):
                return part, kept
        return None

    def write(self, code: Code, first: Expr, last: Expr) -> None:
        kernel, row, streams = self.kernel, self.row, self.kernel.streams
        with self.each(code, first, last) as ranges:
            top, bottom = ranges[row]

            def fill(value: Expr, streams: Expr | None = None) -> None:
                store, extents = replace(kernel.store, value=expand([value])[0]), (bottom, kernel.extents[-1])
                code.add(Kernel((row, self.column), extents, store, starts=(top, const(0)), streams=streams))

            value = kernel.store.value
            while total := next(iter(reductions(value)), None):
                own = total
                if pair := self.worth_keeping(total, value):  # it waits in the row of the output
                    fill(pair[1])
                    here, streams = load(pair[1].dtype, kernel.store.address, kernel.store.index), None
                    known = {pair[1]: here, pair[0]: substitute([here], {self.column: total.attr[0]})[0]}
                    value, own = substitute([value, total], known)
                totals = code.let("totals", stack(2 * MOST_ROWS))
                code.add(Kernel((row,), (bottom,), Store(totals, row - top, expand([own])[0]), starts=(top,)))
                (value,) = substitute([value], {own: load(own.dtype, totals, row - top)})
            fill(value, streams)
