"""Every fault in a graph or its inputs is a GraphError."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from graphlang_grammar import Span

MAX_SHOWN = 200  # characters of a source line on each side of the fault's start


class GraphError(Exception):
    def __init__(self, message: str, span: Span | None = None) -> None:
        super().__init__(message, span)
        self.message = message
        self.span = span

    def __str__(self) -> str:
        return f"{self.span}: {self.message}" if self.span else self.message

    def render(self) -> str:
        """The message with the source line and a caret."""
        return annotate(f"error: {self.message}", self.span)


class CompileError(GraphError):
    """The text is not a valid graph."""


class InputError(GraphError):
    """The inputs do not fit the graph's signature."""


class RunError(GraphError):
    """A check failed while the graph ran."""


@contextmanager
def within_resources(kind: type[GraphError] = CompileError) -> Iterator[None]:
    """Running out of stack or memory is a fault of the job. Also a decorator."""
    try:
        yield
    except RecursionError:
        raise kind("this graph is nested too deeply") from None
    except MemoryError as error:
        raise kind(f"there is not enough memory. {error}".removesuffix(". ")) from None


class Failure(NamedTuple):
    """An error that waits for its run-time values, one for each `{}` in the template."""

    template: str
    span: Span | None
    kind: type[GraphError] = RunError

    def error(self, values: Sequence[int] = ()) -> GraphError:
        return self.kind(self.template.format(*values), self.span)


def verbatim(text: str) -> str:
    """`text` as a part of a Failure's template."""
    return text.replace("{", "{{").replace("}", "}}")


def annotate(heading: str, span: Span | None) -> str:
    if span is None:
        return heading
    number = str(span.line)
    line = span.source.text.split("\n")[span.line - 1].rstrip()
    start = min(span.column - 1, MAX_SHOWN)
    line = line[span.column - 1 - start : span.column - 1 + MAX_SHOWN]
    before = len(line[:start].expandtabs(4))
    through = len(line[: start + span.end - span.start].expandtabs(4))
    margin = " " * len(number)
    caret = " " * before + "^" * max(1, through - before)
    return f"{heading}\n{margin}--> {span}\n{margin} |\n{number} | {line.expandtabs(4)}\n{margin} | {caret}"


def suggest(name: str, known: Iterable[str]) -> str:
    """A "did you mean" to append to a message, or nothing."""
    import difflib

    close = difflib.get_close_matches(name, list(known), n=1)
    return f"; did you mean '{close[0]}'?" if close else ""
