"""Appends nodes to regions, keeping track of what is known and sharing common subexpressions."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from graphlang.dims import FALSE, TRUE, Cond, Dim, Facts, Symbol, equal
from graphlang.errors import CompileError
from graphlang.ir.node import PARAMETER, Node, Op, Region, Requirement, leaves, map_leaves
from graphlang.ir.types import MAX_RANK, TensorType
from graphlang_grammar import Span

MAX_NODES = 1_000_000
# Calls are inlined and a loop's body is built until its types settle, so a short text can ask for endless work.
MAX_STEPS = 250_000  # beyond STEPS_PER_CHARACTER for the text. An expression is one step.
STEPS_PER_CHARACTER = 4
BODY_STEPS = 20  # for a call, a block, or an op of an imported model


class Builder:
    def __init__(self, folder: Path = Path(), text_length: int = 0) -> None:
        self.folder = folder  # where `load` looks
        self.current = Region()
        self.facts = Facts()
        self.given = Facts()  # what the where clause says
        self.span: Span | None = None
        self.pending: tuple[Requirement, ...] = ()  # of the op being built; every node that it adds carries them
        self.conditional = False  # inside a loop or branch, which may never run
        self.trusted = False  # requirements are known to hold, and are not recorded
        self.lists: set[Node] = set()  # tensors that the source wrote as lists, which a loop or branch converted
        self.unit_dims: set[Dim] = set()  # lengths of slices of at most one element
        self.within = ""  # the library op being built, as the start of a message
        self.callers: list[object] = []  # the graphs whose bodies are being built
        self._known: ChainMap[object, Node] = ChainMap()
        self._symbol_numbers = count(1)
        self._op: Op | None = None
        self._added = 0
        self.steps_left = MAX_STEPS + STEPS_PER_CHARACTER * text_length

    def error(self, message: str) -> CompileError:
        return CompileError(self.within + message, self.span)

    def spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise self.error("this graph is too large with its calls and nested loops written out")

    def symbol(self, low: int, high: int, name: str | None = None) -> Symbol:
        return Symbol(name or f"n{next(self._symbol_numbers)}", low, high, anonymous=name is None)

    def parameter(self, type_: TensorType, name: str | None, binds: Sequence[tuple[Symbol, int | None]] = ()) -> Node:
        return Node(PARAMETER, {}, type_, self.span, binds=tuple(binds), name=name)

    def is_impossible(self, cond: Cond) -> bool:
        """Whether needing `cond` here is a compile error. That it clashes with an earlier check does not count."""
        return not (self.conditional or self.trusted) and self.given.decide(cond) == FALSE

    def require(self, cond: Cond, message: str) -> None:
        """The op being built needs `cond`, and may rely on it from here on."""
        self.require_divisors(cond)
        left = self.facts.decide(cond)
        if left == TRUE:
            return
        if not self.trusted:
            if left == FALSE and self.is_impossible(cond):
                raise self.error(message if cond.constant is not None else f"{message}: {cond} is never true")
            self.pending += (Requirement(cond if left == FALSE else left, self.within + message, self.span, self._op),)
        if left != FALSE:
            self.facts = self.facts.assume(left)

    def require_equal(self, a: Dim, b: Dim, message: str) -> None:
        if a != b and self.is_impossible(equal(a, b)):
            raise self.error(f"{message}: {a} and {b} are never equal")
        self.require(equal(a, b), message)

    @contextmanager
    def operation(self, args: Sequence[Node] = (), op: Op | None = None) -> Iterator[None]:
        """The reach of one op's requirements. Others may not rely on them, since the op may turn out to be dead."""
        outer, self._op = (self.pending, self.facts, self._op), op
        start = len(self.current.nodes)
        for size in {size for arg in args for size in arg.dims}:
            if size.interval[0] < 0:
                self.facts = self.facts.assume(size >= 0)
        try:
            yield
        finally:
            self.pending, self.facts, self._op = outer
            for node in self.current.nodes[start:]:
                self.learn(node)

    @contextmanager
    def trusting(self, trust: bool = True) -> Iterator[None]:
        trusted, self.trusted = self.trusted, trust
        try:
            yield
        finally:
            self.trusted = trusted

    @contextmanager
    def region(
        self, parameters: Sequence[Node] = (), assumes: Cond = TRUE, conditional: bool = True
    ) -> Iterator[Region]:
        outer = self.current, self.facts, self._known, self.conditional
        self.current, self.facts = Region(list(parameters), assumes=assumes), self.facts.assume(assumes)
        self._known, self.conditional = self._known.new_child(), self.conditional or conditional
        try:
            yield self.current
        finally:
            self.current, self.facts, self._known, self.conditional = outer

    def make(self, op: Op, type_: TensorType, /, **operands: Any) -> Node:
        """A node that is not yet in the graph."""
        if len(type_.dims) > MAX_RANK:
            raise self.error(f"a tensor has at most {MAX_RANK} axes")
        for size in leaves(operands):
            if isinstance(size, Dim | Cond) and op.name != "require":
                self.require_divisors(size)
        return Node(op, operands, type_, self.span, self.pending)

    def require_divisors(self, size: Dim | Cond) -> None:
        divisors = {divisor for atom in size.atoms for divisor in atom.divisors}
        for divisor in sorted(divisors, key=lambda divisor: [atom.order for atom in divisor.atoms]):
            self.require(~equal(divisor, 0), "division by zero in a size")

    def add(self, op: Op, type_: TensorType, /, **operands: Any) -> Node:
        return self.append(self.make(op, type_, **operands))

    def append(self, node: Node) -> Node:
        """Gives `node`, or an equal one that is there already."""
        self._added += 1
        if self._added > MAX_NODES:
            raise self.error(f"the graph grows past {MAX_NODES:,} nodes")
        shareable = node.op.is_composite or not node.regions
        if shareable and (existing := self._known.setdefault(identity_of(node), node)) is not node:
            return existing
        self.current.nodes.append(node)
        self.learn(node)
        return node

    def retract(self, node: Node, since: int) -> bool:
        """Takes `node` back out, if it is the last one and the region had only `since` nodes before it was made."""
        nodes = self.current.nodes
        if len(nodes) <= since or nodes[-1] is not node:
            return False
        del self._known[identity_of(nodes.pop())]
        return True

    def learn(self, node: Node) -> None:
        if node.op.teaches:
            if self.facts.decide(lesson := node.lesson) == FALSE:
                self.conditional = True  # the check always fails, so nothing after it runs
            else:
                self.facts = self.facts.assume(lesson)


def identity_of(node: Node) -> object:
    """Equal for two nodes if one can stand for the other."""
    operands = tuple(map_leaves(node.operands, _exact).values())
    return node.op, operands, node.type, tuple(requirement.cond for requirement in node.requires)


def _exact(leaf: Any) -> object:
    if isinstance(leaf, np.ndarray):
        return leaf.dtype, leaf.shape, leaf.tobytes()
    return repr(leaf) if isinstance(leaf, int | float | complex) else leaf  # 0.0 and -0.0 differ, as do 1 and True
