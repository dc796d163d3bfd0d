"""The group of commands, and the options that several of them share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import graphlang as gl
from graphlang.api import IMPORTERS, Origin
from graphlang.cli import completion
from graphlang.errors import within_resources


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            with within_resources(gl.GraphError):
                return super().invoke(context)
        except gl.GraphError as error:
            click.echo(error.render(), err=True)
            context.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="graphlang")
def main() -> None:
    """Tensor graphs with symbolic shapes: check them, watch them be rewritten, and run them as native code."""


def pairs(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        name, sign, value = (part.strip() for part in text.partition("="))
        if not sign or name in found:
            raise click.BadParameter(
                f"'{name}' is given twice" if sign else f"'{text}' is not of the form {option.metavar}"
            )
        found[name] = value
    return found


def sizes(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, int]:
    try:
        return {name: int(text) for name, text in pairs(context, option, texts).items()}
    except ValueError:
        raise click.BadParameter("a size must be an integer") from None


rules_option = click.option(
    "--rules",
    multiple=True,
    type=click.Path(),
    shell_complete=completion.files(".rules", ".graph"),
    help="A file of more rewrite rules.",
)


def with_origin(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command FILE, --entry and --rules as one Origin."""

    @click.argument("file", type=click.Path(), shell_complete=completion.files(".graph", *IMPORTERS))
    @click.option("--entry", metavar="NAME", help="The graph to use, if not main or the only one.")
    @rules_option
    @functools.wraps(command)
    def reading(file: str, entry: str | None, rules: tuple[str, ...], **options: Any) -> None:
        command(Origin.of_file(file, entry, rules), **options)

    return reading


def _pass_name(context: click.Context, option: click.Parameter, name: str | None) -> str | None:
    from graphlang.rewriting.passes import PASSES

    if name is not None and name not in PASSES:
        raise click.BadParameter(f"the passes are {', '.join(PASSES)}")
    return name


until_option = click.option(
    "--until",
    metavar="PASS",
    callback=_pass_name,
    shell_complete=completion.names(completion.passes),
    help="Stop after this pass: rules, algebra, expand, lower or simplify.",
)


def ending_in(*suffixes: str) -> Callable[[click.Context, click.Parameter, Path | None], Path | None]:
    def check(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
        if path and path.suffix.lower() not in suffixes:
            raise click.BadParameter(f"the name must end in one of {', '.join(suffixes)}")
        return path

    return check
