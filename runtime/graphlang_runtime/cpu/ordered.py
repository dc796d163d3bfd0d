"""The CPU's schedules for work that has an order: running sums, and scatters. Each keeps that order exactly."""

from dataclasses import replace

from graphlang_runtime.cpu.native import read
from graphlang_runtime.cpu.prefetch import with_prefetches
from graphlang_runtime.cpu.tasks import Tasks, corner
from graphlang_runtime.dtypes import I64
from graphlang_runtime.expr import Expr, const, load, prefetching, select, stack, substitute, walk
from graphlang_runtime.loops import ceiling, is_multiple, strides
from graphlang_runtime.program import Code, Kernel

STRIP = 1024  # columns that are summed down together
TRIPS_AHEAD = 12
SINGLES_AHEAD = 96
FAR_FROM = 8 << 20  # bytes of a target, whose single elements are then worth fetching ahead
BATCH = 256  # trips of a scatter that are sifted before any is made


class RunningSum(Tasks):
    def __init__(self, kernel: Kernel, along: Expr) -> None:
        self.along, self.column = along, kernel.counters[-1]
        whole = kernel.extents[kernel.counters.index(along)].max(1)
        super().__init__(kernel, {self.column: const(STRIP), along: whole})

    def write(self, code: Code, first: Expr, last: Expr) -> None:
        store, along, column = self.kernel.store, self.along, self.column
        with self.each(code, first, last) as ranges:
            (start, stop), length = ranges[column], ranges[along][1]
            if along is column:
                total = code.let("total", const(-0.0, store.value.dtype))
                code.set(along, 0)
                with code.repeat(along < length):
                    code.set(total, total + store.value)
                    code.add(replace(store, value=total))
                    code.set(along, along + 1)
                return
            above = load(store.value.dtype, store.address, substitute([store.index], {along: along - 1})[0])
            code.add(Kernel((along, column), (const(1), stop), store, starts=(const(0), start)))
            later = replace(store, value=above + store.value)
            code.add(Kernel((along, column), (length, stop), later, starts=(const(1), start)))


class Scatter(Tasks):
    """The kernel's first loop is over the trips. A task owns a part of the target, and makes the trips to there."""

    def __init__(self, kernel: Kernel, parts: Expr, is_large: Expr) -> None:
        super().__init__(kernel, {})
        self.is_large = is_large
        self.parts = parts if kernel.counters[1:] else const(1)  # single elements cost less to write than to sift
        self.corner = substitute([kernel.store.index], dict.fromkeys(kernel.counters[1:], const(0)))[0]

    @staticmethod
    def suits(kernel: Kernel) -> bool:
        """Whether any two trips write the same elements or none in common, and read no others of the target."""
        store, window = kernel.store, kernel.counters[1:]
        own = load(store.value.dtype, store.address, store.index)
        parts = [e for e in walk([store.value, store.index]) if e is not own]
        if len(window) > 1 or any(e.op == "reduce" or (e.op == "load" and e.args[0] is store.address) for e in parts):
            return False
        corner = substitute([store.index], dict.fromkeys(window, const(0)))[0]
        return not window or (
            is_multiple(corner, kernel.extents[1]) and strides([store.index], window[0]).get(store.index) == 1
        )

    @property
    def settings(self) -> list[Expr]:
        assert self.kernel.store.length
        return [*self.kernel.extents, self.parts, self.is_large, self.kernel.store.length]

    def number(self) -> Expr:
        return self.parts

    def fetching(self, later: dict[Expr, Expr]) -> Expr:
        """The target's address, asking for the place of a later trip."""
        store = self.kernel.store
        target = load(store.value.dtype, store.address, store.index)
        return prefetching(store.address, corner(target, later), self.is_large)

    def write(self, code: Code, first: Expr, last: Expr) -> None:
        kernel, chosen = self.kernel, stack(BATCH)
        (trip, *window), (count, *extents) = kernel.counters, kernel.extents
        assert kernel.store.length
        if not window:
            is_far = kernel.store.length * kernel.store.value.dtype.size >= FAR_FROM
            early = code.let("early", select(is_far, (count - SINGLES_AHEAD).max(0), 0))
            with code.count("k", early) as k:
                code.set(trip, k)
                code.add(replace(kernel.store, address=self.fetching({trip: k + SINGLES_AHEAD})))
            with code.span("k", early, count) as k:
                code.set(trip, k)
                code.add(kernel.store)
            return
        share = ceiling(kernel.store.length, self.parts)
        low, high = code.let("low", share * first), code.let("high", share * last)
        with code.count("batch", ceiling(count, BATCH)) as batch:
            start, found = code.let("start", batch * BATCH), code.let("found", 0)
            with code.count("k", (count - start).min(BATCH)) as k:  # with no branch, which would be a toss-up
                code.set(trip, start + k)
                code.store(chosen, found, trip)
                code.set(found, found + ((self.corner >= low) & (self.corner < high)).to(I64))
            with code.count("k", found) as k:
                code.set(trip, read(chosen, k))
                later = {trip: code.let("later", read(chosen, (k + TRIPS_AHEAD).min(found - 1)))}
                value = with_prefetches(kernel, self.is_large, later)
                store = replace(kernel.store, address=self.fetching(later), value=value)
                code.add(Kernel(tuple(window), tuple(extents), store))
