"""Walks a lowered graph and writes its Program."""

from collections import ChainMap, Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from graphlang.dims import MAX_DIM, ZERO, Dim, Facts, Symbol, dim, product
from graphlang.errors import Failure, InputError
from graphlang.fuse import maps
from graphlang.fuse.buffers import Work
from graphlang.fuse.control import Control
from graphlang.fuse.sites import WORTH_STORING, Index, Site
from graphlang.fuse.tensors import Scope, Tensor, is_single
from graphlang.ir.builder import Builder
from graphlang.ir.graph import Graph
from graphlang.ir.node import FOR, IF, WHILE, Node, Region, map_leaves
from graphlang.ops.bits import bitcast
from graphlang.ops.linear import matmul
from graphlang.ops.movement import copy, reshape, transpose
from graphlang.ops.ordering import cumsum
from graphlang.ops.sizes import as_i64
from graphlang.ops.slicing import dynamic_update_slice
from graphlang.ops.table import Definition
from graphlang.ops.values import constant, scalar
from graphlang.ops.weights import load as load_weights
from graphlang.target import CPU, Target
from graphlang_runtime import program as p
from graphlang_runtime.device import find
from graphlang_runtime.dtypes import I64
from graphlang_runtime.expr import Expr, load, var
from graphlang_runtime.loops import far_loads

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


class _Writer(Control):
    def __init__(self, graph: Graph, fused_steps: Collection[str]) -> None:
        super().__init__(Scope(graph.body, None, Facts(), ChainMap(), ChainMap(), ChainMap()))
        self.top, self.fused_steps = self.scope, fused_steps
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
        outputs = [self.output(t, results[k + 1 :], bool(target.strides)) for k, t in enumerate(results)]
        inputs += [array for array, _ in self.constants]
        body = _with_releases(scope.block, set(self.homes) - {array.buffer for array in outputs})
        writable = [position for position, (node, _) in enumerate(ordered) if node.name in donated]
        program = p.Program(inputs, len(fixed) + len(self.constants), writable, body, outputs)
        return Fused(program, self.failures, [value for _, value in self.constants], self.work)

    def output(self, tensor: Tensor, needed: list[Tensor], may_turn: bool) -> p.Array:
        """As in NumPy, it is in column-major order if it is made from inputs that are."""

        def reads_across(tensor: Tensor) -> bool:
            kernel = self.kernel(tensor, self.scope)
            return any(far_loads(kernel.store.value, counter) for counter in kernel.counters[-1:])

        if may_turn and tensor.is_lazy and tensor.axes > 1 and reads_across(tensor):
            node = transpose(Builder(), tensor.node)
            if not reads_across(turned := maps.lazy(node, self.scope, {tensor.node: tensor})):
                strides = tuple(self.size(product(tensor.dims[:axis])) for axis in range(len(tensor.dims)))
                return replace(self.array(tensor, self.own(turned, needed)), strides=strides)
        return self.array(tensor, self.own(tensor, needed))

    def strided(self, node: Node, array: p.Array, strides: Sequence[int | None]) -> p.Array:
        """An input that is read where it is, like a slice of something in memory."""
        steps = [Symbol("stride", -MAX_DIM, MAX_DIM).dim if step is None else dim(step) for step in strides]
        variables = [var("stride") for _ in steps]
        self.scope.variables.update((step.atom, variable) for step, variable in zip(steps, variables) if step.atom)

        def element(site: Site, index: Index) -> Expr:
            return load(node.dtype, array.buffer, site.expr(sum(map(Dim.__mul__, index, steps), ZERO)))

        self.define(node, element=element)
        return replace(array, strides=tuple(variables))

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
            if is_single(node):
                tensor.value = self.single(tensor)
                if op is scalar and node.dtype is I64 and isinstance(operands["value"], Dim):
                    tensor.size = operands["value"]
                self.scope.variables.update((symbol, tensor.value) for symbol, _ in node.binds)

    def constant(self, node: Node) -> None:
        if node not in self.tensors:
            array = p.Array(var(node.name or "constant"), node.dtype, tuple(var("size") for _ in node.dims))
            self.constants.append((array, node.operands.get("weights", node.operands.get("values"))))
            self.tensors[node] = Tensor(node, node.dims, self.top, buffer=array.buffer)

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


def _keeps_bytes(node: Node) -> bool:
    """Whether the operand's buffer serves as the result's."""
    return node.op in (reshape, copy) or (node.op is bitcast and node.rank > node.args[0].rank)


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
