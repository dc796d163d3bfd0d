"""What the shell offers when Tab is pressed."""

import glob
import os
from collections.abc import Callable

import click
from click.shell_completion import CompletionItem

Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]


def _paths(start: str, suffixes: tuple[str, ...]) -> list[str]:
    """Folders are entered, or the shell would put a space after them."""
    found = sorted(glob.glob(glob.escape(os.path.expanduser(start)) + "*"))
    paths = [path + os.sep * os.path.isdir(path) for path in found]
    paths = [path for path in paths if path.lower().endswith((os.sep, *suffixes))]
    if len(paths) == 1 and paths[0].endswith(os.sep):
        return _paths(paths[0], suffixes) or paths
    return paths


def files(*suffixes: str) -> Completer:
    """Folders, and the files that end in one of `suffixes`."""
    return lambda context, option, start: list(map(CompletionItem, _paths(start, suffixes)))


def names(choices: Callable[[], list[str]]) -> Completer:
    """`choices` is not called until Tab is pressed."""
    return lambda context, option, start: [CompletionItem(name) for name in choices() if name.startswith(start)]
