"""Text to syntax tree. Lark is imported only by `graphlang_grammar.parser`."""

from graphlang_grammar.syntax import ParseError, Source, Span, Syntax

__all__ = ["ParseError", "Source", "Span", "Syntax"]
