"""Matrix products on the compiled engine. Small whole numbers make every sum exact, in any order."""

import itertools

import numpy as np
import pytest

import graphlang as gl
from engines import Engines, assert_same, compile, main
from graphlang import api
from graphlang_runtime import program as p
from graphlang_runtime.products import find_product
from graphlang_runtime.text import show_program


def whole(*shape, dtype="f4"):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize("turns", ["x @ y", "x.T @ y", "x @ y.T", "x[::-1] @ y[:, ::-1]", "x @ -y"])
def test_every_size_of_tile_and_panel(dtype, turns):
    run = compile(gl.parse(main(f"x: {dtype}[A, B], y: {dtype}[C, D]", f"return {turns}")))
    sizes = [
        *itertools.product([0, 1, 3, 8, 11, 37], [0, 1, 17], [0, 1, 15, 48, 64, 83]),
        (530, 40, 70),
        (40, 1600, 33),
        (1, 900, 700),
    ]
    for m, k, n in sizes:
        x, y = whole(m, k, dtype=f"f{int(dtype[1:]) // 8}"), whole(k, n, dtype=f"f{int(dtype[1:]) // 8}")
        x, y = x.T.copy() if "x.T" in turns else x, y.T.copy() if "y.T" in turns else y
        assert_same(run(x, y) + 0, eval(turns) + 0)


@pytest.mark.parametrize(("depth", "columns"), [(5, 7), (40, 64), (800, 100)])
@pytest.mark.parametrize("body", ["x @ w[0]", "x @ w[i]", "x @ v[i].T", "x[None] @ w", "x @ w[i, :, 1:]"])
def test_constant_weights(body, depth, columns):
    w = whole(3, depth, columns)
    v = w.mT.copy()
    graph = gl.parse(main("w: f32[L, K, N], x: f32[M, K], v: f32[L, N, K], i: i64", f"return {body}"))
    run = compile(graph, constants={"w": w, "v": v})
    for rows, i in [(1, 2), (13, -2), (150, 0)]:
        x = whole(rows, depth)
        assert_same(run(x, i) + 0, eval(body) + 0)


def kernels(graph):
    return [work.statement for work in api.lower(graph).work if isinstance(work.statement, p.Kernel)]


@pytest.mark.parametrize(
    ("body", "products", "others"),
    [
        ("return relu(x @ w + b) * 2", 1, 0),
        ("h = x @ w + b; return x + (h * abs(h)) @ w", 2, 0),
        ("return abs(x @ w) * (x @ w.T)", 2, 0),
        ("h = x + x @ w; return h - max(h, -1, keepdims=True)", 1, 1),
        ("h = x @ w; return h * 2, h + 1", 1, 2),
        ("h = x @ w; return abs(h) @ w + h", 2, 1),
        ("q = (x @ w + b).reshape(B, T, 2, D).swapaxes(1, 2); return q @ q.mT", 2, 0),
        ("return band_part(x @ x.mT / 2, 2, 0, fill=-inf)", 1, 0),
        ("return (x @ w).swapaxes(0, 1)", 1, 0),
        ("return (x @ w)[:, arange(T) * arange(T) % T]", 1, 2),
        ("return concat([x @ w, x], -1)", 1, 1),
        ("return x @ f32(f16(w))", 1, 0),
        ("return sum(x[..., None] * w, -2)", 1, 0),
        ("y = x; for i in range(2) { y = y + y @ w }; return y", 1, 1),
        ("h = x @ w; y = b; for i in range(T) { y = y / 2 + h[0, i] }; return y", 1, 2),
    ],
)
def test_what_fuses_with_a_product(body, products, others):
    graph = gl.parse(main("x: f32[B, T, 2 * D], w: f32[2 * D, 2 * D], b: f32[2 * D]", body))
    found = [find_product(kernel) is not None for kernel in kernels(graph)]
    assert (found.count(True), found.count(False)) == (products, others)
    inputs = whole(2, 9, 20), whole(20, 20), whole(20)
    assert_same(compile(graph)(*inputs), gl.evaluate(graph, *inputs), atol=1e-30)


def test_a_product_does_not_overwrite_its_factor():
    x, w = whole(50, 70), whole(70, 70)
    run = compile(gl.parse(main("x: f32[M, N], w: f32[N, N]", "x[1:] = x[:-1] @ w; return x + x @ w")), donate=["x"])
    y = np.concatenate([x[:1], x[:-1] @ w])
    assert_same(run(x, w) + 0, y + y @ w + 0)


def test_attention_in_a_band_computes_only_near_the_band():
    inputs = "q: f32[H, M, D], k: f32[H, N, D], v: f32[N, E], a: i64, b: i64"
    engines = Engines(main(inputs, "return softmax(band_part(q @ k.mT / 8, a, b, fill=-inf)) @ v"))
    assert "f32[H, M, N]" not in show_program(api.lower(engines.graph).program)
    for (m, n), (a, b) in itertools.product(
        [(0, 5), (5, 0), (7, 7), (96, 96), (130, 100), (50, 170)], [(0, 0), (9, 2), (-1, 3), (3, -1), (2**63 - 1, 1)]
    ):
        for poison in (0, np.inf):
            given = whole(2, m, 4), whole(2, n, 4), whole(n, 3), a, b
            given[2][:1, :1] = poison
            engines.check(*given, want=gl.evaluate(engines.graph, *given), rtol=1e-5, atol=1e-5)


def test_a_constant_with_no_matrices_in_it():
    source = main("x: f32[M, K], n: i64, w: f32[L, K, K]", "for i in range(n) { x = x @ w[i] }; return x")
    assert_same(compile(gl.parse(source), constants={"w": whole(0, 20, 20)})(whole(9, 20), 0), whole(9, 20))
