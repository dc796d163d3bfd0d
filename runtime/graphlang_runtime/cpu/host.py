"""Lowers a Program for the CPU: a native function for each kernel, and the entry.

The entry's `self` goes on with the constant inputs and then `Lowering.objects`. It gives NotImplemented when an
argument is neither a contiguous array of the right dtype and rank nor a plain number.
"""

from dataclasses import replace
from typing import Any

from graphlang_runtime import loops
from graphlang_runtime import program as p
from graphlang_runtime.cpu import objects, schedule
from graphlang_runtime.cpu.entry import Entry, places
from graphlang_runtime.cpu.native import read
from graphlang_runtime.cpu.threads import PARALLEL_FROM
from graphlang_runtime.dtypes import BOOL, F32, F64, I64
from graphlang_runtime.expr import Expr, call, canonical, const, load, select, stack, substitute, symbol, var
from graphlang_runtime.numerics.elementary import expand

INLINE_WORK = 256  # a kernel known to be this small is not worth a call
SHORT_REDUCTION = 16


class Lowering(Entry):
    def __init__(self, program: p.Program) -> None:
        super().__init__(program)
        self.functions: list[p.Function] = []
        self.objects: list[Any] = []  # dtypes, and (name, options) of library steps
        self.kernels: dict[object, Expr] = {}  # equal kernels are compiled once
        self.functions.append(self.function())

    def object(self, value: Any) -> Expr:
        if value not in self.objects:
            self.objects.append(value)
        return self.item(1 + self.program.constants + self.objects.index(value))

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

    def reserve(self, slot: Expr, size: Expr) -> Expr:
        return call("graphlang_reserve", slot, size)

    def release(self, slot: Expr) -> None:
        self.code.run("graphlang_vacate", slot)

    def clean_up(self) -> None:
        for slot in self.slots.values():
            self.release(slot)

    def other(self, statement: p.Statement) -> None:
        match statement:
            case p.Kernel():
                self.launch(statement)
            case p.Assign(target, value):
                self.code.set(target, self.share_reductions(value))
            case p.Step():
                self.step(statement)

    def share_reductions(self, value: Expr) -> Expr:
        """Gives long reductions in host code to the threads."""
        totals = {}
        for e in loops.always_computed([value]):
            if e.op == "reduce" and (e.args[1].op == "reduce" or not 0 <= (e.args[0].value or -1) <= SHORT_REDUCTION):
                partials = self.code.let("partials", stack(2 * schedule.PARTS))
                kernel, totals[e] = loops.in_parts(e, partials, schedule.PARTS, schedule.LEAST_PART)
                self.launch(kernel)
        return expand(substitute([value], totals))[0]

    def launch(self, kernel: p.Kernel) -> None:
        value, guard = expand([kernel.store.value, kernel.store.guard])
        kernel = replace(kernel, store=replace(kernel.store, value=value, guard=guard))
        code, work = self.code, loops.work(kernel)
        if not kernel.counters or (work.value is not None and work.value <= INLINE_WORK):
            return code.add(kernel)
        if (streams := schedule.streams(kernel)).value is None:
            kernel = replace(kernel, streams=code.let("streams", streams))
        form, variables = canonical([kernel.streams or const(0), *kernel.counters, *loops.accesses(kernel.store)])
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
        for address, variable in zip(places(frame, captured), captured):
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
