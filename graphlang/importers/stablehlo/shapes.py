"""Follows arithmetic on shapes, which StableHLO does in short tensors of i32.

Such tensors wrap and sizes do not. A result that is proved to fit is *exact*, and replaces the op. One that is not,
such as `B * T`, is still followed if it comes from the inputs' dims alone: it serves as a shape or a loop's bound,
while the typed op stays for any use as data or as an index.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from graphlang.dims import I64_MAX, ONE, ZERO, Cond, Dim, Facts, Symbol, dim, equal, every
from graphlang.importers.building import sizes_as_tensor
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ops.known import MAX_KNOWN, SIZE_ARITHMETIC, SIZE_COMPARISONS, map_elements
from graphlang.ops.movement import ravel
from graphlang.ops.sizes import sizes
from graphlang.ops.table import Array, Shape, Value
from graphlang.ops.values import constant_value
from graphlang_runtime.dtypes import BOOL, I32, I64, DType

MAX_WEIGHT = 1000  # of an expression that is still followed
COMPARISONS = {
    "EQ": "equal",
    "NE": "not_equal",
    "LT": "less",
    "LE": "less_equal",
    "GT": "greater",
    "GE": "greater_equal",
}


def _quotient(b: Builder, x: Dim, y: Dim) -> Dim | None:
    """Rounds towards zero."""
    if not b.facts.proves(~equal(y, 0)):
        return None
    return b.facts.where(((x >= 0) & (y > 0)) | ((x <= 0) & (y < 0)), b.facts.div(x, y), -b.facts.div(-x, y))


def _number(b: Builder, x: Dim | Cond) -> Dim:
    return b.facts.where(x, ONE, ZERO) if isinstance(x, Cond) else x


def _compare(b: Builder, x: Any, y: Any, comparison_direction: str, **_: Any) -> Cond:
    return b.facts.decide(SIZE_COMPARISONS[COMPARISONS[comparison_direction]](b, _number(b, x), _number(b, y)))


def _on(kind: type, rule: Callable[..., Any]) -> Callable[..., Any]:
    return lambda b, *args: rule(b, *args) if isinstance(args[-1], kind) else None


# Each takes one element of each operand, and gives None where it cannot tell.
ELEMENTS: dict[str, Callable[..., Any]] = {
    **{name: _on(Dim, SIZE_ARITHMETIC[name]) for name in ("add", "subtract", "multiply", "minimum", "maximum", "abs")},
    "negate": _on(Dim, lambda b, x: -x),
    "divide": _on(Dim, _quotient),
    "remainder": _on(Dim, lambda b, x, y: None if (q := _quotient(b, x, y)) is None else x - q * y),
    "sign": _on(Dim, lambda b, x: _number(b, x > 0) - _number(b, x < 0)),
    "clamp": _on(Dim, lambda b, low, x, high: b.facts.min(b.facts.max(x, low), high)),
    "select": lambda b, c, x, y: b.facts.where(c, x, y) if isinstance(x, Dim) else (c & x) | (~c & y),
    "and": _on(Cond, lambda b, x, y: x & y),
    "or": _on(Cond, lambda b, x, y: x | y),
    "not": _on(Cond, lambda b, x: ~x),
    "compare": _compare,
    "convert": lambda b, x, result: ~equal(_number(b, x), 0) if result.dtype is BOOL else _number(b, x),
}
# Each takes whole arrays and the result's shape.
MOVES: dict[str, Callable[..., Array]] = {
    "reshape": lambda arrays, shape, **_: arrays[0].reshape(shape),
    "concatenate": lambda arrays, shape, dim: np.concatenate(arrays, dim),
    "broadcast_in_dim": lambda arrays, shape, **_: np.broadcast_to(arrays[0], shape) if arrays[0].size == 1 else None,
}


class Known(NamedTuple):
    elements: Array
    is_exact: bool


class Shapes:
    def __init__(self, b: Builder) -> None:
        self.b = b
        self.dims: set[Symbol] = set()  # of the inputs
        self.known: dict[Node, Known] = {}
        self.fitting: dict[Cond, None] = {}  # a size that the program holds in an i32 fits one

    def of(self, x: Node) -> Known | None:
        if x not in self.known and is_short(x) and (values := constant_value(x)) is not None:
            exact = (lambda value: equal(ONE, value)) if x.dtype is BOOL else dim
            return Known(map_elements(exact, values.astype(object)), True)
        return self.known.get(x)

    def sizes(self, x: Node) -> Shape:
        """The elements of a short integer tensor."""
        if not x.dtype.is_integer:
            raise ValueError(f"sizes must be integers, not {x.type}")
        known = self.of(x)
        return tuple(known.elements.flat) if known else sizes(self.b, ravel(self.b, x))

    def positions(self, x: Node) -> Shape:
        """Like `sizes`, for indices, which may have been meant to wrap."""
        known = self.of(x)
        return self.sizes(x) if not known or known.is_exact else sizes(self.b, ravel(self.b, x))

    def literal(self, elements: Array, dtype: DType) -> Node:
        """Sizes that are known to fit, as a tensor."""
        elements = np.asarray(elements, object)
        node = sizes_as_tensor(self.b, elements, dtype)
        self.known.setdefault(node, Known(elements, True))
        return node

    def note_fitting(self, shape: Sequence[Dim], dtype: DType) -> None:
        self.fitting |= dict.fromkeys(size <= dtype.limits[1] for size in shape if size.constant is None)

    def held(self, size: Dim, dtype: DType) -> Node:
        """The size of an axis as a tensor."""
        self.note_fitting([size], dtype)
        return self.literal(size, dtype)

    @contextmanager
    def bounded(self, size: Dim, dtype: DType) -> Iterator[None]:
        """Inside, `size` is known to fit."""
        outer = self.fitting
        self.fitting = outer | {size <= dtype.limits[1]: None}
        yield
        self.fitting = outer

    def follow(
        self, name: str, operands: Sequence[Node], keywords: dict[str, Any], build: Callable[[], Value]
    ) -> Value:
        """What `build` makes of an op, or the sizes that it comes to. It is always built, since that checks it."""
        node, name = build(), name.removeprefix("stablehlo.")
        if not (name in ELEMENTS or name in MOVES) or not is_short(node):
            return node
        known = [found for x in operands if (found := self.of(x))]
        if len(known) < len(operands):
            return node
        arrays = [found.elements for found in known]
        if name in MOVES:
            elements = MOVES[name](arrays, [size.offset for size in node.dims], **keywords)
        else:
            elements = map_elements(functools.partial(ELEMENTS[name], self.b, **keywords), *arrays)
        if elements is None or any(e is None or e.weight > MAX_WEIGHT for e in elements.flat):
            return node
        low, high = node.dtype.limits
        fits = every((e >= low) & (e <= min(high, I64_MAX)) for e in elements.flat if isinstance(e, Dim))
        if all(found.is_exact for found in known) and (name in MOVES or self.facts().proves(fits)):
            return self.literal(elements, node.dtype)
        holds_sizes = node.dtype in (BOOL, I32, I64) and fits.constant is not False
        if holds_sizes and all(e.symbols <= self.dims for e in elements.flat):
            self.known.setdefault(node, Known(elements, False))
        return node

    def facts(self) -> Facts:
        return _assuming(self.b.facts, tuple(self.fitting))


@functools.lru_cache(1)
def _assuming(facts: Facts, conds: tuple[Cond, ...]) -> Facts:
    return facts.assume(every(conds))


def is_short(x: Node) -> bool:
    return x.dtype.kind in "biu" and all(size.constant for size in x.dims) and x.type.size.offset <= MAX_KNOWN
