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

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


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
        if not sign:
            raise click.BadParameter(f"'{text}' is not of the form {option.metavar}")
        if name in found:
            raise click.BadParameter(f"'{name}' is given twice")
        found[name] = value
    return found


def _sizes(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, int]:
    try:
        return {name: int(text) for name, text in pairs(context, option, texts).items()}
    except ValueError:
        raise click.BadParameter("a size must be an integer") from None


def sampling_options(flag: str) -> Decorator:
    """--dim and --seed, for the random inputs that `flag` asks for."""
    dim = click.option("--dim", "dims", multiple=True, metavar="NAME=SIZE", callback=_sizes, help=f"A size for {flag}.")
    seed = click.option(
        "--seed", type=click.IntRange(min=0), default=0, show_default=True, help=f"The seed for {flag}."
    )
    return lambda command: dim(seed(command))


rule_files = completion.files(".rules", ".graph")
rules_option = click.option(
    "--rules", multiple=True, type=click.Path(), shell_complete=rule_files, help="A file of more rewrite rules."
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


def until_option(noun: str, choices: Callable[[], list[str]], **settings: Any) -> Decorator:
    """Unlike click.Choice, it asks for the `choices` only when it is used, since they load the compiler."""

    def check(context: click.Context, option: click.Parameter, name: str | None) -> str | None:
        if name is not None and name not in choices():
            raise click.BadParameter(f"the {noun} are {', '.join(choices())}")
        return name

    return click.option("--until", metavar="PASS", callback=check, shell_complete=completion.names(choices), **settings)


def ending_in(*suffixes: str) -> Callable[[click.Context, click.Parameter, Path | None], Path | None]:
    def check(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
        if path and path.suffix.lower() not in suffixes:
            raise click.BadParameter(f"the name must end in one of {', '.join(suffixes)}")
        return path

    return check
