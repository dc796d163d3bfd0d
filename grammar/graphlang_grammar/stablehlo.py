"""StableHLO text to operations. A tree is never built, since a model's file may be large."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from graphlang_grammar import tables
from graphlang_grammar.syntax import ParseError, Source, Span

Word = Any  # a Token or a Group


class Entry(NamedTuple):
    """`words`, or `words = value`."""

    words: tuple[Word, ...]
    value: tuple[Word, ...] | None


class Group(NamedTuple):
    """Entries in brackets. `type` is the opening one, so that a Group and a Token are told apart in the same way."""

    type: str
    entries: tuple[Entry, ...]


class Argument(NamedTuple):
    name: str | None
    type: str
    attributes: Group | None = None
    location: Group | None = None


class Block(NamedTuple):
    arguments: tuple[Argument, ...]
    statements: tuple[Statement, ...]


class Statement(NamedTuple):
    """An operation as it is written. `results` has each name with the number of values that it stands for.

    `types` is the signature, and `returns` is what follows its arrow. `start` and `end` take in the op's name.
    """

    name: str
    results: tuple[tuple[str, int], ...]
    clauses: tuple[Entry, ...]
    regions: tuple[Block, ...]
    types: tuple[str, ...]
    returns: tuple[Argument, ...] | None
    start: int
    end: int
    is_generic: bool = False


class File(NamedTuple):
    statements: tuple[Statement, ...]
    aliases: dict[str, Word]
    resources: tuple[Entry, ...]


def _clauses(*words: Word | None) -> tuple[Entry, ...]:
    return tuple(Entry((word,), None) for word in words if word is not None)


def _statement(name: Token, results: Any, clauses: Any, regions: Any, signature: Any) -> Statement:
    start = (results[0][0] if results else name).start_pos or 0
    types, returns = signature or ((), None)
    return Statement(
        name.strip('"'),
        results,
        clauses,
        regions or (),
        types,
        returns,
        start,
        name.end_pos or 0,
        name.type == "STRING",
    )


def _group(opener: str) -> Any:
    return lambda self, *entries: Group(opener, entries)


@v_args(inline=True)
class _Reader(Transformer[Token, File]):
    def _all(self, *items: Any) -> tuple[Any, ...]:
        return items

    def _first(self, item: Any, *rest: Any) -> Any:
        return item

    results = arguments = regions = enclosed = types = single = clauses = words = phrase = resources = _all
    location = type = _first
    parens, brackets, braces, angled = map(_group, "([{<")

    def start(self, *items: Any) -> File:
        statements = tuple(item for item in items[:-1] if isinstance(item, Statement))
        aliases = dict(item for item in items[:-1] if not isinstance(item, Statement))
        return File(statements, aliases, items[-1] or ())

    def alias(self, name: Token, value: Word, *rest: Word) -> tuple[str, Word]:
        return name, value

    def module(self, keyword: Token, name: Any, attributes: Any, body: Block, location: Any) -> Statement:
        return _statement(keyword, (), (), (body,), None)

    def function(self, keyword: Token, visibility: Any, name: Token, arguments: Any, *rest: Any) -> Statement:
        returns, _, body, _ = rest
        regions = body and (Block(arguments, body.statements),)
        return _statement(keyword, (), _clauses(name, visibility), regions, ((), returns or ()))

    def generic(self, results: Any, name: Token, operands: Group, *rest: Any) -> Statement:
        properties, regions, attributes, signature, _ = rest
        return _statement(name, results, _clauses(operands, properties, attributes), regions, signature)

    def pretty(self, results: Any, name: Token, clauses: Any, signature: Any, regions: Any, location: Any) -> Statement:
        return _statement(name, results, clauses, regions, signature)

    def result(self, name: Token, count: Token | None) -> tuple[str, int]:
        return name, 1 if count is None else int(count) if count.isdigit() and len(count) < 9 else 0

    def argument(self, *parts: Any) -> Argument:
        return Argument(*parts)

    def outcomes(self, written: Any) -> Any:
        return (Argument(None, written),) if isinstance(written, str) else written

    def region(self, arguments: Any, *statements: Statement) -> Block:
        return Block(arguments or (), statements)

    def label(self, name: Token, arguments: Any) -> Any:
        return arguments

    def loop(self, *parts: Any) -> Any:
        return parts[-2:]

    def reducer(self, *parts: Any) -> tuple[Block]:
        """It is written with a pair of arguments for each operand, but takes all the first ones first."""
        *pairs, body = parts
        arguments = [argument for part in (slice(1), slice(1, None)) for pair in pairs for argument in pair[part]]
        return (Block(tuple(arguments), body.statements),)

    def signature(self, types: Any, returns: Any) -> Any:
        return types, returns and tuple(Argument(None, type_) for type_ in returns)

    def entry(self, words: Any, value: Any) -> Entry:
        return Entry(words, value)

    clause = entry

    def arrow(self) -> Token:
        return Token("ARROW", "->")


@functools.cache
def reader() -> Lark:
    return tables.load("stablehlo.lark", transformer=_Reader())


def parse(source: Source) -> File:
    try:
        file: Any = reader().parse(source.text)
    except UnexpectedCharacters as error:
        start = error.pos_in_stream or 0
        raise ParseError(f"syntax error: unexpected character {error.char!r}", Span(source, start, start + 1)) from None
    except UnexpectedToken as error:
        token = error.token
        found = "end of file" if token.type == "$END" else f"'{token[:40]}'"
        span = Span(source, token.start_pos or 0, token.end_pos or 0)
        raise ParseError(f"syntax error: unexpected {found}", span) from None
    assert isinstance(file, File)
    return file
