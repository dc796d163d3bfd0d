"""Statements of the kernel IR, and the Program that a device runs.

A Program's body is host code: it computes sizes, checks, allocates, branches and starts kernels. A Kernel says what
to compute and nothing of how; each device brings its own schedule.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, fields, replace
from typing import Any

from graphlang_runtime.dtypes import BOOL, DType
from graphlang_runtime.expr import Expr, call, const, integer, product, var

OUT_OF_MEMORY = 0  # the failure of every program for a vector of its own, such as a table; it takes the length


@dataclass(frozen=True)
class Array:
    """Elements in row-major order, at the address that the variable `buffer` holds."""

    buffer: Expr
    dtype: DType
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...] = ()  # on the CPU, of one that is in another order; those of an input are variables

    @property
    def nbytes(self) -> Expr:
        return product(self.shape, self.dtype.size)


@dataclass(frozen=True)
class View:
    """Elements of a buffer, from `offset` on and `strides` apart."""

    array: Array
    offset: Expr
    strides: tuple[Expr, ...]


@dataclass
class Statement:
    @property
    def blocks(self) -> list[Block]:
        return [value for value in vars(self).values() if isinstance(value, Block)]

    @property
    def variables(self) -> set[Expr]:
        """Every variable that it mentions, at any depth."""
        found: set[Expr] = set()
        pending: list[Any] = [self]
        while pending:
            item = pending.pop()
            if isinstance(item, Expr):
                found |= item.free
            elif isinstance(item, Statement | Array | View):
                pending += [getattr(item, part.name) for part in fields(item)]
            elif isinstance(item, list | tuple):
                pending += item
        return found


@dataclass
class Assign(Statement):
    target: Expr
    value: Expr


@dataclass
class Store(Statement):
    address: Expr
    index: Expr
    value: Expr
    guard: Expr = field(default_factory=lambda: const(True, BOOL))
    length: Expr | None = None  # of the whole buffer, where only a part of it is written
    atomic: str | None = None  # set by a device: "add" or "max", to combine the value with what is there


def writing(element: Expr, value: Expr) -> Store:
    """The store to where the load `element` reads."""
    return Store(element.args[0], element.args[1], value)


@dataclass
class If(Statement):
    cond: Expr
    then: Block
    otherwise: Block


@dataclass
class While(Statement):
    cond: Expr
    body: Block


@dataclass
class Kernel(Statement):
    """Does `store` at every point of a box, in any order. `origins` says what was fused into it."""

    counters: tuple[Expr, ...]
    extents: tuple[Expr, ...]
    store: Store
    origins: tuple[str, ...] = ()
    sums_along: Expr | None = None  # a counter; what is stored is then the sum of the values so far along it
    starts: tuple[Expr, ...] = ()  # set by a device that runs only the part of the box from here up to `extents`
    streams: Expr | None = None  # set by a device: whether to write past its cache
    in_registers: bool = False  # set by a device: a small, fixed box of two loops, to be done all at once

    def storing(self, **changes: Any) -> Kernel:
        """The same loops, with some fields of the store changed."""
        return replace(self, store=replace(self.store, **changes))


@dataclass
class Allocate(Statement):
    """Makes room for the array. A buffer keeps its memory if that is enough, so a loop allocates once."""

    array: Array
    failure: int


@dataclass
class Release(Statement):
    buffer: Expr


@dataclass
class Swap(Statement):
    first: Expr
    second: Expr


@dataclass
class Step(Statement):
    """A call of the device's array library; see steps.py."""

    name: str
    options: dict[str, Any]
    result: Array
    operands: tuple[View, ...]


@dataclass
class Fail(Statement):
    """Ends the run. The caller gets the failure's number and the values."""

    failure: int
    values: tuple[Expr, ...]


@dataclass
class Attempt(Statement):
    """A block that a Leave inside it ends."""

    body: Block


@dataclass
class Leave(Statement):
    pass


@dataclass
class Return(Statement):
    value: Expr


class Block(list[Statement]):
    pass


def statements(block: Sequence[Statement]) -> Iterator[Statement]:
    """At any depth, in the order in which they are written."""
    for statement in block:
        yield statement
        for inner in statement.blocks:
            yield from statements(inner)


def mentions(block: Block) -> Counter[Expr]:
    """How many statements use or set each variable."""
    own = (s.cond.free if isinstance(s, If | While) else () if s.blocks else s.variables for s in statements(block))
    return Counter(variable for variables in own for variable in variables)


@dataclass
class Program:
    """The shapes of inputs are variables, set on entry. Each output has a buffer of its own.

    The last `constants` inputs are the same at every call. Only `donated` inputs may be written or become outputs.
    """

    inputs: list[Array]
    constants: int
    donated: list[int]
    body: Block
    outputs: list[Array]


@dataclass
class Function:
    """A native function. Its parameters and its result are i64."""

    name: str
    parameters: list[Expr]
    body: Block


class Code:
    """Writes statements in order."""

    def __init__(self) -> None:
        self.block = Block()

    def add(self, statement: Statement) -> None:
        self.block.append(statement)

    def let(self, name: str, value: Expr | int) -> Expr:
        """A new variable that starts as `value`."""
        target = var(name, integer(value).dtype)
        self.set(target, value)
        return target

    def set(self, target: Expr, value: Expr | int) -> None:
        self.add(Assign(target, target.like(value)))

    def store(self, address: Expr, index: Expr | int, value: Expr | int) -> None:
        self.add(Store(address, integer(index), integer(value)))

    def run(self, function: str | Expr, *args: Expr | int) -> Expr:
        return self.let("result", call(function, *args))

    def give(self, value: Expr | int = 0) -> None:
        self.add(Return(integer(value)))

    @contextmanager
    def into(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer

    @contextmanager
    def when(self, cond: Expr) -> Iterator[None]:
        with self.into(Block()) as then:
            yield
        if cond.value != 0:
            self.add(If(cond, then, Block()))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        branch = self.block[-1]
        assert isinstance(branch, If)
        with self.into(branch.otherwise):
            yield

    @contextmanager
    def repeat(self, cond: Expr) -> Iterator[None]:
        with self.into(Block()) as body:
            yield
        self.add(While(cond, body))

    def count(self, name: str, stop: Expr | int) -> AbstractContextManager[Expr]:
        return self.span(name, 0, stop)

    @contextmanager
    def span(self, name: str, start: Expr | int, stop: Expr | int, step: Expr | int = 1) -> Iterator[Expr]:
        counter = self.let(name, start)
        with self.repeat(counter < stop):
            yield counter
            self.set(counter, counter + step)
