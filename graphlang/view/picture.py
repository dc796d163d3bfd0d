"""What is drawn, apart from where: boxes, the boxes that hold them, and links."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from graphlang_grammar import Span

MAX_LABEL = 34  # characters


class Excerpt(NamedTuple):
    """The lines `start` to `stop` of a listing."""

    listing: list[str]
    start: int
    stop: int


@dataclass(eq=False)
class Box:
    """An op or a value; or a loop, a branch or a kernel, which is the `group` of other boxes.

    `name` and `type` are those of the value that leaves it. `change` is "added", "removed", "context" or nothing.
    A stand-in leads to the box `original`, in the part whose index is `part`.
    """

    kind: str
    title: str
    detail: str = ""
    name: str = ""
    type: str = ""
    span: Span | None = None
    excerpt: Excerpt | None = None
    group: Box | None = None
    change: str = ""
    part: int | None = None
    original: Box | None = None

    @property
    def groups(self) -> Iterator[Box]:
        """From the inside out."""
        group = self.group
        while group:
            yield group
            group = group.group


class Link(NamedTuple):
    """`is_size` if the target uses the source's value as a size or a position, and not as a tensor."""

    source: Box
    target: Box
    is_size: bool = False


@dataclass(eq=False)
class Picture:
    """The boxes are in the order of the program."""

    boxes: list[Box] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)

    @property
    def groups(self) -> list[Box]:
        """Each after the one that holds it."""
        return list(dict.fromkeys(group for box in self.boxes for group in reversed(list(box.groups))))

    def numbering(self) -> dict[Box, int]:
        """The order in which the page stores and draws them, with each group before what it holds."""
        return {box: k for k, box in enumerate([*self.groups, *self.boxes])}

    def members(self) -> dict[Box | None, list[Box]]:
        """The boxes and groups that lie directly in each group, and under None those that lie in none."""
        found: dict[Box | None, list[Box]] = {None: []}
        for box in (*self.groups, *self.boxes):
            found.setdefault(box.group, []).append(box)
        return found

    def guides(self) -> list[tuple[Box, Box]]:
        """Unseen links, each of which puts one box above another so that the picture is a column and not a row."""
        own = [box for box in self.boxes if box.original is None]
        first = {group: box for box in reversed(own) for group in box.groups}
        last = {group: box for box in own for group in box.groups}
        # What a group reads stands above it, and a branch's test above its arms.
        pairs = [
            (source, first[group])
            for source, target, _ in self.links
            for group in target.groups
            if group not in source.groups and group.kind != "arm" and first[group] is not target
        ]
        pairs += [(first[arm.group], first[arm]) for arm in first if arm.kind == "arm" and arm.group]
        # Kernels follow each other, and so do boxes with no links, such as checks on sizes.
        linked, members = {box for link in self.links for box in link[:2]}, self.members()
        fed = {target for source, target, _ in self.links if source.group is target.group}
        for boxes in members.values():
            pairs += pairwise(box for box in boxes if box not in linked and box not in first)
            kernels = {box.excerpt.start: box for box in boxes if box.kind == "kernel" and box.excerpt}
            for earlier, later in pairwise(kernels[line] for line in sorted(kernels)):
                pairs += [(last[earlier], first.get(box, box)) for box in members[later] if box not in fed]
        return [(above, below) for above, below in dict.fromkeys(pairs) if above is not below]


def shorten(text: str, limit: int = MAX_LABEL) -> str:
    """One line of printable characters."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: limit + 1])
    return text if len(text) <= limit else text[: limit - 1] + "…"


def abridge(text: str) -> str:
    """Keeps the ends of long names, which is where an imported model's differ. Numbers and keywords stay whole."""
    return re.sub(r"(?<![\w.])[^\W\d][\w.]{3,}([\w.]{13})(?![\w.=])", r"…\1", text)
