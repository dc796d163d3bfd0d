"""Runs scheduled kernels on the threads of a GPU: `x` of a thread's index is its lane, and the rest is its team."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from graphlang_runtime import program as p
from graphlang_runtime.cuda.placement import SLOT, DeviceFunction
from graphlang_runtime.cuda.schedule import TEAM, WARP
from graphlang_runtime.expr import Expr, walk
from graphlang_runtime.llvm.emitter import Emitter, word
from graphlang_runtime.llvm.operations import BYTE, INT, WORD, Value, constant

GLOBAL, SHARED = 1, 3  # address spaces
UNROLL = 4  # loads in flight for each thread, which bandwidth needs
UNROLLED_BODY = 80  # operations


class ThreadEmitter(Emitter):
    library_prefix = "__nv_"

    def __init__(self, target: Value) -> None:
        super().__init__(target)
        target.calling_convention = "ptx_kernel"
        self.builder.memory = ir.PointerType(addrspace=GLOBAL)
        self.one_block = False
        self.together = True  # all lanes of the team are at this point, so they can exchange values

    def function(self, function: p.Function) -> None:
        assert isinstance(function, DeviceFunction)
        self.one_block = function.one_block
        super().function(function)

    def register(self, name: str) -> Value:
        return self.builder.zext(self.builder.intrinsic(f"nvvm.read.ptx.sreg.{name}", [], INT, []), WORD)

    def barrier(self) -> None:
        self.builder.intrinsic("nvvm.barrier.cta.sync.aligned.all", [], ir.VoidType(), [ir.Constant(INT, 0)])

    @contextmanager
    def lane_by_lane(self, lane: Expr) -> Iterator[None]:
        together, self.together = self.together, False
        with self.scope({lane: self.register("tid.x")}):
            yield
        self.together = together

    def statement(self, statement: p.Statement) -> None:
        """On one block, each thread computes the scalars for itself, so nobody may write until all have read."""
        if not self.one_block or not isinstance(statement, p.Kernel | p.Store):
            return super().statement(statement)
        self.barrier()
        if isinstance(statement, p.Kernel):
            self.kernel(statement)
            self.barrier()
        else:
            with self.builder.if_then(self.builder.icmp_unsigned("==", self.register("tid.x"), word(0))):
                self.store(statement)

    def kernel(self, kernel: p.Kernel) -> None:
        builder, store, (task, lane, step) = self.builder, kernel.store, kernel.counters
        tasks, steps = self.value(kernel.extents[0]), self.value(kernel.extents[2])
        rows = self.register("ntid.y")
        cell = self.cell(builder.add(builder.mul(self.register("ctaid.x"), rows), self.register("tid.y")))
        with self.repeat(lambda: builder.icmp_signed("<", builder.load(cell), tasks)):
            with self.scope({task: builder.load(cell)}):
                self.hoist([store.address, store.index, store.value, store.guard], {lane, step})
                with self.lane_by_lane(lane):
                    self.steps(store, step, steps)
            builder.store(builder.add(builder.load(cell), builder.mul(self.register("nctaid.x"), rows)), cell)

    def steps(self, store: p.Store, step: Expr, steps: Value) -> None:
        builder, cell = self.builder, self.cell(word(0))
        body = [e for e in walk([store.value]) if step in e.free]
        if store.guard.op == "lt" and len(body) <= UNROLLED_BODY and not any(e.op == "reduce" for e in body):

            def all_inside() -> Value:
                last = builder.add(builder.load(cell), word(UNROLL - 1))
                with self.scope({step: last}):
                    return builder.and_(builder.icmp_signed("<", last, steps), self.value(store.guard))

            with self.repeat(all_inside):
                first, results = builder.load(cell), []
                for k in range(UNROLL):  # all loads come first, since LLVM cannot know that the stores miss them
                    with self.scope({step: builder.add(first, word(k))}):
                        results.append({e: self.value(e) for e in (store.index, store.value)})
                for known in results:
                    with self.scope(known):
                        self.store(store)
                builder.store(builder.add(first, word(UNROLL)), cell)
        with self.counting(cell, steps) as position, self.scope({step: position}):
            self.guarded_store(store)

    def reduction(self, e: Expr, count: Value) -> Value:
        if e.args[0] is not TEAM or not self.together:
            return super().reduction(e, count)
        builder, lane = self.builder, e.attr[0]
        item, own = e.args[1], {lane}
        while item.op == "cast" or (item.op == "reduce" and lane in item.args[0].free):  # the lane's own loops
            own.update(item.attr[:1] if item.op == "reduce" else ())
            item = item.args[item.op == "reduce"]
        with self.scope():
            self.hoist([item], own)
            with self.lane_by_lane(lane):
                total = self.cell(self.value(e.args[1]))
        with builder.if_then(builder.icmp_signed(">", count, word(1))):
            builder.store(self.across_warp(e, builder.load(total)), total)
            with builder.if_then(builder.icmp_signed(">", count, word(WARP))):
                builder.store(self.across_warp(e, self.from_each_warp(e, builder.load(total), count)), total)
        return builder.load(total)

    def across_warp(self, e: Expr, value: Value) -> Value:
        for distance in (16, 8, 4, 2, 1):
            value = self.combine(e, value, self.shuffle("bfly", value, distance))
        return self.shuffle("idx", value, 0)  # a tie of zeros could leave the lanes with different signs

    def shuffle(self, mode: str, value: Value, operand: int) -> Value:
        builder, type_ = self.builder, value.type
        bits = 32 if isinstance(type_, ir.FloatType) else 64 if isinstance(type_, ir.DoubleType) else type_.width
        exact, padded = ir.IntType(bits), ir.IntType(max(bits, 32))
        pieces = builder.bitcast(
            builder.zext(builder.bitcast(value, exact), padded), ir.VectorType(INT, padded.width // 32)
        )
        for k in map(word, range(pieces.type.count)):
            args = [
                ir.Constant(INT, -1),
                builder.extract_element(pieces, k),
                ir.Constant(INT, operand),
                ir.Constant(INT, WARP - 1),
            ]
            pieces = builder.insert_element(pieces, builder.intrinsic(f"nvvm.shfl.sync.{mode}.i32", [], INT, args), k)
        return builder.bitcast(builder.trunc(builder.bitcast(pieces, padded), exact), type_)

    def from_each_warp(self, e: Expr, value: Value, team: Value) -> Value:
        """Lane k of every warp gets the value of warp k. A team of several warps is a whole block."""
        builder, module = self.builder, self.builder.module
        if "exchange" not in module.globals:
            space = ir.GlobalVariable(module, ir.ArrayType(BYTE, SLOT * WARP), "exchange", SHARED)
            space.linkage, space.align, space.initializer = (
                "internal",
                SLOT,
                ir.Constant(space.value_type, ir.Undefined),
            )
            space.type = ir.PointerType(addrspace=SHARED)
        stored = builder.to_memory(value, e.dtype)

        def place(index: Value) -> Value:
            return builder.gep(module.globals["exchange"], [builder.mul(index, word(SLOT))], source_etype=BYTE)

        thread = self.register("tid.x")
        lane = builder.urem(thread, word(WARP))
        with builder.if_then(builder.icmp_unsigned("==", lane, word(0))):
            builder.store(stored, place(builder.udiv(thread, word(WARP))))
        self.barrier()
        other = builder.from_memory(builder.load(place(lane), typ=stored.type), e.dtype)
        self.barrier()
        return builder.select(
            builder.icmp_unsigned("<", builder.mul(lane, word(WARP)), team), other, constant(e.args[2])
        )
