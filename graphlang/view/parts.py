"""How a large picture is made readable: it is cut into parts, or a run of its boxes is collapsed."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

from graphlang.view.picture import Box, Link, Picture

MAX_WHOLE = 300  # boxes; Graphviz's time grows faster than their number, and so does a reader's
PART = 120  # boxes in one part of a larger picture, at most
REACH, SLACK = 3, 400  # the links of a part may pass this many boxes for each box, and this many more
NEAR = 12  # boxes that may share a stand-in


def collapse(picture: Picture, run: list[Box]) -> Picture:
    """One box in place of `run`, less the context that only it used."""
    first, last, hidden = run[0], run[-1], set(run)
    group = next((group for group in first.groups if group in last.groups), None)
    summary = Box("more", f"{len(run):,} more", "see the diff", group=group, change=first.change)
    wanted = {link.source for link in picture.links if link.target not in hidden}
    gone = {box for box in picture.boxes if box.change == "context" and box not in wanted}
    links = {
        Link(summary if source in hidden else source, summary if target in hidden else target, is_size): None
        for source, target, is_size in picture.links
        if not {source, target} <= hidden and source not in gone and target not in gone
    }
    boxes = [summary if box is first else box for box in picture.boxes if box not in gone]
    return Picture([box for box in boxes if box not in hidden], list(links))


def split(picture: Picture) -> list[Picture]:
    """A picture as consecutive parts of a size that can be laid out and read; a small one is its only part.

    A link from another part, or from too far away, comes from a stand-in for its source. A later part is collapsed.
    """
    computed = {link.target for link in picture.links}
    boxes = _reading_order(picture, computed)
    position = {box: k for k, box in enumerate(boxes)}
    parts = [Picture(run) for run in _runs(boxes, picture.links, position)]
    home = {box: k for k, part in enumerate(parts) for box in part.boxes}
    budgets = [SLACK + REACH * len(part.boxes) for part in parts]
    stand_ins: dict[object, Box] = {}

    def stand_in(part: int, key: object, box: Box) -> Box:
        if stand_ins.setdefault((part, key), box) is box:
            parts[part].boxes.append(box)
        return stand_ins[part, key]

    def length(link: Link) -> int:
        return abs(position[link.target] - position[link.source])

    for link in sorted(picture.links, key=length):
        source, target, is_size = link
        start, end = home[source], home[target]
        if start == end:
            budgets[end] -= length(link)
        elif source in computed:
            computed.remove(source)  # it leads only to the next part that uses it
            onward = Box("more", f"part {end + 1}", part=end, original=target)
            parts[start].links.append(Link(source, stand_in(start, (end, position[source] // NEAR), onward), is_size))
        if start != end or budgets[end] < 0:
            copy = replace(source, detail="", group=target.group, change="context", part=start, original=source)
            source = stand_in(end, (source, target.group, position[target] // NEAR), copy)
        parts[end].links.append(Link(source, target, is_size))
    return parts


def _reading_order(picture: Picture, computed: set[Box]) -> list[Box]:
    """An input or a weight goes just before its first user."""
    position = {box: k for k, box in enumerate(picture.boxes)}
    first_use: dict[Box, int] = {}
    for source, target, _ in picture.links:
        if source not in computed and source.group is None:
            first_use[source] = min(position[target], first_use.get(source, len(position)))
    return sorted(picture.boxes, key=lambda box: (first_use.get(box, position[box]), box not in first_use))


def _runs(boxes: list[Box], links: list[Link], position: dict[Box, int]) -> Iterator[list[Box]]:
    """Cuts where the fewest groups are open and the fewest links cross, which is between the layers of a model."""
    changes = [0] * (len(boxes) + 1)
    for source, target, _ in links:
        changes[position[source] + 1] += 1
        changes[position[target] + 1] -= 1
    ends = {group: k for k, box in enumerate(boxes) for group in box.groups}
    starts = {group: k for k, box in reversed(list(enumerate(boxes))) for group in box.groups}
    for group in starts:
        changes[starts[group] + 1] += len(links) + 1
        changes[ends[group] + 1] -= len(links) + 1
    costs = list(accumulate(changes))
    start = 0
    while len(boxes) - start > (PART if start else MAX_WHOLE):
        stop = min(range(start + PART, start + PART // 2, -1), key=costs.__getitem__)
        yield boxes[start:stop]
        start = stop
    yield boxes[start:]
