"""Lowers a Program's host code to a native function that Python calls as a builtin. Every device uses it.

The builtin's `self` is a tuple whose first item raises a failure. The GIL is released once there is enough to do.
"""

from abc import ABC, abstractmethod
from collections import Counter

from graphlang_runtime import program as p
from graphlang_runtime.cpu import objects
from graphlang_runtime.cpu.native import WORD, read
from graphlang_runtime.dtypes import BOOL
from graphlang_runtime.expr import Expr, call, const, load, overflows, product, select, stack, var

ENTRY = "graphlang_entry"
POLL_WORK = 1 << 26  # operations between looks for Ctrl-C
FIRST_POLL = 1 << 18
ITERATION_WORK = 64
MAX_BYTES = 1 << 56
PART_STATEMENTS = 48  # LLVM's time grows faster than a function's length, so longer host code is cut into parts


class Entry(ABC):
    """A device says how inputs arrive and outputs leave, where memory comes from, and how its own statements run."""

    in_parts = False  # whether the device compiles `parts` along with the entry

    def __init__(self, program: p.Program) -> None:
        self.program = program
        self.parts: list[p.Function] = []
        self.calls: list[p.Block] = []  # where each part's call will stand
        self.code = p.Code()
        self.slots: dict[Expr, Expr] = {}  # buffer -> its address and capacity, which is -1 if it owns no memory
        self.self_, self.args, self.count = var("self"), var("args"), var("count")
        self.keywords = var("keywords")
        self.thread, self.until_poll = var("thread"), var("until_poll")  # `thread` is 0 while the GIL is held
        self.failed = var("failed")  # the length of the failure's report, or -1 if Python has raised already
        self.report, self.all_slots = var("report"), var("slots")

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
        return self.slots.setdefault(buffer, self.all_slots + 2 * WORD * len(self.slots))

    def function(self) -> p.Function:
        code, program = self.code, self.program
        with code.into(p.Block()) as body:
            self.block(program.body)
        for output in program.outputs:
            self.slot(output.buffer)
        code.set(self.report, stack(1 + _most_values(program.body)))
        code.set(self.all_slots, stack(2 * len(self.slots)))
        self.read_inputs()
        for buffer, slot in self.slots.items():
            if all(buffer is not array.buffer for array in program.inputs):
                code.set(buffer, 0)
            code.store(slot, 0, buffer)
            code.store(slot, 1, -1)
        code.set(self.failed, 0)
        code.set(self.until_poll, FIRST_POLL)
        code.set(self.thread, 0)
        code.add(p.Attempt(body))
        self.take_gil()
        result = code.let("result", 0)
        with code.when(self.failed.eq(0)):
            code.set(result, self.outputs())
        with code.when(self.failed > 0):
            code.run("graphlang_apply_to_ints", self.item(0), self.report, self.failed)
        self.clean_up()
        code.give(result)
        if self.parts:
            self.connect_parts()
        return p.Function(ENTRY, [self.self_, self.args, self.count, self.keywords], code.block)

    def block(self, block: p.Block) -> None:
        if self.in_parts and len(block) > 2 * PART_STATEMENTS:
            for start in range(0, len(block), PART_STATEMENTS):
                self.part(p.Block(block[start : start + PART_STATEMENTS]))
            return
        for statement in block:
            self.statement(statement)

    def part(self, block: p.Block) -> None:
        code, self.in_parts = self.code, False
        with code.into(p.Block()) as body:
            self.block(block)
        self.in_parts = True
        self.parts.append(p.Function(f"part_{len(self.parts)}", [var("frame")], p.Block([p.Attempt(body)])))
        self.calls.append(p.Block())
        code.add(p.Attempt(self.calls[-1]))
        with code.when(self.failed.ne(0)):
            code.add(p.Leave())

    def connect_parts(self) -> None:
        """A variable that several functions mention goes from one to the next through a frame."""
        own = p.Attempt(self.code.block).variables
        mentioned = [part.body[0].variables for part in self.parts]
        counts = Counter(variable for variables in (own, *mentioned) for variable in variables)
        shared = sorted((variable for variable, count in counts.items() if count > 1), key=lambda e: e.serial)
        frame, offsets = stack(2 * len(shared)), {variable: 2 * WORD * k for k, variable in enumerate(shared)}

        def transfers(variables: set[Expr], frame: Expr) -> tuple[list[p.Statement], list[p.Statement]]:
            """Statements that load the variables, and that store them."""
            homes = {v: frame + offsets[v] for v in sorted(variables & offsets.keys(), key=offsets.__getitem__)}
            loads: list[p.Statement] = [p.Assign(v, load(v.dtype, home)) for v, home in homes.items()]
            return loads, [p.Store(home, const(0), v) for v, home in homes.items()]

        for part, variables, site in zip(self.parts, mentioned, self.calls):
            loads, stores = transfers(variables, *part.parameters)
            part.body = p.Block([*loads, *part.body, *stores])
            loads, stores = transfers(variables & own, frame)
            site += [*stores, p.Assign(var("result"), call(part.name, frame)), *loads]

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

    def release_gil(self) -> None:
        with self.code.when(self.thread.eq(0)):
            self.code.set(self.thread, call("PyEval_SaveThread"))

    def take_gil(self) -> None:
        with self.code.when(self.thread.ne(0)):
            self.code.run("PyEval_RestoreThread", self.thread)
            self.code.set(self.thread, 0)

    def leave(self, failed: int) -> None:
        self.code.set(self.failed, failed)
        self.code.add(p.Leave())

    def poll(self) -> None:
        code = self.code
        code.set(self.until_poll, self.until_poll - ITERATION_WORK)
        with code.when(self.until_poll < 0):
            code.set(self.until_poll, POLL_WORK)
            self.release_gil()
            with code.when(call("graphlang_interrupted", self.thread).ne(0)):
                self.leave(-1)

    def allocate(self, array: p.Array, failure: int) -> None:
        code, slot = self.code, self.slot(array.buffer)
        size, too_large = const(array.dtype.size), const(False, BOOL)
        for extent in array.shape:
            too_large |= overflows("mul", size, extent.max(1))
            size *= extent.max(1)
        empty = product(extent.min(1) for extent in array.shape)
        needed = code.let("needed", select(too_large, MAX_BYTES, (size * empty).min(MAX_BYTES)))
        with code.when(needed > read(slot, 1)):
            code.set(array.buffer, self.reserve(slot, needed))
            with code.when(array.buffer.eq(0)):
                self.statement(p.Fail(failure, array.shape))


def _most_values(block: p.Block) -> int:
    """That a failure reports. A device adds its own, for lack of memory, which has one."""
    failing = (s for s in p.statements(block) if isinstance(s, p.Fail | p.Allocate))
    return max([1, *(len(s.values if isinstance(s, p.Fail) else s.array.shape) for s in failing)])
