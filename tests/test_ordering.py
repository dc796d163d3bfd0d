"""Sorting, selection, searching and padding, at the sizes and on the values where their methods change."""

import numpy as np
import pytest

import graphlang as gl
from engines import Engines, compile, main
from graphlang_runtime.cpu import searching, sorting
from graphlang_runtime.dtypes import DTYPES

LONG = sorting.BANDS_FROM + 77
random = np.random.default_rng(0)


def samples(name, shape):
    """Any bits; a few extremes, many times over; clusters that differ only in their last bits; and one value."""
    dtype = DTYPES[name].numpy
    if name == "bool":
        return [random.random(shape) < share for share in (0.5, 0.01, 1)]
    bits = np.dtype(f"u{dtype.itemsize}")
    top = np.iinfo(bits).max
    noise = random.integers(0, top, shape, bits, endpoint=True)
    extremes = np.array([0, 1, top >> 1, (top >> 1) + 1, top - 1, top], bits)
    if dtype.kind == "f":
        extremes = np.append(extremes, np.array([np.inf, -np.inf, np.nan], dtype).view(bits))
    clusters = random.choice(random.integers(0, top, 3, bits), shape) ^ (noise & 63)
    return [x.view(dtype) for x in (noise, random.choice(extremes, shape), clusters, np.full(shape, top >> 1, bits))]


def agrees(parameters, body):
    """Holds the compiled graph against the reference, bit for bit."""
    graph = gl.parse(main(parameters, body))
    run = compile(graph)

    def check(*inputs):
        for got, want in zip(run(*inputs), gl.evaluate(graph, *inputs), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            bits = f"u{got.itemsize}"
            np.testing.assert_array_equal(got.view(bits), want.view(bits))

    return check


@pytest.mark.parametrize("name", ["f32", "f64", "u64", "i16", "bool"])
def test_orders_are_stable(name):
    body = (
        "return sort(x), argsort(x), top_k(x, k)[1], searchsorted(sort(x[0]), x), searchsorted(sort(x[0]), x, 'right')"
    )
    check = agrees(f"x: {name}[M, N], k: i64", body.replace("'", '"'))
    for shape, k in [((2, 0), 0), ((3, 1), 1), ((2, 17), 17), ((3, 70), 30), ((60, 300), 3), ((1, LONG), 40)]:
        for x in samples(name, shape):
            check(x, k)


def test_other_axes_and_layouts():
    check = agrees("x: f32[L, M, N]", "return sort(x, 0), argsort(x[:, ::-2], 1), sort(x.T, None), top_k(x, 2, 1)[0]")
    for shape in [(0, 2, 3), (5, 19, 7)]:
        check(random.integers(0, 9, shape).astype(np.float32))


def test_positions_are_cut_or_filled_to_their_count():
    body = "return true_positions(counts > 0, total), repeated_positions(counts, total)"
    check = agrees("counts: i64[N], total: i64", body)
    for n in (0, 1, 9, 100, 13 * searching.LEAST_PART + 5):
        for choices in ([0, 1], [0] * 200 + [1], [1], [-1, 0, 2, 4, 5, 9], [0, 3, 2**63 - 1, -(2**63)]):
            for total in (0, n // 3, n, 4 * n + 2):
                check(random.choice(choices, n), total)


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
def test_padding_may_be_wider_than_the_tensor(mode):
    engines = Engines(main("x: f32[M, N], a: i64, b: i64", f'return pad(x, [(a, b), (b, a)], "{mode}")'))
    for shape in [(1, 1), (2, 3), (5, 40)]:
        x = random.random(shape, np.float32)
        for a, b in [(0, 0), (1, 2), (0, 45), (7, 3)]:
            engines.check(x, a, b, want=np.pad(x, [(a, b), (b, a)], mode))
    engines.check(x[:0], 0, 0, want=x[:0])
    engines.check_error(x[:0], 0, 1, match="cannot pad the empty axis 0")


def test_a_buffer_that_is_also_read_as_bytes_is_not_overwritten():
    body = "y = sort(x); return y + ravel(bitcast(y, u8))[:N], bitcast(x * 3, i16), bitcast(x[0], u8), bitcast(x, f16)"
    agrees("x: i32[N]", body)(samples("i32", 300)[0])
