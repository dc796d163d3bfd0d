"""The command line. Each command imports only what it needs, so that a cached `run` starts fast."""

from graphlang.cli import commands, importing, profiling, rewriting, view  # noqa: F401
from graphlang.cli.options import main

__all__ = ["main"]
