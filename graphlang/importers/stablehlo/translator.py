"""Runs a module's operations in order, so that each adds its nodes. Calls are inlined."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphlang.dims import FALSE, Cond, Dim, dim, equal
from graphlang.importers.building import need
from graphlang.importers.core import Importer
from graphlang.importers.stablehlo.forms import Block, Module, Operation
from graphlang.importers.stablehlo.literals import Type
from graphlang.importers.stablehlo.shapes import Shapes
from graphlang.importers.stablehlo.table import HANDLERS
from graphlang.ir.builder import BODY_STEPS
from graphlang.ir.node import Node, Region
from graphlang.ops.movement import show, with_dim
from graphlang.weights import Weights

Scope = ChainMap[str, Node]


class Body(NamedTuple):
    """A region, with the values that it can see."""

    block: Block
    scope: Scope


class Translator(Importer):
    def __init__(self, module: Module) -> None:
        super().__init__(module.source)
        self.functions = module.functions
        self.shapes = Shapes(self.b)
        self.top = Region()  # the graph's own body
        self.calling: list[str] = []
        self.lifted = False  # the block being run was written for scalars, and is given tensors
        self.weights: dict[int, Weights] = {}  # by the identity of the literal, which may be met many times

    def call(self, name: str, args: Sequence[Node]) -> list[Node]:
        if name not in self.functions:
            raise self.b.error(f"there is no function '{name}'")
        if name in self.calling:
            raise self.b.error(f"{name} calls itself, and functions cannot be recursive")
        function = self.functions[name]
        self.calling.append(name)
        results = self.run(Body(function.body, ChainMap()), args)
        self.calling.pop()
        return self.declared(results, function.result_types, f"what {name} returns")

    def run(self, body: Body, args: Sequence[Node]) -> list[Node]:
        span, block = self.b.span, body.block
        self.check(args, block.types, "the arguments")
        scope = body.scope.new_child()
        self.define(scope, block.arguments, args)
        self.b.spend(BODY_STEPS * len(block.operations))
        for op in block.operations[:-1]:
            self.operation(op, scope)
        results = self.operands(block.operations[-1], scope)
        self.b.span = span
        return results

    def define(self, scope: Scope, names: Sequence[str], values: Sequence[Node]) -> None:
        for name, value in zip(names, values):
            if name in scope.maps[0]:
                raise self.b.error(f"{name} is defined twice")
            scope[name] = value

    def operands(self, op: Operation, scope: Scope) -> list[Node]:
        self.b.span = op.span
        if missing := [name for name in op.operands if name not in scope]:
            raise self.b.error(f"{missing[0]} is not defined")
        operands = [scope[name] for name in op.operands]
        self.check(operands, op.operand_types, f"the operands of {op.name}")
        return operands

    def operation(self, op: Operation, scope: Scope) -> None:
        operands, handler = self.operands(op, scope), HANDLERS[op.name]
        context: dict[str, Any] = {"regions": [Body(region, scope) for region in op.regions]}
        context |= {"result": op.result_types[0]} if op.results else {}
        try:
            keywords = handler.bind(len(operands), op.attributes, context)
            made = self.shapes.follow(op.name, operands, keywords, lambda: handler.build(self, *operands, **keywords))
        except (ValueError, IndexError) as error:  # also from lists that do not match, and axes that are not there
            self.b.span = op.span
            problem = error if isinstance(error, ValueError) else "an axis is out of range"
            raise self.b.error(f"invalid {op.name}: {problem}") from None
        self.b.span = op.span
        results = [made] if isinstance(made, Node) else list(made or ())
        self.define(scope, op.results, self.declared(results, op.result_types, f"the results of {op.name}"))

    def check(self, values: Sequence[Node], types: Sequence[Type], what: str) -> None:
        if len(values) != len(types) or not all(
            type_.dtype is x.dtype if self.lifted else type_.admits(x) for x, type_ in zip(values, types)
        ):
            found, written = (", ".join(map(str, items)) for items in ([x.type for x in values], types))
            raise self.b.error(f"{what} are ({found}), but the file says ({written})")

    def declared(self, values: Sequence[Node], types: Sequence[Type], what: str) -> list[Node]:
        """The values, with the sizes that the file fixes for them."""
        self.check(values, types, what)
        if self.lifted:
            return list(values)
        return [
            self.sized(x, [extent if size is None else dim(size) for size, extent in zip(type_.sizes, x.dims)])
            for x, type_ in zip(values, types)
        ]

    def require(self, cond: Cond, message: str) -> None:
        """What is false whatever the sizes makes the file invalid, in a branch or a loop too."""
        if cond == FALSE:
            raise self.b.error(message)
        need(self.b, cond, message)

    def sized(self, x: Node, dims: Sequence[Dim]) -> Node:
        """x with `dims` in its type. They are required to be its own, as nothing broadcasts in StableHLO."""
        if x.dims == tuple(dims):
            return x
        problem = f"{x.type} must have the shape {show(dims)}"
        if x.rank != len(dims):
            raise self.b.error(problem)
        for axis, extent in enumerate(dims):
            self.require(equal(x.dims[axis], extent), problem)
            with self.b.operation(), self.b.trusting():
                x = with_dim(self.b, x, axis, extent, problem)
        return x

    def alike(self, values: Sequence[Node]) -> list[Node]:
        """Tensors that must have one shape, with the simplest expression for each size."""
        if self.lifted or len({x.dims for x in values}) == 1:
            return list(values)
        dims = [min(sizes, key=lambda e: (e.constant is None, e.weight)) for sizes in zip(*(x.dims for x in values))]
        return [self.sized(x, dims) for x in values]


def same_dtype(*values: Node) -> None:
    if len({x.dtype for x in values}) > 1:
        raise ValueError(f"the dtypes of {' and '.join(str(x.type) for x in values)} differ")
