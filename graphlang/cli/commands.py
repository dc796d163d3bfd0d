"""The commands that run a graph, or print it at some stage."""

from pathlib import Path

import click

import graphlang as gl
from graphlang import api
from graphlang.cli import arrays
from graphlang.cli.options import ending_in, main, pairs, sizes, with_origin
from graphlang.errors import annotate
from graphlang.files import replacing
from graphlang_runtime.device import DEVICES, find


@main.command()
@with_origin
@click.option(
    "-i",
    "--input",
    "given",
    multiple=True,
    metavar="NAME=VALUE",
    callback=pairs,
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
@click.option("--dim", "dims", multiple=True, metavar="NAME=SIZE", callback=sizes, help="A size for --random.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="The seed for --random.")
@click.option("--json", "as_json", is_flag=True, help="Print the outputs as JSON.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    callback=ending_in(*arrays.WRITERS),
    help="Save the outputs to a .npz, .npy or .safetensors file.",
)
@click.option("--device", type=click.Choice(DEVICES), default="cpu", show_default=True)
@click.option("--engine", type=click.Choice(["compiled", "reference"]), default="compiled", show_default=True)
def run(
    origin: api.Origin,
    given: dict[str, str],
    bundles: tuple[Path, ...],
    random: bool,
    dims: dict[str, int],
    seed: int,
    as_json: bool,
    output: Path | None,
    device: str,
    engine: str,
) -> None:
    """Run a graph and print or save its outputs."""
    if dims and not random:
        raise click.UsageError("--dim gives a size for --random")
    if engine == "reference" and device != "cpu":
        raise click.UsageError("the reference engine runs only on the CPU")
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
        with replacing(output) as file:
            arrays.WRITERS[output.suffix.lower()](file, outputs)
    if as_json:
        click.echo(arrays.as_json(outputs))
    elif output:
        click.echo(f"wrote {', '.join(arrays.heading(*item) for item in outputs.items())} to {output}", err=True)
    else:
        click.echo(arrays.as_text(outputs))


@main.command()
@with_origin
@click.option("--strict", is_flag=True, help="Fail if any requirement is left to run time.")
def check(origin: api.Origin, strict: bool) -> None:
    """Print the inferred signature, and the requirements on sizes that could not be proved."""
    graph = origin.build()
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
@with_origin
@click.option(
    "--as", "form", type=click.Choice(["kernels", "llvm", "asm", "ptx"]), default="kernels", show_default=True
)
def emit(origin: api.Origin, form: str) -> None:
    """Print the fused kernels, or their LLVM IR, assembly for this machine, or PTX for a GPU."""
    from graphlang_runtime.text import show_program

    program = api.lower(origin.build()).program
    with api.device_faults():
        device = find("cuda" if form == "ptx" else "cpu")
        click.echo(show_program(program) if form == "kernels" else device.listing(program, form), nl=False)
