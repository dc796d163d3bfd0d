"""Fusion. Reading a lazy tensor computes its element on the spot, so index functions compose into one expression.

A Site is a place in the loop nest of the kernel being built. Where computing an element there would repeat too much
work, the read raises StoreFirst, and the kernel is built again once that tensor is in memory.
"""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from graphlang.dims import I64_MAX, I64_MIN, MAX_DIM, TRUE, ZERO, Atom, Cond, Dim, Facts, Symbol, dim
from graphlang.fuse.merging import merge
from graphlang.fuse.sizes import SMALL, Overflow, Sizes
from graphlang.fuse.tensors import Scope, Tensor
from graphlang.ops.linear import matmul
from graphlang.ops.movement import flatten, reshape
from graphlang.ops.reductions import REDUCTION_COST
from graphlang_runtime.dtypes import I64
from graphlang_runtime.expr import Expr, load, reduction, var, walk, when
from graphlang_runtime.loops import far_loads, is_near, strides

WORTH_STORING = 8  # from this cost on, an element is not computed again for each use
MAX_COPIES = 4  # of one tensor's element in a kernel, at different indices
MAX_SIZE_STEPS = 24
ON_SIZES: dict[str, Callable[..., Dim | Cond]] = {
    "add": lambda _, a, b: a + b,
    "sub": lambda _, a, b: a - b,
    "mul": lambda _, a, b: a * b,
    "lt": lambda _, a, b: a < b,
    "le": lambda _, a, b: a <= b,
    "min": Facts.min,
    "max": Facts.max,
    "select": Facts.where,
}

Index = tuple[Dim, ...]


class StoreFirst(Exception):
    """With a `product`, the tensor is wanted only if that can be computed in its kernel."""

    def __init__(self, tensor: Tensor, product: Tensor | None = None) -> None:
        self.tensor, self.product = tensor, product


class SplitFirst(Exception):
    """Asks for the loops over `extent` to be two, the inner one over `inner`, which then needs no division."""

    def __init__(self, extent: Dim, inner: Dim) -> None:
        self.extent, self.inner = extent, inner


class Nest:
    """What the sites of one kernel share."""

    def __init__(self, scope: Scope, result: Tensor | None = None) -> None:
        self.scope, self.result = scope, result
        self.symbols: dict[Atom, Expr] = {}
        self.data: dict[Expr, Symbol] = {}
        self.polynomials: dict[Expr, Dim] = {}
        self.copies: Counter[Tensor] = Counter()
        self.on_trial = False  # the result is a map, and is built only to see whether its body fuses
        self.reading: set[Expr] | None = None  # what the index of the element being built depends on
        self.splits: dict[Dim, Dim] | None = None  # the inner part of each extent that is split, if any may be
        self.extents: dict[Expr, Dim] = {}  # of each counter
        self.path: list[Tensor] = []  # the lazy tensors being read, each by the one before it
        self.product: list[Tensor] = []  # the path to the kernel's matrix product
        self.root = Site(self, None, TRUE)

    def store_product(self, path: list[Tensor]) -> StoreFirst:
        """Asks for the last on the path, a matrix product, to be stored with as much as can follow it elementwise."""
        product = best = path[-1]
        for tensor in reversed(path[:-1]):
            if tensor is self.result or tensor.own_cost >= REDUCTION_COST or tensor.scope is not product.scope:
                break
            computes = tensor.own_cost or tensor.own_size > 1
            best = tensor if computes and not tensor.owner and tensor.holds_all_uses_of(product) else best
        return StoreFirst(best, None if best is product else product)

    def variables_of(self, dims: Sequence[Dim]) -> set[Expr]:
        exprs = [self.symbols.get(s) or self.scope.variables[s] for size in dims for s in size.symbols]
        return set().union(*(e.free for e in exprs))


def _runs_along(value: Expr, counter: Expr) -> bool:
    return counter in value.free and not far_loads(value, counter)


class Site:
    """`counter` is set for the inside of a loop. Other sites are under a guard, or in the body of a map."""

    def __init__(
        self, nest: Nest, parent: Site | None, assumes: Cond, kind: str = "guard", counter: Expr | None = None
    ) -> None:
        self.nest, self.parent, self.kind, self.counter = nest, parent, kind, counter
        self.facts: Facts = (parent or nest.scope).facts.assume(assumes)
        self.sizes = Sizes(ChainMap({}, nest.symbols, *nest.scope.variables.maps), self.facts, nest.polynomials)
        self.elements: ChainMap[tuple[Tensor, Index], Expr] = parent.elements.new_child() if parent else ChainMap()
        self.varies = nest.reading  # for a reduction, the outer counters that it depends on
        self.position: Dim = ZERO  # in a map's body, the trip

    def expr(self, value: Dim | Cond) -> Expr:
        result: Expr = self.sizes(value)
        return result

    def overflows(self, value: Dim | Cond) -> Expr:
        flag: Expr = Overflow(self.sizes, self.nest.scope.overflows)(value)
        return flag

    def symbol(self, value: Expr, like: Symbol) -> Dim:
        """An i64 as a size of which nothing else is known."""
        if value.value is not None:
            return dim(value.value)
        if value not in self.nest.data:
            self.nest.data[value] = Symbol(like.name, max(like.interval[0], I64_MIN), min(like.interval[1], I64_MAX))
            self.nest.symbols[self.nest.data[value]] = value
        return self.nest.data[value].dim

    def as_size(self, value: Expr) -> Dim | None:
        """An i64 that is worked out from positions and sizes alone, if no step of that comes near wrapping."""
        known, facts = dict[Expr, Any](), self.facts
        if value.reads_memory:
            return self.nest.polynomials.get(value)
        for e in walk([value], lambda e: () if e in self.nest.polynomials else e.args):
            if e in self.nest.polynomials or (e.op == "const" and e.dtype is I64):
                known[e] = self.nest.polynomials[e] if e.value is None else dim(e.value)
            elif e.op in ON_SIZES and e.args[-1].dtype is I64 and len(known) < MAX_SIZE_STEPS:
                known[e] = size = ON_SIZES[e.op](facts, *(known[arg] for arg in e.args))
                if isinstance(size, Dim) and not facts.proves((size >= -SMALL) & (size <= SMALL)):
                    return None
            else:
                return None
        result: Dim = known[value]
        return result

    def loops(self, extents: Sequence[Dim], kind: str) -> tuple[Site, Index, list[tuple[Symbol, Dim]]]:
        """The inside of a nest of loops, its index, and each counter with its extent."""
        site, index, loops = self, list[Dim](), list[tuple[Symbol, Dim]]()
        for extent in extents:
            if extent == 1:
                index.append(ZERO)
                continue
            if inner := (self.nest.splits or {}).get(extent):
                site, (high, low), more = site.loops([extent.split(inner)[0], inner], kind)
                index.append(high * inner + low)
                loops += more
                continue
            symbol = Symbol("r" if kind == "reduce" else "ijklmn"[len(loops) % 6], 0, MAX_DIM)
            self.nest.symbols[symbol] = var(symbol.name)
            self.nest.extents[self.nest.symbols[symbol]] = extent
            site = Site(self.nest, site, (symbol.dim < extent) & (extent >= 1), kind, self.nest.symbols[symbol])
            index.append(symbol.dim)
            loops.append((symbol, extent))
        return site, tuple(index), loops

    def branch(self, cond: Cond, then: Callable[[Any], Expr], otherwise: Callable[[Any], Expr]) -> Expr:
        cond = self.facts.decide(cond)
        if cond.constant is not None:
            return (then if cond.constant else otherwise)(self)
        return when(self.expr(cond), then(Site(self.nest, self, cond)), otherwise(Site(self.nest, self, ~cond)))

    def reduce(
        self, extents: Index, item: Callable[[Any, Index], Expr], identity: Expr, combine: Callable[[Expr, Expr], Expr]
    ) -> Expr:
        if any(extent.interval[1] <= 0 for extent in extents):
            return identity
        site, index, loops = self.loops(extents, "reduce")
        loops, (value,) = merge(self.nest.root, loops, [item(site, index)])
        if value is identity:
            return identity
        if len(loops) > 1 and far_loads(value, self.nest.symbols[loops[-1][0]]):  # the order of memory goes innermost
            loops.sort(key=lambda loop: _runs_along(value, self.nest.symbols[loop[0]]))
        for symbol, extent in reversed(loops):
            value = reduction(self.nest.symbols[symbol], self.expr(extent), value, identity, combine)
        return value if loops else combine(identity, value)

    def read(self, tensor: Any, index: Sequence[Dim]) -> Expr:
        assert isinstance(tensor, Tensor)
        if tensor.value is not None:
            if tensor.size is not None:
                self.nest.polynomials[tensor.value] = tensor.size
            return tensor.value
        index = tuple(ZERO if extent == 1 else i for i, extent in zip(index, tensor.dims, strict=True))
        if tensor.buffer is not None:
            return load(tensor.dtype, tensor.buffer, self.expr(flatten(index, tensor.dims)))
        if (tensor, index) not in self.elements:
            site, uses = self, self.nest.variables_of(index)
            while site.counter is not None and site.counter not in uses and site.parent:
                site = site.parent
            if tensor.owner:
                uses |= self.nest.variables_of([outer.position for outer in self.chain()])
            self.nest.path.append(tensor)
            if tensor.node.op is matmul and tensor is not self.nest.result:
                self.admit_product(tensor)
            self.weigh(tensor, uses)
            self.nest.reading = uses
            assert tensor.element
            site.elements[tensor, index] = element = tensor.element(site, index)
            self.nest.path.pop()
            if self.divides_for_each(tensor, element):
                raise self.split_for(tensor) or StoreFirst(tensor)
            if self.strides_again(tensor, element, uses):
                raise StoreFirst(tensor)
        return self.elements[tensor, index]

    def admit_product(self, tensor: Tensor) -> None:
        """A product is fast only as a kernel's one reduction, and is worth computing only once."""
        nest, result = self.nest, self.nest.result
        alone = result and not nest.product and tensor.scope is nest.scope and result.holds_all_uses_of(tensor)
        if not alone or nest.on_trial or any(site.kind in ("reduce", "guard") and site.parent for site in self.chain()):
            raise nest.store_product(nest.path)
        nest.product = list(nest.path)

    def weigh(self, tensor: Tensor, uses: set[Expr]) -> None:
        nest = self.nest
        nest.copies[tensor] += 1
        candidate = tensor.owner or tensor
        if candidate is nest.result and not nest.on_trial:
            return
        too_many = nest.copies[tensor] > (1 if tensor.own_cost >= REDUCTION_COST else MAX_COPIES) and tensor.cost > 0
        if tensor is not nest.result and (too_many or (self.repeats(tensor, uses) and tensor.cost >= WORTH_STORING)):
            raise StoreFirst(candidate)

    def divides_for_each(self, tensor: Tensor, element: Expr) -> bool:
        """Whether merged axes must be taken apart again at every point. Two passes are cheaper than that."""
        if tensor.node.op is not reshape or tensor.owner or tensor is self.nest.result or self.innermost is None:
            return False
        if self.nest.on_trial:  # the map's own axis is a merged one, which its user will likely take apart
            return False
        divisions = (e for e in walk([element]) if e.op == "div" and e.dtype is I64 and e.args[1].op != "const")
        return tensor.inputs[0].axes > tensor.axes and any(self.innermost in e.free for e in divisions)

    def split_for(self, merged: Tensor) -> SplitFirst | None:
        """If this loop runs over the last axis of a reshape that merges several."""
        nest, inner = self.nest, next(size for size in reversed(merged.inputs[0].dims) if size != 1)
        assert self.innermost
        extent = nest.extents[self.innermost]
        in_product = nest.product or any(tensor.node.op is matmul for tensor in nest.path)
        if (
            nest.splits is None
            or in_product
            or extent in nest.splits
            or extent != merged.dims[-1]
            or len(extent.terms) > 1
        ):
            return None
        outer, rest = extent.split(inner)
        return SplitFirst(extent, inner) if rest == 0 and outer != 1 and inner.interval[0] >= 0 else None

    def strides_again(self, tensor: Tensor, element: Expr, uses: set[Expr]) -> bool:
        """Whether a vector's elements lie far apart, and would be gathered anew for every row."""
        if tensor.axes != 1 or tensor.owner or tensor is self.nest.result or element.op != "load" or not self.counter:
            return False
        stride = strides([element], self.counter).get(element.args[1], 1)
        return stride != "irregular" and not is_near(stride) and self.repeats(tensor, uses)

    @property
    def innermost(self) -> Expr | None:
        return next((site.counter for site in self.chain() if site.counter), None)

    def chain(self) -> Iterator[Site]:
        site: Site | None = self
        while site:
            yield site
            site = site.parent

    def repeats(self, tensor: Tensor, uses: set[Expr]) -> bool:
        """Whether some loop around the element, once it is hoisted, does not change its index."""
        sites: list[Site] = []
        for site in self.chain():  # a reduction is itself moved out of the loops that it does not depend on
            inner = next((s for s in reversed(sites) if s.kind == "reduce"), None)
            if site.kind != "parallel" or inner is None or inner.varies is None or site.counter in inner.varies:
                sites.append(site)
        while sites and sites[0].kind != "guard" and sites[0].counter not in uses:
            if sites.pop(0).kind == "reduce":  # nothing moves further out than the reduction's own test for no trips
                break
        if any(site.counter is not None and site.counter not in uses for site in sites):
            return True
        scope: Scope | None = self.nest.scope
        while scope and scope is not tensor.scope:
            if scope.is_loop and (scope.counter is None or scope.variables[scope.counter] not in uses):
                return True
            scope = scope.parent
        return False
