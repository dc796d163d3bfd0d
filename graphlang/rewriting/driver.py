"""Applies one pass: copies a graph node by node, and offers each copy to the pass's rules.

What a rule builds is copied in turn, so a pass runs until no rule applies. The copying itself writes each
requirement out as a `require` statement, simplifies sizes by what is known so far, and shares equal nodes.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from graphlang.dims import Cond, Dim, Substitution, Symbol
from graphlang.errors import CompileError
from graphlang.ir.builder import Builder
from graphlang.ir.graph import Graph
from graphlang.ir.node import FOR, WHILE, Node, Op, Region, leaves, map_leaves, note_call
from graphlang.ir.prune import carrying, checks_in, prune
from graphlang.ir.types import TensorType
from graphlang.ops.checks import require
from graphlang.ops.movement import retype
from graphlang.ops.values import scalar
from graphlang_grammar import Span

MAX_CHAIN = 160  # rules applied one to the result of another, reaching no further into the graph; more is a cycle
MAX_STEPS = 2000  # of the user's rules, that one op may set off

# A node; a Dim for `int`; a node for each result of a loop or branch, and so none for a check; or None for no match.
Replacement = Node | Dim | Sequence[Node] | None


class Match(NamedTuple):
    """A replacement, with the values of the pattern's variables and the nodes under its root that it covered."""

    replacement: Replacement
    bindings: Mapping[str, Any]
    inner: Sequence[Node] = ()


class Rule(NamedTuple):
    """`ops` names the ops whose nodes it is offered; with none, it is offered all. `text` is its source or summary."""

    name: str
    ops: frozenset[str]
    apply: Callable[[Builder, Node], Replacement | Match]
    text: str = ""
    is_users: bool = False


def rule(*ops: Op) -> Callable[[Callable[[Builder, Node], Replacement]], Rule]:
    def define(apply: Callable[[Builder, Node], Replacement]) -> Rule:
        def on_own_ops(b: Builder, node: Node) -> Replacement:
            return apply(b, node) if not ops or node.op in ops else None  # and not what a call of one left

        return Rule(apply.__name__, frozenset(op.name for op in ops), on_own_ops, inspect.getdoc(apply) or "")

    return define


Chain = tuple[Rule, ...]  # the rules that led to a node
Visits = Iterator[tuple[Node, Chain]]  # the nodes to copy before it goes on


class Step(NamedTuple):
    """One use of a rule. It replaced `removed`, a copy of `original`, having matched the `inner` nodes under it too."""

    pass_name: str
    rule: Rule
    bindings: Mapping[str, Any]
    original: Node
    removed: Node
    inner: Sequence[Node]
    added: list[Node]
    results: list[Node | Dim]


@dataclass
class Trace:
    """`successors` maps a node to the one that stands for it afterwards, so that a value can be followed.

    `graphs` has the graph after each pass. `unfired` says why, for each of the user's rules that never applied.
    """

    steps: list[Step] = field(default_factory=list)
    successors: dict[Node, Node] = field(default_factory=dict)
    graphs: dict[str, Graph] = field(default_factory=dict)
    unfired: dict[str, tuple[str, Span | None]] = field(default_factory=dict)
    limit: int | None = None  # no rule is applied after this many steps


def invariants(loop: Node) -> list[int]:
    """The positions of the carried values that the body hands on unchanged."""
    pairs = enumerate(zip(loop.carried, loop.regions[0].yields))
    return [k for k, (value, result) in pairs if value is result and not value.binds and (loop.op is FOR or k > 0)]


def _keeping_checks(region: Region, live: set[Node]) -> Region:
    """An op that a rule has left dead was live in the source, so its checks must still be made."""
    nodes = []
    for node in region.nodes:
        if node.op.is_composite:
            nodes += [node] if node in live else [*checks_in(node), node]
        else:
            inner = tuple(_keeping_checks(body, live) for body in node.regions)
            nodes.append(replace(node, regions=inner) if inner else node)
    return replace(region, nodes=nodes)


class Rewriter:
    """`lowerings` are the rules whose results are not offered to the user's rules, which could raise them again.

    With `keeps_calls`, `Node.calls` is carried over, for the patterns of this pass or the next.
    With `settling`, a node keeps the requirements that its own line of text would make again.
    """

    def __init__(
        self,
        name: str,
        rules: Sequence[Rule],
        trace: Trace | None,
        sizes: Mapping[Symbol, Dim],
        lowerings: Sequence[Rule] = (),
        keeps_calls: bool = False,
        settling: bool = False,
    ) -> None:
        self.name, self.trace, self.lowerings = name, trace, lowerings
        self.keeps_calls, self.settling = keeps_calls, settling
        self.offers = functools.cache(lambda names: [r for r in rules if not r.ops or not r.ops.isdisjoint(names)])
        self.paused = False  # no rule is offered the inside of a composite op, which waits for `expand`
        self.emitted: set[Node | Symbol] = set()  # what the operands of a call may still refer to
        self.seen: set[Node] = set()  # what the current op's steps have made or matched
        self.steps = 0  # those of them that used the user's rules
        self.matched = False  # a pattern has, and may have left an op with checks dead
        self.b = Builder()
        self.b.trusted = True
        self.nodes: dict[Node, Node] = {}  # what stands for each old node in the copy
        self.symbols = dict(sizes)
        self.simplify = Substitution(self.symbols, self.b.facts)

    def graph(self, graph: Graph) -> Graph:
        copied = self.region(graph.body)
        body = prune(copied)
        if self.matched:
            body = prune(_keeping_checks(copied, set(body.walk())))
        if self.trace is not None:
            self.trace.successors |= self.nodes
        return replace(graph, body=body)

    def size(self, value: Any) -> Any:
        if self.simplify.facts is not self.b.facts:
            self.simplify = Substitution(self.symbols, self.b.facts)
        return self.simplify(value)

    def type(self, type_: TensorType) -> TensorType:
        dims = tuple(map(self.size, type_.dims))
        return type_ if dims == type_.dims else replace(type_, dims=dims)

    def operand(self, leaf: Any) -> Any:
        if not isinstance(leaf, Node):
            return self.size(leaf) if isinstance(leaf, Dim | Cond) else leaf
        node = self.nodes.get(leaf, leaf)
        if node.op is not scalar or node.requires or not isinstance(value := node.operands["value"], Dim | Cond):
            return node
        # It is printed where it is used, so it is simplified by what is known there.
        return node if (simpler := self.size(value)) == value else scalar(self.b, simpler, node.dtype)

    def placeholder(self, node: Node) -> Node:
        self.nodes[node] = replace(node, type=self.type(node.type), calls={})
        return self.note(self.nodes[node])

    def note(self, node: Node) -> Node:
        if self.keeps_calls:
            self.emitted.update([node], *(size.symbols for size in node.dims), (symbol for symbol, _ in node.binds))
        return node

    def calls(self, node: Node) -> dict[str, dict[str, Any]]:
        """Those whose operands are still there."""

        def is_there(leaf: Any) -> bool:
            if isinstance(leaf, Dim | Cond):
                return all(symbol in self.emitted or symbol in self.symbols for symbol in leaf.symbols)
            return not isinstance(leaf, Node) or leaf in self.nodes or leaf in self.emitted

        return {
            name: map_leaves(operands, self.operand)
            for name, operands in (node.calls.items() if self.keeps_calls else ())
            if all(map(is_there, leaves(operands)))
        }

    def region(self, region: Region, chain: Chain = ()) -> Region:
        with self.b.region(list(map(self.placeholder, region.parameters)), self.size(region.assumes)) as copied:
            for node in region.nodes:
                if not chain:
                    self.seen, self.steps = set(), 0
                stack = [self.visit(node, chain)]  # a chain may be as long as the graph, too long to recurse
                while stack:
                    if added := next(stack[-1], None):
                        stack.append(self.visit(*added))
                    else:
                        stack.pop()
            copied.yields = list(map(self.operand, region.yields))
        return copied

    def visit(self, node: Node, chain: Chain) -> Visits:
        b = self.b
        kept = []
        for requirement in node.requires:
            b.span, cond = requirement.span, self.size(requirement.cond)
            if not self.settling or node.results or requirement.op not in (None, node.op, require):
                require(b, cond, requirement.message)
            elif not b.facts.proves(cond):
                kept.append(requirement._replace(cond=cond))
        node = self.without_invariants(node) if node.op in (FOR, WHILE) else node
        paused, self.paused = self.paused, self.paused or node.op.is_composite
        regions, self.paused = tuple(self.region(body, chain) for body in node.regions), paused
        new = replace(
            node,
            operands=map_leaves(node.operands, self.operand),
            type=self.type(node.type),
            requires=tuple(kept),
            regions=regions,
            results=tuple(map(self.placeholder, node.results)),
            calls=self.calls(node),
        )
        for candidate in () if kept or paused else self.offers((new.op.name, *new.calls)):
            if self.trace is not None and len(self.trace.steps) == self.trace.limit:
                break
            if candidate.is_users and any(link in self.lowerings for link in chain):
                continue
            b.span = node.span
            with b.region() as built, b.operation(new.args):
                replacement = candidate.apply(b, new)
            if replacement is not None:
                self.matched |= isinstance(replacement, Match)
                match = replacement if isinstance(replacement, Match) else Match(replacement, new.operands)
                yield from self.replace(node, new, built.nodes, match, self.extend(chain, candidate, match, node))
                return
        self.seen.add(new)
        self.nodes[node] = self.note(b.append(new))
        self.bind(node, [symbol.dim for symbol, _ in self.nodes[node].binds])

    def extend(self, chain: Chain, used: Rule, match: Match, node: Node) -> Chain:
        """A step that matches a node not seen before is progress, of which there can only be so much."""
        self.steps += used.is_users
        if len(chain) > MAX_CHAIN or self.steps > MAX_STEPS:
            names = ", ".join(sorted({link.name for link in (*chain[-MAX_CHAIN // 2 :], used)}))
            problem = "never finish" if len(chain) > MAX_CHAIN else f"take more than {MAX_STEPS:,} steps for one op"
            raise CompileError(f"these rules {problem}: {names}", node.span)
        if not self.seen.issuperset(match.inner):
            self.seen.update(match.inner)
            chain = tuple(dict.fromkeys(chain))
        return (*chain, used)

    def without_invariants(self, loop: Node) -> Node:
        """An invariant is just its start."""
        (body,) = loop.regions
        unchanged = invariants(loop)
        for k in unchanged:
            self.nodes[body.yields[k]] = self.nodes[loop.results[k]] = self.operand(loop.operands["initial"][k])
        return carrying(loop, [k for k in range(len(loop.results)) if k not in unchanged], body.nodes)

    def replace(self, node: Node, new: Node, built: list[Node], match: Match, chain: Chain) -> Visits:
        replacement = match.replacement
        results: list[Any] = list(replacement) if isinstance(replacement, Sequence) else [replacement]
        start = len(self.b.current.nodes)
        if self.trace is not None:
            self.trace.steps.append(Step(self.name, chain[-1], match.bindings, node, new, match.inner, built, results))
        for added in built:
            yield added, chain
        for old, result in zip(node.results or [node], map(self.operand, results)):
            if isinstance(result, Node):
                self.bind(old, [result.dims[axis or 0] for _, axis in old.binds])
                self.b.span, since = node.span, len(self.b.current.nodes) if node.results else start
                result = retype(self.b, result, self.type(old.type).dims, since)
                result.name = result.name or old.name
                for call in new.calls.items() if self.settling else ():
                    note_call(*call, result)
                self.nodes[old] = result
            else:
                self.bind(old, [result])

    def bind(self, old: Node, values: list[Dim]) -> None:
        for (symbol, _), value in zip(old.binds, values):
            if value.atom is not symbol:
                self.symbols[symbol] = value
                self.simplify = Substitution(self.symbols, self.b.facts)
