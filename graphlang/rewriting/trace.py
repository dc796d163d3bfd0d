"""A trace as text: each step as a diff."""

from collections.abc import Iterator

from graphlang.dims import Atom
from graphlang.ir.graph import Graph
from graphlang.ir.node import Node, Region
from graphlang.ir.printer import Printer
from graphlang.rewriting.driver import Trace


class _StepPrinter(Printer):
    """Gives a value one name through all steps and passes."""

    def __init__(self, graph: Graph, trace: Trace) -> None:
        super().__init__(graph)
        self.same: dict[Node | Atom, Node] = {}
        for old, new in trace.successors.items():
            self.join(old, new)
        for step in trace.steps:
            self.join(step.original, step.removed)
        for node in graph.inputs:
            self.names[self.first(node)] = str(node.name)

    def first(self, item: Node | Atom) -> Node | Atom:
        while item in self.same:
            item = self.same[item]
        return item

    def join(self, old: Node, new: Node) -> None:
        if isinstance(first := self.first(old), Node) and first is not self.first(new):
            self.same[self.first(new)] = first

    def name(self, item: Node | Atom) -> str:
        return self.names[item] if item in self.names else super().name(self.first(item))

    def fragment(self, nodes: list[Node]) -> list[str]:
        self.lines, self.depth = [], 0
        self.region(Region(nodes=nodes))
        return self.lines


def show_steps(graph: Graph, trace: Trace) -> Iterator[str]:
    printer = _StepPrinter(graph, trace)
    for number, step in enumerate(trace.steps, 1):
        yield f"step {number}: {step.rule.name} (pass {step.pass_name}, {step.removed.span})"
        yield from (f"- {line}" for line in printer.fragment([step.removed]))
        yield from (f"+ {line}" for line in printer.fragment(step.added))
        for old, new in zip(step.removed.results or [step.removed], step.results):
            target = printer.name(old if isinstance(new, Node) else old.binds[0][0])
            if printer.value(new) != target:
                yield f"+ {target} = {printer.value(new)}"
        yield ""
