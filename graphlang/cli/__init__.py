"""The command line."""

from graphlang.cli.commands import main

__all__ = ["main"]
