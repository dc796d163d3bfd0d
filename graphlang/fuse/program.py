"""Walks a lowered graph and writes its Program."""

from collections import ChainMap, Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from graphlang.dims import MAX_DIM, ZERO, Cond, Dim, Facts, Symbol, all_atoms, dim, equal, every, product
from graphlang.errors import Failure, GraphError, InputError, RunError, verbatim
from graphlang.fuse import maps
from graphlang.fuse.buffers import Buffers, Work
from graphlang.fuse.sites import WORTH_STORING, Index, Nest, Site, StoreFirst
from graphlang.fuse.sizes import NEVER
from graphlang.fuse.tensors import Scope, Tensor
from graphlang.ir.graph import Graph
from graphlang.ir.node import FOR, IF, OVERFLOW, WHILE, Node, Region, Requirement, map_leaves
from graphlang.ir.prune import carrying, prune
from graphlang.ops import checks
from graphlang.ops.bits import bitcast
from graphlang.ops.linear import matmul
from graphlang.ops.movement import copy, flatten, put, reshape, unflatten
from graphlang.ops.ordering import cumsum
from graphlang.ops.sizes import as_i64
from graphlang.ops.slicing import clamp_starts, dynamic_update_slice
from graphlang.ops.table import Definition
from graphlang.ops.values import constant
from graphlang.ops.weights import load as load_weights
from graphlang.target import CPU, Target
from graphlang_runtime import program as p
from graphlang_runtime.device import find
from graphlang_runtime.dtypes import I64
from graphlang_runtime.expr import Expr, const, load, var, when

MAX_FUSED = 48  # nodes in one kernel, which bounds its compile time and the depth of our recursion


class Fused(NamedTuple):
    """`constants` are the arrays and Weights that follow the graph's own inputs. `work` is never cached."""

    program: p.Program
    failures: list[Failure]
    constants: list[Any]
    work: list[Work]


def fuse(graph: Graph, target: Target = CPU) -> Fused:
    """The fixed inputs become the first of the program's constants, and are not among `Fused.constants`."""
    return _Writer(graph, find(target.device).FUSED_STEPS).program(graph, target)


def _shared(region: Region) -> set[Node]:
    """The nodes that would be fused into more than one kernel."""
    kernels: dict[Node, set[Node]] = {node: {node} for node in region.yields}
    for node in reversed(region.nodes):
        own = kernels.get(node, set())
        fuses = len(own) == 1 and maps.is_elemental(node) and any(extent != 1 for extent in node.dims)
        for used in node.inputs:
            kernels.setdefault(used, set()).update(own if fuses else {node})
    return {node for node, users in kernels.items() if len(users) > 1}


class _Writer(Buffers):
    def __init__(self, graph: Graph, fused_steps: Collection[str]) -> None:
        super().__init__(Scope(graph.body, None, Facts(), ChainMap(), ChainMap(), ChainMap()))
        self.top, self.fused_steps = self.scope, fused_steps
        self.tensors: dict[Node, Tensor] = {}
        self.constants: list[tuple[p.Array, Any]] = []

    def program(self, graph: Graph, target: Target) -> Fused:
        scope, entry, inputs, donated, fixed = self.scope, graph.entry, [], target.donate, target.fixed
        ordered = sorted(zip(graph.inputs, entry.measured), key=lambda pair: pair[0].name in fixed)
        for node, measured in ordered:
            array = p.Array(
                var(str(node.name)), node.dtype, tuple(var(f"{node.name}_dim{k}") for k in range(node.rank))
            )
            scope.variables.update(zip(measured, array.shape))
            strides = dict(target.strides).get(str(node.name))
            self.define(node, buffer=array.buffer)
            inputs.append(self.strided(node, array, strides) if strides else array)
            if node.name in donated:
                self.homes[array.buffer] = scope
            if not node.rank:
                value = self.variable(f"{node.name}_value", load(node.dtype, array.buffer))
                self.define(node, value=value)
                scope.variables.update((symbol, self.let(symbol.name, as_i64(value))) for symbol, _ in node.binds)
        for symbol, size in entry.solution:
            scope.variables[symbol] = self.variable(symbol.name, self.size(size))
        for requirement in entry.contract:
            self.check_sizes([requirement.cond], requirement.span)
            self.require(requirement, InputError)
        scope.facts = scope.facts.assume(graph.body.assumes)
        results = self.region(graph.body)
        outputs = [self.array(t, self.own(t, results[k + 1 :])) for k, t in enumerate(results)]
        inputs += [array for array, _ in self.constants]
        body = _with_releases(scope.block, set(self.homes) - {array.buffer for array in outputs})
        writable = [position for position, (node, _) in enumerate(ordered) if node.name in donated]
        program = p.Program(inputs, len(fixed) + len(self.constants), writable, body, outputs)
        return Fused(program, self.failures, [value for _, value in self.constants], self.work)

    def strided(self, node: Node, array: p.Array, strides: Sequence[int | None]) -> p.Array:
        """An input that is read where it is, like a slice of something in memory."""
        steps = [Symbol("stride", -MAX_DIM, MAX_DIM).dim if step is None else dim(step) for step in strides]
        variables = [var("stride") for _ in steps]
        self.scope.variables.update((step.atom, variable) for step, variable in zip(steps, variables) if step.atom)

        def element(site: Site, index: Index) -> Expr:
            return load(node.dtype, array.buffer, site.expr(sum(map(Dim.__mul__, index, steps), ZERO)))

        self.define(node, element=element)
        return replace(array, strides=tuple(variables))

    @contextmanager
    def inside(self, region: Region, is_loop: bool = False) -> Iterator[Scope]:
        outer = self.scope
        self.scope = outer.child(region, is_loop)
        yield self.scope
        self.scope = outer

    def region(self, region: Region) -> list[Tensor]:
        scope, shared = self.scope, _shared(region)
        users = Counter([*(used for node in region.nodes for used in node.inputs), *region.yields])
        scope.pending = {
            node: self.tensors[node] for node in (*region.captures, *region.parameters) if node in region.last_use
        }
        for position, node in enumerate(region.nodes):
            self.check_sizes(
                [*node.sizes, *(size for result in node.results if not result.binds for size in result.dims)], node.span
            )
            for used in node.inputs:
                if region.last_use[used] == position:
                    del scope.pending[used]
            self.node(node)
            scope.facts = scope.facts.assume(node.lesson)
            made = [value for value in (node, *node.results) if value in region.last_use]
            scope.pending.update((value, self.tensors[value]) for value in made)
            for value in made:
                tensor = self.tensors[value]
                tensor.users = users[value]
                too_long = sum(t.own_size for t in tensor.closure() if t.is_lazy) > MAX_FUSED
                if tensor.is_lazy and (too_long or (value in shared and tensor.cost >= WORTH_STORING)):
                    self.store(tensor, [])
        scope.pending = {}
        return [self.tensors[node] for node in region.yields]

    def fail_if(self, cond: Expr, failure: Failure, values: Sequence[Expr] = ()) -> None:
        if cond.value != 0:
            self.scope.block.append(p.If(cond, p.Block([p.Fail(self.failure(failure), tuple(values))]), p.Block()))

    def require(self, requirement: Requirement, kind: type[GraphError] = RunError) -> None:
        failure, shown = requirement.failure(kind)
        self.fail_if(self.size(~requirement.cond), failure, [self.size(symbol.dim) for symbol in shown])

    def check_sizes(self, sizes: Sequence[Dim | Cond], span: Any) -> None:
        """Fails on overflow, and computes each long expression once."""
        scope = self.scope
        for size in sizes:
            if size not in scope.checked:
                scope.checked[size] = None
                for atom in all_atoms(size, lambda atom: atom not in scope.variables):
                    if atom.abbreviated and atom not in scope.variables:
                        scope.overflows[atom] = self.let("overflow", Nest(scope).root.overflows(atom.dim))
                        scope.variables[atom] = self.let("size", self.size(atom.dim))
                self.fail_if(Nest(scope).root.overflows(size), Failure(OVERFLOW, span))

    def define(self, node: Node, **content: Any) -> Tensor:
        self.tensors[node] = Tensor(node, node.dims, self.scope, **content)
        return self.tensors[node]

    def operand(self, leaf: Any) -> Any:
        return self.tensors[leaf] if isinstance(leaf, Node) else leaf

    def node(self, node: Node) -> None:
        op, operands = node.op, map_leaves(node.operands, self.operand)
        if op is IF:
            self.branch(node, operands["cond"])
        elif op in (FOR, WHILE):
            if not self.map(node):
                self.loop(node)
        elif op.is_check:
            self.check(node, operands)
        elif op in (constant, load_weights):
            self.constant(node)
        elif op is dynamic_update_slice:
            self.write_window(node, operands["x"], operands["update"], operands["starts"], [])
        elif op is matmul and op.name in self.fused_steps and node.dtype.kind == "f":
            self.view(operands["x"])  # it is read again for each panel of columns
            self.store_source(operands["y"], WORTH_STORING)
            self.tensors[node] = maps.lazy(node, self.scope, self.tensors)
        elif op is cumsum and op.name in self.fused_steps and node.dtype.kind != "c":
            self.running_sum(node, operands["x"], operands["axis"])
        elif isinstance(op, Definition) and op.is_step:
            self.step(node, operands)
        elif _keeps_bytes(node) and operands["x"].buffer and operands["x"].value is None:
            self.define(node, buffer=operands["x"].buffer)
        else:
            tensor = self.tensors[node] = maps.lazy(node, self.scope, self.tensors)
            if _is_single(node):
                tensor.value = self.single(tensor)
                self.scope.variables.update((symbol, tensor.value) for symbol, _ in node.binds)

    def constant(self, node: Node) -> None:
        if node not in self.tensors:
            array = p.Array(var(node.name or "constant"), node.dtype, tuple(var("size") for _ in node.dims))
            self.constants.append((array, node.operands.get("weights", node.operands.get("values"))))
            self.tensors[node] = Tensor(node, node.dims, self.top, buffer=array.buffer)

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

    def running_sum(self, node: Node, x: Tensor, axis: int) -> None:
        if x.cost >= WORTH_STORING:  # a running sum along a row has no lanes to compute that in
            self.store(x)
        kernel, buffer = self.kernel(x, self.scope, sums_along=axis), var(node.name or "sums")
        self.allocate(self.define(node, buffer=buffer), buffer, self.scope)
        self.scope.block.append(kernel.storing(address=buffer))
        self.record(self.scope.block[-1], node)

    def step(self, node: Node, operands: dict[str, Any]) -> None:
        tensors = [t for t in operands.values() if isinstance(t, Tensor)]
        for tensor in tensors if node.op not in (matmul, cumsum) else ():  # the others read only contiguous rows
            self.store(tensor)
        arrays = tuple(map(self.view, tensors))
        options = {name: value for name, value in operands.items() if not isinstance(value, Tensor | Dim)}
        buffer = var(node.name or node.op.name)
        result = self.define(node, buffer=buffer)
        self.allocate(result, buffer, self.scope)
        self.scope.block.append(p.Step(node.op.name, options, self.array(result, buffer), arrays))
        self.work.append(Work(self.scope.block[-1], [node]))

    def check(self, node: Node, operands: dict[str, Any]) -> None:
        if node.op is checks.require:
            return self.require(Requirement(**operands, span=node.span))
        fails = self.fused(self.scope, lambda site: maps.check_fails(site, node, operands))
        failed = self.let_fused("failed", fails, node)
        if node.op is checks.assert_:
            return self.fail_if(failed, Failure(verbatim(operands["message"]), node.span))
        x, low, high = operands["x"], operands["low"], operands["high"]
        with self.inside(Region()) as scope:  # the slow search for the culprit runs only on failure
            position = var("position")
            scope.variables[at := Symbol("position")] = position

            def culprit(site: Site) -> tuple[Expr, Expr]:
                index = unflatten(site.facts, at.dim, x.dims)
                return maps.outside(site, x, index, low, high), as_i64(site.read(x, index))

            wrong, value = self.fused(scope, culprit)
            found = p.Block(
                [p.Fail(self.failure(checks.range_failure(node)), (value, self.size(low), self.size(high)))]
            )
            search = p.Block([p.If(wrong, found, p.Block()), p.Assign(position, position + 1)])
            scope.block += [p.Assign(position, const(0)), p.While(position < self.size(product(x.dims)), search)]
        self.scope.block.append(p.If(failed, scope.block, p.Block()))

    def map(self, loop: Node) -> bool:
        scope, (body,) = self.scope, loop.regions
        slabs = maps.find_slabs(loop, scope.facts)
        if slabs is None:
            return False
        inner = [node for node in body.nodes if node.op in (constant, load_weights)]
        for node in inner:
            self.constant(node)
        outer = {node: self.tensors[node] for node in (*body.captures, *inner)}
        stacks = [maps.stacked(loop, result, slab, scope, outer) for result, slab in zip(loop.results, slabs)]
        whole = Tensor(loop, (), scope)

        def any_fails(site: Site) -> Expr:
            def fails(inner: Site, index: Index) -> Expr:
                return maps.Trip(loop, outer, whole, inner, index[0]).fails()

            count = loop.operands["count"]
            found = site.reduce((count,), fails, NEVER, Expr.__or__)
            if count == 1 or found.op != "reduce" or found.attr[0] in found.args[1].free:
                return found
            return when(site.expr(count > 0), found.args[1], NEVER)  # every trip gives the same answer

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
            covers = every(equal(a, b) for a, b in zip(stack.dims, start.dims)) & equal(slab.starts[slab.axis], 0)
            if slab.step == 1 and scope.facts.proves(covers):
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
        carried = body.parameters[loop.op is FOR :]
        starts = [self.tensors[node] for node in loop.operands["initial"]]
        captured = [self.tensors[node] for node in body.captures]
        places, sizes = [], []
        for k, (value, result, start) in enumerate(zip(carried, loop.results, starts)):
            if _is_single(value) and _is_single(result):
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
            self.hold(carried, places)
            self.deliver(self.region(body), places, sizes)
            if counter is not None:
                scope.block.append(p.Assign(counter, counter + 1))
        self.homes.update(homes)
        self.scope.block.append(p.While(cond, scope.block))
        self.hold(loop.results, places)

    def branch(self, node: Node, cond: Cond | Tensor) -> None:
        test = self.size(cond) if isinstance(cond, Cond) else self.single(cond)
        places = [var(result.name or "chosen", result.dtype if _is_single(result) else I64) for result in node.results]
        sizes = [(var(s.name), k, axis or 0) for k, result in enumerate(node.results) for s, axis in result.binds]
        self.homes.update((place, self.scope) for place, result in zip(places, node.results) if not _is_single(result))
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


def _keeps_bytes(node: Node) -> bool:
    """Whether the operand's buffer serves as the result's."""
    return node.op in (reshape, copy) or (node.op is bitcast and node.rank > node.args[0].rank)


def _is_single(node: Node) -> bool:
    return all(extent == 1 for extent in node.dims)


def _with_releases(block: p.Block, temporaries: set[Expr]) -> p.Block:
    """Releases each buffer after its last use, so that a later one can have its memory."""
    backwards = p.Block()
    for statement in reversed(block):
        done = statement.variables & temporaries
        temporaries -= done
        backwards += [p.Release(buffer) for buffer in sorted(done, key=lambda b: b.serial) if backwards]
        backwards.append(statement)
    backwards.reverse()
    return backwards
