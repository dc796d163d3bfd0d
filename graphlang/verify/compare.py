"""Whether two graphs give the same results, up to rounding.

No fixed tolerance suits both `a + b` and `(a + b) - a`. So where floats differ, each graph is run again with its
arithmetic disturbed in the last place, and the results may differ by a few times what that moves them.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from graphlang import reference
from graphlang.errors import GraphError
from graphlang.ir.graph import Graph
from graphlang.ir.node import Node
from graphlang.ops.table import Array
from graphlang_runtime.dtypes import from_numpy

DISTURBED_RUNS = 6
MARGIN = 8
# A step function would turn a disturbance into a jump that excuses anything, so these keep their first results.
STEPWISE = {"floor", "ceil", "trunc", "rint", "sign", "floor_divide", "remainder", "nextafter", "copysign"}
EXACT = {"where", "concat", "negative", "abs", "sort"}
TIES = {"max", "min", "maximum", "minimum"}  # of 0.0 and -0.0 these may give either

Outcome = list[Array] | GraphError


class Difference(NamedTuple):
    before: Outcome
    after: Outcome


def outcome(graph: Graph, inputs: Sequence[Array]) -> Outcome:
    try:
        return reference.run(graph, inputs)
    except GraphError as error:
        return error


def _is_float(array: Array) -> bool:
    return (dtype := from_numpy(array.dtype)) is not None and dtype.kind in "fc"


def _wide(array: Array) -> Array:
    """As f64, with the two parts of a complex number side by side."""
    return np.stack([array.real, array.imag], -1).astype(float) if array.dtype.kind == "c" else array.astype(float)


class _Recording(reference.Machine):
    def __init__(self) -> None:
        super().__init__()
        self.tape: deque[Array] = deque()
        self.overflows = False  # some op has made NaN or infinity

    def define(self, node: Node, value: Array) -> None:
        if not _is_float(value) or node.op.name in STEPWISE:
            value = self.keep(value)
        elif node.args and not np.isfinite(value).all():
            self.overflows |= all(np.isfinite(self.values[arg]).all() for arg in node.args)
        super().define(node, value)

    def keep(self, value: Array) -> Array:
        self.tape.append(value.copy())
        return value


class _Disturbed(_Recording):
    def __init__(self, tape: deque[Array], generator: np.random.Generator) -> None:
        super().__init__()
        self.tape, self.generator, self.rounds = tape.copy(), generator, False

    def keep(self, value: Array) -> Array:
        return self.tape.popleft().copy()

    def step(self, node: Node, in_place: bool) -> None:
        computes = getattr(node.op, "cost", 0) or getattr(node.op, "is_step", False) or node.op.name == "scatter"
        self.rounds = bool(computes) and node.op.name not in EXACT
        super().step(node, in_place)

    def operand(self, leaf: Any) -> Any:
        value = super().operand(leaf)
        if not (self.rounds and isinstance(leaf, Node) and _is_float(value)):
            return value
        info, wide = ml_dtypes.finfo(value.dtype), value.astype(complex if value.dtype.kind == "c" else float)
        shift = self.generator.choice([-1, 0, 1], value.shape)
        underflow = np.copysign(float(info.smallest_subnormal) * abs(shift), wide.real)
        return np.asarray(wide * (1 + float(info.eps) * shift) + underflow).astype(value.dtype)


def _rounding(graph: Graph, inputs: Sequence[Array]) -> Iterator[tuple[list[Array], bool]]:
    """After each run: how far rounding has moved each element of each output, and whether anything overflows."""
    exact = reference.run(graph, inputs, first := _Recording())
    generator, spreads = np.random.default_rng(0), [np.zeros(()) for _ in exact]
    for _ in range(DISTURBED_RUNS):
        run = reference.run(graph, inputs, _Disturbed(first.tape, generator))
        spreads = [np.maximum(spread, abs(_wide(a) - _wide(b))) for spread, a, b in zip(spreads, run, exact)]
        yield spreads, first.overflows


def difference(
    before: Graph, after: Graph, inputs: Sequence[Array], expected: Outcome, finite: bool = False
) -> Difference | None:
    """`expected` is the outcome of `before`. With `finite`, NaN, infinities and the sign of zero are overlooked."""
    found = outcome(after, inputs)
    if isinstance(expected, GraphError) or isinstance(found, GraphError):
        return None if type(expected) is type(found) else Difference(expected, found)
    if all(a.shape == b.shape and a.tobytes() == b.tobytes() for a, b in zip(expected, found)):
        return None
    both_tie = all(any(node.op.name in TIES for node in graph.body.walk()) for graph in (before, after))
    with np.errstate(all="ignore"):
        doubtful = []
        for k, (old, new) in enumerate(zip(expected, found)):
            if old.shape != new.shape or not (_is_float(old) or np.array_equal(old, new)):
                return Difference(expected, found)
            if _is_float(old):
                a, b = _wide(old), _wide(new)
                ordinary = np.isfinite(a) & np.isfinite(b)
                special = ~ordinary & (a != b) & ~(np.isnan(a) & np.isnan(b))
                zeros = (a == 0) & (b == 0) & (np.signbit(a) != np.signbit(b))
                if not finite and (special.any() or (zeros.any() and not both_tie)):
                    return Difference(expected, found)
                excess = np.where(ordinary, abs(a - b) - 2 * float(ml_dtypes.finfo(old.dtype).eps) * abs(a), 0)
                if (excess > 0).any():
                    doubtful.append((k, excess))
        if not doubtful:
            return None
        runs = zip(_rounding(before, inputs), _rounding(after, inputs))
        for (left, left_overflows), (right, right_overflows) in runs:
            beyond = any((excess > MARGIN * (left[k] + right[k])).any() for k, excess in doubtful)
            if not beyond or (finite and (left_overflows or right_overflows)):
                return None
    return Difference(expected, found)


def show_array(array: Array) -> str:
    text = np.array2string(array, separator=", ", threshold=64, formatter={"all": str})
    return f"{from_numpy(array.dtype)}{list(array.shape) or ''} {' '.join(text.split())}"


def show_outcome(result: Outcome) -> str:
    if isinstance(result, GraphError):
        return f"fails: {result.message}"
    return "gives " + ", ".join(map(show_array, result))
