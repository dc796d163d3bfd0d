"""Runs one loop of a kernel in SIMD lanes.

Inside that loop a value is a scalar (the same in every lane), a Ramp, or a vector. Only the kind of a load's index
decides between one scalar load, one contiguous load and a gather. Lanes that are off under `mask` touch no memory.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

from llvmlite import ir

from graphlang_runtime import program as p
from graphlang_runtime.cpu.native import CACHE_LINE
from graphlang_runtime.cpu.schedule import SHORT_LOOP, Lanes, borders, choose_lanes, continued
from graphlang_runtime.dtypes import BOOL, F32, I64, U64, DType
from graphlang_runtime.expr import Expr, const, select, substitute, walk
from graphlang_runtime.llvm.emitter import Emitter, word
from graphlang_runtime.llvm.operations import BIT, INT, POINTER, WORD, Value, constant, filled, memory_type, scalar_type
from graphlang_runtime.loops import accesses, is_near, strides

SUM_BLOCK = 4096  # an f32 sum is carried in f64 between blocks of this many items, so its error does not grow
SEARCH_BLOCK = 2048


class Ramp(NamedTuple):
    """The i64 `first + lane * stride`, for a constant stride."""

    first: Value
    stride: int


def is_scalar(value: Value) -> bool:
    return not isinstance(value, Ramp) and not isinstance(value.type, ir.VectorType)


def series(element: Value, numbers: range | list[int]) -> Value:
    return ir.Constant(ir.VectorType(element, len(numbers)), list(numbers))


class SimdEmitter(Emitter):
    def __init__(self, target: Value, vector_bits: int, converts_f16: bool = False) -> None:
        super().__init__(target)
        self.vector_bits, self.converts_f16 = vector_bits, converts_f16
        self.lane: Expr | None = None
        self.width = 1
        self.in_kernel = False  # what host code reduces is short, and not worth compiling for lanes
        self.mask: Value = None  # None while every lane is on

    @contextmanager
    def lanes(self, lane: Expr | None, width: int, mask: Value) -> Iterator[None]:
        outer = self.lane, self.width, self.mask
        self.lane, self.width, self.mask = lane, width, mask
        yield
        self.lane, self.width, self.mask = outer

    @contextmanager
    def rung(self, counter: Expr, cell: Value, stop: Value, width: int, masked: bool) -> Iterator[None]:
        """A loop of `width` points at a time: to `stop` if masked, and otherwise while a whole step fits."""
        builder = self.builder
        with self.counting(cell, stop if masked else builder.sub(stop, word(width - 1)), width) as position:
            mask = self.first_lanes(builder.sub(stop, position), width) if masked else None
            with self.lanes(counter, width, mask), self.scope({counter: Ramp(position, 1)}):
                yield

    def first_lanes(self, count: Value, width: int) -> Value:
        limited = self.builder.trunc(self.least(count, word(width)), INT)
        return self.builder.icmp_signed("<", series(INT, range(width)), self.splat(limited, width))

    def splat(self, scalar: Value, width: int) -> Value:
        if isinstance(scalar, ir.Constant):
            return filled(ir.VectorType(scalar.type, width), scalar)
        single = self.builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, word(0))
        return self.builder.shuffle_vector(single, single, ir.Constant(ir.VectorType(INT, width), None))

    def pick(self, vector: Value, lanes: range | list[int]) -> Value:
        """Lanes past the end are zero."""
        return self.builder.shuffle_vector(vector, ir.Constant(vector.type, None), series(INT, lanes))

    def vector(self, value: Value, width: int | None = None) -> Value:
        width = width or self.width
        if isinstance(value, Ramp):
            steps = [(lane * value.stride + 2**63) % 2**64 - 2**63 for lane in range(width)]
            return self.builder.add(self.splat(value.first, width), series(WORD, steps))
        return self.splat(value, width) if is_scalar(value) else value

    def widen(self, e: Expr, value: Value) -> Value:
        return self.vector(value) if self.lane in e.free else value

    def any_lane(self, mask: Value) -> Value:
        return self.builder.intrinsic("vector.reduce.or", [mask.type], BIT, [mask])

    def narrowed(self, cond: Value) -> Value:
        return cond if self.mask is None else self.builder.and_(self.mask, cond)

    def kernel(self, kernel: p.Kernel) -> None:
        if kernel.in_registers:
            return self.tile(kernel)
        self.in_kernel = True
        super().kernel(kernel)
        self.in_kernel = False

    def tile(self, kernel: p.Kernel) -> None:
        """Each row is one long vector. The rows share the loop of a sum of products, or are a transposed load."""
        (i, j), (height, width), store = kernel.counters, (extent.value for extent in kernel.extents), kernel.store
        shared = next((e for e in walk([store.value]) if e.op == "reduce"), store.value)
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
        if lanes is None or steps != [count, 1]:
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
                parts = [self.vector(self.value(variant)) for variant in variants]
                while len(parts) > 1:
                    pairs = zip(parts[::2], [*parts[1::2], parts[-1]])
                    parts = [
                        self.builder.shuffle_vector(*pair, series(INT, range(2 * parts[0].type.count)))
                        for pair in pairs
                    ]
                mask = self.mask and self.pick(self.mask, [k // count for k in range(count * width)])
                known = {store.value: self.pick(parts[0], order), store.index: Ramp(self.value(first).first, 1)}
                with self.lanes(outer, count * width, mask), self.scope(known):
                    self.store(store, None if masked else streams)

    def least(self, a: Value, b: Value) -> Value:
        return self.builder.intrinsic("smin", [WORD], WORD, [a, b])

    @contextmanager
    def segments(
        self, roots: list[Expr], counter: Expr, cell: Value, stop: Value, limit: Expr | None = None
    ) -> Iterator[Value]:
        """Cuts a loop where a comparison on its counter flips, so that it is one scalar for each piece, and after at
        most `limit` points. Gives the end of the piece."""
        builder, flips = self.builder, borders(roots, counter)
        if not flips and limit is None:
            yield stop
            return
        last_steps = [] if limit is None else [(limit - 1).to(U64)]
        for cond, (side, direction) in flips.items():
            moving, fixed = cond.args[side], cond.args[1 - side]
            if direction < 0:  # inverting the bits reverses the order
                moving, fixed, side = ~moving, ~fixed, 1 - side
            past = (cond.op == "le") == (side == 0)
            last_steps += [(fixed - moving - (not past)).to(U64), (I64.limits[1] - moving).to(U64)]
        with self.repeat(lambda: builder.icmp_signed("<", builder.load(cell), stop)):
            first = builder.load(cell)
            with self.scope({counter: first}):
                known, further = {cond: self.value(cond) for cond in flips}, self.value(reduce(Expr.min, last_steps))
            left = builder.sub(builder.sub(stop, first), word(1))
            end = builder.add(builder.add(first, word(1)), builder.intrinsic("umin", [WORD], WORD, [further, left]))
            with self.scope(known):
                yield end
            builder.store(end, cell)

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
        cell, size, register = self.cell(start), store.value.dtype.size, self.vector_bits // 8
        streams = head = None
        if kernel.streams is not None and size * lanes.narrow >= register:  # such stores must be aligned
            streams = self.value(kernel.streams)
            head = select(kernel.streams, (-(store.address + store.index * size) & register - 1) / size, 0)
        with self.segments(accesses(store), counter, cell, stop, head) as end:
            with self.rung(counter, cell, end, lanes.wide, masked=False):
                if streams is None:
                    self.guarded_store(store)
                else:
                    self.store(store, streams)
            with self.rung(counter, cell, end, lanes.narrow, masked=True):
                self.guarded_store(store)

    def apply(self, e: Expr, args: list[Value]) -> Value:
        builder = self.builder
        if e.op == "prefetch":
            return self.prefetch(*args)
        if all(map(is_scalar, args)):
            return super().apply(e, args)
        if e.op == "load":
            return builder.from_memory(self.read(args[0], args[1], e.dtype), e.dtype)
        if e.dtype is I64 and e.op in ("add", "sub", "mul") and all(isinstance(a, Ramp) or is_scalar(a) for a in args):
            a, b = (arg if isinstance(arg, Ramp) else Ramp(arg, 0) for arg in args)
            if e.op != "mul":
                stride = a.stride + b.stride if e.op == "add" else a.stride - b.stride
                return Ramp(builder.operation(e, [a.first, b.first]), stride)
            if e.args[1].op == "const":
                return Ramp(builder.mul(a.first, b.first), a.stride * e.args[1].value)
        width = next((a.type.count for a in args if not isinstance(a, Ramp) and not is_scalar(a)), self.width)
        vectors = [self.vector(arg, width) for arg in args]
        if e.op != "library":
            return builder.operation(e, vectors)
        result = ir.Constant(vectors[0].type, None)
        for lane in map(word, range(width)):
            one = super().apply(e, [builder.extract_element(vector, lane) for vector in vectors])
            result = builder.insert_element(result, one, lane)
        return result

    def prefetch(self, value: Value, address: Value, wanted: Value) -> Value:
        first, reach = (address.first, address.stride * self.width) if isinstance(address, Ramp) else (address, 1)
        if is_scalar(first) and reach > 0:
            with self.builder.if_then(wanted):
                for offset in sorted({*range(0, reach, CACHE_LINE), reach - 1}):  # it may straddle one more line
                    self.builder.prefetch(self.builder.add(first, word(offset)))
        return value

    def all_lanes(self) -> Value:
        return filled(ir.VectorType(BIT, self.width), 1) if self.mask is None else self.mask

    def pointers(self, address: Value, index: Value, dtype: DType) -> Value:
        offsets = self.builder.mul(self.vector(index), self.vector(word(dtype.size)))
        return self.builder.inttoptr(
            self.builder.add(self.vector(address), offsets), ir.VectorType(POINTER, self.width)
        )

    def read(self, address: Value, index: Value, dtype: DType) -> Value:
        builder, align = self.builder, ir.Constant(INT, dtype.real.size)
        if not (isinstance(index, Ramp) and is_near(index.stride)):
            result, pointers = ir.VectorType(memory_type(dtype), self.width), self.pointers(address, index, dtype)
            args = [pointers, align, self.all_lanes(), ir.Constant(result, None)]
            return builder.intrinsic("masked.gather", [result, pointers.type], result, args)
        span = abs(index.stride) * self.width
        lowest = 0 if index.stride > 0 else 1 - span
        places = [lane * index.stride - lowest for lane in range(self.width)]
        pointer = builder.element_pointer(address, builder.add(index.first, word(lowest)), dtype)
        block = ir.VectorType(memory_type(dtype), span)
        if self.mask is None and span == self.width:
            loaded = builder.load(pointer, typ=block, align=dtype.real.size)
        else:
            mask = self.all_lanes()
            if index.stride != 1:
                mask = self.pick(mask, [places.index(k) if k in places else self.width for k in range(span)])
            loaded = builder.intrinsic(
                "masked.load", [block, POINTER], block, [pointer, align, mask, ir.Constant(block, None)]
            )
        return loaded if index.stride == 1 else self.pick(loaded, places)

    def guarded_store(self, store: p.Store) -> None:
        if is_scalar(self.value(store.guard)):
            return super().guarded_store(store)
        mask = self.narrowed(self.value(store.guard))
        with self.builder.if_then(self.any_lane(mask)), self.lanes(self.lane, self.width, mask), self.scope():
            self.store(store)

    def store(self, store: p.Store, streams: Value = None) -> None:
        if self.lane is None:
            return super().store(store)
        builder, dtype = self.builder, store.value.dtype
        value = builder.to_memory(self.vector(self.value(store.value)), dtype)
        address, index, align = self.value(store.address), self.value(store.index), ir.Constant(INT, dtype.real.size)
        if isinstance(index, Ramp) and index.stride == 1:
            name, target = "masked.store", builder.element_pointer(address, index.first, dtype)
            if streams is not None:
                with builder.if_else(streams) as (past_cache, usual):
                    with past_cache:
                        hint = builder.module.add_metadata([ir.Constant(INT, 1)])
                        builder.store(value, target, align=self.vector_bits // 8).set_metadata("nontemporal", hint)
                    with usual:
                        builder.store(value, target, align=dtype.real.size)
                return
            if self.mask is None:
                builder.store(value, target, align=dtype.real.size)
                return
        else:
            name, target = "masked.scatter", self.pointers(address, index, dtype)
        builder.intrinsic(name, [value.type, target.type], ir.VoidType(), [value, target, align, self.all_lanes()])

    def choose(self, e: Expr, cond: Value) -> Value:
        if is_scalar(cond):
            return super().choose(e, cond)
        builder, sides = self.builder, []
        for side, wanted in zip(e.args[1:], (cond, builder.not_(cond))):
            if side in self.values or not side.args:
                sides.append(self.vector(self.value(side)))
                continue
            mask, cell = (
                self.narrowed(wanted),
                self.cell(ir.Constant(ir.VectorType(scalar_type(e.dtype), self.width), None)),
            )
            with builder.if_then(self.any_lane(mask)), self.lanes(self.lane, self.width, mask), self.scope():
                builder.store(self.vector(self.value(side)), cell)
            sides.append(builder.load(cell))
        return builder.select(cond, *sides)

    def accumulate(self, e: Expr, total: Value, start: Value, stop: Value) -> None:
        if self.lane in e.free:
            return super().accumulate(e, total, start, stop)
        builder = self.builder
        lanes, inner = self.reduction_lanes(e), None
        if lanes is None and (inner := continued(e)):
            lanes = self.reduction_lanes(inner)
            inner = inner if lanes else None
        with self.lanes(None, 1, None):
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
        return choose_lanes([e.args[1]], e.attr[0], e.args[0], self.vector_bits, True) if self.in_kernel else None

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
        both = self.combine(e, self.fold(e, builder.load(totals[0]), lanes.narrow), builder.load(totals[1]))
        return builder.extract_element(self.fold(e, both, 1), word(0))

    def add_to_lanes(self, e: Expr, lanes: Lanes, totals: list[Value], start: Value, stop: Value) -> None:
        builder, cell = self.builder, self.cell(start)
        with self.segments([e.args[1]], e.attr[0], cell, stop) as end:
            for width, total, masked in zip(lanes, totals, (False, True)):
                with self.rung(e.attr[0], cell, end, width, masked):
                    before = builder.load(total)
                    after = self.combine(e, before, self.vector(self.value(e.args[1])))
                    builder.store(builder.select(self.mask, after, before) if masked else after, total)

    def fold(self, e: Expr, vector: Value, width: int) -> Value:
        while (count := vector.type.count) > width:
            vector = self.combine(e, self.pick(vector, range(count // 2)), self.pick(vector, range(count // 2, count)))
        return vector
