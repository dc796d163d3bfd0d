"""A kernel's loops in SIMD lanes: a plain nest, one that interleaves, or a tile held in registers."""

import functools

from graphlang_runtime import program as p
from graphlang_runtime.cpu.folds import FoldEmitter
from graphlang_runtime.cpu.lanes import Ramp, series
from graphlang_runtime.cpu.schedule import SHORT_LOOP, choose_lanes
from graphlang_runtime.cpu.segments import Head
from graphlang_runtime.expr import Expr, const, reductions, substitute
from graphlang_runtime.llvm.emitter import word
from graphlang_runtime.llvm.operations import INT, Value, constant
from graphlang_runtime.loops import accesses, strides


class SimdEmitter(FoldEmitter):
    def kernel(self, kernel: p.Kernel) -> None:
        if kernel.in_registers:
            return self.tile(kernel)
        self.current = kernel
        super().kernel(kernel)
        self.current = None

    def tile(self, kernel: p.Kernel) -> None:
        """Each row is one long vector. The rows share the loop of a sum of products, or are a transposed load."""
        (i, j), (height, width), store = kernel.counters, (extent.value for extent in kernel.extents), kernel.store
        shared = next(iter(reductions(store.value)), store.value)
        if shared.op == "load":
            with self.lanes(i, height, None), self.scope({i: Ramp(word(0), 1)}):
                rows = self.transposed([self.value_at(shared, j, column) for column in range(width)])
        with self.lanes(j, width, None), self.scope({j: Ramp(word(0), 1)}):
            if shared.op == "reduce":
                rows = self.sums_of_products(shared, i, height)
            for row, value in enumerate(rows):
                with self.scope({i: word(row), shared: value}):
                    self.store(store)

    def value_at(self, e: Expr, counter: Expr, position: int) -> Value:
        with self.scope({counter: word(position)}):
            return self.vector(self.value(e))

    def transposed(self, vectors: list[Value]) -> list[Value]:
        """Interleaving the first half of a square's rows with the second, log n times over, transposes it."""
        n = len(vectors)
        halves = [series(INT, [start + k // 2 + k % 2 * n for k in range(n)]) for start in (0, n // 2)]
        for _ in range(n.bit_length() - 1):
            pairs = zip(vectors, vectors[n // 2 :])
            vectors = [self.builder.shuffle_vector(a, b, half) for a, b in pairs for half in halves]
        return vectors

    def sums_of_products(self, e: Expr, i: Expr, height: int) -> list[Value]:
        builder, factors = self.builder, e.args[1].args
        totals = [self.cell(self.vector(constant(e.args[2]))) for _ in range(height)]
        with self.counting(self.cell(word(0)), self.value(e.args[0])) as k, self.scope({e.attr[0]: k}):
            self.hoist(list(factors), {i})
            for row, total in enumerate(totals):
                args = [*(self.value_at(factor, i, row) for factor in factors), builder.load(total)]
                builder.store(builder.intrinsic("fmuladd", [args[0].type], args[0].type, args), total)
        return [builder.load(total) for total in totals]

    def nest(self, kernel: p.Kernel, bounds: list[tuple[Value, Value]], level: int) -> None:
        """A short last loop that fills neighbouring elements leaves the lanes to the loop around it."""
        store, count = kernel.store, kernel.extents[-1].value
        if level != len(bounds) - 2 or not count or count > SHORT_LOOP or not store.guard.value:
            return super().nest(kernel, bounds, level)
        outer, inner = kernel.counters[-2:]
        variants = [substitute([store.value], {inner: const(k)})[0] for k in range(count)]
        lanes = choose_lanes(variants, outer, kernel.extents[-2], self.vector_bits, reducing=False)
        steps = [strides([store.index], counter).get(store.index) for counter in (outer, inner)]
        # Less than a vector gains nothing, and under a constant mask LLVM may abort on the shuffles.
        if lanes is None or steps != [count, 1] or (kernel.extents[-2].value or lanes.narrow) < lanes.narrow:
            return super().nest(kernel, bounds, level)
        (first,) = substitute([store.index], {inner: const(0)})
        self.hoist([store.address, first, *variants], {outer})
        cell, width = self.cell(bounds[level][0]), lanes.narrow
        order = [k % count * width + k // count for k in range(count * width)]
        streams = None
        if kernel.streams is not None and count * width * store.value.dtype.bits % self.vector_bits == 0:
            with self.scope({outer: bounds[level][0]}):
                aligned = (store.address + first * store.value.dtype.size & self.vector_bits // 8 - 1).eq(0)
                streams = self.value(kernel.streams & aligned)
        for masked in (False, True):
            with self.rung(outer, cell, bounds[level][1], width, masked):
                parts = self.joined([self.vector(self.value(variant)) for variant in variants])
                mask = self.mask and self.pick(self.mask, [k // count for k in range(count * width)])
                known = {store.value: self.pick(parts, order), store.index: Ramp(self.value(first).first, 1)}
                with self.lanes(outer, count * width, mask), self.scope(known):
                    self.store(store, None if masked else streams)

    def innermost(self, kernel: p.Kernel, start: Value, stop: Value) -> None:
        counter, store, extent = kernel.counters[-1], kernel.store, kernel.extents[-1]
        if (extent.value or SHORT_LOOP + 1) <= SHORT_LOOP and len(kernel.counters) > 1:
            for position in range(extent.value):
                with self.scope({counter: word(position)}):
                    self.guarded_store(store)
            return
        lanes = choose_lanes(accesses(store), counter, extent, self.vector_bits, reducing=False)
        if lanes is None:
            return super().innermost(kernel, start, stop)
        size, register = store.value.dtype.size, self.vector_bits // 8
        streams = head = None
        if kernel.streams is not None and size * lanes.narrow >= register:  # such stores must be aligned
            streams = self.value(kernel.streams)
            head = Head(kernel.streams, (-(store.address + store.index * size) & register - 1) / size)
        plain = functools.partial(super().innermost, kernel, start, stop)
        with self.unless_few(accesses(store), counter, extent, start, stop, plain):
            for masked in self.rungs(accesses(store), counter, start, stop, lanes, head):
                if masked or streams is None:
                    self.guarded_store(store)
                else:
                    self.store(store, streams)
