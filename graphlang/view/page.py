"""The HTML page: one file that holds the viewer's own code, and everything that it shows as JSON."""

import json
import re
from bisect import bisect_right
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from itertools import accumulate
from pathlib import PurePath
from typing import Any

from graphlang.ir.graph import Graph
from graphlang.ir.node import Node
from graphlang.rewriting.driver import Step, Trace
from graphlang.rewriting.passes import run_passes
from graphlang.rewriting.trace import has_pattern
from graphlang.view.kernels import CHECK, sketch_kernels
from graphlang.view.layout import Layouts, labels
from graphlang.view.listings import Listing
from graphlang.view.parts import split
from graphlang.view.picture import Box, Excerpt, Picture, shorten
from graphlang.view.sketch import is_literal, sketch_graph
from graphlang.view.stages import KERNELS, SOURCE
from graphlang.view.steps import StepRecorder, sketch_step
from graphlang_grammar import Source, Span

MAX_LINE = 400  # characters; a model's text may have megabytes of weights on one line
SCRIPTS = ["data.js", "canvas.js", "code.js", "list.js", "app.js"]


class _Data:
    """Strings, documents and layouts are each stored once, and given by index. data.js reads all this back."""

    def __init__(self) -> None:
        self.strings: dict[str, int] = {"": 0}
        self.documents: list[list[int]] = []
        self.listings: dict[int, tuple[int, list[str]]] = {}  # by id; holding the list keeps its id its own
        self.sources: dict[Source, tuple[int, list[int]]] = {}
        self.layouts = Layouts()

    def string(self, text: str) -> int:
        return self.strings.setdefault(text, len(self.strings))

    def lines(self, lines: Sequence[str]) -> list[int]:
        return [self.string(shorten(line.rstrip().replace("\t", " "), MAX_LINE)) for line in lines]

    def document(self, name: str, lines: Sequence[str]) -> int:
        self.documents.append(self.lines([name, *lines]))
        return len(self.documents) - 1

    def listing(self, name: str, lines: list[str]) -> int:
        self.listings[id(lines)] = self.document(name, lines), lines
        return self.listings[id(lines)][0]

    def span(self, span: Span | None) -> list[int] | None:
        """The document, and the line and column of each end."""
        if span is None:
            return None
        if span.source not in self.sources:
            lines = span.source.text.removesuffix("\n").split("\n")
            starts = list(accumulate((len(line) + 1 for line in lines[:-1]), initial=0))
            self.sources[span.source] = self.document(PurePath(span.source.name).name, lines), starts
        document, starts = self.sources[span.source]
        first, last = bisect_right(starts, span.start) - 1, bisect_right(starts, span.end) - 1
        return [document, first, span.start - starts[first], last, span.end - starts[last]]

    def excerpt(self, excerpt: Excerpt | None) -> list[int] | None:
        """The document and the range of lines. A step's lines are in no document."""
        if excerpt is None or id(excerpt.listing) not in self.listings:
            return None
        return [self.listings[id(excerpt.listing)][0], excerpt.start, excerpt.stop]

    def box(self, box: Box, ids: dict[Box, int], keys: dict[Box, int]) -> list[Any]:
        row = [
            *map(self.string, (box.kind, box.change, *labels(box))),
            box.group and ids[box.group],
            self.span(box.span),
            self.excerpt(box.excerpt),
            None if box.original is None else [box.part, keys[box.original]],
        ]
        while row[-1] is None:
            row.pop()
        return row

    def pictures(self, parts: list[Picture]) -> list[dict[str, Any]]:
        indices = [part.numbering() for part in parts]
        keys = {box: k for ids in indices for box, k in ids.items()}
        return [
            {
                "layout": self.layouts.index(part),
                "boxes": [self.box(box, ids, keys) for box in ids],
                "dashed": [k for k, link in enumerate(part.links) if link.is_size],
            }
            for part, ids in zip(parts, indices)
        ]

    def stages(self, graphs: dict[str, Graph], with_kernels: bool) -> list[dict[str, Any]]:
        stages: list[dict[str, Any]] = []
        listing = None
        for name, graph in graphs.items():
            before, listing = listing, listing if listing and listing.graph is graph else Listing(graph)
            if before is None or listing.lines != before.lines:
                document, parts = self.listing("Graph", listing.lines), self.pictures(split(sketch_graph(listing)))
                stages.append({"name": name, "ops": _count_ops(graph), "listing": document, "parts": parts})
            else:
                self.listings[id(listing.lines)] = document, listing.lines
                stages.append({"name": name, "same": True})
        if with_kernels and listing:
            picture, program = sketch_kernels(listing)
            count = sum(group.kind == "kernel" and group.title != CHECK for group in picture.groups)
            document, parts = self.listing("Program", program), self.pictures(split(picture))
            stages.append({"name": KERNELS, "kernels": count, "listing": document, "parts": parts})
        return stages

    def step(self, printer: StepRecorder, step: Step) -> dict[str, Any]:
        diff = printer.diff(step)
        return {
            "pass": step.pass_name,
            "rule": self.string(step.rule.name),
            "yours": int(step.rule.is_users),
            "text": self.string(step.rule.text),
            "op": self.string(step.removed.op.name),
            "span": self.span(step.removed.span),
            "pattern": int(has_pattern(step)),
            "bindings": list(map(self.lines, diff.bindings.items())),
            "diff": self.lines(diff.lines),
            "picture": self.pictures([sketch_step(printer, step, diff)])[0],
        }


def _count_ops(graph: Graph) -> int:
    def inside(nodes: Sequence[Node]) -> int:
        bodies = (region for node in nodes if not node.op.is_composite for region in node.regions)
        return sum(not is_literal(node) for node in nodes) + sum(inside(body.nodes) for body in bodies)

    return inside(graph.body.nodes)


def as_html(graph: Graph, title: str, until: str = KERNELS) -> str:
    trace, data = Trace(), _Data()
    if until != SOURCE:
        run_passes(graph, None if until == KERNELS else until, trace)
    printer, texts = StepRecorder(graph, trace), {rule.name: rule.span.text for rule in graph.rules}
    content = {
        "signature": shorten(graph.signature, MAX_LINE),
        "stages": data.stages({SOURCE: graph} | trace.graphs, until == KERNELS),
        "steps": [data.step(printer, step) for step in trace.steps],
        "unfired": [
            {"rule": name, "text": texts[name], "why": why, "span": data.span(span)}
            for name, (why, span) in trace.unfired.items()
        ],
        "source": next((document for document, _ in data.sources.values()), None),
        "documents": data.documents,
        "layouts": data.layouts.all,
        "strings": list(data.strings),
    }
    assets = files("graphlang.view") / "assets"
    slots = {
        "title": escape(shorten(title, 200)),
        "style": (assets / "page.css").read_text("utf-8"),
        "script": "\n".join((assets / name).read_text("utf-8") for name in SCRIPTS),
        "data": json.dumps(content, separators=(",", ":")).replace("<", "\\u003c"),  # no text can end the element
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda slot: slots[slot[1]], (assets / "page.html").read_text("utf-8"))
