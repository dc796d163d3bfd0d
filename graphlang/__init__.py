"""Tensor graphs with symbolic shapes, rewritten step by step and compiled once for every size."""

from typing import TYPE_CHECKING, Any

from graphlang.api import compile, evaluate, load, parse, rewrite
from graphlang.errors import CompileError, GraphError, InputError, RunError

if TYPE_CHECKING:
    from graphlang.ir.graph import Graph

__all__ = [
    "CompileError",
    "Graph",
    "GraphError",
    "InputError",
    "RunError",
    "compile",
    "evaluate",
    "load",
    "parse",
    "rewrite",
]


def __getattr__(name: str) -> Any:
    if name != "Graph":
        raise AttributeError(f"module 'graphlang' has no attribute '{name}'")
    from graphlang.ir.graph import Graph

    return Graph
