"""The reference engine: each op on NumPy, in order, exactly as the graph has it."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphlang.dims import I64_MAX, MAX_DIM, CheckedEvaluation, Cond, Dim, Symbol
from graphlang.errors import RunError
from graphlang.ir.graph import Graph
from graphlang.ir.node import FOR, IF, OUT_OF_MEMORY, OVERFLOW, WHILE, Node, Region, Requirement, map_leaves
from graphlang.ops import checks
from graphlang.ops.slicing import dynamic_slice, dynamic_update_slice, strided_slice
from graphlang.ops.table import Array, Definition


def run(graph: Graph, inputs: Sequence[Array], machine: "Machine | None" = None) -> list[Array]:
    machine, entry = machine or Machine(), graph.entry
    for node, symbols, array in zip(graph.inputs, entry.measured, inputs):
        machine.symbols.update(zip(symbols, array.shape))
        machine.define(node, array)
    entry.solve(machine.symbols)
    with np.errstate(all="ignore"):
        results = machine.region(graph.body, inputs)
    try:
        return [np.array(result, order="C") for result in results]
    except MemoryError:
        raise RunError("there is not enough memory for the outputs") from None


class Machine:
    def __init__(self) -> None:
        self.values: dict[Node, Array] = {}
        self.symbols: dict[Symbol, int] = {}
        self.sizes = CheckedEvaluation(self.symbols)
        self.updates_in_place = functools.cache(_updates_in_place)

    def define(self, node: Node, value: Array) -> None:
        self.values[node] = value
        for symbol, axis in node.binds:
            if symbol in self.symbols:
                self.sizes = CheckedEvaluation(self.symbols)
            self.symbols[symbol] = min(value.item(), I64_MAX) if axis is None else value.shape[axis]

    def operand(self, leaf: Any) -> Any:
        if isinstance(leaf, Node):
            return self.values[leaf]
        return self.sizes.size(leaf) if isinstance(leaf, Dim | Cond) else leaf

    def region(self, region: Region, arguments: Sequence[Array], is_loop: bool = False) -> list[Array]:
        for parameter, value in zip(region.parameters, arguments):
            self.define(parameter, value)
        in_place = self.updates_in_place(region) if is_loop else set()
        for position, node in enumerate(region.nodes):
            try:
                self.step(node, node in in_place)
            except OverflowError:
                raise RunError(OVERFLOW, node.span) from None
            except MemoryError:
                raise RunError(f"{OUT_OF_MEMORY} {node.type}", node.span) from None
            for done in node.inputs:
                if region.last_use[done] == position and done not in region.captures:
                    del self.values[done]
        return [self.values[node] for node in region.yields]

    def step(self, node: Node, in_place: bool) -> None:
        for requirement in node.requires:
            if not self.sizes.size(requirement.cond):
                raise requirement.error(self.symbols)
        if node.op.is_composite:
            return self.define(node, self.region(node.regions[0], [])[0])
        operands = map_leaves(node.operands, self.operand)
        if node.op in (FOR, WHILE, IF):
            results = (
                self.region(node.regions[not operands["cond"]], []) if node.op is IF else self.loop(node, **operands)
            )
            for result, value in zip(node.results, results):
                self.define(result, value)
        elif node.op is checks.check_range:
            if (value := checks.first_outside(operands["x"], operands["low"], operands["high"])) is not None:
                raise checks.range_failure(node).error([min(value, I64_MAX), operands["low"], operands["high"]])
        elif node.op is checks.require:
            if not operands["cond"]:
                raise Requirement(**node.operands, span=node.span).error(self.symbols)
        elif node.op is checks.assert_:
            if not operands["cond"]:
                raise RunError(operands["message"], node.span)
        else:
            assert isinstance(node.op, Definition) and node.op.meaning
            shape = [self.sizes.size(extent) for extent in node.dims]
            if math.prod(max(extent, 1) for extent in shape) > MAX_DIM:
                raise MemoryError
            self.define(node, np.asarray(node.op.meaning(**operands, **({"in_place": True} if in_place else {}))))

    def loop(self, node: Node, initial: Sequence[Array], count: int | None = None) -> list[Array]:
        (body,) = node.regions
        overwritten = {update.operands["x"] for update in self.updates_in_place(body)}
        carried = [value.copy() if p in overwritten else value for p, value in zip(node.carried, initial)]
        for trip in range(count or 0):
            carried = self.region(body, [np.array(trip), *carried], is_loop=True)
        while count is None and carried[0]:
            carried = self.region(body, carried, is_loop=True)
        return carried


def _updates_in_place(region: Region) -> set[Node]:
    """The updates of a carried value that nothing else can see: it is only sliced before, and then yielded."""
    users: dict[Node, list[Node]] = {}
    for node in region.nodes:
        for used in node.inputs:
            users.setdefault(used, []).append(node)

    def is_private(value: Node, update: Node | None) -> bool:
        """Slices are copies, so they may come first."""
        others = [user for user in users.get(value, []) if user is not update]
        last = update is None or (users[value][-1] is update and update.args.count(value) == 1)
        return (
            last
            and region.yields.count(value) == (update is None)
            and all(u.op in (dynamic_slice, strided_slice) for u in others)
        )

    carried = region.parameters[len(region.parameters) - len(region.yields) :]
    return {
        update
        for value, update in zip(carried, region.yields)
        if update.op is dynamic_update_slice
        and update.operands["x"] is value
        and is_private(value, update)
        and is_private(update, None)
    }
