"""Writes loops and branches, and the moves that carry their values."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from graphlang.dims import Cond, Dim, every
from graphlang.errors import Failure
from graphlang.fuse import maps
from graphlang.fuse.checks import Checks
from graphlang.fuse.sites import WORTH_STORING, Index, Site, StoreFirst
from graphlang.fuse.tensors import Scope, Tensor, is_single
from graphlang.ir.node import FOR, OVERFLOW, Node, Region
from graphlang.ir.prune import carrying, prune
from graphlang.ops.movement import flatten, put
from graphlang.ops.slicing import clamp_starts
from graphlang.ops.values import constant
from graphlang.ops.weights import load as load_weights
from graphlang_runtime import program as p
from graphlang_runtime.dtypes import I64
from graphlang_runtime.expr import Expr, const, var


class Control(Checks, ABC):
    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self.tensors: dict[Node, Tensor] = {}

    @abstractmethod
    def region(self, region: Region) -> list[Tensor]:
        """Writes its nodes in the current scope, and gives what it yields."""

    @abstractmethod
    def constant(self, node: Node) -> None: ...

    def define(self, node: Node, **content: Any) -> Tensor:
        self.tensors[node] = Tensor(node, node.dims, self.scope, **content)
        return self.tensors[node]

    def write_window(
        self, node: Node, x: Tensor, update: Tensor, starts: Index, needed: list[Tensor], axis: int = 0, step: int = 0
    ) -> None:
        """With a `step`, the update's entries along `axis` lie that far apart, and are known to be inside x."""

        def place(site: Site, index: Index) -> Dim:
            facts = site.facts.assume(every(size <= extent for size, extent in zip(update.dims, x.dims)))
            firsts = clamp_starts(facts, starts, update.dims, x.dims)
            moved = [first + i for first, i in zip(firsts, index)]
            return flatten(put(moved, axis, starts[axis] + index[axis] * step) if step else moved, x.dims)

        self.define(node, buffer=self.update(node, x, update, place, needed))

    def map(self, loop: Node) -> bool:
        scope, (body,) = self.scope, loop.regions
        if (found := maps.find_map(loop, scope.facts)) is None:
            return False
        inner = [node for node in body.walk() if node.op in (constant, load_weights)]
        for node in inner:
            self.constant(node)
        outer, slabs = {node: self.tensors[node] for node in (*body.captures, *inner)}, found.slabs
        stacks = [maps.stacked(found, k, found.stacked_dims(k, scope.facts), scope, outer) for k in range(len(slabs))]
        whole = Tensor(loop, (), scope)

        def any_fails(site: Site) -> Expr:
            return maps.some_trip_fails(site, found, loop.operands["count"], outer, whole, {})

        try:
            for stack in stacks:
                if stack.own_cost >= WORTH_STORING:
                    self.kernel(stack, scope, on_trial=True)
            failed = self.fused(scope, any_fails, whole, on_trial=True)
        except StoreFirst:  # the body needs a temporary
            return False
        if failed.value != 0:
            self.rerun_checks(loop, self.let_fused("failed", failed, loop))
        starts = [self.tensors[node] for node in loop.operands["initial"]]
        for k, (result, slab, stack, start) in enumerate(zip(loop.results, slabs, stacks, starts)):
            if found.covers(k, scope.facts):
                stack.dims = result.dims
                self.tensors[result] = stack
            else:
                needed = [*starts[k + 1 :], *stacks[:k], *stacks[k + 1 :]]
                self.write_window(result, start, stack, slab.starts, needed, slab.axis, slab.step)
        return True

    def rerun_checks(self, loop: Node, failed: Expr) -> None:
        """If any trip of a map fails, runs its checks in order, to report the first."""
        (body,) = loop.regions
        recorded = len(self.work)
        with self.inside(Region()) as scope:
            self.loop(carrying(loop, [], prune(Region(nodes=body.nodes)).nodes))
            scope.block.append(p.Fail(self.failure(Failure(OVERFLOW, loop.span)), ()))
        del self.work[recorded:]  # it runs only on the way to an error
        self.scope.block.append(p.If(failed, scope.block, p.Block()))

    def loop(self, loop: Node) -> None:
        (body,) = loop.regions
        starts = [self.tensors[node] for node in loop.operands["initial"]]
        captured = [self.tensors[node] for node in body.captures]
        places, sizes = [], []
        for k, (value, result, start) in enumerate(zip(loop.carried, loop.results, starts)):
            if is_single(value) and is_single(result):
                places.append(self.variable(result.name or "carried", self.single(start)))
            else:
                places.append(self.own(start, [*starts[k + 1 :], *captured]))
            for (inner, axis), (outer, _) in zip(value.binds, result.binds):
                size = self.variable(outer.name, self.size(start.dims[axis or 0]))
                self.scope.variables.update({inner: size, outer: size})
                sizes.append((size, k, axis or 0))
        homes = {place: self.homes[place] for place in places if place in self.homes}
        counter = self.variable(body.parameters[0].name or "i", const(0)) if loop.op is FOR else None
        cond = places[0] if counter is None else counter < self.let("count", self.size(loop.operands["count"]))
        with self.inside(body, is_loop=True) as scope:
            self.homes.update(dict.fromkeys(homes, scope))
            if counter is not None:
                scope.counter = body.parameters[0].binds[0][0]
                scope.variables[scope.counter] = counter
            self.hold(loop.carried, places)
            self.deliver(self.region(body), places, sizes)
            if counter is not None:
                scope.block.append(p.Assign(counter, counter + 1))
        self.homes.update(homes)
        self.scope.block.append(p.While(cond, scope.block))
        self.hold(loop.results, places)

    def branch(self, node: Node, cond: Cond | Tensor) -> None:
        test = self.size(cond) if isinstance(cond, Cond) else self.single(cond)
        places = [var(result.name or "chosen", result.dtype if is_single(result) else I64) for result in node.results]
        sizes = [(var(s.name), k, axis or 0) for k, result in enumerate(node.results) for s, axis in result.binds]
        self.homes.update((place, self.scope) for place, result in zip(places, node.results) if not is_single(result))
        blocks = []
        for region in node.regions:
            with self.inside(region) as scope:
                self.deliver(self.region(region), places, sizes)
            blocks.append(scope.block)
        self.scope.block.append(p.If(test, *blocks))
        self.scope.variables.update(
            zip((s for result in node.results for s, _ in result.binds), (size for size, _, _ in sizes))
        )
        self.hold(node.results, places)

    def hold(self, nodes: Sequence[Node], places: list[Expr]) -> None:
        for node, place in zip(nodes, places):
            self.define(node, **{"buffer" if place in self.homes else "value": place})

    def deliver(self, results: list[Tensor], places: list[Expr], sizes: list[tuple[Expr, int, int]]) -> None:
        """Ends a body: moves all results to their places as if at once. `sizes` are (variable, result, axis)."""
        singles = [k for k, place in enumerate(places) if place not in self.homes]
        moves = [(places[k], self.single(results[k])) for k in singles]
        moves += [(size, self.size(results[k].dims[axis])) for size, k, axis in sizes]
        moves = [(place, self.variable("next", value) if len(moves) > 1 else value) for place, value in moves]
        arrays = [k for k in range(len(places)) if k not in singles]
        sources = {k: self.own(results[k], [results[later] for later in arrays if later > k]) for k in arrays}
        for k in arrays:
            if (source := sources[k]) is not places[k]:
                self.scope.block.append(p.Swap(places[k], source))
                sources = {j: source if other is places[k] else other for j, other in sources.items()}
        self.scope.block += [p.Assign(*move) for move in moves]
