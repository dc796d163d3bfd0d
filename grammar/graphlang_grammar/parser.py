"""Runs Lark over a source and turns its tree and its errors into ours."""

import functools
from typing import Any

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from graphlang_grammar import tables
from graphlang_grammar.syntax import ParseError, Source, Span, Syntax
from graphlang_grammar.tokens import Layout, Refused

# What to suggest after an unexpected token, most telling first.
EXPECTATIONS = {
    "NUMBER": "an expression",
    "_GRAPH": "'graph' or 'rule'",
    "RSQB": "']'",
    "RPAR": "')'",
    "LBRACE": "'{'",
    "_END": "the end of the statement",
    "NAME": "a name",
    "LPAR": "'('",
    "IN": "'in'",
    "EQUAL": "'='",
}


@functools.cache
def reader() -> Lark:
    return tables.load("graph.lark", lexer="basic", postlex=Layout(), propagate_positions=True)


def parse(source: Source) -> Syntax:
    try:
        tree = reader().parse(source.text)
    except Refused as error:
        problem, start = error.args
        raise ParseError(problem, Span(source, start, start + 1)) from None
    except UnexpectedCharacters as error:
        start = error.pos_in_stream or 0
        problem = "this string is never closed" if error.char in "\"'" else f"unexpected character {error.char!r}"
        raise ParseError(f"syntax error: {problem}", Span(source, start, start + 1)) from None
    except UnexpectedToken as error:
        raise _unexpected(error, source) from None
    return _convert(tree, source)


def _unexpected(error: UnexpectedToken, source: Source) -> ParseError:
    token = error.token
    accepted = error.accepts or error.expected
    found = "end of file" if token.type == "$END" else "end of line" if token == "\n" else f"'{token[:40]}'"
    wanted = next((text for terminal, text in EXPECTATIONS.items() if terminal in accepted), None)
    if token.type == "$END" and "RBRACE" in accepted:
        wanted = "'}'"
    message = f"syntax error: unexpected {found}" + (f"; expected {wanted}" if wanted else "")
    return ParseError(message, Span(source, token.start_pos or 0, token.end_pos or 0))


def _convert(root: Tree[Token], source: Source) -> Syntax:
    converted: dict[int, Syntax] = {}

    def item(child: Any) -> Any:
        return converted[id(child)] if isinstance(child, Tree) else child and str(child)

    for tree in root.iter_subtrees():  # leaves first, and with no recursion
        span = Span(source, 0, 0) if tree.meta.empty else Span(source, tree.meta.start_pos, tree.meta.end_pos)
        converted[id(tree)] = Syntax(str(tree.data), tuple(map(item, tree.children)), span)
    return converted[id(root)]
