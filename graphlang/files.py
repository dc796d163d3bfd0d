"""Reading and writing the user's files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from graphlang.errors import CompileError, GraphError
from graphlang_grammar import Source

StrPath = str | os.PathLike[str]


def read_source(path: StrPath) -> Source:
    try:
        return Source(os.fspath(path), Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        reason = "it is not UTF-8 text" if isinstance(error, UnicodeError) else getattr(error, "strerror", error)
        raise CompileError(f"cannot read {path}: {reason}") from None


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of `path` whole or not at all."""
    target = path.resolve()
    partial = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        try:
            with partial.open("xb") as file:
                if target.exists():
                    partial.chmod(target.stat().st_mode)
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise GraphError(f"cannot write {path}: {error.strerror}") from None
