"""Lark's tables take longer to build than a graph does to compile, so they are built when the package is."""

from pathlib import Path
from typing import Any

import lark


def load(name: str, **options: Any) -> lark.Lark:
    """An LALR parser for a grammar file of this package. Lark rebuilds tables that are missing or out of date."""
    path = Path(__file__).with_name(name)
    return lark.Lark(path.read_text(encoding="utf-8"), parser="lalr", cache=f"{path}.tables", **options)
