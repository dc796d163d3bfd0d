"""Loops written by hand, beside the op or the NumPy function that does the same."""

import functools
import statistics

import numpy as np

import graphlang as gl
from data import indices, normal
from timing import check, heading, median_seconds, row, show

ROUNDS = 3


def loops():
    heading(["Loop", "Compared with"], ["Loop's time", "Other's time", "Ratio"])

    def compare(name, call, other_name, other):
        check(call(), other(), 1e-6)
        pairs = [(median_seconds(call), median_seconds(other)) for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*pairs))
        row(name, other_name, show(ours), show(theirs), f"{ours / theirs:.2f}")

    for dims, x, count in (
        (", D", normal(50_000, 128), 50_000),
        ("", normal(1_000_000), 1_000_000),
        (", D", normal(100, 16), 20),
    ):
        header, ids = f"graph main(x: f32[N{dims}], ids: i64[K])", indices(len(x), count)
        loop = gl.compile(
            gl.parse(f"{header} {{ y = zeros([K{dims}], f32); for i in range(K) {{ y[i] = x[ids[i]] }}; return y }}")
        )
        direct = gl.compile(gl.parse(f"{header} {{ return x[ids] }}"))
        name = f"`y[i] = x[ids[i]]`, {count:,} of {list(x.shape)}"
        compare(name, functools.partial(loop, x, ids), "`x[ids]`", functools.partial(direct, x, ids))
    x = normal(2_000_000).astype(np.float64)
    for name, body in {
        "`s += x[i]; y[i] = s`": "y = zeros_like(x); s = 0.0; for i in range(N) { s += x[i]; y[i] = s }",
        "`y[i] = y[i - 1] + x[i]`": "y = x; for i in range(1, N) { y[i] = y[i - 1] + x[i] }",
    }.items():
        scan = gl.compile(gl.parse(f"graph main(x: f64[N]) {{ {body}; return y }}"))
        compare(
            f"{name}, 2,000,000 elements", functools.partial(scan, x), "`np.cumsum`", functools.partial(np.cumsum, x)
        )


if __name__ == "__main__":
    loops()
