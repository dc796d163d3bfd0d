"""Where the page draws things. Graphviz is given only sizes, so pictures of the same form share one layout."""

import json
from collections.abc import Iterator
from typing import Any

from graphlang.view.dot import render
from graphlang.view.picture import Box, Picture, abridge, shorten

# In pixels, for the monospaced fonts of page.css. Rounding widths up makes more pictures equal.
TITLE_WIDTH, SMALL_WIDTH, PADDING, GRAIN = 7.3, 6.1, 18, 12
LINE, TWO_LINES, CAPTION = 26, 37, 18
STYLE = 'nodesep=0.25 ranksep=0.28 nslimit=4 node [shape=box fixedsize=true label=""] edge [dir=none]'


def labels(box: Box) -> tuple[str, str, str, str]:
    """The title, the detail, and the name and type that hang under the box on its way out."""
    return shorten(box.title, 44), shorten(box.detail, 31), abridge(box.name), shorten(box.type, 44)


def _width(pixels: float) -> int:
    return -int(-(pixels + PADDING) // GRAIN) * GRAIN


def _dot(picture: Picture, ids: dict[Box, int]) -> str:
    members = picture.members()

    def within(group: Box | None) -> Iterator[str]:
        for box in members[group]:
            title, detail, name, type_ = labels(box)
            if box in members:
                room = f'<table fixedsize="true" width="{_width(len(title) * SMALL_WIDTH)}" height="12">'
                yield f"subgraph cluster{ids[box]} {{ margin=10 label=<{room}<tr><td></td></tr></table>>"
                yield from within(box)
                yield "}"
            else:
                width = _width(max(len(title) * TITLE_WIDTH, max(len(detail), len(name + type_) + 1) * SMALL_WIDTH))
                height = (TWO_LINES if detail else LINE) + (CAPTION if type_ else 0)
                ordered = " ordering=in" if box.kind == "output" else ""  # a step's old value is left of its new one
                yield f"{ids[box]} [width={width / 72:.3f} height={height / 72:.3f}{ordered}]"

    links = [f"{ids[source]}:s -> {ids[target]} [id={k}]" for k, (source, target, _) in enumerate(picture.links)]
    guides = [f"{ids[above]} -> {ids[below]} [style=invis]" for above, below in picture.guides()]
    return "\n".join(["digraph {", STYLE, *within(None), *links, *guides, "}"])


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.replace(",", " ").split()]


def _read(drawn: dict[str, Any], ends: list[tuple[int, int]]) -> dict[str, Any]:
    """Graphviz's y runs upwards."""
    _, _, width, height = _numbers(drawn["bb"])
    frames = {}
    for item in drawn.get("objects", ()):
        if "bb" in item:
            left, bottom, right, top = _numbers(item["bb"])
            frame = left, height - top, right - left, top - bottom
        else:
            (x, y), w, h = _numbers(item["pos"]), float(item["width"]) * 72, float(item["height"]) * 72
            frame = x - w / 2, height - y - h / 2, w, h
        frames[int(item["name"].removeprefix("cluster"))] = list(map(round, frame))
    curves = {int(edge["id"]): _numbers(edge.get("pos", "")) for edge in drawn.get("edges", ()) if edge.get("id")}
    links = [
        [*pair, *(round(height - n if i % 2 else n) for i, n in enumerate(curves[k]))] for k, pair in enumerate(ends)
    ]
    return {"size": [round(width), round(height)], "frames": [frames[k] for k in sorted(frames)], "links": links}


class Layouts:
    """A layout has a frame (x, y, width, height) for each group and then each box, and each link's ends and curve."""

    def __init__(self) -> None:
        self.all: list[dict[str, Any]] = []
        self.known: dict[str, int] = {}

    def index(self, picture: Picture) -> int:
        ids = picture.numbering()
        dot = _dot(picture, ids)
        if dot not in self.known:
            self.known[dot] = len(self.all)
            ends = [(ids[source], ids[target]) for source, target, _ in picture.links]
            self.all.append(_read(json.loads(render(dot, "json0")), ends))
        return self.known[dot]
