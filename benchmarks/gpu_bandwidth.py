"""Bytes read and written in a second, on arrays far larger than a GPU's cache, beside a plain copy."""

import functools

import cupy

import graphlang as gl
from peers import finished
from timing import median_seconds

x, ids = cupy.ones((256, 1024, 1024), "f4"), cupy.random.permutation(256 * 1024)
copy = 2 * x.nbytes / median_seconds(finished(x.copy))
print(f"\n| Case | GB/s | Of a copy |\n|---|--:|--:|\n| copy | {copy / 1e9:.0f} | 100% |")
for body, traffic in {"x.reshape(B * M, N)[ids]": 2, "band_part(x, -1, 0)": 1.5}.items():
    function = gl.compile(gl.parse(f"graph main(x: f32[B, M, N], ids: i64[K]) {{ return {body} }}"), "cuda")
    rate = traffic * x.nbytes / median_seconds(finished(functools.partial(function, x, ids)))
    print(f"| `{body}` | {rate / 1e9:.0f} | {rate / copy:.0%} |")
