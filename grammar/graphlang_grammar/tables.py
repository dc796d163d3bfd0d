"""Lark's tables take longer to build than a graph does to compile, so they are built when the package is."""

import contextlib
import hashlib
import io
import os
from pathlib import Path
from typing import Any

import lark


def load(name: str, **options: Any) -> lark.Lark:
    """An LALR parser for a grammar file of this package.

    Lark's own cache would not do, as it is valid only at the path where it was made.
    """
    grammar = Path(__file__).with_name(name).read_text(encoding="utf-8")
    key = hashlib.sha256(f"{lark.__version__} {sorted(options)} {grammar}".encode()).hexdigest()[:16]
    path = Path(__file__).with_name(f"{key}.tables")
    if path.exists():
        return lark.Lark.load(io.BytesIO(path.read_bytes()))
    parser, partial = lark.Lark(grammar, parser="lalr", **options), path.with_name(f"{os.urandom(8).hex()}.tables")
    with contextlib.suppress(OSError):  # the package's folder may be read-only
        with partial.open("wb") as file:
            parser.save(file)
        partial.replace(path)
    return parser
