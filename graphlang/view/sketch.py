"""Nodes as boxes. A loop or a branch is a group; literals and sizes are written in the box that uses them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from graphlang.dims import Cond, Dim, Symbol
from graphlang.ir.graph import Graph
from graphlang.ir.node import FOR, IF, NO_VALUE, Node, leaves
from graphlang.view.listings import Recorder
from graphlang.view.picture import Box, Excerpt, Link, Picture, abridge

MAX_DETAIL = 300  # characters; a constant's text may be very long

# An op's colour comes from its family in the op table.
FAMILIES = {
    "move": ("creation", "movement", "assembly"),
    "index": ("gathers", "indexing", "slicing", "sizes"),
    "reduce": ("reductions", "linear", "ordering"),
}
KINDS = {f"graphlang.ops.{module}": kind for kind, modules in FAMILIES.items() for module in modules}


def kind_of(node: Node) -> str:
    if node.op.is_check:
        return "check"
    if node.op.name in ("constant", "load"):
        return "constant"
    module = getattr(getattr(node.op, "build", None), "__module__", "")
    return KINDS.get(module) or ("library" if node.op.is_composite else "math")


def is_literal(node: Node) -> bool:
    return node.op.name == "scalar"


class Sketch:
    """Draws nodes that `printer` has printed."""

    def __init__(self, printer: Recorder) -> None:
        self.printer, self.picture = printer, Picture()
        self.boxes: dict[Node | Symbol, Box] = {}  # the latest box for each value
        self.pending: list[tuple[Node | Symbol, Box]] = []  # uses of values that have no box yet
        self.group: Box | None = None
        self.change = ""

    def box(self, kind: str, title: str, detail: str = "", value: Node | None = None, at: Node | None = None) -> Box:
        """A box that gives `value`, for the statement `at`."""
        box = Box(kind, title, detail, group=self.group, change=self.change)
        if at:
            box.span, box.excerpt = at.span, self.printer.excerpts.get(at)
        if value and value.type is not NO_VALUE:
            scalars = [symbol for symbol, axis in value.binds if axis is None]
            is_size = scalars and kind != "input"
            box.name, box.type = self.printer.name(scalars[0] if is_size else value), self.printer.type_of(value)
            self.boxes.update(dict.fromkeys([value, *scalars], box))
        self.picture.boxes.append(box)
        return box

    def named(self, kind: str, value: Node, at: Node, detail: str = "") -> Box:
        """A value that no op computes, with its name as the title."""
        box = self.box(kind, "", detail, value, at)
        box.title, box.name = box.name, ""
        return box

    def link(self, used: Node | Symbol, box: Box) -> None:
        self.picture.links.append(Link(self.boxes[used], box, is_size=isinstance(used, Symbol)))

    def feed(self, box: Box, operands: Any) -> None:
        """Links the tensors in `operands` to the box, and the run-time sizes that their shapes do not imply."""
        found = [
            leaf.operands["value"] if isinstance(leaf, Node) and is_literal(leaf) else leaf for leaf in leaves(operands)
        ]
        tensors = [leaf for leaf in found if isinstance(leaf, Node)]
        symbols = {symbol for leaf in found if isinstance(leaf, Dim | Cond) for symbol in leaf.symbols}
        symbols -= {symbol for tensor in tensors for size in tensor.dims for symbol in size.symbols}
        uses: list[Node | Symbol] = [*dict.fromkeys(tensors), *sorted(symbols, key=lambda symbol: symbol.order)]
        for used in uses:
            if used in self.boxes:
                self.link(used, box)
            else:
                self.pending.append((used, box))

    @contextmanager
    def inside(self, kind: str, title: str, at: Node | None = None, excerpt: Excerpt | None = None) -> Iterator[Box]:
        outer = self.group
        self.group = Box(kind, title, excerpt=excerpt, group=outer, change=self.change)
        if at:
            self.group.span, self.group.excerpt = at.span, self.printer.excerpts.get(at)
        yield self.group
        self.group = outer

    def nodes(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self.node(node)

    def node(self, node: Node) -> None:
        if node.op is IF:
            self.branch(node)
        elif node.regions and not node.op.is_composite:
            self.loop(node)
        elif not is_literal(node):
            self.feed(self.op(node), node.operands)

    def op(self, node: Node) -> Box:
        name, text = node.op.name, self.printer.expressions.get(node, "")
        if text.startswith(f"{name}("):
            text = text[len(name) + 1 : -1]
        if name == "load":
            text = node.operands["weights"].name
        says_nothing = len(node.args) == 1 and self.printer.value(node.args[0]) == text.lstrip("-~")
        return self.box(kind_of(node), name, "" if says_nothing else abridge(text[:MAX_DETAIL]), node, node)

    def literals(self, values: Sequence[Node]) -> str:
        return " or ".join(self.printer.value(value, bare=True) for value in values if is_literal(value))

    def loop(self, node: Node) -> None:
        (body,) = node.regions
        with self.inside("loop", self.printer.expressions[node], node):
            if node.op is FOR:
                self.feed(self.named("value", body.parameters[0], node), node.operands["count"])
            for value, start in zip(node.carried, node.operands["initial"]):
                first = self.literals([start])
                self.feed(self.named("value", value, node, f"carried, from {first}" if first else "carried"), start)
            self.nodes(body.nodes)
            for result, value in zip(node.results, body.yields):
                self.feed(self.box("value", "next", self.literals([value]), result, node), value)

    def branch(self, node: Node) -> None:
        with self.inside("branch", self.printer.expressions[node], node):
            test = self.box("value", "if", self.printer.expressions[node].removeprefix("if "), at=node)
            self.feed(test, node.operands)
            for title, region in zip(("then", "else"), node.regions):
                with self.inside("arm", title, node):
                    self.nodes(region.nodes)
            for result, *values in zip(node.results, *(region.yields for region in node.regions)):
                self.feed(chosen := self.box("value", "either", self.literals(values), result, node), values)
                self.picture.links.append(Link(test, chosen, is_size=True))

    def graph(self, graph: Graph) -> Picture:
        for node in graph.inputs:
            self.named("input", node, node)
        self.nodes(graph.body.nodes)
        end = len(self.printer.lines) - 1
        for name, node in zip(graph.output_names, graph.outputs):
            detail = self.literals([node]) or (name if len(graph.outputs) > 1 else "")
            box = self.box("output", "return", detail, at=node)
            box.excerpt = Excerpt(self.printer.lines, end - 1, end)
            self.feed(box, node)
        return self.finish()

    def finish(self) -> Picture:
        for used, box in self.pending:
            if used in self.boxes:
                self.link(used, box)
        return self.picture


def sketch_graph(listing: Recorder) -> Picture:
    return Sketch(listing).graph(listing.graph)
