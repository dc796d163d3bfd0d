"""The printers, made to remember what they wrote for each node, so that a picture agrees with its text."""

from graphlang.ir.graph import Graph
from graphlang.ir.node import Node
from graphlang.ir.printer import Printer
from graphlang.view.picture import Excerpt
from graphlang_runtime import program as p
from graphlang_runtime.text import Writer, show_program


class Recorder(Printer):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.expressions: dict[Node, str] = {}  # for a loop or a branch, its heading
        self.types: dict[Node, str] = {}
        self.excerpts: dict[Node, Excerpt] = {}

    def expression(self, node: Node) -> str:
        self.expressions[node] = super().expression(node)
        return self.expressions[node]

    def statement(self, node: Node) -> None:
        start = len(self.lines)
        super().statement(node)
        if node.op.name == "assert":
            self.expressions[node] = self.lines[-1].strip().removeprefix("assert ")
        elif node.regions and not node.op.is_composite:
            self.expressions[node] = next(line for line in self.lines[start:] if line.endswith(" {")).strip()[:-2]
        for value in (node, *node.results):
            self.types[value] = value.type.show(self.notation)
        self.excerpts[node] = Excerpt(self.lines, start, len(self.lines))

    def type_of(self, node: Node) -> str:
        return self.types.get(node) or node.type.show(self.notation)


class Listing(Recorder):
    """A whole graph, as `rewrite` prints it."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        head = self.text().removesuffix("\n".join(["", *self.lines, "}", ""])).split("\n")
        self.lines = [*head, *self.lines, "}"]
        self.excerpts = {
            node: Excerpt(self.lines, start + len(head), stop + len(head))
            for node, (_, start, stop) in self.excerpts.items()
        }
        self.excerpts |= dict.fromkeys(graph.inputs, Excerpt(self.lines, 0, 1))


class ProgramListing(Writer):
    """A program, as `emit` prints it. `excerpts` is keyed by the `id` of a statement."""

    def __init__(self, program: p.Program) -> None:
        super().__init__()
        self.excerpts: dict[int, Excerpt] = {}
        show_program(program, self)

    def statement(self, statement: p.Statement) -> None:
        start = len(self.lines)
        super().statement(statement)
        self.excerpts[id(statement)] = Excerpt(self.lines, start, len(self.lines))
