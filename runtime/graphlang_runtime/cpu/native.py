"""A few conveniences for writing the run-time support, which is itself kernel IR."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from graphlang_runtime.dtypes import I64
from graphlang_runtime.expr import Expr, atomic, load, symbol, var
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


@contextmanager
def locked(code: Code, lock: Expr) -> Iterator[None]:
    with code.repeat(atomic("xchg", lock, 1).ne(0)):
        code.run("sched_yield")
    yield
    code.let("held", atomic("xchg", lock, 0))
