"""Emits functions as scalar LLVM code. A device subclasses this to map loops onto its lanes."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from llvmlite import ir

from graphlang_runtime import program as p
from graphlang_runtime.dtypes import F16, F32
from graphlang_runtime.expr import Expr, const, walk
from graphlang_runtime.llvm.operations import WORD, Builder, Value, constant, memory_type, scalar_type
from graphlang_runtime.numerics.convert import cast_in_software

ORDERING = "seq_cst"


def word(number: int) -> Value:
    return ir.Constant(WORD, number)


def emit_module(functions: Sequence[p.Function], emitter: Callable[[Value], "Emitter"], returns: Value = WORD) -> Value:
    module = ir.Module("graphlang")
    declared = [ir.Function(module, ir.FunctionType(returns, [WORD] * len(f.parameters)), f.name) for f in functions]
    for function, target in zip(functions, declared):
        target.attributes.add("nounwind")
        emitter(target).function(function)
    return module


class Emitter:
    """Variables live in stack slots, which LLVM turns into registers. A value is reused within its statement."""

    library_prefix = ""
    converts_f16 = False

    def __init__(self, target: Value) -> None:
        self.target = target
        self.prologue = Builder(target.append_basic_block("entry"))
        self.builder = Builder(target.append_basic_block("start"))
        self.slots: dict[Expr, Value] = {}
        self.values: ChainMap[Expr, Value] = ChainMap()
        self.exits: list[Value] = []

    def function(self, function: p.Function) -> None:
        start = self.builder.block
        for parameter, value in zip(function.parameters, self.target.args):
            self.builder.store(value, self.slot(parameter))
        self.block(function.body)
        if self.target.ftype.return_type == WORD:
            self.builder.ret(word(0))
        else:
            self.builder.ret_void()
        self.prologue.branch(start)

    def slot(self, variable: Expr) -> Value:
        if variable not in self.slots:
            self.slots[variable] = self.prologue.alloca(scalar_type(variable.dtype))
        return self.slots[variable]

    def cell(self, initial: Value) -> Value:
        cell = self.prologue.alloca(initial.type)
        self.builder.store(initial, cell)
        return cell

    def block(self, block: p.Block) -> None:
        for statement in block:
            self.values = ChainMap()
            self.statement(statement)

    def statement(self, statement: p.Statement) -> None:
        builder = self.builder
        match statement:
            case p.Assign(target, value):
                builder.store(self.value(value), self.slot(target))
            case p.Store():
                self.guarded_store(statement)
            case p.If(cond, then, otherwise) if otherwise:
                with builder.if_else(self.value(cond)) as branches:
                    for branch, block in zip(branches, (then, otherwise)):
                        with branch:
                            self.block(block)
            case p.If(cond, then):
                with builder.if_then(self.value(cond)):
                    self.block(then)
            case p.While(cond, body):
                with self.repeat(lambda: self.value(cond)):
                    self.block(body)
            case p.Kernel():
                self.kernel(statement)
            case p.Attempt(body):
                self.exits.append(builder.append_basic_block("after"))
                self.block(body)
                builder.branch(self.exits[-1])
                builder.position_at_end(self.exits.pop())
            case p.Leave():
                builder.branch(self.exits[-1])
                builder.position_at_end(builder.append_basic_block("unreached"))
            case p.Return(value):
                builder.ret(self.value(value))
                builder.position_at_end(builder.append_basic_block("unreached"))
            case _:
                raise AssertionError(f"the device must lower {type(statement).__name__}")

    @contextmanager
    def scope(self, bindings: dict[Expr, Value] | None = None) -> Iterator[None]:
        """Values made inside do not dominate what follows, so they are forgotten."""
        outer = self.values
        self.values = outer.new_child(bindings)
        yield
        self.values = outer

    @contextmanager
    def repeat(self, cond: Callable[[], Value]) -> Iterator[None]:
        test, body, done = (self.builder.append_basic_block(name) for name in ("test", "body", "done"))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(cond(), body, done)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(done)

    @contextmanager
    def counting(self, cell: Value, stop: Value, step: int = 1) -> Iterator[Value]:
        """Advances `cell` while it is below `stop`."""
        builder = self.builder
        with self.repeat(lambda: builder.icmp_signed("<", builder.load(cell), stop)):
            position = builder.load(cell)
            yield position
            builder.store(builder.add(position, word(step), flags=["nsw"]), cell)

    def kernel(self, kernel: p.Kernel) -> None:
        starts = kernel.starts or [const(0)] * len(kernel.extents)
        bounds = [(self.value(start), self.value(stop)) for start, stop in zip(starts, kernel.extents)]
        if not bounds:
            return self.guarded_store(kernel.store)
        # With no point in the box, a load moved out of its loops could be out of range.
        with self.builder.if_then(reduce(self.builder.and_, [self.builder.icmp_signed("<", *pair) for pair in bounds])):
            self.nest(kernel, bounds, 0)

    def nest(self, kernel: p.Kernel, bounds: list[tuple[Value, Value]], level: int) -> None:
        store, counter, (start, stop) = kernel.store, kernel.counters[level], bounds[level]
        self.hoist([store.address, store.index, store.value, store.guard], set(kernel.counters[level:]))
        if level == len(bounds) - 1:
            return self.innermost(kernel, start, stop)
        with self.counting(self.cell(start), stop) as position, self.scope({counter: position}):
            self.nest(kernel, bounds, level + 1)

    def innermost(self, kernel: p.Kernel, start: Value, stop: Value) -> None:
        with self.counting(self.cell(start), stop) as position, self.scope({kernel.counters[-1]: position}):
            self.guarded_store(kernel.store)

    def hoist(self, roots: list[Expr], unbound: set[Expr]) -> None:
        """Computes now the parts of `roots` that do not wait for the loops over `unbound`.

        Arithmetic never traps, so it may come from anywhere. A load comes only from where it is sure to be valid.
        """

        def sure(e: Expr) -> Sequence[Expr]:
            return () if not e.free & unbound else e.args if e.op == "when" and e.attr else self.operands(e)

        def guarded(e: Expr) -> Sequence[Expr]:
            return e.args if e.op != "reduce" and e not in self.values and (e.reads_memory or e.free & unbound) else ()

        pure = [e for e in walk(roots, guarded) if not e.reads_memory]
        self.evaluate([e for e in (*walk(roots, sure), *pure) if not e.free & unbound])

    def operands(self, e: Expr) -> Sequence[Expr]:
        """What is always computed before `e`."""
        if e in self.values:
            return ()
        return e.args[:1] if e.op in ("when", "reduce") else e.args[1:] if e.op == "call" else e.args

    def evaluate(self, roots: list[Expr]) -> None:
        for e in walk(roots, self.operands):
            if e not in self.values:
                self.values[e] = self.compute(e)

    def value(self, e: Expr) -> Value:
        self.evaluate([e])
        return self.values[e]

    def compute(self, e: Expr) -> Value:
        builder = self.builder
        args = [self.values[arg] for arg in self.operands(e)]
        match e.op:
            case "const":
                return constant(e)
            case "var":
                return builder.load(self.slot(e))
            case "cast" if F16 in (e.dtype, e.args[0].dtype) and not self.converts_f16:
                return self.value(cast_in_software(e))
            case "when":
                return self.choose(e, args[0])
            case "reduce":
                return self.reduction(e, args[0])
            case "symbol":
                known = builder.module.globals.get(e.attr)
                return builder.ptrtoint(known or ir.Function(builder.module, ir.FunctionType(WORD, []), e.attr), WORD)
            case "stack":
                if e not in self.slots:
                    self.slots[e] = self.prologue.alloca(ir.ArrayType(WORD, max(e.attr, 1)))
                return builder.ptrtoint(self.slots[e], WORD)
            case "call":
                signature = ir.FunctionType(scalar_type(e.dtype), [arg.type for arg in args])
                return builder.call(builder.inttoptr(self.value(e.args[0]), signature.as_pointer()), args)
            case "atomic":
                pointer = builder.inttoptr(args[0], WORD.as_pointer())
                if e.attr == "load":
                    return builder.load_atomic(pointer, ORDERING, 8)
                if e.attr == "cmpxchg":
                    return builder.extract_value(builder.cmpxchg(pointer, *args[1:], ORDERING), 0)
                return builder.atomic_rmw(e.attr, pointer, args[1], ORDERING)
        return self.apply(e, args)

    def apply(self, e: Expr, args: list[Value]) -> Value:
        builder = self.builder
        if e.op == "load":
            pointer = builder.element_pointer(args[0], args[1], e.dtype)
            return builder.from_memory(
                builder.load(pointer, typ=memory_type(e.dtype), align=e.dtype.real.size), e.dtype
            )
        if e.op == "library":
            return builder.invoke_named(self.library_prefix + e.attr + "f" * (e.dtype is F32), args[0].type, args)
        return builder.operation(e, args)

    def widen(self, e: Expr, value: Value) -> Value:
        """`value` in the form that `e` has in this loop. A device with lanes overrides it."""
        return value

    def choose(self, e: Expr, cond: Value) -> Value:
        sides = []
        with self.builder.if_else(cond) as branches:
            for branch, side in zip(branches, e.args[1:]):
                with branch, self.scope():
                    sides.append((self.widen(e, self.value(side)), self.builder.block))
        merged = self.builder.phi(sides[0][0].type)
        for value, block in sides:
            merged.add_incoming(value, block)
        return merged

    def reduction(self, e: Expr, count: Value) -> Value:
        total = self.cell(self.widen(e, constant(e.args[2])))
        with self.builder.if_then(self.builder.icmp_signed(">", count, word(0))), self.scope():
            self.hoist([e.args[1]], {e.attr[0]})
            self.accumulate(e, total, word(0), count)
        return self.builder.load(total)

    def accumulate(self, e: Expr, total: Value, start: Value, stop: Value) -> None:
        with self.counting(self.cell(start), stop) as position, self.scope({e.attr[0]: position}):
            item = self.widen(e, self.value(e.args[1]))
            self.builder.store(self.combine(e, self.builder.load(total), item), total)

    def combine(self, e: Expr, total: Value, item: Value) -> Value:
        with self.scope({e.attr[1]: total, e.attr[2]: item}):
            return self.value(e.args[3])

    def guarded_store(self, store: p.Store) -> None:
        if store.guard.value:
            return self.store(store)
        with self.builder.if_then(self.value(store.guard)), self.scope():
            self.store(store)

    def store(self, store: p.Store) -> None:
        dtype = store.value.dtype
        value = self.builder.to_memory(self.value(store.value), dtype)
        pointer = self.builder.element_pointer(self.value(store.address), self.value(store.index), dtype)
        if store.atomic:
            self.builder.atomic_rmw("f" * (dtype.kind == "f") + store.atomic, pointer, value, "monotonic")
        else:
            self.builder.store(value, pointer, align=dtype.real.size)
