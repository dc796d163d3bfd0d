"""The commands and their options. Each imports only what it needs, so that a cached `run` starts fast."""

from pathlib import Path
from typing import Any

import click

import graphlang as gl
from graphlang import api
from graphlang.cli import arrays
from graphlang.errors import annotate
from graphlang_runtime.device import DEVICES, find


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except gl.GraphError as error:
            click.echo(error.render(), err=True)
            context.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="graphlang")
def main() -> None:
    """Tensor graphs with symbolic shapes: check them, watch them be rewritten, and run them as native code."""


def _pairs(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        name, sign, value = (part.strip() for part in text.partition("="))
        if not sign or name in pairs:
            raise click.BadParameter(
                f"'{name}' is given twice" if sign else f"'{text}' is not of the form {option.metavar}"
            )
        pairs[name] = value
    return pairs


def _sizes(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, int]:
    try:
        return {name: int(text) for name, text in _pairs(context, option, texts).items()}
    except ValueError:
        raise click.BadParameter("a size must be an integer") from None


def _output_path(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in arrays.WRITERS:
        raise click.BadParameter(f"the name must end in one of {', '.join(arrays.WRITERS)}")
    return path


file_argument = click.argument("file", type=click.Path())
entry_option = click.option("--entry", metavar="NAME", help="The graph to use, if not main or the only one.")


@main.command()
@file_argument
@click.option(
    "-i",
    "--input",
    "given",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_pairs,
    help="An input: JSON, or a .npy or .json file.",
)
@click.option(
    "--inputs",
    "bundles",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Inputs from a .npz, .safetensors or .json file.",
)
@click.option("--random", is_flag=True, help="Make up the inputs that are not given.")
@click.option("--dim", "dims", multiple=True, metavar="NAME=SIZE", callback=_sizes, help="A size for --random.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="The seed for --random.")
@click.option("--json", "as_json", is_flag=True, help="Print the outputs as JSON.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    callback=_output_path,
    help="Save the outputs to a .npz, .npy or .safetensors file.",
)
@click.option("--device", type=click.Choice(DEVICES), default="cpu", show_default=True)
@click.option("--engine", type=click.Choice(["compiled", "reference"]), default="compiled", show_default=True)
@entry_option
def run(
    file: str,
    given: dict[str, str],
    bundles: tuple[Path, ...],
    random: bool,
    dims: dict[str, int],
    seed: int,
    as_json: bool,
    output: Path | None,
    device: str,
    engine: str,
    entry: str | None,
) -> None:
    """Run a graph and print or save its outputs."""
    if dims and not random:
        raise click.UsageError("--dim gives a size for --random")
    if engine == "reference" and device != "cpu":
        raise click.UsageError("the reference engine runs only on the CPU")
    origin = api.Origin.of_file(file, entry)
    function = api.cached(origin, device) if engine == "compiled" and not random else None
    graph = None if function else origin.build()
    values = {name: value for path in bundles for name, value in arrays.read_bundle(path).items()}
    values |= {name: arrays.read_value(name, text) for name, text in given.items()}
    if graph is None:
        assert function
        names, results = function.output_names, function(**values)
    else:
        if random:
            from graphlang.examples import random_inputs

            values = random_inputs(graph, values, dims, seed)
        names = graph.output_names
        results = gl.evaluate(graph, **values) if engine == "reference" else gl.compile(graph, device)(**values)
    outputs = dict(zip(names, results if isinstance(results, tuple) else [results]))
    if output:
        arrays.write(output, outputs)
    if as_json:
        click.echo(arrays.as_json(outputs))
    elif output:
        click.echo(f"wrote {', '.join(arrays.heading(*item) for item in outputs.items())} to {output}", err=True)
    else:
        click.echo(arrays.as_text(outputs))


@main.command()
@file_argument
@click.option("--strict", is_flag=True, help="Fail if any requirement is left to run time.")
@entry_option
def check(file: str, strict: bool, entry: str | None) -> None:
    """Print the inferred signature, and the requirements on sizes that could not be proved."""
    graph = gl.load(file, entry)
    click.echo(graph.signature)
    for line in graph.legend:
        click.echo(f"  {line}")
    for message, span in graph.warnings:
        click.echo(annotate(f"warning: {message}", span), err=True)
    for requirement in graph.requirements:
        click.echo("\n" + annotate(f"requires {requirement.condition}", requirement.span))
        click.echo(f"  otherwise: {requirement.message}")
        if requirement.counterexample:
            click.echo(
                f"  broken by: {', '.join(f'{name} = {value}' for name, value in requirement.counterexample.items())}"
            )
        if requirement.clause:
            click.echo(f"  to state it: {requirement.clause}")
    count = len(graph.requirements)
    click.echo(f"\n{count} left to check at run time" if count else "all shapes are proved")
    if strict and count:
        raise gl.CompileError(f"--strict allows no requirements, and {graph.name} has {count}")


@main.command()
@file_argument
@click.option("--until", metavar="PASS", help="Stop after this pass: expand, lower or simplify.")
@click.option("--trace", is_flag=True, help="Show each step as a diff, before the result.")
@entry_option
def rewrite(file: str, until: str | None, trace: bool, entry: str | None) -> None:
    """Print the rewritten graph, which is what runs."""
    from graphlang.rewriting.driver import Trace
    from graphlang.rewriting.passes import PASSES, run_passes
    from graphlang.rewriting.trace import show_steps

    if until is not None and until not in PASSES:
        raise click.BadParameter(f"the passes are {', '.join(PASSES)}", param_hint="--until")
    graph, steps = gl.load(file, entry), Trace()
    rewritten = run_passes(graph, until, steps if trace else None)
    for line in show_steps(graph, steps):
        click.secho(line, fg={"-": "red", "+": "green"}.get(line[:1]), bold=line[:1] not in "-+")
    click.echo(str(rewritten), nl=False)


@main.command()
@file_argument
@click.option(
    "--as", "form", type=click.Choice(["kernels", "llvm", "asm", "ptx"]), default="kernels", show_default=True
)
@entry_option
def emit(file: str, form: str, entry: str | None) -> None:
    """Print the fused kernels, or their LLVM IR, assembly for this machine, or PTX for a GPU."""
    from graphlang_runtime.text import show_program

    program = api.lower(gl.load(file, entry)).program
    with api.device_faults():
        device = find("cuda" if form == "ptx" else "cpu")
        click.echo(show_program(program) if form == "kernels" else device.listing(program, form), nl=False)
