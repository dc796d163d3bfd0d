"""The syntax tree, and places in a source file."""

from typing import Any, NamedTuple


class Source(NamedTuple):
    name: str
    text: str


class Span(NamedTuple):
    """The characters `start` to `end` of a source."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"


class Syntax(NamedTuple):
    """A rule of graph.lark. Its items are Syntax, token text, or None for an optional part left out."""

    kind: str
    items: tuple[Any, ...]
    span: Span


class ParseError(Exception):
    def __init__(self, message: str, span: Span) -> None:
        super().__init__(message)
        self.message = message
        self.span = span
