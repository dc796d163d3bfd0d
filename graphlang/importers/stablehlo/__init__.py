"""StableHLO text to a Graph. The modules of ops fill the table in `table.py`."""

from pathlib import Path

from graphlang.errors import CompileError, suggest
from graphlang.files import MAX_MODEL_BYTES, read_source
from graphlang.importers.core import refuse
from graphlang.importers.stablehlo import control, elementwise, movement, reductions, scatter, sorting  # noqa: F401
from graphlang.importers.stablehlo.forms import Module
from graphlang.importers.stablehlo.interface import inputs_of, output_names
from graphlang.importers.stablehlo.table import HANDLERS
from graphlang.importers.stablehlo.translator import Translator
from graphlang.ir.graph import Graph


def read(path: Path, entry: str | None = None) -> Graph:
    """The function named `entry`, or `main`, or the only one."""
    module = Module(read_source(path, MAX_MODEL_BYTES), HANDLERS)
    refuse(path, module.unsupported)
    functions = module.functions
    entry = entry or (next(iter(functions)) if len(functions) == 1 else "main")
    if entry not in functions:
        raise CompileError(f"{path} has no function '{entry}'{suggest(entry, functions)}")
    t = Translator(module)
    t.b.span = functions[entry].span
    inputs = inputs_of(t, functions[entry])
    with t.body(inputs) as t.top:
        return t.finish(t.call(entry, inputs), output_names(functions[entry]))
