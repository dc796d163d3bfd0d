"""The disk cache of compiled code. It is private to the user and bounded, and any fault in it is only a miss."""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

MAX_BYTES = 256 << 20
TRIM_ONE_IN = 32  # trimming lists the folder, so only some writes do it
SUFFIX = ".compiled"

T = TypeVar("T")


def folder() -> Path | None:
    """None if it cannot be made, or if another user could put code there."""
    if not (root := os.environ.get("GRAPHLANG_CACHE")):
        import platformdirs

        root = platformdirs.user_cache_dir("graphlang")
    path = Path(root) / f"user-{os.getuid()}"
    with contextlib.suppress(OSError):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o022:
            return path
    return None


@functools.cache
def fingerprint(package: str) -> str:
    """Changes whenever a source file of the package does."""
    files = []
    for parent, folders, names in os.walk(sys.modules[package].__path__[0]):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for name in (name for name in names if not name.endswith(".tables")):
            status = os.stat(os.path.join(parent, name))
            files.append((parent, name, status.st_mtime_ns, status.st_size))
    return hashlib.sha256(repr(sorted(files)).encode()).hexdigest()


def key(*parts: object) -> str:
    everything = (sys.version, np.__version__, fingerprint("graphlang_runtime"), parts)
    return hashlib.sha256(ascii(everything).encode()).hexdigest()


def _seal(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def get(key: str) -> Any:
    """The value stored under `key`, or None."""
    if directory := folder():
        with contextlib.suppress(OSError):
            path = directory / (key + SUFFIX)
            content = path.read_bytes()
            seal, payload = content[:32], content[32:]
            if seal == _seal(key, payload):
                with contextlib.suppress(OSError):
                    path.touch()
                return pickle.loads(payload)
    return None


def put(key: str, value: object) -> None:
    if directory := folder():
        payload = pickle.dumps(value)
        partial = directory / f"{os.urandom(8).hex()}{SUFFIX}"
        with contextlib.suppress(OSError):
            try:
                partial.write_bytes(_seal(key, payload) + payload)
                partial.replace(directory / (key + SUFFIX))
            finally:
                partial.unlink(missing_ok=True)
            if int(key, 16) % TRIM_ONE_IN == 0:
                trim(directory)


def remember(key: str, make: Callable[[], T]) -> T:
    value: T | None = get(key)
    if value is None:
        put(key, value := make())
    return value


def trim(directory: Path) -> None:
    """Removes the entries used longest ago."""
    entries = sorted(((path.stat(), path) for path in directory.glob(f"*{SUFFIX}")), key=lambda e: -e[0].st_mtime)
    total = 0
    for status, path in entries:
        total += status.st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)
