"""The command that draws a graph."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from graphlang import api
from graphlang.cli.options import ending_in, main, until_option, with_origin
from graphlang.files import replacing


def _stages() -> list[str]:
    from graphlang.view.stages import STAGES

    return STAGES


@contextmanager
def _without_collection() -> Iterator[None]:
    """Nearly all that a page is made from stays alive, so looking for garbage would only cost time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@main.command()
@with_origin
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    callback=ending_in(".html", ".svg", ".png", ".dot"),
    help="A .html page of every step, or a .svg, .png or .dot picture of one stage.  [default: FILE's name with .html]",
)
@until_option(
    "stages",
    _stages,
    default="kernels",
    show_default=True,
    help="Stop at this stage: source, one of rewrite's passes, or kernels.",
)
@_without_collection()
def view(origin: api.Origin, output: Path | None, until: str) -> None:
    """Draw a graph and its rewriting."""
    from graphlang.view.dot import as_dot, render
    from graphlang.view.page import as_html
    from graphlang.view.parts import split
    from graphlang.view.stages import picture_at

    graph, file = origin.build(), Path(origin.source.name)
    output = output or Path(f"{file.stem}.html")
    form = output.suffix.lower()[1:]
    if form == "html":
        content = as_html(graph, file.name, until).encode()
    else:
        dot = as_dot(split(picture_at(graph, until)))
        content = dot.encode() if form == "dot" else render(dot, form)
    with replacing(output) as target:
        target.write(content)
    click.echo(f"wrote {output}", err=True)
