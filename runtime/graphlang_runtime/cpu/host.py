"""Lowers a Program for the CPU: a native function for each kernel, and the entry.

The entry's `self` goes on with the constant inputs and then `Lowering.objects`. It passes the call on to the last
item unless each argument is given by position, and is a contiguous array of the right dtype and rank or a plain number.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from graphlang_runtime import loops
from graphlang_runtime import program as p
from graphlang_runtime.cpu import objects, products, routines, schedule
from graphlang_runtime.cpu.entry import Entry, places
from graphlang_runtime.cpu.memory import SCRATCH_BYTES
from graphlang_runtime.cpu.native import read
from graphlang_runtime.cpu.ordered import RunningSum, Scatter
from graphlang_runtime.cpu.prefetch import with_prefetches
from graphlang_runtime.cpu.rows import Rows, row_reductions, spread_into_branches
from graphlang_runtime.cpu.tasks import Tasks
from graphlang_runtime.cpu.threads import PARALLEL_FROM
from graphlang_runtime.cpu.transposing import Transposition
from graphlang_runtime.dtypes import BOOL, F32, F64, I32, I64
from graphlang_runtime.expr import Expr, call, canonical, const, load, select, stack, substitute, symbol, var
from graphlang_runtime.numerics.elementary import expand
from graphlang_runtime.products import Product, find_product
from graphlang_runtime.scatters import find_scatter, mentions

INLINE_WORK = 256  # a kernel known to be this small is not worth a call
SHORT_REDUCTION = 16
SHORT_ROUTINE = 1024  # elements, below which the GIL is not worth releasing


def _expanded(kernel: p.Kernel) -> p.Kernel:
    index, value, guard = expand([kernel.store.index, kernel.store.value, kernel.store.guard])
    return replace(kernel, store=replace(kernel.store, index=index, value=value, guard=guard))


class Lowering(Entry):
    in_parts = True

    def __init__(self, program: p.Program) -> None:
        super().__init__(program)
        self.functions: list[p.Function] = []
        self.objects: list[Any] = []  # dtypes, (name, options) of library steps, and (constant, Packing)
        self.kernels: dict[object, Expr] = {}  # equal kernels are compiled once
        self.mentions = mentions(program.body)
        entry = self.function()
        self.functions += [*self.parts, entry]

    def object(self, value: Any) -> Expr:
        if value not in self.objects:
            self.objects.append(value)
        return self.item(1 + self.program.constants + self.objects.index(value))

    def read_inputs(self) -> None:
        code, passed = self.code, len(self.program.inputs) - self.program.constants
        usable = code.let("usable", const(False, BOOL))
        with code.into(p.Block()) as reading:
            with code.when(self.count.ne(passed) | self.keywords.ne(0)):
                code.add(p.Leave())
            for position, array in enumerate(self.program.inputs):
                self.read_input(
                    array, read(self.args, position) if position < passed else self.item(1 + position - passed)
                )
            self.check_donations(passed)
            code.set(usable, 1)
        code.add(p.Attempt(reading))
        with code.when(~usable):
            otherwise = read(self.self_ + objects.TUPLE_ITEMS, read(self.self_ + objects.TUPLE_LENGTH) - 1)
            code.give(call("PyObject_Vectorcall", otherwise, self.args, self.count, self.keywords))

    def check_donations(self, passed: int) -> None:
        """Each must be an array that can be written, and that overlaps no other input."""
        code, inputs = self.code, self.program.inputs[:passed]
        ends = [array.buffer + math.prod(array.shape, start=const(array.dtype.size)) for array in inputs]
        for position in self.program.donated:
            value, own = read(self.args, position), inputs[position]
            with code.when(read(value + objects.TYPE).ne(symbol("PyArray_Type"))):
                code.add(p.Leave())
            unfit = (load(I32, value + objects.FLAGS) & objects.WRITEABLE).eq(0)
            for other, end in zip(inputs, ends):
                if other is not own and not other.strides:
                    unfit |= own.buffer.max(other.buffer) < end.min(ends[position])
            with code.when(unfit):
                code.add(p.Leave())

    def read_input(self, array: p.Array, value: Expr) -> None:
        code, dtype, buffer = self.code, array.dtype, array.buffer
        if array.strides:  # the caller has looked at it
            code.set(buffer, read(value + objects.DATA))
        else:
            code.set(buffer, call("graphlang_read_array", value, self.object(dtype), len(array.shape)))
        for axis, stride in enumerate(array.strides):
            code.set(stride, read(read(value + objects.STRIDES), axis) / dtype.size)
        if not array.shape and (dtype.is_integer or dtype in (BOOL, F32, F64)):
            with code.when(buffer.eq(0)):
                if dtype.kind != "f":
                    (low, high), type_ = dtype.limits, symbol("PyBool_Type" if dtype is BOOL else "PyLong_Type")
                    code.set(buffer, call("graphlang_read_int", value, type_, low, min(high, I64.limits[1]), stack(1)))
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

    def statement(self, statement: p.Statement) -> None:
        kernel = find_scatter(statement, self.mentions) if isinstance(statement, p.While) else None
        if kernel is None or not Scatter.suits(kernel):
            return super().statement(statement)
        self.run(Scatter(_expanded(kernel), self.code.run("graphlang_thread_count"), self.is_large(kernel)))

    def other(self, statement: p.Statement) -> None:
        match statement:
            case p.Kernel():
                self.launch(statement)
            case p.Assign(target, value):
                self.code.set(target, self.share_reductions(value))
            case p.Step(name) if name in routines.ROUTINES:
                self.routine(statement)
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
        kernel = replace(
            kernel, store=replace(kernel.store, value=spread_into_branches(kernel.store.value, kernel.counters))
        )
        written, kernel = kernel, _expanded(kernel)
        code, work = self.code, loops.work(kernel)
        if kernel.sums_along:
            return self.run(RunningSum(kernel, kernel.sums_along))
        if not kernel.counters or (work.value is not None and work.value <= INLINE_WORK):
            return code.add(kernel)
        if product := find_product(kernel):
            return self.multiply(kernel, product)
        if transposition := Transposition.of(kernel):
            return self.run(transposition)
        if (streams := schedule.streams(kernel)).value is None:
            kernel = replace(kernel, streams=code.let("streams", streams))
        if row_reductions(kernel):
            store = replace(written.store, value=with_prefetches(written, self.is_large(kernel)))
            return self.run(Rows(replace(kernel, store=store)))
        shared = schedule.splittable(kernel)
        kernel = replace(kernel, store=replace(kernel.store, value=with_prefetches(kernel, self.is_large(kernel))))

        def write(code: p.Code, box: Expr) -> None:
            starts = [
                code.let("start", read(box, 2 * k)) if k < shared else const(0) for k in range(len(kernel.extents))
            ]
            stops = [
                extent if k >= shared and extent.op == "const" else code.let("stop", read(box, 2 * k + 1))
                for k, extent in enumerate(kernel.extents)
            ]
            code.add(replace(kernel, extents=tuple(stops), starts=tuple(starts)))

        fixed = [extent if extent.op == "const" else const(-1) for extent in kernel.extents]
        self.share(write, [symbol("nest"), kernel.streams or const(0), *fixed], kernel, kernel.extents, shared, work)

    def is_large(self, kernel: p.Kernel) -> Expr:
        """Whether what it reads may well be outside the cache."""
        return self.code.let("is_large", loops.work(kernel) >= PARALLEL_FROM)

    def multiply(self, kernel: p.Kernel, product: Product) -> None:
        packed, inputs, rows = None, self.program.inputs, var("rows")
        constants = [array.buffer for array in inputs[len(inputs) - self.program.constants :]]
        if (found := products.packing(kernel, product)) and (source := product.right.args[0]) in constants:
            layout, matrix = found
            packed = self.code.let("packed", read(self.object((constants.index(source), layout)) + objects.DATA))
            packed += matrix * (layout.size * product.total.dtype.size)
        tasks = products.Multiplication(kernel, product, rows, packed)
        self.code.set(rows, tasks.best_rows())
        self.run(tasks)

    def run(self, tasks: Tasks) -> None:
        def write(code: p.Code, box: Expr) -> None:
            tasks.write(code, code.let("first", read(box, 0)), code.let("last", read(box, 1)))

        if isinstance(tasks, products.Multiplication | Transposition):
            with self.code.when(call("graphlang_scratch").eq(0)):
                self.statement(p.Fail(p.OUT_OF_MEMORY, (const(SCRATCH_BYTES),)))
        settings = [symbol(type(tasks).__name__), *tasks.settings]
        self.share(write, settings, tasks.kernel, [tasks.number()], 1, tasks.work())

    def share(
        self,
        write: Callable[[p.Code, Expr], None],
        settings: list[Expr],
        kernel: p.Kernel,
        extents: Sequence[Expr],
        splittable: int,
        work: Expr,
    ) -> None:
        """Runs the code that `write` gives for a box, which `kernel` and `settings` determine, on enough threads."""
        code, roots = self.code, [*settings, *kernel.counters, *loops.accesses(kernel.store)]
        form, variables = canonical(roots)
        free = frozenset().union(*(root.free for root in roots)) - set(kernel.counters)
        captured = [variable for variable in variables if variable in free]
        if form not in self.kernels:
            body, frame, box = p.Code(), var("frame"), var("box")
            for address, variable in zip(places(frame, captured), captured):
                body.set(variable, load(variable.dtype, address))
            write(body, box)
            self.functions.append(p.Function(f"kernel_{len(self.functions)}", [frame, box], body.block))
            self.kernels[form] = symbol(self.functions[-1].name)
        frame, box = self.words(captured), self.words([bound for extent in extents for bound in (const(0), extent)])
        work = code.let("work", work)
        code.set(self.until_poll, self.until_poll - work)
        with code.when(work < PARALLEL_FROM):
            code.run(self.kernels[form], frame, box)
        with code.otherwise():
            self.release_gil()
            code.run("graphlang_launch", self.kernels[form], frame, box, len(extents), splittable, work)

    def routine(self, step: p.Step) -> None:
        code = self.code
        with code.when(routines.size(step.result.shape) > 0):
            work = code.let("work", routines.size(step.operands[-1].array.shape) + routines.size(step.result.shape))
            with code.when(work >= SHORT_ROUTINE):
                self.release_gil()
            lacking = code.let("lacking", routines.invoke(step))
            with code.when(lacking.ne(0)):
                self.statement(p.Fail(p.OUT_OF_MEMORY, (lacking,)))
            code.set(self.until_poll, self.until_poll - work)

    def step(self, step: p.Step) -> None:
        code = self.code
        self.take_gil()
        views = [code.run("graphlang_view", *self.layout(step.result), 0, step.result.buffer)]
        for view in step.operands:
            size = view.array.dtype.size
            strides = self.words([stride * size for stride in view.strides])
            views.append(
                code.run("graphlang_view", *self.layout(view.array), strides, view.array.buffer + view.offset * size)
            )
        finished = code.run("graphlang_apply", self.object((step.name, step.options)), self.words(views), len(views))
        with code.when(finished.eq(0)):
            self.leave(-1)
