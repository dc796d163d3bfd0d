"""A library step as native code that all programs share, so that it runs on our threads and calls no Python."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from graphlang_runtime.cpu.native import on_stack, read
from graphlang_runtime.cpu.threads import PARALLEL_FROM
from graphlang_runtime.dtypes import DType
from graphlang_runtime.expr import Expr, const, integer, load, reduction, stack, symbol, var
from graphlang_runtime.program import Block, Code, Function, Kernel, Store

Item = Callable[[Expr], Expr]


class Routine(Code):
    """Writes one for operands of `dtype`. It gives 0, or the length of a table that there was no memory for."""

    def __init__(self, name: str, dtype: DType) -> None:
        super().__init__()
        self.name, self.dtype = name, dtype
        self.functions: list[Function] = []

    @contextmanager
    def function(self, name: str, parameters: Sequence[Expr]) -> Iterator[None]:
        with self.into(Block()) as body:
            yield
        self.functions.append(Function(name, list(parameters), body))

    @contextmanager
    def shared(self, count: Expr, work: Expr, captured: Sequence[Expr]) -> Iterator[tuple[Expr, Expr]]:
        """Runs the block for ranges (first, last) that cover `count` tasks. It sees only the `captured` variables."""
        frame, box = var("frame"), var("box")
        with self.function(name := f"{self.name}_tasks_{len(self.functions)}", [frame, box]):
            for position, variable in enumerate(captured):
                self.set(variable, read(frame, position))
            yield self.let("first", read(box, 0)), self.let("last", read(box, 1))
        frame, box = on_stack(self, captured), on_stack(self, [0, count])
        with self.when(work < PARALLEL_FROM):
            self.run(name, frame, box)
        with self.otherwise():
            self.run("graphlang_launch", symbol(name), frame, box, 1, 1, work)

    def fill(self, address: Expr, count: Expr | int, item: Item) -> None:
        """Sets a vector, in SIMD lanes where that pays."""
        i = var("i")
        self.add(Kernel((i,), (integer(count),), Store(address, i, item(i))))

    def fold(self, count: Expr, item: Item, identity: int, combine: Callable[[Expr, Expr], Expr]) -> Expr:
        """A reduction, in SIMD lanes."""
        i, cell = var("i"), self.let("cell", stack(1))
        value = item(i)
        self.add(Kernel((), (), Store(cell, const(0), reduction(i, count, value, value.like(identity), combine))))
        return self.let("total", load(value.dtype, cell))
