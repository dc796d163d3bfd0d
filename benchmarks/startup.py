"""What is paid before and between the kernels: compiling, meeting new shapes, starting a process, and a call."""

import argparse
import functools
import importlib
import pkgutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from data import indices, normal
from timing import check, empty_cache, heading, in_rounds, median_seconds, row, show

SAMPLE = Path(__file__).parent.parent / "samples/embed.graph"


def embed(table, pos, ids):
    h = table[ids] + pos[: ids.shape[1]]
    c = h - h.mean(-1, keepdims=True)
    return c / ((c * c).mean(-1, keepdims=True) + 1e-5) ** 0.5


def with_graphlang():
    """Does the imports, and gives what makes the function, what places an input, and what makes another function."""
    import graphlang as gl

    for package in ("graphlang_runtime.cpu", "graphlang.frontend", "graphlang.rewriting", "graphlang.fuse"):
        for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
            importlib.import_module(module.name)
    other = "graph main(x: f32[N]) { return -x }"
    return lambda: gl.compile(gl.load(SAMPLE)), np.asarray, lambda: gl.compile(gl.parse(other))


def with_jax():
    import jax

    return lambda: jax.jit(embed), jax.device_put, lambda: jax.jit(lambda x: -x)


def measure(engine, count, is_first):
    """The time to the first result, and to the last of `count` shapes. The cache is empty, or knows another graph."""
    make, place, other = engine()
    table, pos = normal(5000, 128), normal(count + 8, 128)
    batches = [indices(5000, 1 + k % 8, 8 + k) for k in range(count)]
    placed_table, placed_pos, *placed = map(place, [table, pos, *batches])
    with empty_cache():
        if not is_first:
            other()(normal(3))
        start, results, times = time.perf_counter(), [], []
        function = make()
        for ids in placed:
            results.append(np.asarray(function(placed_table, placed_pos, ids)))
            times.append(time.perf_counter() - start)
    check(results, [embed(table, pos, ids) for ids in batches])
    return times[0], times[-1]


def process_seconds(*words):
    start = functools.partial(subprocess.run, [sys.executable, *words], check=True, capture_output=True)
    return median_seconds(start, 1)


def call_seconds():
    import graphlang as gl

    function, x = gl.compile(gl.parse("graph main(x: f32[N], y: f32[N]) { return x + y }")), normal(1)
    return [median_seconds(functools.partial(add, x, x)) for add in (function, np.add)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    (first, last), (next_first, next_last) = (
        zip(*in_rounds(measure, [with_graphlang, with_jax], options.rounds, options.shapes, is_first).values())
        for is_first in (True, False)
    )
    run = process_seconds("-m", "graphlang", "run", SAMPLE, "-itable=[[1, 2]]", "-ipos=[[3, 4]]", "-iids=[[0]]")
    heading(["On samples/embed.graph", "Beside"], ["graphlang", "The other", "Speed-up"])
    for name, other, (ours, theirs) in (
        ("The first result, imports done and cache empty", "jax.jit", first),
        (f"{options.shapes} shapes, compilation included, cache empty", "jax.jit", last),
        ("The first result, after compiling another graph", "jax.jit", next_first),
        (f"{options.shapes} shapes, compilation included, after another graph", "jax.jit", next_last),
        ("A cached `graphlang run`", "`import numpy`", (run, process_seconds("-c", "import numpy"))),
        ("A call that adds one number to another", "`np.add`", call_seconds()),
    ):
        row(name, other, show(ours), show(theirs), f"{theirs / ours:.2f}x")
