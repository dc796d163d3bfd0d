"""The CPU's schedule for a kernel that reads across the rows that it writes: block by block, through a buffer."""

from dataclasses import replace

from graphlang_runtime.cpu.tasks import Tasks, corner
from graphlang_runtime.expr import Expr, const, load, reductions, substitute
from graphlang_runtime.loops import NEAR_STRIDE, always_valid, is_near, is_strided, step_along, strides
from graphlang_runtime.program import Code, Kernel

ROWS = 32
ROW_BYTES = 512
MAX_LOADS = 4


def transposing(code: Code, source: Expr, across: Expr, size: int, *target: Expr | int) -> None:
    """`target` is an address, its stride, and the numbers of rows and columns."""
    code.run(f"graphlang_transpose_u{8 * size}", source, across, *target)


class Transposition(Tasks):
    def __init__(self, kernel: Kernel, row: Expr, loads: list[Expr]) -> None:
        self.row, self.column, self.loads = row, kernel.counters[-1], loads
        self.width = ROW_BYTES // max(e.dtype.size for e in loads)
        super().__init__(kernel, {row: const(ROWS), self.column: const(self.width)})

    @staticmethod
    def of(kernel: Kernel) -> "Transposition | None":
        value, column = kernel.store.value, kernel.counters[-1]
        if not kernel.store.guard.value or reductions(value):
            return None
        across = strides([value], column)
        far = [e for e in always_valid([value]) if e.op == "load" and e in across and e.dtype.size <= 8]
        far = [e for e in far if across[e.args[1]] != "irregular" and not is_near(across[e.args[1]])]
        for row, extent in zip(kernel.counters[:-1], kernel.extents):
            down = strides([value], row)
            loads = [e for e in far if down.get(e.args[1]) == 1 and is_strided(e, row, column)][:MAX_LOADS]
            if loads and all(size.value is None or size.value > NEAR_STRIDE for size in (extent, kernel.extents[-1])):
                return Transposition(kernel, row, loads)
        return None

    def write(self, code: Code, first: Expr, last: Expr) -> None:
        row, column, store = self.row, self.column, self.kernel.store
        with self.each(code, first, last) as ranges:
            (top, bottom), (start, stop), staged = ranges[row], ranges[column], {}
            for e in self.loads:
                block = code.let("block", self.scratch(ROWS * self.width * e.dtype.size))
                source, across = corner(e, {row: top, column: start}), step_along(e, column)
                transposing(code, source, across, e.dtype.size, block, self.width, bottom - top, stop - start)
                staged[e] = load(e.dtype, block, (row - top) * self.width + (column - start))
            own = replace(store, value=substitute([store.value], staged)[0])
            code.add(Kernel((row, column), (bottom, stop), own, starts=(top, start)))
