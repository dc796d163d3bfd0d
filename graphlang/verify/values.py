"""Random values for a rule's variables, leaning to those that break rules."""

import functools
import math
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import ml_dtypes
import numpy as np

from graphlang.dims import I64_MAX, I64_MIN
from graphlang.ops.table import Array
from graphlang.ops.values import cast_array
from graphlang_runtime.dtypes import DTYPES, DType

CHOICES: dict[str, list[Any]] = {
    "flag": [False, True],
    "dtype": list(DTYPES.values()),
    "mode": ["raise", "clip", "wrap", "constant", "edge", "reflect", "symmetric"],
    "side": ["left", "right"],
    "combine": [None, "add", "maximum"],
}
MAX_ELEMENTS = 1 << 12


@functools.cache
def _awkward(dtype: DType, finite: bool) -> list[Any]:
    if dtype.kind in "biu":
        low, high = dtype.limits
        inexact = [2**bits + 1 for bits in (8, 11, 24, 53)]  # the first integers that each float type rounds
        values = [0, 1, -1, 2, -2, 3, low, low + 1, high, high - 1, high // 2 + 1, dtype.bits, *inexact]
        return [value for value in values if low <= value <= high]
    info = ml_dtypes.finfo(dtype.numpy)
    edges: list[Any] = [info.max, info.tiny, info.smallest_subnormal, 1 + info.eps, 2 / info.eps]
    signed = [sign * float(size) for size in (0.0, 1.0, 0.5, 1.5, 2.5, 0.1, 100.0, *edges) for sign in (1, -1)]
    return signed if finite else [*signed, 0.0, -0.0, math.inf, -math.inf, math.nan, math.nan]


class Values:
    """One instance draws its sizes from few numbers, so that they are often equal. `literals` are the rule's own.

    `beside` is the shape of the op's first operand. A method that takes only that is named after a kind in `plan`.
    """

    def __init__(self, random: Random, literals: Sequence[Any], finite: bool, largest: int) -> None:
        self.random, self.finite = random, finite
        self.literals = [near for value in literals for near in (value, value, -value, value + 1, value - 1)]
        whole = [value for value in self.literals if type(value) is int and 0 <= value <= MAX_ELEMENTS]
        own = random.sample(whole, min(len(whole), 2))
        self.choices = [0, 1, *range(1, largest + 1), *range(2, largest + 1), *own]
        self.choose_sizes()

    def choose_sizes(self) -> None:
        self.palette = self.random.choices(self.choices, k=self.random.choice([1, 2, 3]))
        self.shape = self.sizes(self.random.choice([0, 1, 1, 1, 2, 2, 2, 3, 3, 4]))

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def size(self) -> int:
        return self.random.choice(self.palette) if self.chance(0.85) else self.random.choice([0, 1, 1, 2, 5])

    def sizes(self, rank: int) -> list[int]:
        return [self.size() for _ in range(rank)]

    def tensor_shape(self, beside: Sequence[int] | None) -> list[int]:
        base = list(self.shape if beside is None else beside)
        options = [
            *[base] * 4,
            [],
            base[self.random.randint(0, len(base)) :],
            [self.size() if self.chance(0.4) else size for size in base],
            [self.random.randint(0, size) for size in base],
            self.sizes(self.random.randint(1, 2)),
        ]
        return self.random.choice(options)

    def integer(self, beside: Sequence[int]) -> int:
        whole = [value for value in self.literals if type(value) is int]
        if whole and self.chance(0.2):
            return self.random.choice(whole)
        if self.chance(0.06):
            return self.random.choice([I64_MIN, I64_MAX, 2**31, -(2**31), 1000, -1000])
        reach = self.random.choice([*beside, self.size()]) + 1
        return self.random.randint(-reach if self.chance(0.5) else 0, reach)

    def axis(self, beside: Sequence[int]) -> int:
        rank = len(beside)
        return self.random.randint(-rank - 1, rank) if self.chance(0.5) else self.random.randint(0, max(rank - 1, 0))

    def axes(self, beside: Sequence[int]) -> tuple[int, ...]:
        rank = len(beside)
        return tuple(self.random.sample(range(rank), rank if self.chance(0.6) else self.random.randint(0, rank)))

    def starts(self, beside: Sequence[int]) -> tuple[int, ...]:
        return tuple(self.integer([size]) if self.chance(0.7) else 0 for size in beside)

    def window(self, beside: Sequence[int]) -> tuple[int, ...]:
        return tuple(self.random.choice([size, min(size, 1), self.random.randint(0, size)]) for size in beside)

    def new_shape(self, beside: Sequence[int]) -> tuple[int, ...]:
        """One that the operand may be broadcast or reshaped to."""
        if self.chance(0.5):
            return (*self.sizes(self.random.randint(0, 2)), *(self.size() if size == 1 else size for size in beside))
        shuffled, cut = self.random.sample(list(beside), len(beside)), self.random.randint(0, len(beside))
        return (-1 if self.chance(0.2) else math.prod(shuffled[:cut]), *shuffled[cut:])

    def indices(self, shape: Sequence[int], dtype: DType, beside: Sequence[int]) -> Array:
        count, limit = math.prod(shape), max(self.random.choice([*beside] or [1]), 1) + self.chance(0.2)
        low = -limit if dtype.kind == "i" and self.chance(0.5) else 0
        ids = [self.random.randrange(low, limit) for _ in range(count)]
        if ids and self.chance(0.5):
            step = self.random.choice([1, 1, 2, -1, -2])
            reach = (count - 1) * step
            first = ids[0] if self.chance(0.2) else max(min(ids[0], limit - 1 - max(reach, 0)), low - min(reach, 0))
            ids = [first + k * step for k in range(count)]
        return np.array(ids, np.int64).astype(dtype.numpy).reshape(shape)

    def elements(self, shape: Sequence[int], dtype: DType) -> Array:
        if dtype.kind == "c":
            parts = np.stack([self.elements(shape, dtype.real) for _ in "ri"], -1)
            return parts.view(dtype.numpy).reshape(shape)
        share, awkward = self.random.choice([0, 0.4, 1, 1]), _awkward(dtype, self.finite)
        if dtype.kind == "f":
            awkward = awkward + [value for value in self.literals if not isinstance(value, complex)]
            ordinary: Callable[[], float] = functools.partial(self.random.gauss, 0, 3)
        else:
            low, high = dtype.limits
            awkward = awkward + [value for value in self.literals if type(value) is int and low <= value <= high]
            ordinary = functools.partial(self.random.randint, max(low, -9), min(high, 9))
        items = [self.random.choice(awkward) if self.chance(share) else ordinary() for _ in range(math.prod(shape))]
        with np.errstate(all="ignore"):
            array = cast_array(np.array(items, float), dtype) if dtype.kind == "f" else np.array(items, dtype.numpy)
        return array.reshape(shape)
