"""Times graphlang beside NumPy and jax.jit, and prints a table. An argument keeps only the cases that contain it.

Each engine runs in a process of its own, so that no thread pool disturbs another, and checks its results against NumPy.
"""

import functools
import multiprocessing
import statistics
import sys

import numpy as np

from cases import CASES, indices, normal
from timing import median_seconds, show

ROUNDS = 3


def with_graphlang(case, inputs):
    import graphlang as gl

    return functools.partial(gl.compile(gl.parse(case.source)), *inputs)


def with_numpy(case, inputs):
    return functools.partial(case.peer, np, *inputs)


def with_jax(case, inputs):
    import jax

    fixed = [position for position, value in enumerate(inputs) if isinstance(value, int)]
    function = jax.jit(functools.partial(case.peer, jax.numpy), static_argnums=fixed)
    on_device = [value if isinstance(value, int) else jax.device_put(value) for value in inputs]
    return lambda: function(*on_device).block_until_ready()


ENGINES = {"graphlang": with_graphlang, "NumPy": with_numpy, "jax.jit": with_jax}


def measure(engine, rows):
    seconds = []
    for name, large in rows:
        case = CASES[name]
        inputs = case.inputs(large)
        call = ENGINES[engine](case, inputs)
        np.testing.assert_allclose(call(), case.peer(np, *inputs), rtol=1e-4, atol=1e-4)
        seconds.append(median_seconds(call))
    return seconds


def compare(rows):
    rounds = {engine: [] for engine in ENGINES}
    for engine in list(ENGINES) * ROUNDS:
        with multiprocessing.get_context("spawn").Pool(1) as process:
            rounds[engine].append(process.apply(measure, (engine, rows)))
    print(f"| Case | Size | {' | '.join(ENGINES)} | Speed-up |\n|---|---|{'--:|' * (len(ENGINES) + 1)}")
    ratios = []
    for position, (name, large) in enumerate(rows):
        ours, *peers = (statistics.median(times[position] for times in rounds[engine]) for engine in ENGINES)
        ratios.append(min(peers) / ours)
        cells = [name, "large" if large else "small", *map(show, [ours, *peers]), f"{ratios[-1]:.2f}x"]
        print(f"| {' | '.join(cells)} |")
    overall, small, large = map(statistics.geometric_mean, (ratios, ratios[::2], ratios[1::2]))
    print(f"\nGeometric mean over the faster peer: {overall:.2f}x (small {small:.2f}x, large {large:.2f}x)")


def loops():
    import graphlang as gl

    print("\n| Loop | Time | Compared with | Time | Ratio |\n|---|--:|---|--:|--:|")

    def row(name, call, other_name, other):
        np.testing.assert_allclose(call(), other(), rtol=1e-9, atol=1e-6)
        pairs = [(median_seconds(call), median_seconds(other)) for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*pairs))
        print(f"| {name} | {show(ours)} | {other_name} | {show(theirs)} | {ours / theirs:.2f} |")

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
        row(name, functools.partial(loop, x, ids), "`x[ids]`", functools.partial(direct, x, ids))
    x = normal(2_000_000).astype(np.float64)
    for name, body in {
        "`s += x[i]; y[i] = s`": "y = zeros_like(x); s = 0.0; for i in range(N) { s += x[i]; y[i] = s }",
        "`y[i] = y[i - 1] + x[i]`": "y = x; for i in range(1, N) { y[i] = y[i - 1] + x[i] }",
    }.items():
        scan = gl.compile(gl.parse(f"graph main(x: f64[N]) {{ {body}; return y }}"))
        row(f"{name}, 2,000,000 elements", functools.partial(scan, x), "`np.cumsum`", functools.partial(np.cumsum, x))


if __name__ == "__main__":
    wanted = sys.argv[1] if len(sys.argv) > 1 else ""
    if rows := [(name, large) for name in CASES if wanted in name for large in (False, True)]:
        compare(rows)
    if wanted in "loops":
        loops()
