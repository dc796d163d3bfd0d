"""Our versions of the C maths library, for f32 and f64. They use no tables, so they run in any number of lanes.

They branch only around rare arguments. A NaN fails every comparison, so it passes the clamps and spreads to the result
by arithmetic.
"""

import math
from collections.abc import Callable
from functools import partial

from graphlang_runtime.expr import Expr, intrinsic, library, select, transform, when
from graphlang_runtime.numerics import exponential, trigonometric
from graphlang_runtime.numerics.floats import FORMATS, copysign, fabs, fused
from graphlang_runtime.program import Kernel


def _fmod(x: Expr, y: Expr) -> Expr:
    """Exact: while floats hold every integer up to the quotient, rounding makes it at most one too large."""
    a, b = fabs(x), fabs(y)
    quotient = intrinsic("trunc", a / b)
    rest = fused(-quotient, b, a)
    rare = (quotient >= 2.0 ** (FORMATS[x.dtype].fraction_bits + 1)) | b.eq(math.inf)
    return when(rare, library("fmod", x, y), copysign(select(rest < 0, rest + b, rest), x))


VERSIONS: dict[str, Callable[..., Expr]] = {
    "exp": exponential.exp,
    "expm1": exponential.expm1,
    "log": exponential.log,
    "log1p": exponential.log1p,
    "log2": partial(exponential.log, ln_base=exponential.LN2),
    "log10": partial(exponential.log, ln_base=exponential.LN10),
    "pow": exponential.power,
    "erf": exponential.erf,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "asinh": exponential.asinh,
    "acosh": exponential.acosh,
    "atanh": exponential.atanh,
    "sin": partial(trigonometric.sine, name="sin"),
    "cos": partial(trigonometric.sine, name="cos"),
    "tan": trigonometric.tan,
    "asin": trigonometric.asin,
    "acos": trigonometric.acos,
    "atan": trigonometric.atan,
    "atan2": trigonometric.atan2,
    "hypot": trigonometric.hypot,
    "fmod": _fmod,
}


def expand(roots: list[Expr]) -> list[Expr]:
    """Puts our own versions, where there are any, in place of calls of the maths library."""
    return transform(roots, lambda _, e: VERSIONS[e.attr](*e.args) if e.op == "library" and e.attr in VERSIONS else e)


def expanded(kernel: Kernel) -> Kernel:
    index, value, guard = expand([kernel.store.index, kernel.store.value, kernel.store.guard])
    return kernel.storing(index=index, value=value, guard=guard)
