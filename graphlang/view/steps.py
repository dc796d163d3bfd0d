"""A step as one picture: what it read at the top, what it removed and added side by side, and the value they give."""

from collections.abc import Sequence

from graphlang.dims import Dim
from graphlang.ir.node import PARAMETER, Node
from graphlang.rewriting.driver import Step
from graphlang.rewriting.trace import Diff, StepPrinter
from graphlang.view.listings import Recorder
from graphlang.view.parts import collapse
from graphlang.view.picture import Link, Picture
from graphlang.view.sketch import Sketch, is_literal, kind_of

MAX_SIDE = 40  # boxes that are removed, or added; the middle of a longer run is collapsed


class StepRecorder(StepPrinter, Recorder):
    pass


class _StepSketch(Sketch):
    def side(self, change: str, nodes: Sequence[Node], results: Sequence[Node | Dim]) -> None:
        self.boxes, self.change = {}, change  # a rule may hand back the very nodes that it matched
        self.nodes(nodes)
        for end, result in zip(self.ends, results):
            if isinstance(result, Dim) or is_literal(result):
                self.picture.links.append(Link(self.box("constant", self.printer.value(result)), end))
            else:
                self.feed(end, result)

    def context(self) -> None:
        self.boxes, self.change = {}, "context"
        nodes = [used for used in dict.fromkeys(used for used, _ in self.pending) if isinstance(used, Node)]
        for node in nodes:
            if node.op is PARAMETER:
                self.named("input", node, node)
            else:
                self.box(kind_of(node), node.op.name, value=node, at=node)
        self.pending += [(arg, self.boxes[node]) for node in nodes for arg in dict.fromkeys(node.args)]

    def step(self, step: Step, diff: Diff) -> Picture:
        old = step.removed.results or [step.removed]
        self.ends = [self.named("output", value, step.removed) for value in old[: len(step.results)]]
        self.side("removed", diff.removed, old)
        self.side("added", step.added, step.results)
        self.context()
        picture = self.finish()
        for change in ("removed", "added"):
            if len(side := [box for box in picture.boxes if box.change == change]) > MAX_SIDE:
                picture = collapse(picture, side[MAX_SIDE // 3 : -MAX_SIDE // 3])
        return picture


def sketch_step(printer: StepRecorder, step: Step, diff: Diff) -> Picture:
    return _StepSketch(printer).step(step, diff)
