"""Instances of a rule: fixed dtypes, shapes and integers with which its pattern is valid and its guard holds."""

import functools
import math
from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple

from graphlang.dims import dim
from graphlang.errors import CompileError
from graphlang.frontend.annotations import written_dims
from graphlang.ir.builder import Builder
from graphlang.ir.graph import Graph
from graphlang.ir.node import Node, Region, leaves
from graphlang.ir.prune import prune
from graphlang.ir.types import TensorType
from graphlang.ops.table import Array, Value
from graphlang.ops.values import constant
from graphlang.rewriting.matcher import Bindings
from graphlang.rewriting.pattern import DTYPE_CLASSES, Pattern, Scope, walk
from graphlang.rewriting.written import Declined, Progress, build_replacement, prove
from graphlang.verify.plan import Stage, plan
from graphlang.verify.values import CHOICES, MAX_ELEMENTS, Values
from graphlang_grammar import Syntax
from graphlang_runtime.dtypes import BOOL, DTYPES, I64, DType

RETRIES = 12  # for the variables of one op, before the whole instance is given up
# The dtypes in the order that they are tried, so that a counterexample has a familiar one where it can.
DTYPE_ORDER = [DTYPES["f32"], DTYPES["i32"], *sorted(DTYPES.values(), key=lambda dtype: dtype is BOOL)]


class Instance(NamedTuple):
    """`draw` gives values for the graphs' inputs."""

    bound: Bindings
    left: Graph
    right: Graph
    draw: Callable[[], list[Array]]


class Instances:
    def __init__(self, pattern: Pattern, finite: bool) -> None:
        self.pattern, self.finite, self.random = pattern, finite, Random(0)
        sides = (pattern.left, pattern.right, *pattern.guard, *filter(None, pattern.variables.values()))
        numbers = [e for side in sides for e in walk(side) if e.kind == "number"]
        self.literals = list(dict.fromkeys(Scope(Builder(), {}, {}).value(number) for number in numbers))
        self.stages = plan(pattern)
        self.nearest = Declined(Progress.OPERANDS, "its pattern is never valid")
        self.unfit: list[str] = []  # why it would not fire, for each instance that met the guard

    def attempt(self, dtype: DType, largest: int, below: float = math.inf) -> Instance | None:
        """`dtype` is the one that most tensors get. The instance has a weight `below` the one given."""
        maker = _Maker(self.pattern, Values(self.random, self.literals, self.finite, largest), dtype)
        for stage in self.stages:
            before = maker.bound
            for retry in reversed(range(RETRIES if stage.kinds else 1)):
                try:
                    maker.bound = dict(before)
                    maker.fill(stage)
                    if weight(maker.bound) >= below:
                        return None
                    maker.check(stage, guard_first=self.nearest.progress >= Progress.GUARD)
                    break
                except Declined as why:
                    self.note(why)
                    if not retry:
                        return None
                    if not before:
                        maker.values.choose_sizes()
        try:
            return maker.instance()
        except Declined as why:
            self.note(why)
            return None

    def note(self, why: Declined) -> None:
        self.nearest = max(self.nearest, why, key=lambda reason: reason.progress)
        if why.progress is Progress.REPLACEMENT:  # the guard held, and only the replacement did not fit
            self.unfit.append(why.reason)


def weight(bound: Bindings) -> int:
    """How hard the values are to read."""
    nodes = [leaf for leaf in leaves(bound) if isinstance(leaf, Node)]
    large = sum(type(leaf) is int and abs(leaf) > 99 for leaf in leaves(bound))
    return sum(node.type.size.offset + node.rank + (node.dtype.kind == "c") for node in nodes) + large


class _Recalling(Scope):
    """Does not build again the stages that are `settled`."""

    settled: dict[int, Value]

    def value(self, syntax: Syntax) -> Value:
        return self.settled[id(syntax)] if id(syntax) in self.settled else super().value(syntax)


class _Maker:
    def __init__(self, pattern: Pattern, values: Values, dtype: DType) -> None:
        self.pattern, self.values, self.dtype, self.b = pattern, values, dtype, Builder()
        self.bound: Bindings = {}
        self.draws: dict[Node, Callable[[], Array]] = {}
        self.beside: list[int] | None = None
        self.settled: dict[int, Value] = {}

    def value(self, syntax: Syntax) -> Value:
        scope = _Recalling(self.b, self.pattern.functions, self.bound)
        scope.settled = self.settled
        try:
            result = scope.value(syntax)
        except CompileError as error:
            raise Declined(Progress.TYPES, f"its pattern is not valid: {error.message}") from None
        if isinstance(result, Node) and math.prod(max(size.offset, 1) for size in result.dims) > 16 * MAX_ELEMENTS:
            raise Declined(Progress.OPERANDS, "its tensors are too large")
        return result

    def fill(self, stage: Stage) -> None:
        for name, kind in stage.kinds.items():
            if isinstance(stage.first, Syntax) and self.pattern.free(stage.first) <= self.bound.keys():
                self.look_at(stage.first)
            if name not in self.bound:
                self.bound[name] = self.variable(name, kind)

    def check(self, stage: Stage, guard_first: bool) -> None:
        """The guard is quicker to try, but its complaints mislead until the pattern has once been valid."""
        prove(self.b, self.pattern, stage.guard if guard_first else [], self.bound)
        result = self.look_at(stage.syntax)
        prove(self.b, self.pattern, [] if guard_first else stage.guard, self.bound)
        self.settled[id(stage.syntax)] = result

    def look_at(self, syntax: Syntax) -> Value:
        with self.b.region(conditional=False):
            if isinstance(result := self.value(syntax), Node):
                self.beside = [size.offset if size.constant is not None else 2 for size in result.dims]
        return result

    def variable(self, name: str, kind: str) -> Value:
        values, random, written = self.values, self.values.random, self.pattern.variables.get(name)
        beside = values.shape if self.beside is None else self.beside
        if name not in self.pattern.variables:
            return values.size()
        if kind == "index":
            kind = "ids" if (written_dims(written) if written else values.chance(0.5)) else "integer"
        if kind == "tensors":
            return tuple(self.tensor(name, "tensor", None) for _ in range(random.randint(1, 3)))
        if kind in ("tensor", "scalar", "ids"):
            return self.tensor(name, kind, written)
        if kind == "axis" and not written and values.chance(0.15):
            return random.choice([None, values.axes(beside)])
        return random.choice(CHOICES[kind]) if kind in CHOICES else getattr(values, kind)(beside)

    def tensor(self, name: str, kind: str, written: Syntax | None) -> Node:
        values, random = self.values, self.values.random
        wanted = written.items[0] if written else "int" if kind == "ids" else "any"
        allowed = [d for d in DTYPES.values() if d.name == wanted or d.kind in DTYPE_CLASSES.get(wanted, "")]
        usual = I64 if kind == "ids" else self.dtype
        dtype = usual if usual in allowed and values.chance(0.8) else random.choice(allowed)
        shape = [] if kind == "scalar" else values.sizes(random.randint(0, 2)) if kind == "ids" else None
        shape = values.tensor_shape(self.beside) if shape is None else shape
        shape = self.written_shape(written, shape) if written else shape
        if math.prod(shape) > MAX_ELEMENTS or min(shape, default=0) < 0:
            raise Declined(Progress.OPERANDS, "its tensors are too large")
        draw = functools.partial(values.elements, shape, dtype)
        if kind == "ids" and dtype.is_integer:
            draw = functools.partial(values.indices, shape, dtype, self.beside or [])
        guarded = any(name in self.pattern.free(part) for part in self.pattern.guard)
        if values.chance(0.7 if guarded else 0.1):  # only a constant has values that a guard can see
            return constant(self.b, draw(), dtype)
        node = self.b.parameter(TensorType(dtype, tuple(map(dim, shape))), name)
        self.draws[node] = draw
        return node

    def written_shape(self, written: Syntax, liked: Sequence[int]) -> list[int]:
        sizes, shape = written_dims(written), list[int]()
        for size in sizes:
            if size.kind == "ellipsis":
                shape += liked[: max(len(liked) - len(sizes) + 1, 0)]
                continue
            self.bound |= {name: self.values.size() for name in sorted(self.pattern.free(size) - self.bound.keys())}
            if type(extent := self.value(size)) is not int:
                raise Declined(Progress.TYPES, f"the dim {size.span.text} is not an integer")
            shape.append(extent)
        return shape

    def instance(self) -> Instance:
        b, self.settled = self.b, {}
        with b.region(conditional=False) as left:
            if not isinstance(result := self.value(self.pattern.left), Node):
                raise Declined(Progress.TYPES, "its pattern is not a tensor")
            left.yields = [result]
            with b.region() as right:
                right.yields = [build_replacement(b, self.pattern, self.bound, result.type)]
        bodies = [
            prune(Region([], [*b.current.nodes, *left.nodes, *more], region.yields))
            for region, more in ((left, []), (right, right.nodes))
        ]
        inputs = [node for node in self.draws if any(node in body.captures for body in bodies)]
        graphs = [Graph("main", Region(inputs, body.nodes, body.yields), ["output"], None, ()) for body in bodies]
        return Instance(self.bound, graphs[0], graphs[1], lambda: [self.draws[node]() for node in inputs])
