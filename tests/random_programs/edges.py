"""The CPU's own schedules at sizes around the edges of their tiles, against guard pages."""

import itertools
import sys

import numpy as np

import graphlang as gl
from engines import assert_same, main

from . import guarded
from .program import DTYPES

SMALL = (0, 1, 2, 3, 4, 5, 7, 8, 9, 12, 13, 15, 16, 17, 31, 32, 33, 36, 37, 63, 64, 65)
LONG = (127, 128, 129, 132, 133, 255, 256, 257, 503, 504, 505, 511, 512, 513, 767, 768, 769, 1023, 1024, 1025, 1537)
MAX_POINTS = 1 << 21

# Each input's dtype and dims, and the body. An input named `ids` indexes an axis of M.
CASES = [
    ({"a": "f32 MK", "b": "f32 KN"}, "return a @ b, relu(a @ (b + 1))"),
    ({"a": "f64 KM", "b": "f64 NK"}, "return a.T @ b.T, (b @ a).T"),
    ({"a": "f32 MK", "b": "f32 NK", "v": "f32 K"}, "return a @ b.T, a @ v, v @ b.T"),
    ({"a": "f32 MN", "b": "u8 MN", "c": "f64 MN", "d": "i16 MN"}, "return a.T, b.T, c.T + a.T, d.T"),
    ({"a": "f32 MN", "b": "i32 K"}, "return cumsum(a, 0), cumsum(a, 1), cumsum(b), softmax(a * 0)[:, :0]"),
    ({"a": "f32 MN", "u": "f32 KN", "ids": "i64 K"}, "s = segment_sum(u, ids, M); a[ids] = u; return a, s"),
    ({"a": "i32 M", "u": "i32 K", "ids": "i64 K"}, "a[ids] += u; return a"),
    ({"a": "f32 MN"}, "v, i = top_k(a, min(N, 5)); return sort(a), argsort(a, 0), v, i, a[a > 0]"),
    ({"a": "i64 MN", "b": "i64 K"}, "return unique(a), searchsorted(sort(b), a), repeat(b, abs(b))"),
]


def arguments(rng, inputs, sizes):
    for name, written in inputs.items():
        dtype, dims = written.split()
        low, high = (0, max(sizes["M"], 1)) if name == "ids" else (-2, 3)
        yield rng.integers(low, high, [sizes[dim] for dim in dims]).astype(DTYPES[dtype])


def check(graph, function, given, fixed=()):
    try:
        want = gl.evaluate(graph, *given, *fixed)
    except gl.RunError:
        return
    assert_same(function(*given), want, atol=1e-9)


def run(count):
    rng = np.random.default_rng(0)
    for inputs, body in CASES:
        types = (f"{name}: {text.split()[0]}[{', '.join(text.split()[1])}]" for name, text in inputs.items())
        graph = gl.parse(main(", ".join(types), body))
        function = guarded.compile(graph)
        drawn = ([int(rng.choice(LONG if rng.random() < 0.4 else SMALL)) for _ in "MNK"] for _ in itertools.count())
        for sizes in itertools.islice((sizes for sizes in drawn if np.prod(sizes) <= MAX_POINTS), count):
            print(body, sizes, flush=True)
            check(graph, function, list(arguments(rng, inputs, dict(zip("MNK", sizes)))))
    graph = gl.parse(main("a: f32[M, K], w: f32[K, N]", "return a @ w"))
    for depth, columns in [(769, 17), (5, 65), (768, 64), (33, 1)][: 1 + count // 50]:  # a constant is packed
        w = rng.integers(-2, 3, (depth, columns)).astype("f4")
        function = guarded.compile(graph, constants={"w": w})
        for rows in (0, 1, 7, 13, 37, 133):
            check(graph, function, [rng.integers(-2, 3, (rows, depth)).astype("f4")], [w])


if __name__ == "__main__":
    guarded.install()
    run(int(sys.argv[1]))
