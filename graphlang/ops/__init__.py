"""The op table, by family. Importing the package fills `OPS`; `library.graph` is read by the front end."""

from graphlang.ops import (  # noqa: F401
    arguments,
    assembly,
    bits,
    checks,
    creation,
    elementwise,
    gathers,
    indexing,
    linear,
    movement,
    ordering,
    reductions,
    sizes,
    slicing,
    values,
    weights,
)
from graphlang.ops.table import OPS

__all__ = ["OPS"]
