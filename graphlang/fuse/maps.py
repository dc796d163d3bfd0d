"""Map loops. If trip i writes only slab i of each carried tensor and reads none of them, the loop is just another
function of an index. It then needs no initial value, runs in parallel, and fuses like any op."""

from collections import ChainMap, Counter
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, NamedTuple

from graphlang.dims import ZERO, Cond, Dim, Facts, Substitution, Symbol, equal, every
from graphlang.fuse.sites import Index, Site
from graphlang.fuse.sizes import NEVER
from graphlang.fuse.tensors import Scope, Tensor
from graphlang.ir.node import FOR, Node, map_leaves
from graphlang.ops.checks import check_range
from graphlang.ops.movement import put
from graphlang.ops.sizes import as_i64
from graphlang.ops.slicing import dynamic_update_slice
from graphlang.ops.table import Definition
from graphlang.ops.values import constant
from graphlang.ops.weights import load
from graphlang_runtime.dtypes import BOOL
from graphlang_runtime.expr import Expr, const, when

MAX_BODY = 100  # nodes; a longer body runs as a loop of kernels

Symbols = Mapping[Symbol, Dim]


class Slab(NamedTuple):
    """Trip i writes `update` at `starts`, moved along `axis` by `i * step`."""

    update: Node
    starts: Index
    axis: int
    step: int


class Map(NamedTuple):
    """There is a slab for each carried value. The `inner` loops of its body are maps that cover their results."""

    loop: Node
    slabs: list[Slab]
    inner: dict[Node, "Map"]

    def stacked_dims(self, k: int, facts: Facts) -> Index:
        """Of all the trips' updates of a value, side by side."""
        return put(self.slabs[k].update.dims, self.slabs[k].axis, facts.max(self.loop.operands["count"], 0))

    def covers(self, k: int, facts: Facts) -> bool:
        """Whether nothing of the value's start is left."""
        slab, sizes = self.slabs[k], zip(self.stacked_dims(k, facts), self.loop.results[k].dims)
        return slab.step == 1 and facts.proves(every(equal(*pair) for pair in sizes) & equal(slab.starts[slab.axis], 0))


def lazy(node: Node, scope: Scope, tensors: Mapping[Node, Tensor], size: Callable[[Any], Any] = lambda x: x) -> Tensor:
    op = node.op
    assert isinstance(op, Definition) and op.element_at, f"{op} should have been lowered"
    element_at = op.element_at
    operands = map_leaves(
        node.operands, lambda x: tensors[x] if isinstance(x, Node) else size(x) if isinstance(x, Dim | Cond) else x
    )
    tensor = Tensor(node, tuple(map(size, node.dims)), scope, None, [tensors[arg] for arg in node.args], op.cost)
    tensor.element = lambda site, index: element_at(site, tensor, index, **operands)
    return tensor


def is_elemental(node: Node) -> bool:
    """Whether each element can be computed on its own, as fast as any other way."""
    return isinstance(node.op, Definition) and node.op.element_at is not None and not node.op.is_step


def find_map(loop: Node, facts: Facts) -> Map | None:
    if loop.op is not FOR or len(list(loop.regions[0].walk())) > MAX_BODY:
        return None
    (body,) = loop.regions
    counter = body.parameters[0].binds[0][0]
    captured = (used for node in body.nodes for region in node.regions for used in region.captures)
    uses = Counter([*(arg for node in body.nodes for arg in node.args), *captured, *body.yields])
    local = {counter, *(symbol for node in body.nodes for symbol, _ in node.binds)}
    facts, inner = facts.assume(body.assumes & every(node.lesson for node in body.nodes)), {}
    for node in body.nodes:
        fuses = is_elemental(node) or node.op in (constant, load) or node.op.is_check
        if (nested := find_map(node, facts)) and all(nested.covers(k, facts) for k in range(len(nested.slabs))):
            inner[node] = nested
        elif not fuses and not (node.op is dynamic_update_slice and node in body.yields):
            return None
    slabs = []
    for carried, result in zip(loop.carried, body.yields):
        if result.op is not dynamic_update_slice or result.operands["x"] is not carried or carried.binds:
            return None
        update, starts = result.operands["update"], result.operands["starts"]
        moving = [axis for axis, start in enumerate(starts) if start.symbols & local]
        if (
            uses[carried] > 1
            or uses[result] > 1
            or len(moving) != 1
            or any(size.symbols & local for size in update.dims)
        ):
            return None
        (axis,) = moving
        step, first = starts[axis].split(counter.dim)
        unclamped = facts.proves((starts[axis] >= 0) & (starts[axis] < carried.dims[axis]))
        if not step.constant or first.symbols & local or update.dims[axis] != 1 or not unclamped:
            return None
        slabs.append(Slab(update, put(starts, axis, first), axis, step.constant))
    return Map(loop, slabs, inner)


class Trip:
    """The body of a map at one position, as lazy tensors. `symbols` are those of the trips that it is inside."""

    def __init__(
        self, map_: Map, outer: Mapping[Node, Tensor], owner: Tensor, site: Site, position: Dim, symbols: Symbols
    ) -> None:
        (self.body,), self.inner = map_.loop.regions, map_.inner
        self.owner, self.position = owner, position
        self.tensors: ChainMap[Node, Tensor] = ChainMap({}, dict(outer))
        self.symbols = {**symbols, self.body.parameters[0].binds[0][0]: position}
        self.site = site
        self.size = Substitution(self.symbols, site.facts)
        self.assume(self.body.assumes)

    def assume(self, cond: Cond) -> None:
        self.site = Site(self.site.nest, self.site, self.size(cond), "map")
        self.site.position = self.position
        self.size = Substitution(self.symbols, self.site.facts)

    def add(self, node: Node, opaque: bool = False) -> None:
        """Unless it is `opaque`, a size that the body reads is taken for the arithmetic that it came from."""
        if nested := self.inner.get(node):
            for k, result in enumerate(node.results):
                dims = tuple(map(self.size, result.dims))
                self.tensors[result] = stacked(nested, k, dims, self.owner.scope, self.tensors, self)
        elif not node.op.is_check and node.op is not dynamic_update_slice and node not in self.tensors:
            tensor = self.tensors[node] = lazy(node, self.owner.scope, self.tensors, self.size)
            tensor.owner = self.owner
            for symbol, _ in node.binds:
                value = self.site.read(tensor, ())
                size = None if opaque else self.site.as_size(value)
                self.symbols[symbol] = self.site.symbol(value, symbol) if size is None else size
        if node.op.teaches:
            self.assume(node.lesson)

    def element(self, node: Node, index: Index) -> Expr:
        for earlier in self.body.nodes:
            self.add(earlier)
        return self.site.read(self.tensors[node], index)

    def fails(self) -> Expr:
        """Whether a check in the body fails. Each is made only if those before it passed, as it may rely on them."""
        flags = []
        for node in self.body.nodes:
            flags += [
                self.site.overflows(self.size(size)) for size in node.sizes if size not in self.owner.scope.checked
            ]
            if node.op.is_check:
                operands = map_leaves(node.operands, self.operand)
                flags.append(check_fails(self.site, node, operands))
            if nested := self.inner.get(node):
                count = self.size(node.operands["count"])
                flags.append(some_trip_fails(self.site, nested, count, self.tensors, self.owner, self.symbols))
            self.add(node, opaque=True)  # that arithmetic is not the body's, and must not be checked for overflow

        def either(later: Expr, first: Expr) -> Expr:
            return when(first, const(True, BOOL), later) if later.reads_memory else first | later

        return reduce(either, reversed(dict.fromkeys(flags)), NEVER)

    def operand(self, leaf: Any) -> Any:
        return (
            self.tensors[leaf] if isinstance(leaf, Node) else self.size(leaf) if isinstance(leaf, Dim | Cond) else leaf
        )


def outside(site: Site, x: Tensor, index: Index, low: Dim, high: Dim) -> Expr:
    value = as_i64(site.read(x, index))
    if (size := site.as_size(value)) is not None and site.facts.proves((size >= low) & (size <= high)):
        return NEVER
    return (value < site.expr(low)) | (value > site.expr(high))


def check_fails(site: Site, node: Node, operands: dict[str, Any]) -> Expr:
    if node.op is check_range:
        x, low, high = operands["x"], operands["low"], operands["high"]
        return site.reduce(x.dims, lambda inner, index: outside(inner, x, index, low, high), NEVER, Expr.__or__)
    cond = operands["cond"]
    return site.expr(site.facts.decide(~cond)) if isinstance(cond, Cond) else ~site.read(cond, ())


def some_trip_fails(
    site: Site, map_: Map, count: Dim, outer: Mapping[Node, Tensor], owner: Tensor, symbols: Symbols
) -> Expr:
    def fails(inner: Site, index: Index) -> Expr:
        return Trip(map_, outer, owner, inner, index[0], symbols).fails()

    found = site.reduce((count,), fails, NEVER, Expr.__or__)
    if count == 1 or found.op != "reduce" or found.attr[0] in found.args[1].free:
        return found
    return when(site.expr(count > 0), found.args[1], NEVER)  # every trip gives the same answer


def stacked(
    map_: Map, k: int, dims: Index, scope: Scope, outer: Mapping[Node, Tensor], within: Trip | None = None
) -> Tensor:
    """All the trips' updates of a carried value, side by side along its slab's axis."""
    (body,), slab = map_.loop.regions, map_.slabs[k]
    nodes, inputs = list(body.walk()), [outer[node] for node in body.captures]
    cost = sum(node.op.cost for node in nodes if isinstance(node.op, Definition))
    owner = within.owner if within else None
    tensor = Tensor(map_.loop.results[k], dims, scope, None, inputs, cost, len(nodes), owner=owner)

    def element(site: Site, index: Index) -> Expr:
        trip = Trip(map_, outer, owner or tensor, site, index[slab.axis], within.symbols if within else {})
        return trip.element(slab.update, put(index, slab.axis, ZERO))

    tensor.element = element
    return tensor
