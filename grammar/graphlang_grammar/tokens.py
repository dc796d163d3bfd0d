"""The two things a context-free grammar cannot say: which line ends count, and which names are keywords."""

from collections.abc import Iterator

from lark import Token
from lark.lark import PostLex

CONTINUES_A_LINE = {"->", "=>", "{", "else"}
HEADERS = ("graph", "rule")
MAX_NESTING = 200  # brackets and braces, as in Python


class Refused(Exception):
    """Its arguments are the problem and its position."""


def _check_name(token: Token) -> None:
    """The grammar's NAME takes more than it should, as a pattern cannot ask for the marks that many scripts need."""
    for offset, char in enumerate(token):
        if not (char.isalnum() or f"_{char}".isidentifier()):
            raise Refused(f"syntax error: unexpected character {char!r}", (token.start_pos or 0) + offset)


class Layout(PostLex):
    always_accept = ("_END",)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        brackets = braces = 0
        header = ""  # the last header keyword, while in a header
        line_end: Token | None = None
        previous = ""
        for token in stream:
            if token == "\n":
                if not brackets and line_end is None and previous != "=>":
                    line_end = token
                continue
            if token.type == "NAME" and not token.isascii():
                _check_name(token)
            if token.type == "NAME" and not brackets and not braces:
                opens_header = not header and token in HEADERS
                opens_guard = header in HEADERS and token == "where" and previous not in ("_GRAPH", "_RULE")
                if opens_header or opens_guard:
                    header = str(token)
                    token = token.update(type=f"_{header.upper()}")
            if line_end is not None and token not in CONTINUES_A_LINE and token.type != "_WHERE":
                yield line_end
            line_end = None
            brackets += (token in ("(", "[")) - (token in (")", "]"))
            braces += (token == "{") - (token == "}")
            if brackets + braces > MAX_NESTING:
                raise Refused(f"this is nested too deeply: more than {MAX_NESTING} brackets are open", token.start_pos)
            if braces:
                header = ""
            previous = "=>" if token == "=>" else token.type
            yield token
