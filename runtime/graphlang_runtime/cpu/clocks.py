"""Makes of a Program one that also measures itself. The figures are an extra output, so no device code is involved."""

import math
import time
from collections import defaultdict
from dataclasses import replace

from graphlang_runtime import program as p
from graphlang_runtime.cpu.schedule import SHORT_REDUCTION
from graphlang_runtime.dtypes import I64
from graphlang_runtime.expr import Expr, const, load, product, reductions, stack, substitute, var, walk

FIGURES = ("calls", "nanoseconds", "bytes read", "bytes written")
UNKNOWN = 1 << 31  # a count that the host cannot work out; the size of the buffer then bounds what is read


def with_clocks(program: p.Program) -> tuple[p.Program, list[p.Statement]]:
    """The new program and the statements that it times. Its last output has the FIGURES of each, end to end."""
    writer = _Writer()
    writer.block(program.body)
    start, position = p.Code(), var("position")
    figures = p.Array(writer.figures, I64, (const(len(FIGURES) * len(writer.timed)),))
    start.add(p.Allocate(figures, p.OUT_OF_MEMORY))
    start.add(p.Kernel((position,), figures.shape, p.Store(figures.buffer, position, const(0))))
    given = {array.buffer: array.nbytes for array in program.inputs}
    for buffer, size in writer.sizes.items():
        start.set(size, given.get(buffer, 0))
    body = p.Block([*start.block, *writer.code.block])
    return replace(program, body=body, outputs=[*program.outputs, figures]), writer.timed


def _is_bulk(statement: p.Statement) -> bool:
    """Whether it works on more than a few elements."""
    match statement:
        case p.Kernel(counters, _, store):
            return bool(counters) or _reduces(store.value)
        case p.Assign(_, value):
            return _reduces(value)
    return isinstance(statement, p.Step)


def _reduces(value: Expr) -> bool:
    counts = [e.args[0].value for e in reductions(value)]
    return None in counts or math.prod(counts) > SHORT_REDUCTION


def _terms(total: Expr) -> frozenset[Expr]:
    return frozenset(e for e in walk([total], lambda e: e.args if e.op == "add" else ()) if e.op != "add")


class _Writer:
    def __init__(self) -> None:
        self.code, self.figures, self.timespec = p.Code(), var("figures"), stack(2)
        self.timed: list[p.Statement] = []
        self.sizes: dict[Expr, Expr] = defaultdict(lambda: var("size"))  # of each buffer's content, in bytes
        self.traffic: list[Expr] = []  # the bytes read and written, while inside a timed statement

    def block(self, block: p.Block) -> None:
        for statement in block:
            # A loop over single elements is timed as a whole, since the clock would be slower than its body.
            is_serial = isinstance(statement, p.While) and not any(map(_is_bulk, p.statements(statement.body)))
            if not self.traffic and (is_serial or _is_bulk(statement)):
                self.time(statement)
            else:
                self.copy(statement)

    def now(self) -> Expr:
        with self.code.when(const(1).eq(1)):  # one statement, as stack memory does not outlast a part of the host code
            self.code.run("clock_gettime", time.CLOCK_MONOTONIC, self.timespec)
            return self.code.let("now", load(I64, self.timespec, 0) * 10**9 + load(I64, self.timespec, 1))

    def time(self, statement: p.Statement) -> None:
        self.traffic = [self.code.let("read", 0), self.code.let("written", 0)]
        start = self.now()
        self.copy(statement)
        for position, value in enumerate([const(1), self.now() - start, *self.traffic], len(FIGURES) * len(self.timed)):
            total = load(I64, self.figures, position) + value
            self.code.add(p.Kernel((), (), p.Store(self.figures, const(position), total)))
        self.timed.append(statement)
        self.traffic = []

    def inner(self, block: p.Block) -> p.Block:
        with self.code.into(p.Block()) as result:
            self.block(block)
        return result

    def copy(self, statement: p.Statement) -> None:
        code = self.code
        for total, amount in zip(self.traffic, self.moved(statement)) if self.traffic else ():
            code.set(total, total + amount)
        match statement:
            case p.If(cond, then, otherwise):
                statement = p.If(cond, self.inner(then), self.inner(otherwise))
            case p.While(cond, body):
                statement = p.While(cond, self.inner(body))
            case p.Allocate(array):
                code.set(self.sizes[array.buffer], array.nbytes)
            case p.Swap(first, second):
                kept = code.let("kept", self.sizes[first])
                code.set(self.sizes[first], self.sizes[second])
                code.set(self.sizes[second], kept)
        code.add(statement)

    def moved(self, statement: p.Statement) -> tuple[Expr, Expr]:
        """The bytes that it reads and writes, apart from its blocks."""
        match statement:
            case p.Kernel(counters, extents, store):
                written = product((extent.max(0) for extent in extents), store.value.dtype.size)
                return self.read([store.value, store.guard, store.index], dict(zip(counters, extents))), written
            case p.Assign(_, value) | p.If(value):
                return self.read([value], {}), const(0)
            case p.Step(_, _, result, operands):
                parts = (view.array.nbytes.min(self.sizes[view.array.buffer]) for view in operands)
                return sum(parts, const(0)), result.nbytes
        return const(0), const(0)

    def read(self, roots: list[Expr], extents: dict[Expr, Expr]) -> Expr:
        """A load counts once for each value of the counters in its index, and no buffer for more than its size.

        Loads that differ only in their counters are passes over the same elements, as in a softmax.
        """
        extents = extents | {e.attr[0]: e.args[0] for e in reductions(*roots)}
        known = {c: const(UNKNOWN) if n.reads_memory or n.free & extents.keys() else n for c, n in extents.items()}
        passes: dict[Expr, dict[object, Expr]] = defaultdict(dict)
        for e in walk(roots):
            if e.op == "load":
                (buffer, index), amount = e.args, const(e.dtype.size)
                for counter in filter(index.free.__contains__, known):
                    amount = (amount * known[counter].max(0)).min(self.sizes[buffer])
                passes[buffer][_terms(*substitute([index], known))] = amount
        totals = (sum(found.values(), const(0)).min(self.sizes[buffer]) for buffer, found in passes.items())
        return sum(totals, const(0))
