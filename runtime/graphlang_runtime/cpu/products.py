"""The CPU's schedule for a matrix product.

A task is a run of rows and one panel of columns. The panel of the right factor is laid out row after row, where it
stays in the cache: once and for all if it is a constant, and otherwise by the task, which computes it as it goes. The
left factor is read where it is. The rest of the kernel runs on each few rows as soon as their sums are complete.
Sums are made in a fixed order, so they do not depend on how the rows are shared out.
"""

from dataclasses import replace

from graphlang_runtime.cpu.packing import Packing
from graphlang_runtime.cpu.tasks import Tasks, corner
from graphlang_runtime.cpu.tiles import Tiles
from graphlang_runtime.cpu.transposing import transposing
from graphlang_runtime.dtypes import BOOL
from graphlang_runtime.expr import Expr, const, load, product, select, substitute, when
from graphlang_runtime.loops import ceiling, is_multiple, is_strided, step_along, strides
from graphlang_runtime.products import Product
from graphlang_runtime.program import Code, Kernel, Store

DEPTH = 768  # rows of a panel that are worked on together; they fit any second-level cache
MOST_ROWS = 504  # of a task, over which the cost of laying out its panel is spread
PACKED_ROWS = 132  # where that costs nothing, so that the left factor stays in the cache too
FEW_ROWS = 12  # are better served by reading the right factor where it is
THIN = 3  # rows or columns, up to which each element is better made as one long dot product
ROWS_AHEAD = 12  # of a right factor that is read where it is
GROUP = 36  # rows whose sums fit the first-level cache
ENOUGH_TASKS = 16
FLOPS_PER_OPERATION = 8


def packing(kernel: Kernel, product: Product) -> tuple[Packing, Expr] | None:
    """If the right factor is one of the matrices that lie one after another in its buffer: how, and which."""
    depth, columns = product.depth.value, kernel.extents[-1].value
    if not depth or not columns or product.right.op != "load":
        return None
    index = product.right.args[1]
    steps = tuple(strides([index], counter).get(index) for counter in (product.counter, product.column))
    (offset,) = substitute([index], {product.counter: const(0), product.column: const(0)})
    if steps not in ((columns, 1), (1, depth)) or not is_multiple(offset, const(depth * columns)):
        return None
    return Packing(depth, columns, steps[1] != 1, Tiles(product.total.dtype).panel), offset / (depth * columns)


class Multiplication(Tasks):
    """`rows` is a variable, to be `best_rows`. `packed` is the address of the right factor's panels."""

    def __init__(self, kernel: Kernel, product: Product, rows: Expr, packed: Expr | None) -> None:
        self.product, self.packed, self.tiles = product, packed, Tiles(product.total.dtype)
        super().__init__(kernel, {product.row: rows, product.column: const(self.tiles.panel)})

    @property
    def settings(self) -> list[Expr]:
        return [*super().settings, self.packed or const(0)]

    def best_rows(self) -> Expr:
        """Equal runs, as long as they can be while every thread has some."""
        height, counts = self.extents[self.product.row], self.counts
        del counts[self.product.row]
        others = product(counts.values()).max(1)
        runs = ceiling(height, PACKED_ROWS if self.packed else MOST_ROWS)
        runs = runs.max(ceiling(const(ENOUGH_TASKS), others).min(height / GROUP)).max(1)
        return ceiling(ceiling(height, runs), 12).max(1) * 12

    def work(self) -> Expr:
        extents = dict(self.extents)
        height = extents.pop(self.product.row)
        each = (height + 2) * (self.product.depth.max(0) + 2 * FLOPS_PER_OPERATION) / FLOPS_PER_OPERATION
        return product(extents.values()) * each

    def write(self, code: Code, first: Expr, last: Expr) -> None:
        (total, left, right, row, column), tiles = self.product, self.tiles
        k, depth, size = self.product.counter, self.product.depth.max(0), total.dtype.size
        sums = code.let("sums", self.scratch(MOST_ROWS * tiles.panel * size))
        with self.each(code, first, last) as ranges:
            (top, bottom), (start, stop), thin = ranges[row], ranges[column], const(False, BOOL)
            if is_strided(right, k, column) and not self.packed:
                along = step_along(left, k).eq(1) & step_along(right, k).eq(1)
                thin = along & ((bottom - top).min(stop - start) <= THIN)
            step = code.let("step", select(thin, depth.max(1), DEPTH))
            with code.span("done", 0, depth.max(1), step) as done:
                length = code.let("length", (depth - done).min(step))
                with code.when(~thin):
                    panel = self.panel(code, start, stop - start, done, length, bottom - top)
                with code.span("low", top, bottom, GROUP) as low:
                    high = code.let("high", (low + GROUP).min(bottom))
                    own = code.let("own", sums + select(depth > step, low - top, 0) * (tiles.panel * size))
                    factor = corner(left, {row: low, k: done}), step_along(left, row)
                    sizes = high - low, stop - start, length
                    if thin.value != 0:
                        with code.when(thin):
                            other = corner(right, {k: done, column: start}), step_along(right, column)
                            code.run(f"graphlang_dot_{total.dtype}", *factor, *other, own, *sizes)
                    with code.when(~thin):
                        code.run(
                            f"graphlang_multiply_{total.dtype}", *factor, step_along(left, k), *panel, own, *sizes, done
                        )
                    with code.when(done + step >= depth):
                        known = {total: load(total.dtype, own, (row - low) * tiles.panel + (column - start))}
                        store = replace(self.kernel.store, value=substitute([self.kernel.store.value], known)[0])
                        code.add(Kernel((row, column), (high, stop), store, starts=(low, start)))

    def panel(self, code: Code, start: Expr, width: Expr, done: Expr, length: Expr, rows: Expr) -> tuple[Expr, ...]:
        """The address of `length` rows of the right factor from row `done` and column `start`, and their stride.

        Then the address of what to fetch meanwhile.
        """
        right, k, column, tiles = self.product.right, self.product.counter, self.product.column, self.tiles
        dtype, size = right.dtype, right.dtype.size
        if self.packed:
            address = self.packed + (start * self.product.depth + done * tiles.panel) * size
            return address, const(tiles.panel), address + length * (tiles.panel * size)
        address, stride = code.let("panel", self.scratch(DEPTH * tiles.panel * size)), code.let("stride", tiles.panel)
        place, padded = (k - done) * tiles.panel + (column - start), start + ((width + tiles.lanes - 1) & -tiles.lanes)
        value = when(column < start + width, right, const(0, dtype))
        copy = Kernel((k, column), (done + length, padded), Store(address, place, value), starts=(done, start))
        if not is_strided(right, k, column):
            code.add(copy)
            return address, stride, address
        first = corner(right, {k: done, column: start})
        down, across = step_along(right, k), step_along(right, column)
        if down.value == 1 and across.value != 1:
            transposing(code, first, across, size, address, stride, length, width)
            code.add(replace(copy, store=Store(address, place, const(0, dtype)), starts=(done, start + width)))
            return address, stride, address
        # A last vector may run on into the following rows.
        is_whole = across.eq(1) & (padded - start - width <= (self.product.depth - done - length) * down)
        with code.when(~(is_whole & ((rows <= FEW_ROWS) | (down <= tiles.panel)))):
            code.add(copy)
        with code.otherwise():
            code.set(address, first)
            code.set(stride, down)
        return address, stride, address + stride * (ROWS_AHEAD * size)
