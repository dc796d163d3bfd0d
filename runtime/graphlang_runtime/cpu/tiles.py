"""The inner loops of matrix products and transpositions, which hold a tile in registers. All programs share them."""

import platform
from typing import NamedTuple

from graphlang_runtime.cpu import machine
from graphlang_runtime.cpu.native import CACHE_LINE
from graphlang_runtime.dtypes import DTYPES, DType
from graphlang_runtime.expr import Expr, const, load, prefetching, reduction, select, var
from graphlang_runtime.program import Block, Code, Function, Kernel, Store

ROWS = (6, 4, 2, 1)  # with four vectors to a row, six rows leave just enough registers for the operands


class Tiles(NamedTuple):
    """A panel is as many columns as the widest tile has."""

    dtype: DType

    @property
    def lanes(self) -> int:
        return machine.vector_bits() // self.dtype.bits

    @property
    def vectors(self) -> tuple[int, ...]:
        has_16_registers = machine.vector_bits() < 512 and platform.machine() == "x86_64"
        return (2, 1) if has_16_registers else (4, 2, 1)

    @property
    def panel(self) -> int:
        return self.lanes * self.vectors[0]


def multiply(dtype: DType) -> Function:
    """Sets `c`, which has rows of a panel's width, to `a @ b`, or adds that. `b` has whole vectors for `columns`.

    Meanwhile a panel like `b` at `ahead` is fetched: a line of each row by a tall tile, and all of it by a short one.
    """
    names = ["a", "a_row", "a_step", "b", "b_step", "ahead", "c", "rows", "columns", "depth", "adds"]
    parameters, code, tiles = list(map(var, names)), Code(), Tiles(dtype)
    a, a_row, a_step, b, b_step, ahead, c, rows, columns, depth, adds = parameters
    i, j, k = var("i"), var("j"), var("k")
    for width in (count * tiles.lanes for count in tiles.vectors):
        with code.repeat(columns > width - tiles.lanes):
            left, top, out = code.let("left", rows), code.let("top", a), code.let("out", c)
            for height in ROWS:
                # Two fours are faster than a six and a two.
                with code.repeat((left >= height) & (left.ne(8) | const(height).ne(6))):
                    wanted = ahead + (k * b_step + (j if height <= 2 else 0)) * dtype.size
                    right = load(dtype, prefetching(b, wanted), k * b_step + j)
                    item = load(dtype, top + i * a_row * dtype.size, k * a_step) * right
                    total, place = reduction(k, depth, item, const(0, dtype), Expr.__add__), i * tiles.panel + j
                    store = Store(out, place, select(adds.ne(0), total + load(dtype, out, place), total))
                    code.add(Kernel((i, j), (const(height), const(width)), store, in_registers=True))
                    code.set(left, left - height)
                    code.set(ahead, ahead + CACHE_LINE)
                    code.set(top, top + a_row * (height * dtype.size))
                    code.set(out, out + height * tiles.panel * dtype.size)
            code.set(columns, columns - width)
            code.set(b, b + width * dtype.size)
            code.set(c, c + width * dtype.size)
    return Function(f"graphlang_multiply_{dtype}", parameters, code.block)


def dot(dtype: DType) -> Function:
    """As `multiply`, where both factors are contiguous along the sum and one is too thin to fill a tile."""
    parameters = list(map(var, ["a", "a_row", "b", "b_column", "c", "rows", "columns", "depth"]))
    a, a_row, b, b_column, c, rows, columns, depth = parameters
    i, j, k = var("i"), var("j"), var("k")
    item = load(dtype, a, i * a_row + k) * load(dtype, b, j * b_column + k)
    total, place = reduction(k, depth, item, const(0, dtype), Expr.__add__), i * Tiles(dtype).panel + j
    store = Store(c, place, total)
    return Function(f"graphlang_dot_{dtype}", parameters, Block([Kernel((j, i), (columns, rows), store)]))


def transpose(dtype: DType) -> Function:
    """Sets `target[i * target_row + j]` to `source[j * source_row + i]`."""
    parameters, code = list(map(var, ["source", "source_row", "target", "target_row", "rows", "columns"])), Code()
    source, source_row, target, target_row, rows, columns = parameters
    i, j, side = var("i"), var("j"), min(Tiles(dtype).lanes, 16)

    def moving(row: Expr, column: Expr) -> Store:
        return Store(target, row * target_row + column, load(dtype, source, column * source_row + row))

    with code.count("across", columns / side) as across, code.count("down", rows / side) as down:
        code.add(Kernel((i, j), (const(side),) * 2, moving(down * side + i, across * side + j), in_registers=True))
    done = rows & -side, columns & -side
    code.add(Kernel((i, j), (done[0], columns), moving(i, j), starts=(const(0), done[1])))
    code.add(Kernel((i, j), (rows, columns), moving(i, j), starts=(done[0], const(0))))
    return Function(f"graphlang_transpose_{dtype}", parameters, code.block)


def function(name: str) -> Function:
    _, kind, dtype = name.split("_")
    return {"multiply": multiply, "dot": dot, "transpose": transpose}[kind](DTYPES[dtype])
