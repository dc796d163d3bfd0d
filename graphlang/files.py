"""Reading and writing the user's files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, AnyStr

from graphlang.errors import CompileError, GraphError
from graphlang_grammar import Source

StrPath = str | os.PathLike[str]
MAX_SOURCE_BYTES = 16 << 20
MAX_MODEL_BYTES = 2 << 30  # they hold weights; this is also protobuf's limit


def read_bounded(file: IO[AnyStr], limit: int) -> AnyStr:
    """A pipe or a device has no size and may have no end, so it gets no more than a source does."""
    size = os.fstat(file.fileno()).st_size
    limit = limit if size else MAX_SOURCE_BYTES
    if size > limit or len(content := file.read((size or limit) + 1)) > limit:
        raise CompileError(f"cannot read {file.name}: it is larger than {limit >> 20} MiB")
    return content


def read_source(path: StrPath, limit: int = MAX_SOURCE_BYTES) -> Source:
    try:
        with open(os.fspath(path), encoding="utf-8-sig") as file:
            return Source(os.fspath(path), read_bounded(file, limit))
    except (OSError, ValueError) as error:
        reason = "it is not UTF-8 text" if isinstance(error, UnicodeError) else getattr(error, "strerror", error)
        raise CompileError(f"cannot read {path}: {reason}") from None


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of `path` whole or not at all."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        try:
            with partial.open("xb") as file:
                if target.exists():
                    partial.chmod(target.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise GraphError(f"cannot write {path}: {error.strerror or error}") from None
