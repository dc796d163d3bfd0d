"""The benchmark cases: a graph, the same computation for the peers, and inputs in two sizes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    """`peer(xp, *inputs)` runs on any library that spells things as NumPy does."""

    source: str
    peer: Callable
    inputs: Callable


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def indices(limit, *shape):
    return np.random.default_rng([limit, *shape]).integers(0, limit, shape)


def gather(axis):
    def inputs(large):
        x = normal(100, 100, 10, 10, 50) if large else normal(10, 10, 4, 4, 8)
        return x, indices(x.shape[axis], 16 if large else 4)

    source = f"graph main(x: f32[A, B, C, D, E], ids: i64[K]) {{ return take(x, ids, axis={axis}) }}"
    return Case(source, lambda xp, x, ids: xp.take(x, ids, axis=axis), inputs)


def band(xp, x, lower, upper):
    i, j = xp.arange(x.shape[-2])[:, None], xp.arange(x.shape[-1])
    keep = (i - j <= lower if lower >= 0 else True) & (j - i <= upper if upper >= 0 else True)
    return xp.where(keep, x, 0.0)


def band_case(lower, upper):
    return Case(
        "graph main(x: f32[B, M, N], lower: i64, upper: i64) { return band_part(x, lower, upper) }",
        band,
        lambda large: (normal(10, 1024, 1024) if large else normal(10, 101, 101), lower, upper),
    )


def sliced(xp, x, *bounds):
    return xp.sliced(x, *bounds) if hasattr(xp, "sliced") else x[slice(*bounds)]


def embed(xp, table, pos, ids):
    h = table[ids] + pos[: ids.shape[1]]
    c = h - h.mean(-1, keepdims=True)
    return c / xp.sqrt((c * c).mean(-1, keepdims=True) + 1e-5)


CASES = {
    "gather, axis 0": gather(0),
    "gather, axis 1": gather(1),
    "gather, axis 4": gather(4),
    "band_part(-1, 0)": band_case(-1, 0),
    "band_part(2, 2)": band_case(2, 2),
    "run-time slice": Case(
        "graph main(x: f32[N, D], a: i64, b: i64, s: i64) { return x[a:b:s] }",
        lambda xp, x, a, b, s: xp.copy(sliced(xp, x, a, b, s)),  # a view is not a result: ours is a new array
        lambda large: (normal(80_000, 256) if large else normal(200, 32), -5, 10, -2),
    ),
    "run-time slice, differences": Case(
        "graph main(x: f32[N], a: i64, b: i64, s: i64) { y = x[a:b:s]; return y[1:] - y[:-1] }",
        lambda xp, x, a, b, s: x[a:b:s][1:] - x[a:b:s][:-1],
        lambda large: (normal(20_000_000 if large else 4000), 5, -10, 2),
    ),
    "embedding + layer norm": Case(
        """graph main(table: f32[V, D], pos: f32[P, D], ids: i64[B, T]) where T <= P {
          h = table[ids] + pos[:T]
          c = h - mean(h, axis=-1, keepdims=True)
          return c / sqrt(mean(c * c, axis=-1, keepdims=True) + 1e-5)
        }""",
        embed,
        lambda large: (normal(30_000, 384), normal(512, 384), indices(30_000, *((64, 256) if large else (1, 16)))),
    ),
    "weighted embedding bag": Case(
        """graph main(table: f32[V, D], ids: i64[B, L], weights: f32[B, L]) {
          return sum(table[ids] * weights[:, :, None], axis=1)
        }""",
        lambda xp, table, ids, weights: (table[ids] * weights[:, :, None]).sum(1),
        lambda large: (
            normal(100_000, 128),
            indices(100_000, *(bags := (4096, 32) if large else (8, 10))),
            normal(*bags),
        ),
    ),
}
