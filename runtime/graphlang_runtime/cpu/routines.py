"""The library steps that the CPU has as routines. Their operands are contiguous, and their axis is the last."""

import inspect
from collections.abc import Callable

from graphlang_runtime import program as p
from graphlang_runtime.cpu import searching, sorting
from graphlang_runtime.cpu.routine import Routine
from graphlang_runtime.dtypes import DTYPES
from graphlang_runtime.expr import Expr, call, const, product, var

ROUTINES: dict[str, Callable[..., None]] = {
    "sort": sorting.sort,
    "argsort": sorting.argsort,
    "top_positions": sorting.top_positions,
    "searchsorted": searching.searchsorted,
    "true_positions": searching.positions,
    "repeated_positions": searching.positions,
}


def invoke(step: p.Step) -> Expr:
    """The call, for a result that is not empty."""
    x, result = step.operands[0].array, step.result
    if ROUTINES[step.name].__module__ == sorting.__name__:
        sizes = [product(x.shape[:-1]), x.shape[-1], result.shape[-1]]
    else:
        sizes = [product(x.shape), product(result.shape), const(step.options.get("side") == "right")]
    args = [result.buffer, *(view.array.buffer for view in step.operands), *sizes]
    return call(f"graphlang_step_{step.name}_{x.dtype}", *args[: len(_parameters(step.name))])


def _parameters(step: str) -> list[str]:
    return list(inspect.signature(ROUTINES[step]).parameters)[1:]


def functions(name: str) -> list[p.Function]:
    step, dtype = name.removeprefix("graphlang_step_").rsplit("_", 1)
    code, parameters = Routine(name, DTYPES[dtype]), list(map(var, _parameters(step)))
    with code.function(name, parameters):
        ROUTINES[step](code, *parameters)
    return code.functions
