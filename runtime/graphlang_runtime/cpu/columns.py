"""The CPU's schedule for long reductions that cut across memory, as the sums of a matrix's columns do.

A task takes a run of rows and a wide strip of columns, and adds a few rows at a time into its partial results. So
memory is read in order, and once for all the reductions. The runs depend only on the shape, and so does the result.
"""

from functools import reduce
from typing import NamedTuple

from graphlang_runtime import loops
from graphlang_runtime.cpu.tasks import Tasks
from graphlang_runtime.cpu.threads import PARALLEL_FROM
from graphlang_runtime.dtypes import BOOL
from graphlang_runtime.expr import Expr, const, load, product, reductions, substitute, var, walk
from graphlang_runtime.numerics.elementary import expanded
from graphlang_runtime.program import Array, Code, Kernel, Store, writing

LEAST_ROWS = 64  # of a run, so that the partial results are small beside what is read
STRIP = 2048  # columns, whose partial results stay in the first-level cache
BLOCK = 4096  # elements that are added at a time
STREAMS = 8  # rows that are added at a time, at the least; the processor foresees the loads of no more
ENOUGH_TASKS = 32
MAX_REDUCTIONS = 8


class Crossing(NamedTuple):
    """All of a kernel's own reductions have `height` items, and memory runs along `column` in them."""

    column: Expr
    height: Expr

    @staticmethod
    def of(kernel: Kernel) -> "Crossing | None":
        totals = own_reductions(kernel.store.value)
        if not 0 < len(totals) <= MAX_REDUCTIONS or not kernel.store.guard.value:
            return None
        count, sure = totals[0].args[0], set(loops.always_valid([kernel.store.value], in_reductions=True))
        if count.reads_memory or count.free & {*kernel.counters} or (count.value or LEAST_ROWS) < LEAST_ROWS:
            return None
        if not all(e.args[0] is count and e in sure and e.dtype is not BOOL for e in totals):
            return None
        columns = (k for k in reversed(kernel.counters) if all(_crosses(e, k) for e in totals))
        return next((Crossing(column, count) for column in columns), None)

    def pays(self, kernel: Kernel) -> Expr:
        has_points = reduce(Expr.min, kernel.extents) > 0  # otherwise its loads may not be valid
        return has_points & (self.height >= LEAST_ROWS) & (loops.work(kernel) >= PARALLEL_FROM)


def own_reductions(value: Expr) -> list[Expr]:
    """Those that need the counter of no other, each after those that it uses."""
    counters = {e.attr[0] for e in reductions(value)}
    return [e for e in reductions(value) if not e.free & counters]


def _crosses(total: Expr, column: Expr) -> bool:
    down, across = (loops.strides([total.args[1]], counter) for counter in (total.attr[0], column))
    indices = [e.args[1] for e in down if e.op == "load" and e in across]
    return bool(indices) and all(
        loops.is_near(across[index]) and not loops.is_near(down[index]) and not index.reads_memory for index in indices
    )


class Columns(Tasks):
    """Fills `partials` for the reductions of a kernel that use no other. `runs` is a variable, to be `best_runs`."""

    def __init__(self, kernel: Kernel, crossing: Crossing, runs: Expr) -> None:
        (self.column, self.height), self.runs, self.run = crossing, runs, var("run")
        own = own_reductions(kernel.store.value)
        totals = [e for e in own if not any(part in own for part in walk([e.args[1]]))]
        self.is_last = len(totals) == len(own)
        extents = {k: size for k, size in zip(kernel.counters, kernel.extents) if any(k in e.free for e in totals)}
        extents[self.column] = extents.pop(self.column)  # goes last
        self.place = const(0)
        for counter, extent in extents.items():
            self.place = self.place * extent + counter
        self.partials = {e: Array(var("partials"), e.dtype, (runs * product(extents.values()).max(0),)) for e in totals}
        store = Store(self.partials[totals[0]].buffer, self.place, totals[0])
        self.box = Kernel(tuple(extents), tuple(extents.values()), store)
        super().__init__(Kernel((self.run, *extents), (runs, *extents.values()), store), {self.column: const(STRIP)})

    @property
    def settings(self) -> list[Expr]:
        return [*super().settings, *self.partials, *(array.buffer for array in self.partials.values())]

    def best_runs(self) -> Expr:
        others = product(count for counter, count in self.counts.items() if counter is not self.run)
        return loops.ceiling(const(ENOUGH_TASKS), others.max(1)).min(self.height / LEAST_ROWS)

    def work(self) -> Expr:
        return loops.work(self.box) * len(self.partials)

    def partial(self, total: Expr, run: Expr) -> Expr:
        return load(total.dtype, self.partials[total].buffer, run * product(self.box.extents) + self.place)

    def result(self, total: Expr) -> Expr:
        run = var("run")
        return loops.reducing(total, run, self.runs, self.partial(total, run))

    def write(self, code: Code, first: Expr, last: Expr) -> None:
        length = code.let("length", loops.ceiling(self.height, self.runs.max(1)))
        with self.each(code, first, last) as ranges:
            (start, stop), top = ranges[self.column], code.let("top", self.run * length)
            bottom = code.let("bottom", (top + length).min(self.height))

            def fill(partial: Expr, value: Expr) -> None:
                code.add(expanded(Kernel((self.column,), (stop,), writing(partial, value), starts=(start,))))

            partials = {total: self.partial(total, self.run) for total in self.partials}
            for total, partial in partials.items():
                fill(partial, total.args[2])
            step = code.let("step", (const(BLOCK) / (stop - start)).max(STREAMS))
            with code.span("row", top, bottom, step) as row:
                for total, partial in partials.items():
                    (item,) = substitute([total.args[1]], {total.attr[0]: row + total.attr[0]})
                    block = loops.reducing(total, total.attr[0], step.min(bottom - row), item)
                    fill(partial, *substitute([total.args[3]], dict(zip(total.attr[1:], (partial, block)))))
