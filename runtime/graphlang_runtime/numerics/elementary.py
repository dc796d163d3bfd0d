"""Elementary functions of f32 and f64."""

from graphlang_runtime.expr import Expr, library


def function(name: str, *args: Expr) -> Expr:
    """`name` is that of the function in the C maths library."""
    return library(name, *args)
