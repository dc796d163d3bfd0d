"""The commands that run a graph, or print it at some stage."""

import importlib.util
from pathlib import Path

import click

import graphlang as gl
from graphlang import api
from graphlang.cli import arrays
from graphlang.cli.inputs import Inputs, with_inputs
from graphlang.cli.options import ending_in, main, with_origin
from graphlang.errors import annotate
from graphlang.target import Target
from graphlang_runtime.device import DEVICES, find


@main.command()
@with_origin
@with_inputs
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
@click.option("--split", metavar="DIM", help="Run on Dask, in blocks along this dim, with bounded memory.")
@click.option("--rows", type=click.IntRange(min=1), help="The length of a block.  [default: 32 MB of data]")
@click.option("--scheduler", metavar="ADDRESS", help="The Dask cluster for --split.  [default: run in this process]")
def run(
    origin: api.Origin,
    inputs: Inputs,
    as_json: bool,
    output: Path | None,
    device: str,
    engine: str,
    split: str | None,
    rows: int | None,
    scheduler: str | None,
) -> None:
    """Run a graph and print or save its outputs."""
    if engine == "reference" and device != "cpu":
        raise click.UsageError("the reference engine runs only on the CPU")
    if split is None and (rows or scheduler is not None):
        raise click.UsageError("--rows and --scheduler are for --split")
    if split is not None and engine == "reference":
        raise click.UsageError("--split runs only the compiled engine")
    if split is None:
        outputs = _run_at_once(origin, inputs, device, engine)
    else:
        if not all(map(importlib.util.find_spec, ("dask", "distributed"))):
            raise gl.GraphError("--split needs Dask: pip install 'graphlang[dask]'")
        from graphlang.cli.splitting import Split

        blocks, graph = Split(split, rows, scheduler), origin.build()
        lazy = blocks.outputs(graph, device, inputs.of(graph))
        if output and not as_json:  # nothing is printed, so no output need be in memory whole
            blocks.save(lazy, output)
            return _report_saved(lazy, output)
        outputs = dict(zip(lazy, blocks.compute(list(lazy.values()))))
    if output:
        arrays.save(outputs, output)
    if as_json:
        click.echo(arrays.as_json(outputs))
    elif output:
        _report_saved(outputs, output)
    else:
        click.echo(arrays.as_text(outputs))


def _report_saved(outputs: arrays.Outputs, path: Path) -> None:
    click.echo(f"wrote {', '.join(arrays.heading(*item) for item in outputs.items())} to {path}", err=True)


def _run_at_once(origin: api.Origin, inputs: Inputs, device: str, engine: str) -> arrays.Outputs:
    if function := api.cached(origin, device) if engine == "compiled" and not inputs.random else None:
        names, results = function.output_names, function(**inputs.read())
    else:
        graph = origin.build()
        names, values = graph.output_names, inputs.of(graph)
        results = gl.evaluate(graph, **values) if engine == "reference" else gl.compile(graph, device)(**values)
    return dict(zip(names, results if isinstance(results, tuple) else [results]))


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
            sizes = ", ".join(f"{name} = {value}" for name, value in requirement.counterexample.items())
            click.echo(f"  broken by: {sizes}")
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

    device = "cuda" if form == "ptx" else "cpu"
    program = api.lower(origin.build(), Target(device)).program
    with api.device_faults():
        click.echo(show_program(program) if form == "kernels" else find(device).listing(program, form), nl=False)
