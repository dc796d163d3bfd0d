"""Times graphlang beside its peers, and prints a table.

Each engine runs in a process of its own, so that no thread pool disturbs another, and checks its results against NumPy.
"""

import argparse
import functools
import multiprocessing
import statistics

import numpy as np

from cases import CASES, indices, normal
from peers import ENGINES, PEERS
from timing import median_seconds, show

ROUNDS = 3


def measure(engine, device, rows):
    seconds = []
    for name, large in rows:
        case = CASES[name]
        inputs = case.inputs(large)
        call, to_numpy = ENGINES[engine](case, inputs, device)
        np.testing.assert_allclose(to_numpy(call()), case.peer(np, *inputs), rtol=1e-4, atol=1e-4)
        seconds.append(median_seconds(call))
    return seconds


def compare(engines, device, rows):
    rounds = {engine: [] for engine in engines}
    for engine in engines * ROUNDS:
        with multiprocessing.get_context("spawn").Pool(1) as process:
            rounds[engine].append(process.apply(measure, (engine, device, rows)))
    print(f"| Case | Size | {' | '.join(engines)} | Speed-up |\n|---|---|{'--:|' * (len(engines) + 1)}")
    ratios = []
    for position, (name, large) in enumerate(rows):
        ours, *peers = (statistics.median(times[position] for times in rounds[engine]) for engine in engines)
        ratios.append(min(peers) / ours)
        cells = [name, "large" if large else "small", *map(show, [ours, *peers]), f"{ratios[-1]:.2f}x"]
        print(f"| {' | '.join(cells)} |")
    overall, small, large = map(statistics.geometric_mean, (ratios, ratios[::2], ratios[1::2]))
    print(f"\nGeometric mean over the fastest peer: {overall:.2f}x (small {small:.2f}x, large {large:.2f}x)")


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


def bandwidth():
    """Bytes read and written in a second, on arrays far larger than a GPU's cache, beside a plain copy."""
    import cupy

    import graphlang as gl
    from peers import finished

    x, ids = cupy.ones((256, 1024, 1024), "f4"), cupy.random.permutation(256 * 1024)
    copy = 2 * x.nbytes / median_seconds(finished(x.copy))
    print(f"\n| Case | GB/s | Of a copy |\n|---|--:|--:|\n| copy | {copy / 1e9:.0f} | 100% |")
    for body, traffic in {"x.reshape(B * M, N)[ids]": 2, "band_part(x, -1, 0)": 1.5}.items():
        function = gl.compile(gl.parse(f"graph main(x: f32[B, M, N], ids: i64[K]) {{ return {body} }}"), "cuda")
        rate = traffic * x.nbytes / median_seconds(finished(functools.partial(function, x, ids)))
        print(f"| `{body}` | {rate / 1e9:.0f} | {rate / copy:.0%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a part of the names of the cases to run")
    parser.add_argument("--device", choices=PEERS, default="cpu")
    parser.add_argument("--peers", nargs="+", choices=list(ENGINES)[1:])
    options = parser.parse_args()
    if rows := [(name, large) for name in CASES if options.only in name for large in (False, True)]:
        compare(["graphlang", *(options.peers or PEERS[options.device])], options.device, rows)
    extra = loops if options.device == "cpu" else bandwidth
    if options.only in extra.__name__:
        extra()
