"""Lowers a Program to native functions: one for each kernel, and an entry that Python calls as a builtin.

The entry's `self` is a tuple: the function that raises a failure, then the constant inputs, then `Lowering.objects`.
It gives NotImplemented when an argument is not a contiguous array of the right dtype and rank, or a plain number.
"""

import math
from dataclasses import replace
from typing import Any

from graphlang_runtime import program as p
from graphlang_runtime.cpu import objects, schedule
from graphlang_runtime.cpu.native import WORD, read
from graphlang_runtime.cpu.threads import PARALLEL_FROM
from graphlang_runtime.dtypes import BOOL, F32, F64, I64
from graphlang_runtime.expr import (
    Expr,
    call,
    canonical,
    const,
    load,
    overflows,
    select,
    stack,
    substitute,
    symbol,
    var,
    walk,
)
from graphlang_runtime.numerics.elementary import expand

ENTRY = "graphlang_entry"
INLINE_WORK = 256  # a kernel known to be this small is not worth a call
SHORT_REDUCTION = 16
POLL_WORK = 1 << 26  # operations between looks for Ctrl-C
ITERATION_WORK = 64
MAX_BYTES = 1 << 56


class Lowering:
    def __init__(self, program: p.Program) -> None:
        self.program = program
        self.functions: list[p.Function] = []
        self.objects: list[Any] = []  # dtypes, and (name, options) of library steps
        self.code = p.Code()
        self.kernels: dict[object, Expr] = {}  # equal kernels are compiled once
        self.slots: dict[Expr, Expr] = {}  # buffer -> where its address and capacity are kept
        self.self_, self.args, self.count = var("self"), var("args"), var("count")
        self.thread, self.until_poll = var("thread"), var("until_poll")
        self.failed = var("failed")  # the length of the failure's report, or -1 if Python has raised already
        self.report = stack(1 + _most_values(program.body))
        self.entry()

    def item(self, position: int) -> Expr:
        return read(self.self_ + objects.TUPLE_ITEMS, position)

    def object(self, value: Any) -> Expr:
        if value not in self.objects:
            self.objects.append(value)
        return self.item(1 + self.program.constants + self.objects.index(value))

    def slot(self, buffer: Expr) -> Expr:
        return self.slots.setdefault(buffer, stack(2))

    def words(self, values: list[Expr] | tuple[Expr, ...]) -> Expr:
        memory = stack(2 * len(values) if any(value.dtype.size > WORD for value in values) else len(values))
        for address, value in zip(_places(memory, values), values):
            self.code.store(address, 0, value)
        return memory

    def entry(self) -> None:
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
        for slot in self.slots.values():
            code.run("graphlang_vacate", slot)
        code.give(result)
        self.functions.append(p.Function(ENTRY, [self.self_, self.args, self.count], code.block))

    def read_inputs(self) -> None:
        code, passed = self.code, len(self.program.inputs) - self.program.constants
        usable = code.let("usable", const(False, BOOL))
        with code.into(p.Block()) as reading:
            with code.when(self.count.ne(passed)):
                code.add(p.Leave())
            for position, array in enumerate(self.program.inputs):
                self.read_input(
                    array, read(self.args, position) if position < passed else self.item(1 + position - passed)
                )
            code.set(usable, 1)
        code.add(p.Attempt(reading))
        with code.when(~usable):
            code.run("Py_IncRef", symbol("_Py_NotImplementedStruct"))
            code.give(symbol("_Py_NotImplementedStruct"))

    def read_input(self, array: p.Array, value: Expr) -> None:
        code, dtype, buffer = self.code, array.dtype, array.buffer
        code.set(buffer, call("graphlang_read_array", value, self.object(dtype), len(array.shape)))
        if not array.shape and (dtype.is_integer or dtype in (F32, F64)):
            with code.when(buffer.eq(0)):
                if dtype.is_integer:
                    low, high = dtype.limits
                    code.set(buffer, call("graphlang_read_int", value, low, min(high, I64.limits[1]), stack(1)))
                else:
                    code.set(buffer, call("graphlang_read_float", value, dtype.size, stack(1)))
        with code.when(buffer.eq(0)):
            code.add(p.Leave())
        for axis, size in enumerate(array.shape):
            code.set(size, read(read(value + objects.SHAPE), axis))

    def outputs(self) -> Expr:
        arrays = []
        for array in self.program.outputs:
            lender = const(0)
            for position in self.program.donated:
                given = read(self.args, position)
                lender = select(read(given + objects.DATA).eq(array.buffer), given, lender)
            arrays.append(self.code.run("graphlang_hand_over", *self.layout(array), self.slot(array.buffer), lender))
        return arrays[0] if len(arrays) == 1 else call("graphlang_pack", self.words(arrays), len(arrays))

    def layout(self, array: p.Array) -> tuple[Expr, int, Expr]:
        return self.object(array.dtype), len(array.shape), self.words(array.shape)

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
            case p.Kernel():
                self.launch(statement)
            case p.Assign(target, value):
                code.set(target, self.share_reductions(value))
            case p.Allocate(array, failure):
                self.allocate(array, failure)
            case p.Release(buffer):
                if buffer in self.slots:
                    code.run("graphlang_vacate", self.slot(buffer))
            case p.Swap(first, second):
                for field in (1, 0):
                    kept = code.let("kept", read(self.slot(first), field))
                    code.store(self.slot(first), field, read(self.slot(second), field))
                    code.store(self.slot(second), field, kept)
                code.set(first, second)
                code.set(second, kept)
            case p.Step():
                self.step(statement)
            case p.Fail(failure, values):
                for position, value in enumerate([const(failure), *values]):
                    code.store(self.report, position, value)
                self.leave(1 + len(values))
            case _:
                code.add(statement)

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
            code.set(array.buffer, call("graphlang_reserve", slot, needed))
            with code.when(array.buffer.eq(0)):
                self.statement(p.Fail(failure, array.shape))

    def share_reductions(self, value: Expr) -> Expr:
        """Gives long reductions in host code to the threads."""
        totals = {}
        for e in walk([value], lambda e: e.args[:1] if e.op in ("when", "reduce") else e.args):
            if e.op == "reduce" and (e.args[1].op == "reduce" or not 0 <= (e.args[0].value or -1) <= SHORT_REDUCTION):
                kernel, totals[e] = schedule.in_parts(e, self.code.let("partials", stack(2 * schedule.PARTS)))
                self.launch(kernel)
        return expand(substitute([value], totals))[0]

    def launch(self, kernel: p.Kernel) -> None:
        value, guard = expand([kernel.store.value, kernel.store.guard])
        kernel = replace(kernel, store=replace(kernel.store, value=value, guard=guard))
        code, work = self.code, schedule.work(kernel)
        if not kernel.counters or (work.value is not None and work.value <= INLINE_WORK):
            return code.add(kernel)
        if (streams := schedule.streams(kernel)).value is None:
            kernel = replace(kernel, streams=code.let("streams", streams))
        form, variables = canonical([kernel.streams or const(0), *kernel.counters, *schedule.accesses(kernel.store)])
        free = kernel.store.variables - set(kernel.counters) | {kernel.streams}
        captured = [variable for variable in variables if variable in free]
        key = form, tuple(extent.value for extent in kernel.extents)
        function = self.kernels.get(key) or self.kernels.setdefault(key, self.outline(kernel, captured))
        frame, box = (
            self.words(captured),
            self.words([bound for extent in kernel.extents for bound in (const(0), extent)]),
        )
        work = code.let("work", work)
        code.set(self.until_poll, self.until_poll - work)
        with code.when(work < PARALLEL_FROM):
            code.run(function, frame, box)
        with code.otherwise():
            code.run("graphlang_launch", function, frame, box, len(kernel.counters), schedule.splittable(kernel), work)

    def outline(self, kernel: p.Kernel, captured: list[Expr]) -> Expr:
        code, frame, box = p.Code(), var("frame"), var("box")
        for address, variable in zip(_places(frame, captured), captured):
            code.set(variable, load(variable.dtype, address))
        shared = schedule.splittable(kernel)
        starts = tuple(
            code.let("start", read(box, 2 * k)) if k < shared else const(0) for k in range(len(kernel.extents))
        )
        stops = tuple(
            extent if k >= shared and extent.op == "const" else code.let("stop", read(box, 2 * k + 1))
            for k, extent in enumerate(kernel.extents)
        )
        code.add(replace(kernel, extents=stops, starts=starts))
        self.functions.append(p.Function(f"kernel_{len(self.functions)}", [frame, box], code.block))
        return symbol(self.functions[-1].name)

    def step(self, step: p.Step) -> None:
        code = self.code
        code.run("PyEval_RestoreThread", self.thread)
        views = [code.run("graphlang_view", *self.layout(step.result), 0, step.result.buffer)]
        for view in step.operands:
            size = view.array.dtype.size
            strides = self.words([stride * size for stride in view.strides])
            views.append(
                code.run("graphlang_view", *self.layout(view.array), strides, view.array.buffer + view.offset * size)
            )
        finished = code.run("graphlang_apply", self.object((step.name, step.options)), self.words(views), len(views))
        code.run("PyEval_SaveThread")
        with code.when(finished.eq(0)):
            self.leave(-1)


def _places(memory: Expr, values: list[Expr] | tuple[Expr, ...]) -> list[Expr]:
    spacing = max([WORD, *(value.dtype.size for value in values)])
    return [memory + position * spacing for position in range(len(values))]


def _most_values(block: p.Block) -> int:
    most = 0
    for statement in block:
        if isinstance(statement, p.Fail | p.Allocate):
            most = max(most, len(statement.values if isinstance(statement, p.Fail) else statement.array.shape))
        most = max([most, *map(_most_values, statement.blocks)])
    return most
