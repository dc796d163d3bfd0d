"""Lowers a Program for the CPU: chooses each kernel's schedule, and makes a native function of it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from graphlang_runtime import loops
from graphlang_runtime import program as p
from graphlang_runtime.cpu import objects, products, routines, schedule
from graphlang_runtime.cpu.arguments import Arguments
from graphlang_runtime.cpu.columns import Columns, Crossing
from graphlang_runtime.cpu.memory import SCRATCH_BYTES
from graphlang_runtime.cpu.native import on_stack, places, read
from graphlang_runtime.cpu.ordered import RunningSum, Scatter
from graphlang_runtime.cpu.prefetch import with_prefetches
from graphlang_runtime.cpu.rows import Rows, row_reductions, spread_into_branches
from graphlang_runtime.cpu.tasks import Tasks
from graphlang_runtime.cpu.threads import PARALLEL_FROM
from graphlang_runtime.cpu.transposing import Transposition
from graphlang_runtime.dtypes import BOOL
from graphlang_runtime.expr import Expr, call, canonical, const, load, product, stack, substitute, symbol, var
from graphlang_runtime.numerics.elementary import expand, expanded
from graphlang_runtime.products import Product, find_product
from graphlang_runtime.scatters import find_scatter

INLINE_WORK = 256  # a kernel known to be this small is not worth a call
SHORT_ROUTINE = 1024  # elements, below which the GIL is not worth releasing


class Lowering(Arguments):
    in_parts = True

    def __init__(self, program: p.Program) -> None:
        super().__init__(program)
        self.functions: list[p.Function] = []
        self.kernels: dict[object, Expr] = {}  # equal kernels are compiled once
        self.mentions = p.mentions(program.body)
        entry = self.function()
        self.functions += [*self.parts, entry]

    def statement(self, statement: p.Statement) -> None:
        kernel = find_scatter(statement, self.mentions) if isinstance(statement, p.While) else None
        if kernel is None or not Scatter.suits(kernel):
            return super().statement(statement)
        self.run(Scatter(expanded(kernel), self.code.run("graphlang_thread_count"), self.is_large(kernel)))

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
        for e in loops.long_reductions(value, schedule.SHORT_REDUCTION):
            partials = self.code.let("partials", stack(2 * schedule.PARTS))
            kernel, totals[e] = loops.in_parts(e, partials, schedule.PARTS, schedule.LEAST_PART)
            self.launch(kernel)
        return expand(substitute([value], totals))[0]

    def launch(self, kernel: p.Kernel) -> None:
        code = self.code
        written = kernel.storing(value=spread_into_branches(kernel.store.value, kernel.counters))
        kernel = expanded(written)
        if kernel.sums_along:
            return self.run(RunningSum(kernel, kernel.sums_along))
        if not kernel.counters or 0 <= (loops.work(kernel).value or -1) <= INLINE_WORK:
            return code.add(kernel)
        found, crossing = find_product(kernel), Crossing.of(written)
        packed = self.packed(kernel, found) if found else None
        is_tall = crossing.pays(kernel) if crossing and not packed else const(False, BOOL)
        written = written.storing(value=schedule.unrolled(written.store.value))
        if found:  # one row uses each element of the other factor only once, so tiles gain nothing
            is_tall &= kernel.extents[kernel.counters.index(found.row)].eq(1)
        if crossing and is_tall.value != 0:
            with code.when(is_tall):
                self.down_columns(written, crossing)
        if not is_tall.value:
            with code.when(~is_tall):
                if found:
                    self.multiply(kernel, found, packed)
                else:
                    self.fill(written)

    def down_columns(self, kernel: p.Kernel, crossing: Crossing) -> None:
        tasks = Columns(kernel, crossing, var("runs"))
        self.code.set(tasks.runs, tasks.best_runs())
        for array in tasks.partials.values():
            self.allocate(array, p.OUT_OF_MEMORY)
        self.run(tasks)
        results = {total: tasks.result(total) for total in tasks.partials}
        for total in () if tasks.is_last else results:  # the reductions that use it would repeat its own
            first = tasks.partial(total, const(0))
            self.fill(replace(tasks.box, store=p.writing(first, results[total])))
            results[total] = first
        kernel = kernel.storing(value=substitute([kernel.store.value], results)[0])
        if tasks.is_last:
            self.fill(kernel)
        else:
            self.down_columns(kernel, crossing)
        for array in tasks.partials.values():
            self.release(self.slot(array.buffer))

    def fill(self, written: p.Kernel) -> None:
        """Runs a kernel that makes the whole of each element at once."""
        code, kernel = self.code, expanded(written)
        if transposition := Transposition.of(kernel):
            return self.run(transposition)
        if (streams := schedule.streams(kernel)).value is None:
            kernel = replace(kernel, streams=code.let("streams", streams))
        if row_reductions(kernel):
            return self.run(Rows(kernel.storing(value=with_prefetches(written, self.is_large(kernel)))))
        work = loops.work(kernel)
        shared = schedule.splittable(kernel)
        kernel = kernel.storing(value=with_prefetches(kernel, self.is_large(kernel)))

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

    def packed(self, kernel: p.Kernel, product: Product) -> Expr | None:
        """The address of the right factor's panels, if it is a constant."""
        inputs = self.program.inputs
        constants = [array.buffer for array in inputs[len(inputs) - self.program.constants :]]
        if not (found := products.packing(kernel, product)) or (source := product.right.args[0]) not in constants:
            return None
        layout, matrix = found
        first = self.code.let("packed", read(self.object((constants.index(source), layout)) + objects.DATA))
        return first + matrix * (layout.size * product.total.dtype.size)

    def multiply(self, kernel: p.Kernel, product: Product, packed: Expr | None) -> None:
        tasks = products.Multiplication(kernel, product, rows := var("rows"), packed)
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
        frame, box = on_stack(code, captured), on_stack(code, [bound for extent in extents for bound in (0, extent)])
        work = code.let("work", work)
        code.set(self.until_poll, self.until_poll - work)
        with code.when(work < PARALLEL_FROM):
            code.run(self.kernels[form], frame, box)
        with code.otherwise():
            self.release_gil()
            code.run("graphlang_launch", self.kernels[form], frame, box, len(extents), splittable, work)

    def routine(self, step: p.Step) -> None:
        code = self.code
        with code.when(product(step.result.shape) > 0):
            work = code.let("work", product(step.operands[-1].array.shape) + product(step.result.shape))
            with code.when(work >= SHORT_ROUTINE):
                self.release_gil()
            lacking = code.let("lacking", routines.invoke(step))
            with code.when(lacking.ne(0)):
                self.statement(p.Fail(p.OUT_OF_MEMORY, (lacking,)))
            code.set(self.until_poll, self.until_poll - work)

    def step(self, step: p.Step) -> None:
        code = self.code
        self.take_gil()
        views = [code.run("graphlang_view", *self.layout(step.result), step.result.buffer)]
        for view in step.operands:
            first = view.array.buffer + view.offset * view.array.dtype.size
            views.append(code.run("graphlang_view", *self.layout(view.array, view.strides), first))
        finished = code.run(
            "graphlang_apply", self.object((step.name, step.options)), on_stack(code, views), len(views)
        )
        with code.when(finished.eq(0)):
            self.leave(-1)
