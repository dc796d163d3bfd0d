"""A graph run on blocks gives what it gives on all the data, or is refused at the line that prevents it."""

import pickle
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest

import graphlang as gl
from graphlang.splitting.stages import cut
from random_programs.blocks import compare_in_blocks
from random_programs.generate import generate

HEADER = "graph main(x: f32[B, T, D], ids: i64[B, T], w: f32[V, D], n: i64) {\n"
RNG = np.random.default_rng(0)
X, W = (RNG.integers(-3, 4, shape).astype("f4") for shape in ((7, 3, 4), (5, 4)))
IDS = RNG.integers(0, 3, (7, 3))


def parse(body):
    return gl.parse(HEADER + body.replace("; ", "\n") + "\n}")


def chunked(array, lengths=(1, 0, 4, 2)):
    return da.from_array(array, {0: lengths} | dict.fromkeys(range(1, array.ndim), -1))


def assert_same(lazy, want):
    lazy, want = (value if isinstance(value, tuple) else (value,) for value in (lazy, want))
    for array, got, expected in zip(lazy, dask.compute(*lazy, scheduler="sync"), want, strict=True):
        assert isinstance(array, da.Array) and array.dtype == expected.dtype
        assert all(size == actual or np.isnan(size) for size, actual in zip(array.shape, expected.shape, strict=True))
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    "body",
    [
        "return softmax(x + w[ids]), x[:, ::-1, 1:].T, concat([x, x], 1), argmax(x, 1)",
        "return take_along_axis(x, ids[..., None], 1), x[arange(B), ids[:, 0]], take(x, ids, 1, batch_dims=1)",
        "return x @ w.T, x @ x.transpose(0, 2, 1), einsum('btd,bte->de', x, x), x[:, 0].T @ x[:, 1]",
        "h = x.transpose(1, 0, 2).reshape(-1, D) @ w.T; return h.reshape(T, B, V), x.ravel(), repeat(x, 2, 0)",
        "return w[ids.T] + zeros((T, B, D), f32), sort(x), top_k(x, 2)[1], cumsum(x, 1), searchsorted(arange(V), ids)",
        "return sum(x), max(x, (0, 1)), min(ids), any(x > 2), all(x > -9, 0), prod(ids % 2 + 1), x * 2, w + 1",
        "return sqrt(sum(x * x, 0)) + w[0] / D, sum(f16(x)) + 1, sum(x * 1j), max(x, initial=9), zeros(B)",
        "return mean(x, 0), mean(x), mean(f16(ids)), sum(x) / sqrt(B - 1), x[arange(B), ids[:, 0]], w * (B % 4), B",
        "return softmax(band_part(x @ x.transpose(0, 2, 1), n, 0, fill=-inf)) @ x",
        "return segment_sum(x, ids, V), sum(one_hot(ids, V), (0, 1))",
        "x[:, 0] = 1; x[arange(B), ids[:, 1]] += 2; return x, band_part(x, 1, 0), pad(ids, [(0, 0), (1, 2)], 'edge')",
        "h = x[:, :1]; for t in range(n) { h = concat([h, tanh(h[:, -1:] + x[:, t:t + 1])], 1) }; return h",
        "while n > 0 { x = x * 2; n = n - 1 }; if sum(w) > 0 { x = -x } else { x = x + 1 }; return x, n",
        "y = x[:, 0]; s = f32(0); for i in range(B) { y[i] = x[i, ids[i, 0]]; s += x[i, 0, 0] }; return y, s",
        "assert all(ids >= 0); assert not any(isnan(x)); return x.reshape(B, -1)",
    ],
)
def test_blocks_give_the_same(body):
    graph = parse(body)
    assert_same(gl.compile(graph)(chunked(X), chunked(IDS, (3, 4)), W, 2), gl.evaluate(graph, X, IDS, W, 2))


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("y = x - mean(x, 0)", "reduction"),
        ("y = var(x, 0)", "reduction"),
        ("y = sum(x / B)", "its size"),
        ("y = sum(x) + sum(arange(B))", "position"),
        ("y = x / B", "its size"),
        ("y = x + arange(B)[:, None, None]", "position"),
        ("y = x[::-1]", "across"),
        ("y = x[1:]", "equal part"),
        ("y = x[0]", "across"),
        ("y = roll(x, 1, 0)", ""),
        ("y = roll(x, 1)", ""),
        ("y = concat([x, x])", ""),
        ("y = x[ids]", "looks up"),
        ("y = take(x, ids, 0, mode='clip')", ""),
        ("y = w[:B]", "equal part"),
        ("y = x[:, 0] @ x[:, 0].T", "equal part"),
        ("y = x.reshape(T, B, D)", "across"),
        ("y = x.transpose(1, 0, 2).ravel()", "interleaved"),
        ("y = x.transpose(1, 0, 2).ravel() + x.ravel()", "across"),
        ("y = x.reshape(B // 2, 2, T, D)", "requires"),
        ("y = x - max(x, 0)", "reduction"),
        ("y = softmax(x, 0)", "reduction"),
        ("y = argmax(x, 0)", "reduction"),
        ("y = cumsum(x, 0)", "across"),
        ("y = sort(x, 0)", "across"),
        ("y = tril(x[:, 0])", "position"),
        ("y = x[x > 0]", ""),
        ("y = w; y[ids] = x", "from row to row"),
        ("y = w; y[ids] += x", "from row to row"),
        ("y = x; y[0] = 1", "position"),
        ("y = x; for i in range(B) { y[i] = y[0] }", "across"),
        ("y = x; for i in range(B) { y[i] = i }", "position"),
        ("y = x; for i in range(B) { y = y * 2 }", "across"),
        ("y = f32(0); for i in range(B) { y = y * 2 + x[i, 0, 0] }", "from row to row"),
        ("y = f32(0); for i in range(B) { y += y * x[i, 0, 0] }", "from row to row"),
        ("y = x; for t in range(T) { y = y - sum(y, 0) }", "across"),
        ("y = x; while max(y) < 9 { y = y + 1 }", "reduction"),
        ("y = x; if B > 3 { y = -x }", "its size"),
        ("y = x; if any(x > 0) { y = -x }", "reduction"),
        ("y = x; assert any(x > 0)", "reduction"),
        ("y = x; assert B < 100", "requires"),
    ],
)
def test_refused(line, reason):
    with pytest.raises(gl.CompileError, match=f"cannot split B: .*{reason}") as caught:
        cut(gl.parse(f"{HEADER}x = x + 1\n{line}\nreturn y\n}}"), "B")
    assert caught.value.span.line == 3


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("graph f(x: f32[B]) where B >= 2 { return x }", "where clause"),
        ("graph f(x: f32[B], y: f32[B + 1]) { return x }", "equal part"),
        ("graph f(x: f32[B], y: f32[2 * B]) { return x }", "input 'y'"),
        ("graph f(x: f32[B], y: f32[N]) { return x + y }", "requires"),
        ("graph f(x: f32[B], y: f32[N]) { return sum(x[:, None] * y[y > 0], 0) }", "depends on data"),
    ],
)
def test_refused_for_its_signature(source, reason):
    with pytest.raises(gl.CompileError, match=reason):
        gl.compile(gl.parse(source))(chunked(W[0], (2, 2)), *[W[0]] * ("y:" in source))


def test_an_onnx_model_that_merges_the_batch_and_parts_it_again(tmp_path):
    import onnx.parser

    model = """<ir_version: 9, opset_import: ["" : 18]>
    g (float[B, T, 4] x, float[4, 4] w) => (float[B, T, 2, 2] y) <int64[2] flat = {-1, 4}, int64[2] heads = {2, 2}> {
      rows = Reshape(x, flat)
      h = Gemm(rows, w)
      lead = Shape<end = 2>(x)
      shape = Concat<axis = 0>(lead, heads)
      parted = Reshape(h, shape)
      y = Softmax(parted)
    }"""
    onnx.save(onnx.parser.parse_model(model), tmp_path / "model.onnx")
    function = gl.compile(gl.load(tmp_path / "model.onnx"))
    assert_same(function(chunked(X), W[:4]), function(X, W[:4]))


def test_any_chunks_and_any_kind_of_input():
    function = gl.compile(parse("return softmax(x) + w[ids], sum(x, 0)"), donate=["x"], constants={"w": W, "n": 2})
    want, before = function(X.copy(), IDS), X.copy()
    assert_same(function(ids=IDS.tolist(), x=da.from_array(X.astype("f8"), 2)), want)  # T and D are joined
    assert_same(function(da.from_array(X), IDS), want)
    assert_same(function(chunked(X[:0], (0, 0)), IDS[:0]), function(X[:0], IDS[:0]))
    assert_same(function(chunked(X[:, :0]), IDS[:, :0]), function(X[:, :0], IDS[:, :0]))
    assert (before == X).all()


def test_faults_in_shapes_are_found_at_the_call_and_those_in_data_later():
    function, x = gl.compile(parse("assert all(x < 9), 'large'; return w[ids]")), chunked(X)
    for args, message in [
        ((x, IDS[:5], W, 0), "does not have the shape"),
        ((x[0], IDS, W, 0), "it has the shape"),
        ((x, chunked(IDS * 1.5), W, 0), "its dtype is f64"),
        ((x[x[:, 0, 0] > 0], IDS, W, 0), "compute_chunk_sizes"),
        ((x, IDS, W, x.astype(int).sum()), "cannot be a Dask array"),
    ]:
        with pytest.raises(gl.InputError, match=message):
            function(*args)
    for lazy, message in [(function(x, IDS + 4, W, 0), "out of range"), (function(x + 9, IDS, W, 0), "large")]:
        with pytest.raises(gl.RunError, match=message):
            lazy.compute(scheduler="sync")
    with pytest.raises(gl.InputError, match="unpickled"):
        pickle.loads(pickle.dumps(function))(x, IDS, W, 0)
    with pytest.raises(gl.CompileError, match="was fixed"):
        gl.compile(parse("return x"), dims={"B": 7})(x, IDS, W, 0)


def test_random_programs():
    assert sum(compare_in_blocks(generate(seed)) for seed in range(5)) >= 3


def test_an_ordinary_call_does_not_import_dask():
    script = "import sys, graphlang.cli, graphlang as gl; gl.compile(gl.parse('graph f(x: f32[N]) { return x }'))([1])"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'dask' not in sys.modules"], check=True)
