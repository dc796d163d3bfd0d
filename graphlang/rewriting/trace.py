"""A trace as text: each step as a diff, for the terminal and the viewer."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphlang.dims import Atom, Cond, Dim, all_atoms
from graphlang.ir.graph import Graph
from graphlang.ir.node import Node, Region
from graphlang.ir.printer import Printer
from graphlang.rewriting.driver import Step, Trace


class Diff(NamedTuple):
    """Each line starts with "- ", "+ ", or two spaces for context. `removed` has the root and what goes with it."""

    bindings: dict[str, str]
    lines: list[str]
    removed: list[Node]


class StepPrinter(Printer):
    """Gives a value one name through all steps and passes. Ask for the steps in order."""

    def __init__(self, graph: Graph, trace: Trace) -> None:
        super().__init__(graph)
        self.same: dict[Node | Atom, Node] = {}
        dissolved: set[Node] = set()  # replaced by a value that was there before, and has a name of its own
        for step in reversed(trace.steps):
            made = {value for node in step.added for value in (node, *node.results)}
            for old, new in zip(step.original.results or [step.original], step.results):
                if new not in made or new in dissolved:
                    dissolved.add(old)
                if isinstance(new, Node) and new in made:
                    self.join(old, new)
            for old, new in zip((step.original, *step.original.results), (step.removed, *step.removed.results)):
                self.join(old, new)
        for old, new in trace.successors.items():
            if old not in dissolved:
                self.join(old, new)
        for node in graph.inputs:
            self.names[self.first(node)] = self.names[node]
        self.definitions: dict[Atom, str] = {}
        # A matched node may have other users. If it does not outlive its pass, it goes with the last step to match it.
        survivors = {node for after in trace.graphs.values() for node in after.body.walk()}
        self.last_match = {node: step for step in trace.steps for node in step.inner if node not in survivors}

    def first(self, item: Node | Atom) -> Node | Atom:
        while item in self.same:
            item = self.same[item]
        return item

    def join(self, old: Node, new: Node) -> None:
        kept, other = self.first(old), self.first(new)
        if isinstance(kept, Node) and isinstance(other, Node) and kept is not other:
            kept, other = (other, kept) if other.name and not kept.name else (kept, other)
            self.same[other] = kept

    def name(self, item: Node | Atom) -> str:
        return self.names[item] if item in self.names else super().name(self.first(item))

    def spell(self, sizes: list[Dim | Cond]) -> None:
        """Each step stands alone, so it starts with the abbreviations that it uses."""
        for size in sizes:
            for atom in all_atoms(size, lambda atom: atom not in self.definitions):
                if atom.abbreviated and atom not in self.definitions:
                    self.definitions[atom] = f"  {self.name(atom)} = {self.notation.definition(atom)}"

    def fragment(self, sign: str, nodes: Sequence[Node]) -> list[str]:
        self.lines, self.depth = [], 0
        self.region(Region(nodes=list(nodes)))
        return [f"{sign} {line}" for line in self.lines]

    def diff(self, step: Step) -> Diff:
        self.definitions = {}
        reused = {*step.results, *(arg for node in step.added for arg in node.inputs)}
        matched = _in_order([*step.inner, step.removed])
        for node in reversed(matched):
            if node in reused or (node is not step.removed and self.last_match.get(node) is not step):
                reused |= {node, *node.inputs}
        removed = [node for node in matched if node not in reused or node is step.removed]
        lines = [line for node in matched for line in self.fragment("-" if node in removed else " ", [node])]
        lines += self.fragment("+", step.added)
        for old, new in zip(step.removed.results or [step.removed], step.results):
            target = self.name(old if isinstance(new, Node) else old.binds[0][0])
            if self.value(new) != target:
                lines.append(f"+ {target} = {self.value(new)}")
        bindings = {name: self.value(value) for name, value in step.bindings.items()}
        return Diff(bindings, [*self.definitions.values(), *lines], removed)


def _in_order(nodes: list[Node]) -> list[Node]:
    """Each after those of them that it uses."""
    waiting, ordered = dict.fromkeys(nodes), []
    while waiting:
        ordered.append(next(node for node in waiting if waiting.keys().isdisjoint(node.inputs)))
        del waiting[ordered[-1]]
    return ordered


def has_pattern(step: Step) -> bool:
    """Whether the bindings are a pattern's variables, and not just the operands of the removed node."""
    return step.bindings is not step.removed.operands


def show_steps(graph: Graph, trace: Trace) -> Iterator[str]:
    printer = StepPrinter(graph, trace)
    for number, step in enumerate(trace.steps, 1):
        place = f", {step.removed.span}" if step.removed.span else ""
        yield f"step {number}: {step.rule.name} (pass {step.pass_name}{place})"
        diff = printer.diff(step)
        if has_pattern(step) and diff.bindings:
            yield f"  with {', '.join(f'{name} = {value}' for name, value in diff.bindings.items())}"
        yield from diff.lines
        yield ""
