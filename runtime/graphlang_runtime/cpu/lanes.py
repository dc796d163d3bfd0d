"""Runs one loop of a kernel in SIMD lanes.

Inside that loop a value is a scalar (the same in every lane), a Ramp, or a vector. Only the kind of a load's index
decides between one scalar load, one contiguous load and a gather. Lanes that are off under `mask` touch no memory.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from llvmlite import ir

from graphlang_runtime import program as p
from graphlang_runtime.cpu.native import CACHE_LINE
from graphlang_runtime.cpu.schedule import SHORT_LOOP
from graphlang_runtime.dtypes import I64, DType
from graphlang_runtime.expr import Expr
from graphlang_runtime.llvm.emitter import Emitter, word
from graphlang_runtime.llvm.operations import BIT, INT, POINTER, WORD, Value, filled, memory_type, scalar_type
from graphlang_runtime.loops import is_near, strides

CHEAP_BODY = 8  # operations


class Ramp(NamedTuple):
    """The i64 `first + lane * stride`, for a constant stride."""

    first: Value
    stride: int


def is_scalar(value: Value) -> bool:
    return not isinstance(value, Ramp) and not isinstance(value.type, ir.VectorType)


def series(element: Value, numbers: range | list[int]) -> Value:
    return ir.Constant(ir.VectorType(element, len(numbers)), list(numbers))


class LaneEmitter(Emitter):
    def __init__(self, target: Value, vector_bits: int, converts_f16: bool = False) -> None:
        super().__init__(target)
        self.vector_bits, self.converts_f16 = vector_bits, converts_f16
        self.lane: Expr | None = None
        self.width = 1
        self.current: p.Kernel | None = None  # what host code reduces is short, and not worth compiling for lanes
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

    @contextmanager
    def unless_few(
        self, roots: list[Expr], counter: Expr, extent: Expr, start: Value, stop: Value, plain: Callable[[], None]
    ) -> Iterator[None]:
        """A cheap loop that runs for each of many rows is left to `plain`, with no lanes, where it is very short."""
        rows = set(self.current.counters if self.current else ()) - {counter}
        body = [e for e, stride in strides(roots, counter).items() if stride == "irregular"]
        is_cheap = len(body) <= CHEAP_BODY and not any(e.op in ("reduce", "when") for e in body)
        if not rows or extent.op == "const" or extent.free & rows or not is_cheap:
            yield
            return
        is_few = self.builder.icmp_signed("<=", self.builder.sub(stop, start), word(SHORT_LOOP))
        with self.builder.if_else(is_few) as (few, many):
            with few, self.scope():
                plain()
            with many, self.scope():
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

    def joined(self, parts: list[Value]) -> Value:
        """End to end, and then whatever makes their number a power of two."""
        while len(parts) > 1:
            pairs, both = zip(parts[::2], [*parts[1::2], parts[-1]]), series(INT, range(2 * parts[0].type.count))
            parts = [self.builder.shuffle_vector(*pair, both) for pair in pairs]
        return parts[0]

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

    def least(self, a: Value, b: Value) -> Value:
        return self.builder.intrinsic("smin", [WORD], WORD, [a, b])

    def apply(self, e: Expr, args: list[Value]) -> Value:
        builder = self.builder
        if e.op == "prefetch":
            # The end of a row is worth asking for only if it was looked up.
            return self.prefetch(*args) if self.mask is None or e.reads_memory else args[0]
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
                    self.builder.prefetch(self.builder.inttoptr(self.builder.add(first, word(offset)), POINTER), 2)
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
        width, reach = self.width, abs(index.stride) * (self.width - 1)
        lowest = 0 if index.stride > 0 else -reach
        places = [lane * index.stride - lowest for lane in range(width)]

        def pointer(offset: int) -> Value:
            return builder.element_pointer(address, builder.add(index.first, word(lowest + offset)), dtype)

        if self.mask is None:  # whole vectors, of which the last is moved back to end with the last lane's element
            last, block = reach + 1 - width, ir.VectorType(memory_type(dtype), width)
            offsets = [*range(0, last, width), last]
            loaded = self.joined([builder.load(pointer(k), typ=block, align=dtype.real.size) for k in offsets])
            places = [k if k < last else k - last + width * (len(offsets) - 1) for k in places]
        else:
            block, mask = ir.VectorType(memory_type(dtype), abs(index.stride) * width), self.mask
            if index.stride != 1:
                mask = self.pick(mask, [places.index(k) if k in places else width for k in range(block.count)])
            args = [pointer(0), align, mask, ir.Constant(block, None)]
            builder.prefetch(args[0], 1)  # a processor may not learn from masked loads what to fetch next
            loaded = builder.intrinsic("masked.load", [block, POINTER], block, args)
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
