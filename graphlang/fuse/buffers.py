"""Turns lazy tensors into kernels, and decides which buffers may be overwritten."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from graphlang.dims import ZERO, Cond, Dim, product
from graphlang.errors import Failure, verbatim
from graphlang.fuse.merging import merge
from graphlang.fuse.sites import Index, Nest, Site, SplitFirst, StoreFirst
from graphlang.fuse.tensors import Scope, Tensor
from graphlang.ir.node import OUT_OF_MEMORY, Node
from graphlang.ops.movement import copy, flatten, reshape, transpose
from graphlang_runtime import program as p
from graphlang_runtime.expr import Expr, load, loads_from, reductions, substitute, var, walk
from graphlang_runtime.loops import always_computed
from graphlang_runtime.products import find_product

T = TypeVar("T")


class Work(NamedTuple):
    """A statement of the Program that has loops: a Kernel, a Step, or the Assign of a reduction to one value.

    `nodes` are those that it computes. A node may be in several, and a map loop appears as its result and its body.
    """

    statement: p.Statement
    nodes: list[Node]


class Buffers:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.failures = [Failure(f"{OUT_OF_MEMORY} a table of {{}} items", None)]  # p.OUT_OF_MEMORY
        self.homes: dict[Expr, Scope] = {}  # for each buffer that the program may write, where it was made
        self.work: list[Work] = []
        self.last_fused: list[Node] = []  # what went into the latest expression

    def record(self, statement: p.Statement, *own: Node) -> None:
        """Notes that `statement` computes the latest expression, on behalf of the nodes `own`."""
        self.work.append(Work(statement, list(dict.fromkeys([*own, *self.last_fused]))))

    def failure(self, failure: Failure) -> int:
        self.failures.append(failure)
        return len(self.failures) - 1

    def fused(
        self,
        scope: Scope,
        build: Callable[[Site], T],
        result: Tensor | None = None,
        on_trial: bool = False,
        may_split: bool = False,
    ) -> T:
        """Runs `build`, storing first whatever is better not fused into it."""
        splits: dict[Dim, Dim] = {}
        while True:
            nest = Nest(scope, result)
            nest.on_trial, nest.splits = on_trial, splits if may_split else None
            try:
                built = build(nest.root)
                self.last_fused = [tensor.node for tensor in nest.copies]
                return built
            except SplitFirst as split:
                splits[split.extent] = split.inner
            except StoreFirst as request:
                if request.tensor is result:
                    raise
                if request.product:
                    self.kernel(request.tensor, request.tensor.scope)  # this may store a part of it instead
                if not request.product or (request.product.is_lazy and request.product in request.tensor.closure()):
                    self.store(request.tensor)

    def size(self, value: Dim | Cond, scope: Scope | None = None) -> Expr:
        return Nest(scope or self.scope).root.expr(value)

    def array(self, tensor: Tensor, buffer: Expr) -> p.Array:
        return p.Array(buffer, tensor.dtype, tuple(self.size(extent, tensor.scope) for extent in tensor.dims))

    def view(self, tensor: Tensor) -> p.View:
        """The tensor in memory. A slice or a transposition of what is there already is not copied."""

        def build(root: Site) -> p.View | None:
            site, index, loops = root.loops(tensor.dims, "parallel")
            element, counters = site.read(tensor, index), {symbol for symbol, _ in loops}
            position = root.nest.polynomials.get(element.args[1]) if element.op == "load" else None
            if position is None or position.symbols & set(root.nest.data.values()):
                return None
            strides = [position.split(i)[0] for i in index]
            offset = position - sum((stride * i for stride, i in zip(strides, index)), ZERO)
            if any(size.symbols & counters for size in (offset, *strides)):
                return None
            return p.View(self.array(tensor, element.args[0]), root.expr(offset), tuple(map(root.expr, strides)))

        self.store_source(tensor, 1)
        direct = self.fused(self.scope, build, tensor) if tensor.is_lazy and not tensor.cost else None
        if direct is None:
            strides = [self.size(product(tensor.dims[axis + 1 :])) for axis in range(len(tensor.dims))]
            return p.View(self.array(tensor, self.store(tensor)), self.size(ZERO), tuple(strides))
        return direct

    def store_source(self, tensor: Tensor, least_cost: int) -> None:
        """Stores what the tensor only rearranges, if that costs so much. It is best computed in its own order."""
        while tensor.is_lazy and tensor.node.op in (reshape, transpose, copy):
            tensor = tensor.inputs[0]
        if tensor.cost >= least_cost:
            self.store(tensor)

    def allocate(self, tensor: Tensor, buffer: Expr, scope: Scope) -> None:
        sizes = ", ".join(["{}"] * len(tensor.dims))
        failure = self.failure(Failure(f"{verbatim(OUT_OF_MEMORY)} {tensor.dtype}[{sizes}]", tensor.node.span))
        scope.block.append(p.Allocate(self.array(tensor, buffer), failure))
        self.homes[buffer] = scope

    def kernel(
        self,
        tensor: Tensor,
        scope: Scope,
        place: Callable[[Site, Index], Dim] | None = None,
        on_trial: bool = False,
        sums_along: int | None = None,
    ) -> p.Kernel:
        """Writes each element at `place`, or in row-major order. The caller fills in the address."""
        if place is None and sums_along is None and tensor.is_lazy and tensor.node.op in (reshape, copy):
            # The order of the elements is the same, and the shape with more axes needs no division.
            tensor = max(tensor.inputs[0], tensor, key=lambda t: t.axes)

        def build(root: Site) -> p.Kernel:
            site, index, loops = root.loops(tensor.dims, "parallel")
            value = site.read(tensor, index)
            position = site.expr(place(site, index) if place else flatten(index, tensor.dims))
            along = None if sums_along is None or index[sums_along] == 0 else site.expr(index[sums_along])
            loops, (position, value) = merge(root, loops, [position, value], along)
            lines = sorted({t.node.span.line for t in (*root.nest.copies, tensor) if t.node.span})
            counters, extents = (root.nest.symbols[s] for s, _ in loops), (root.expr(extent) for _, extent in loops)
            store = p.Store(NOWHERE, position, value)
            kernel = p.Kernel(tuple(counters), tuple(extents), store, tuple(f"line {n}" for n in lines), along)
            if root.nest.product and not find_product(kernel):
                raise root.nest.store_product(root.nest.product)
            return kernel

        return self.fused(scope, build, tensor, on_trial, may_split=sums_along is None)

    def tabulate(self, kernel: p.Kernel, scope: Scope) -> Expr:
        """The kernel's value, reading from tables the indices that it would work out anew for every row."""
        if len(kernel.counters) < 2:
            return kernel.store.value
        *rows, column = kernel.counters

        def is_repeated(e: Expr) -> bool:
            return e.reads_memory and e.op != "load" and column in e.free and not e.free.intersection(rows)

        always = always_computed([kernel.store.value])
        indices = [e.args[1] for e in always if e.op == "load" and e.free.intersection(rows)]
        terms = walk(indices, lambda e: e.args if e.op in ("add", "sub") and not is_repeated(e) else ())
        tables = {}
        for term in filter(is_repeated, terms):
            length = math.prod((extent.min(1).max(0) for extent in kernel.extents[:-1]), start=kernel.extents[-1])
            table = p.Array(var("table"), term.dtype, (length.max(0),))
            scope.block.append(p.Allocate(table, p.OUT_OF_MEMORY))
            scope.block.append(p.Kernel((column,), (length,), p.Store(table.buffer, column, term), kernel.origins))
            self.record(scope.block[-1])
            self.homes[table.buffer] = scope
            tables[term] = load(term.dtype, table.buffer, column)
        return substitute([kernel.store.value], tables)[0]

    def emit(self, kernel: p.Kernel, buffer: Expr, scope: Scope, node: Node) -> None:
        store = replace(kernel.store, address=buffer, value=self.tabulate(kernel, scope))
        value, old = store.value, load(store.value.dtype, buffer, store.index)
        if value.op == "when" and old in value.args[1:]:  # what stays as it is need not be read or written
            cond, then, otherwise = value.args
            store = (
                replace(store, value=otherwise, guard=~cond) if then is old else replace(store, value=then, guard=cond)
            )
        if store.value is not old and all(extent.value is None or extent.value > 0 for extent in kernel.extents):
            scope.block.append(replace(kernel, store=store))
            self.record(scope.block[-1], node)

    def write(self, tensor: Tensor, scope: Scope, needed: Sequence[Tensor] | None = None) -> Expr:
        """A buffer of its own with the tensor in it. Given what is still `needed`, it may be one that is done with."""
        kernel = self.kernel(tensor, scope)
        spare = (t.buffer for t in tensor.closure() if needed is not None and self.can_reuse(t, tensor, kernel, needed))
        if not (buffer := next(spare, None)):
            buffer = var(tensor.node.name or "buffer")
            self.allocate(tensor, buffer, scope)
        self.emit(kernel, buffer, scope, tensor.node)
        return buffer

    def can_reuse(self, source: Tensor, tensor: Tensor, kernel: p.Kernel, needed: Sequence[Tensor]) -> bool:
        if source is tensor or source.buffer is None or not self.is_writable(source.buffer):
            return False
        fits = source.dtype is tensor.dtype and product(source.dims) == product(tensor.dims)
        readers = (other for other in self.live(needed) if other is not tensor and other.reads(source.buffer, [tensor]))
        return fits and _reads_in_step(kernel, source.buffer) and not any(readers)

    def store(self, tensor: Tensor, needed: Sequence[Tensor] | None = None) -> Expr:
        """Puts a tensor in memory where it was defined, which may be outside the loop being written."""
        if tensor.buffer is None:
            tensor.buffer = self.write(tensor, tensor.scope, needed if tensor.scope is self.scope else None)
        return tensor.buffer

    def scopes(self) -> Iterator[Scope]:
        """Those that run once for each run of the current one's statements: out to the nearest loop."""
        scope: Scope | None = self.scope
        while scope:
            yield scope
            scope = None if scope.is_loop else scope.parent

    def is_writable(self, buffer: Expr) -> bool:
        return self.homes.get(buffer) in list(self.scopes())

    def live(self, needed: Sequence[Tensor]) -> list[Tensor]:
        return [*needed, *(tensor for scope in self.scopes() for tensor in scope.pending.values())]

    def own(self, tensor: Tensor, needed: Sequence[Tensor], exempt: Tensor | None = None) -> Expr:
        """A buffer with the tensor in it that nothing live reads, apart from `exempt`. It is a copy only if need be."""
        others = [*needed, *([exempt] if exempt else [])]
        if tensor.is_lazy and tensor.scope is self.scope and tensor not in self.live(needed):
            self.store(tensor, others)
        buffer = tensor.buffer
        if buffer and self.is_writable(buffer) and all(other.buffer is not buffer for other in self.live(needed)):
            for other in self.live(needed):
                if other.is_lazy and other.reads(buffer):
                    self.store(other)
            return buffer
        # The tensor stays as it is, so whatever still reads through it needs its sources unchanged.
        still_read = any(tensor in other.closure() for other in self.live(others))
        return self.write(tensor, self.scope, None if still_read else others)

    def update(
        self, node: Node, x: Tensor, update: Tensor, place: Callable[[Site, Index], Dim], needed: Sequence[Tensor]
    ) -> Expr:
        """The buffer of `node`, which is x with `update` written over it."""
        buffer = self.own(x, needed, update)
        kernel = self.kernel(update, self.scope, place)
        if kernel.counters and not _reads_in_step(kernel, buffer):
            update = replace(update, buffer=self.write(update, self.scope))
            kernel = self.kernel(update, self.scope, place)
        self.emit(kernel.storing(length=self.size(product(x.dims))), buffer, self.scope, node)
        return buffer

    def single(self, tensor: Tensor) -> Expr:
        """The one element of a tensor, as a variable or a constant."""
        value = self.fused(
            self.scope, lambda site: site.read(tensor, [ZERO] * len(tensor.dims)), tensor, may_split=True
        )
        return self.let_fused(tensor.node.name or "scalar", value, tensor.node)

    def let_fused(self, name: str, value: Expr, node: Node) -> Expr:
        """`let` for the latest expression, which may have loops of its own."""
        target = self.let(name, value)
        if reductions(value):
            self.record(self.scope.block[-1], node)
        return target

    def let(self, name: str, value: Expr) -> Expr:
        return value if value.op in ("const", "var") else self.variable(name, value)

    def variable(self, name: str, value: Expr) -> Expr:
        target = var(name, value.dtype)
        self.scope.block.append(p.Assign(target, value))
        return target


NOWHERE = var("nowhere")


def _reads_in_step(kernel: p.Kernel, buffer: Expr) -> bool:
    """Whether the kernel reads from `buffer` only the element that it is about to write."""
    loads = loads_from(buffer, kernel.store.value)
    return all(e.args[1] is kernel.store.index and e.dtype is kernel.store.value.dtype for e in loads)
