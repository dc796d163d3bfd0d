"""A few conveniences for writing the run-time support, which is itself kernel IR."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from graphlang_runtime.dtypes import I64
from graphlang_runtime.expr import Expr, atomic, integer, load, stack, symbol, var
from graphlang_runtime.program import Code, Function

WORD = 8
CACHE_LINE = 64


def native(write: Callable[..., None]) -> Function:
    """The function that `write(code, *parameters)` writes."""
    code = Code()
    parameters = [var(name) for name in list(inspect.signature(write).parameters)[1:]]
    write(code, *parameters)
    return Function(f"graphlang_{write.__name__}", parameters, code.block)


class Globals:
    """Zeroed memory that the process shares, handed out in fields. Each starts a cache line of its own."""

    def __init__(self, name: str) -> None:
        self.name, self.size = name, 0

    def field(self, words: int = 1) -> Expr:
        address = symbol(self.name) + self.size
        self.size += -(-words * WORD // CACHE_LINE) * CACHE_LINE
        return address


def read(address: Expr, index: Expr | int = 0) -> Expr:
    return load(I64, address, index)


def places(memory: Expr, values: Sequence[Expr]) -> list[Expr]:
    spacing = max([WORD, *(value.dtype.size for value in values)])
    return [memory + position * spacing for position in range(len(values))]


def on_stack(code: Code, values: Sequence[Expr | int]) -> Expr:
    """The address of stack memory that holds the values, each at its place."""
    items = list(map(integer, values))
    memory = stack(2 * len(items) if any(item.dtype.size > WORD for item in items) else len(items))
    for address, item in zip(places(memory, items), items):
        code.store(address, 0, item)
    return memory


@contextmanager
def locked(code: Code, lock: Expr) -> Iterator[None]:
    with code.repeat(atomic("xchg", lock, 1).ne(0)):
        code.run("sched_yield")
    yield
    code.let("held", atomic("xchg", lock, 0))
