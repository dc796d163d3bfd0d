"""The command that turns another tool's model into source."""

import shlex
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import click

from graphlang import api
from graphlang.cli import completion
from graphlang.cli.options import ending_in, main
from graphlang.errors import GraphError
from graphlang.files import replacing


@main.command("import")
@click.argument(
    "model",
    type=click.Path(path_type=Path),
    callback=ending_in(*api.IMPORTERS),
    shell_complete=completion.files(*api.IMPORTERS),
)
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    callback=ending_in(".graph"),
    help="The source to write. Its weights go to a .safetensors file of the same name.",
)
@click.option("--entry", metavar="NAME", help="The function to import, if not main.")
@click.option("--force", is_flag=True, help="Overwrite files whose content would change.")
def import_(model: Path, output: Path, entry: str | None, force: bool) -> None:
    """Convert an .onnx or .mlir model to source, with its weights in a file beside it."""
    import safetensors.numpy

    from graphlang.ir.printer import Printer

    graph, weights_path = api.load(model, entry), output.with_suffix(".safetensors")
    tensors = {}
    for node in graph.body.walk():
        if node.op.name == "load":
            tensors[node.operands["weights"].name] = node.operands["weights"].array
            node.operands["weights"] = replace(node.operands["weights"], file=weights_path.name)
    printer = Printer(graph, name_outputs=True)
    notes = [f"Imported from {model.name!r}."]
    notes += [f"{ours} is the model's {theirs!r}." for theirs, ours in printer.spelling.items() if ours != theirs]
    files = {output: ("".join(f"# {note}\n" for note in notes) + printer.text()).encode()}
    if tensors:
        files[weights_path] = safetensors.numpy.save(tensors)
        if weights_path.resolve().parent != weights_path.parent.resolve():
            raise GraphError(f"{weights_path} is a link to another folder, where the graph could not load it")
    changed = [path for path, content in files.items() if not _holds(path, content)]
    if not force and (existing := [str(path) for path in changed if path.exists()]):
        raise GraphError(f"{' and '.join(existing)} would change; --force overwrites")
    with ExitStack() as stack:  # both are written before either is put in place, and the source goes last
        for path in changed:
            file = stack.enter_context(replacing(path))
            file.write(files[path])
            file.flush()
    click.echo(f"wrote {shlex.join(map(str, files))}", err=True)


def _holds(path: Path, content: bytes) -> bool:
    try:
        if path.exists() and not path.is_file():
            raise GraphError(f"cannot write {path}: it is not a file")
        return path.exists() and path.stat().st_size == len(content) and path.read_bytes() == content
    except OSError as error:
        raise GraphError(f"cannot read {path}: {error.strerror}") from None
