"""Reductions in SIMD lanes."""

import functools

from llvmlite import ir

from graphlang_runtime.cpu.schedule import Lanes, choose_lanes, continued
from graphlang_runtime.cpu.segments import SegmentEmitter
from graphlang_runtime.dtypes import BOOL, F32
from graphlang_runtime.expr import Expr, const
from graphlang_runtime.llvm.emitter import word
from graphlang_runtime.llvm.operations import Value, constant

SUM_BLOCK = 4096  # an f32 sum is carried in f64 between blocks of this many items, so its error does not grow
SEARCH_BLOCK = 2048


class FoldEmitter(SegmentEmitter):
    def accumulate(self, e: Expr, total: Value, start: Value, stop: Value) -> None:
        if self.lane in e.free:
            return super().accumulate(e, total, start, stop)
        builder = self.builder
        lanes, inner = self.reduction_lanes(e), None
        if lanes is None and (inner := continued(e)):
            lanes = self.reduction_lanes(inner)
            inner = inner if lanes else None
            lanes = lanes and lanes._replace(wide=min(lanes.wide, 2 * lanes.narrow))  # such rows tend to be short
        plain = functools.partial(super().accumulate, e, total, start, stop)
        with self.lanes(None, 1, None), self.unless_few([e.args[1]], e.attr[0], e.args[0], start, stop, plain):
            if lanes and not inner and e.dtype is BOOL and e.args[3].op in ("and", "or"):
                return self.search(e, lanes, total, start, stop)
            if e.dtype is not F32 or e.args[3].op != "add":
                return builder.store(self.reduce_range(e, lanes, start, stop, inner), total)  # type: ignore[no-any-return]
            precise = self.cell(builder.fpext(builder.load(total), ir.DoubleType()))
            block = (const(SUM_BLOCK) / inner.args[0].max(1) if inner else const(SUM_BLOCK)) if lanes else const(1)
            if inner:  # a row that is longer than a block is summed on its own
                with builder.if_then(self.value(block.eq(0))), self.scope():
                    self.sum_in_blocks(e, None, None, word(1), precise, start, stop)
                stop = builder.select(self.value(block.eq(0)), start, stop)
            self.sum_in_blocks(e, lanes, inner, self.value(block), precise, start, stop)
            builder.store(builder.fptrunc(builder.load(precise), ir.FloatType()), total)

    def reduction_lanes(self, e: Expr) -> Lanes | None:
        return choose_lanes([e.args[1]], e.attr[0], e.args[0], self.vector_bits, True) if self.current else None

    def sum_in_blocks(
        self, e: Expr, lanes: Lanes | None, inner: Expr | None, block: Value, precise: Value, start: Value, stop: Value
    ) -> None:
        builder, cell = self.builder, self.cell(start)
        with self.repeat(lambda: builder.icmp_signed("<", builder.load(cell), stop)):
            first = builder.load(cell)
            builder.store(last := self.least(builder.add(first, block), stop), cell)
            part = builder.fpext(self.reduce_range(e, lanes, first, last, inner), ir.DoubleType())
            builder.store(builder.fadd(builder.load(precise), part), precise)

    def search(self, e: Expr, lanes: Lanes, total: Value, start: Value, stop: Value) -> None:
        """`any` or `all`, which end with the first block that settles them."""
        builder, cell = self.builder, self.cell(start)
        with self.repeat(lambda: builder.icmp_signed("<", builder.load(cell), stop)):
            first = builder.load(cell)
            last = self.least(builder.add(first, word(SEARCH_BLOCK)), stop)
            builder.store(found := self.reduce_range(e, lanes, first, last), total)
            builder.store(builder.select(builder.icmp_unsigned("==", found, constant(e.args[2])), last, stop), cell)

    def reduce_range(self, e: Expr, lanes: Lanes | None, start: Value, stop: Value, inner: Expr | None = None) -> Value:
        """With an `inner` reduction that continues this one, the lanes run along that and are folded only once."""
        builder, identity = self.builder, constant(e.args[2])
        if lanes is None:
            total = self.cell(identity)
            super().accumulate(e, total, start, stop)
            return builder.load(total)
        totals = [self.cell(self.splat(identity, width)) for width in lanes]
        if inner is None:
            self.add_to_lanes(e, lanes, totals, start, stop)
        else:
            with self.counting(self.cell(start), stop) as position, self.scope({e.attr[0]: position}):
                count = self.value(inner.args[0])
                with builder.if_then(builder.icmp_signed(">", count, word(0))), self.scope():
                    self.hoist([inner.args[1]], {inner.attr[0]})
                    self.add_to_lanes(inner, lanes, totals, word(0), count)
        longest = builder.sub(stop, start) if inner is None else word(lanes.wide)
        with builder.if_then(builder.icmp_signed(">=", longest, word(lanes.wide))):
            wide = self.fold(e, builder.load(totals[0]), lanes.narrow)
            builder.store(self.combine(e, wide, builder.load(totals[1])), totals[1])
        return builder.extract_element(self.fold(e, builder.load(totals[1]), 1), word(0))

    def add_to_lanes(self, e: Expr, lanes: Lanes, totals: list[Value], start: Value, stop: Value) -> None:
        builder = self.builder
        for masked in self.rungs([e.args[1]], e.attr[0], start, stop, lanes):
            before = builder.load(totals[masked])
            after = self.combine(e, before, self.vector(self.value(e.args[1])))
            builder.store(builder.select(self.mask, after, before) if masked else after, totals[masked])

    def fold(self, e: Expr, vector: Value, width: int) -> Value:
        while (count := vector.type.count) > width:
            vector = self.combine(e, self.pick(vector, range(count // 2)), self.pick(vector, range(count // 2, count)))
        return vector
