"""A picture in the DOT language, and Graphviz to draw it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape

from graphlang.ir.graph import Graph
from graphlang.view.listings import Listing
from graphlang.view.parts import split
from graphlang.view.picture import Box, Picture, abridge, shorten
from graphlang.view.sketch import sketch_graph

# The fill and the line of each kind of box, as in the page's light theme.
COLOURS = {
    "input": ("#eef1f6", "#5b677d"),
    "output": ("#eef1f6", "#5b677d"),
    "math": ("#e9f1fe", "#7aa5ea"),
    "move": ("#e4f6f7", "#5cb6bf"),
    "index": ("#fdf2dc", "#dfae4e"),
    "reduce": ("#f1ebfe", "#a78be8"),
    "library": ("#fcebf5", "#dd8bbd"),
    "kernel": ("#f5f5ff", "#8f93ee"),
}
PLAIN, MUTED = ("#fafbfc", "#b4bcc9"), "#667085"
STYLE = f"""\
  graph [fontname="monospace", fontsize=10, fontcolor="{MUTED}", labeljust=l, pad=0.2, nodesep=0.3, ranksep=0.2]
  graph [nslimit=2]
  node [fontname="monospace", fontsize=11, shape=box, style="rounded,filled", margin="0.1,0.03", height=0.33]
  edge [fontname="monospace", fontsize=9, fontcolor="{MUTED}", color="#98a2b3", arrowsize=0.6]"""


def _text(text: str) -> str:
    """Graphviz reads entities, and escapes such as \\N, in every kind of label."""
    return escape(text).replace("\\", "\\\\")


def _statements(picture: Picture, prefix: str, margin: str) -> Iterator[str]:
    members = picture.members()
    ids = {box: f"{prefix}{k}" for k, box in enumerate([*picture.boxes, *picture.groups])}

    def within(group: Box | None, indent: str) -> Iterator[str]:
        for box in members[group]:
            fill, line = COLOURS.get(box.kind, PLAIN) if box.change != "context" else PLAIN
            hint = _text(shorten(f"{box.title} {box.detail}".strip(), 200))
            look = f'fillcolor="{fill}", color="{line}", tooltip="{hint}"'
            title = _text(shorten(box.title, 60))
            if box in members:
                yield f"{indent}subgraph cluster_{ids[box]} {{"
                yield f'{indent}  graph [label="{title}", style="rounded,filled", {look}]'
                yield from within(box, indent + "  ")
                yield f"{indent}}}"
            else:
                detail = box.detail and f'<font point-size="9" color="{MUTED}">{_text(shorten(box.detail))}</font>'
                rows = "".join(f"<tr><td>{row}</td></tr>" for row in (f"<b>{title or ' '}</b>", detail) if row)
                yield f'{indent}{ids[box]} [label=<<table border="0" cellpadding="0">{rows}</table>>, {look}]'

    yield from within(None, margin)
    for source, target, is_size in picture.links:
        value = source.name if is_size else ": ".join(filter(None, (abridge(source.name), source.type)))
        style = ", style=dashed" if is_size else ""
        yield f'{margin}{ids[source]} -> {ids[target]} [label=" {_text(shorten(value, 60))}"{style}]'
    for above, below in picture.guides():
        yield f"{margin}{ids[above]} -> {ids[below]} [style=invis]"


def as_dot(parts: list[Picture], caption: str = "") -> str:
    """Several parts stand side by side. `packmode` lays each out alone, which is far quicker than all at once."""
    lines = [f'  packmode="array_it{len(parts)}"'] if len(parts) > 1 else []
    for k, part in enumerate(parts, 1):
        if len(parts) == 1:
            lines += _statements(part, "n", "  ")
        else:
            lines += [f"  subgraph cluster_part{k} {{", f'    graph [label="part {k}", color="{PLAIN[1]}"]']
            lines += [*_statements(part, f"p{k}n", "    "), "  }"]
    label = [f'  label="{_text(caption)}"'] if caption else []
    return "\n".join(["digraph graphlang {", STYLE, *lines, *label, "}", ""])


@contextmanager
def _quiet() -> Iterator[None]:
    """The font library in pygraphviz's wheel warns about settings of the system's that are newer than it is."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def render(dot: str, form: str) -> bytes:
    import pygraphviz

    limit = "-Gsize=100,300" if form == "png" else ""  # inches; a larger image would take gigabytes to draw
    with _quiet():
        drawn: bytes = pygraphviz.AGraph(string=dot).draw(format=form, prog="dot", args=limit)
    return drawn


def notebook_svg(graph: Graph) -> str:
    """A cell shows only the start of a large graph."""
    parts = split(sketch_graph(Listing(graph)))
    caption = f"part 1 of {len(parts)}; graphlang view shows them all" if len(parts) > 1 else ""
    svg = render(as_dot(parts[:1], caption), "svg").decode()
    return svg[svg.index("<svg") :]
