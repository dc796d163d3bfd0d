"""Lark's tables take longer to build than a graph does to compile, so the caller may keep them."""

import io
from collections.abc import Callable
from importlib import resources
from typing import Any

import lark

Remember = Callable[[str, Callable[[], bytes]], bytes]  # gives what is kept under a key, or else makes it


def load(name: str, remember: Remember, **options: Any) -> lark.Lark:
    """An LALR parser for a grammar file of this package."""

    def build() -> bytes:
        grammar, saved = resources.files(__package__).joinpath(name).read_text(encoding="utf-8"), io.BytesIO()
        lark.Lark(grammar, parser="lalr", **options).save(saved)
        return saved.getvalue()

    return lark.Lark.load(io.BytesIO(remember(f"{name} {lark.__version__}", build)))
