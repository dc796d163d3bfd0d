"""Lowers a Program's host code to a native function that Python calls as a builtin. Every device uses it.

The builtin's `self` is a tuple whose first item raises a failure. The GIL is released while the program runs.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from graphlang_runtime import program as p
from graphlang_runtime.cpu import objects
from graphlang_runtime.cpu.native import WORD, read
from graphlang_runtime.dtypes import BOOL
from graphlang_runtime.expr import Expr, call, const, overflows, select, stack, var

ENTRY = "graphlang_entry"
POLL_WORK = 1 << 26  # operations between looks for Ctrl-C
ITERATION_WORK = 64
MAX_BYTES = 1 << 56


class Entry(ABC):
    """A device says how inputs arrive and outputs leave, where memory comes from, and how its own statements run."""

    def __init__(self, program: p.Program) -> None:
        self.program = program
        self.code = p.Code()
        self.slots: dict[Expr, Expr] = {}  # buffer -> its address and capacity, which is -1 if it owns no memory
        self.self_, self.args, self.count = var("self"), var("args"), var("count")
        self.thread, self.until_poll = var("thread"), var("until_poll")
        self.failed = var("failed")  # the length of the failure's report, or -1 if Python has raised already
        self.report = stack(1 + _most_values(program.body))

    @abstractmethod
    def read_inputs(self) -> None: ...

    @abstractmethod
    def outputs(self) -> Expr:
        """The Python object to return. The GIL is held."""

    @abstractmethod
    def reserve(self, slot: Expr, size: Expr) -> Expr:
        """Gives the slot new memory, and gives its address or 0."""

    @abstractmethod
    def release(self, slot: Expr) -> None: ...

    @abstractmethod
    def other(self, statement: p.Statement) -> None: ...

    @abstractmethod
    def clean_up(self) -> None:
        """After success or failure. The GIL is held."""

    def item(self, position: int) -> Expr:
        return read(self.self_ + objects.TUPLE_ITEMS, position)

    def slot(self, buffer: Expr) -> Expr:
        return self.slots.setdefault(buffer, stack(2))

    def words(self, values: Sequence[Expr]) -> Expr:
        memory = stack(2 * len(values) if any(value.dtype.size > WORD for value in values) else len(values))
        for address, value in zip(places(memory, values), values):
            self.code.store(address, 0, value)
        return memory

    def function(self) -> p.Function:
        code, program = self.code, self.program
        with code.into(p.Block()) as body:
            self.block(program.body)
        for output in program.outputs:
            self.slot(output.buffer)
        self.read_inputs()
        for buffer, slot in self.slots.items():
            if all(buffer is not array.buffer for array in program.inputs):
                code.set(buffer, 0)
            code.store(slot, 0, buffer)
            code.store(slot, 1, -1)
        code.set(self.failed, 0)
        code.set(self.until_poll, POLL_WORK)
        code.set(self.thread, call("PyEval_SaveThread"))
        code.add(p.Attempt(body))
        code.run("PyEval_RestoreThread", self.thread)
        result = code.let("result", 0)
        with code.when(self.failed.eq(0)):
            code.set(result, self.outputs())
        with code.when(self.failed > 0):
            code.run("graphlang_apply_to_ints", self.item(0), self.report, self.failed)
        self.clean_up()
        code.give(result)
        return p.Function(ENTRY, [self.self_, self.args, self.count], code.block)

    def block(self, block: p.Block) -> None:
        for statement in block:
            self.statement(statement)

    def statement(self, statement: p.Statement) -> None:
        code = self.code
        match statement:
            case p.If(cond, then, otherwise):
                branch = p.If(cond, p.Block(), p.Block())
                for source, target in ((then, branch.then), (otherwise, branch.otherwise)):
                    with code.into(target):
                        self.block(source)
                code.add(branch)
            case p.While(cond, body):
                with code.repeat(cond):
                    self.block(body)
                    self.poll()
            case p.Allocate(array, failure):
                self.allocate(array, failure)
            case p.Release(buffer):
                if buffer in self.slots:
                    self.release(self.slot(buffer))
            case p.Swap(first, second):
                for field in (1, 0):
                    kept = code.let("kept", read(self.slot(first), field))
                    code.store(self.slot(first), field, read(self.slot(second), field))
                    code.store(self.slot(second), field, kept)
                code.set(first, second)
                code.set(second, kept)
            case p.Fail(failure, values):
                for position, value in enumerate([const(failure), *values]):
                    code.store(self.report, position, value)
                self.leave(1 + len(values))
            case _:
                self.other(statement)

    def leave(self, failed: int) -> None:
        self.code.set(self.failed, failed)
        self.code.add(p.Leave())

    def poll(self) -> None:
        code = self.code
        code.set(self.until_poll, self.until_poll - ITERATION_WORK)
        with code.when(self.until_poll < 0):
            code.set(self.until_poll, POLL_WORK)
            with code.when(call("graphlang_interrupted", self.thread).ne(0)):
                self.leave(-1)

    def allocate(self, array: p.Array, failure: int) -> None:
        code, slot = self.code, self.slot(array.buffer)
        size, too_large = const(array.dtype.size), const(False, BOOL)
        for extent in array.shape:
            too_large |= overflows("mul", size, extent.max(1))
            size *= extent.max(1)
        empty = math.prod((extent.min(1) for extent in array.shape), start=const(1))
        needed = code.let("needed", select(too_large, MAX_BYTES, (size * empty).min(MAX_BYTES)))
        with code.when(needed > read(slot, 1)):
            code.set(array.buffer, self.reserve(slot, needed))
            with code.when(array.buffer.eq(0)):
                self.statement(p.Fail(failure, array.shape))


def places(memory: Expr, values: Sequence[Expr]) -> list[Expr]:
    spacing = max([WORD, *(value.dtype.size for value in values)])
    return [memory + position * spacing for position in range(len(values))]


def _most_values(block: p.Block) -> int:
    most = 0
    for statement in block:
        if isinstance(statement, p.Fail | p.Allocate):
            most = max(most, len(statement.values if isinstance(statement, p.Fail) else statement.array.shape))
        most = max([most, *map(_most_values, statement.blocks)])
    return most
