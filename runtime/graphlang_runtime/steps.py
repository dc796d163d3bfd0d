"""Operations left to the device's array library. Each takes that library, the array to fill, and its operands.

The CPU has native routines for sorting and searching, so only CuPy runs those here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any


def matmul(xp: Any, out: Array, a: Array, b: Array) -> None:
    if a.size:
        xp.matmul(a, b, out=out)
    else:
        out[...] = 0


def cumsum(xp: Any, out: Array, x: Array, axis: int) -> None:
    xp.cumsum(x, axis=axis, dtype=out.dtype, out=out)


def sort(xp: Any, out: Array, x: Array, axis: int) -> None:
    out[...] = xp.sort(x, axis=axis, kind=None)  # CuPy has one sort, which is stable


def argsort(xp: Any, out: Array, x: Array, axis: int) -> None:
    out[...] = xp.argsort(x, axis=axis, kind="stable")


def top_positions(xp: Any, out: Array, x: Array, axis: int) -> None:
    order = xp.argsort(x[..., ::-1], axis=axis, kind="stable")
    out[...] = x.shape[-1] - 1 - order[..., ::-1][..., : out.shape[-1]]


def searchsorted(xp: Any, out: Array, x: Array, values: Array, side: str) -> None:
    out[...] = xp.searchsorted(x, values, side=side)


def true_positions(xp: Any, out: Array, mask: Array) -> None:
    found = xp.flatnonzero(mask)[: out.size]
    out[: found.size], out[found.size :] = found, 0


def repeated_positions(xp: Any, out: Array, counts: Array) -> None:
    within = xp.diff(xp.minimum(xp.cumsum(xp.clip(counts, 0, out.size)), out.size), prepend=0)
    found = xp.repeat(xp.arange(counts.size), within)
    out[: found.size], out[found.size :] = found, 0


STEPS: dict[str, Callable[..., None]] = {
    step.__name__: step
    for step in (matmul, cumsum, sort, argsort, top_positions, searchsorted, true_positions, repeated_positions)
}


def run(xp: Any, name: str, options: dict[str, Any], out: Array, *operands: Array) -> None:
    if out.size:
        with np.errstate(all="ignore"):
            STEPS[name](xp, out, *operands, **options)
