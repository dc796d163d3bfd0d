"""Plain matrix products beside NumPy's OpenBLAS. Ours are compiled once for each dtype and layout."""

import argparse
import functools
import math

import numpy as np

from data import normal
from timing import check, heading, in_rounds, median_seconds, row, show, summary

# (batch, M, K, N)
SHAPES = [
    *((1, n, n, n) for n in (16, 64, 127, 256, 512, 1000, 2048)),
    (1, 1, 2048, 2048),
    (1, 2048, 2048, 1),
    (1, 8, 384, 1536),
    (1, 128, 384, 384),
    (1, 1024, 384, 1536),
    (1, 1024, 1536, 384),
    (1, 20_000, 64, 16),
    (1, 64, 20_000, 64),
    (96, 128, 32, 128),
    (2000, 8, 8, 8),
]
DTYPES = {"f32": np.float32, "f64": np.float64}


@functools.cache
def compiled(dtype, batched, transposed):
    import graphlang as gl

    batch, dims, b = "B, " if batched else "", *(("N, K", "b.mT") if transposed else ("K, N", "b"))
    return gl.compile(gl.parse(f"graph main(a: {dtype}[{batch}M, K], b: {dtype}[{batch}{dims}]) {{ return a @ {b} }}"))


def measure(engine, cases):
    seconds = []
    for dtype, (batch, m, k, n), transposed in cases:
        outer = [batch] if batch > 1 else []
        a = normal(*outer, m, k, dtype=DTYPES[dtype]) / math.sqrt(k)
        b = normal(*outer, *((n, k) if transposed else (k, n)), seed=1, dtype=DTYPES[dtype])
        right = b.mT if transposed else b
        if engine == "NumPy":
            call = functools.partial(np.matmul, a, right)
        else:
            call = functools.partial(compiled(dtype, batch > 1, transposed), a, b)
            # A few rows by einsum, which does not wake OpenBLAS's threads.
            rows = slice(None, None, -max(1, m // 16))
            check(call()[..., rows, :], np.einsum("...mk,...kn", a[..., rows, :], right))
        seconds.append(median_seconds(call))
    return seconds


def name(case):
    dtype, (batch, m, k, n), transposed = case
    return f"{dtype} {f'{batch} of ' * (batch > 1)}{m}x{k} @ {f'{n}x{k}.T' if transposed else f'{k}x{n}'}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a part of the names of the cases to run")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    cases = [(dtype, shape, False) for dtype in DTYPES for shape in SHAPES]
    cases += [("f32", shape, True) for shape in ((1, 1, 2048, 2048), (1, 1024, 384, 1536), (96, 128, 32, 128))]
    cases = [case for case in cases if options.only in name(case)] or parser.error("no case has such a name")
    times, ratios = in_rounds(measure, ["graphlang", "NumPy"], options.rounds, cases), {}
    heading(["Product"], ["graphlang", "GFLOP/s", "NumPy", "GFLOP/s", "Speed-up"])
    for case, ours, theirs in zip(cases, *times.values()):
        work, ratios[name(case)] = 2e-9 * math.prod(case[1]), theirs / ours
        row(name(case), show(ours), f"{work / ours:.0f}", show(theirs), f"{work / theirs:.0f}", f"{theirs / ours:.2f}x")
    print(f"\nSpeed-up: {summary(ratios)}")
