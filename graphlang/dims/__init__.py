"""Size expressions, bounds and proofs. sympy (`symbolic`) and z3 (`solver`) are imported on demand, and only here."""

from graphlang.dims.expr import (
    FALSE,
    I64_MAX,
    I64_MIN,
    MAX_DIM,
    ONE,
    TRUE,
    ZERO,
    Atom,
    Cond,
    Dim,
    Symbol,
    all_atoms,
    dim,
    equal,
    every,
    plain,
    product,
    some,
)
from graphlang.dims.facts import Facts
from graphlang.dims.interpret import CheckedEvaluation, Evaluation, Interpreter, Substitution
from graphlang.dims.text import Notation

__all__ = [
    "FALSE",
    "I64_MAX",
    "I64_MIN",
    "MAX_DIM",
    "ONE",
    "TRUE",
    "ZERO",
    "Atom",
    "CheckedEvaluation",
    "Cond",
    "Dim",
    "Evaluation",
    "Facts",
    "Interpreter",
    "Notation",
    "Substitution",
    "Symbol",
    "all_atoms",
    "dim",
    "equal",
    "every",
    "plain",
    "product",
    "some",
]
