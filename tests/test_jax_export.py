"""Functions exported by JAX with symbolic shapes, compiled once, and compared with JAX at several sizes."""

import numpy as np
import pytest

import graphlang as gl
from engines import assert_same
from test_stablehlo import Imported

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax
jax.config.update("jax_platforms", "cpu")
DTYPES = {"f32": np.float32, "i32": np.int32}


def exported(function, folder, *specs, constraints=(), generic=False):
    """A spec is like "f32: B, 2*D"."""
    scope = jax.export.SymbolicScope(constraints)
    shapes = [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(dims, scope=scope), DTYPES[dtype])
        for dtype, dims in (spec.split(":") for spec in specs)
    ]
    text = jax.export.export(jax.jit(function))(*shapes).mlir_module()
    if generic:
        from jax.extend.mlir import ir
        from jax.interpreters import mlir

        with mlir.make_ir_context():
            text = ir.Module.parse(text).operation.get_asm(print_generic_op_form=True, enable_debug_info=True)
    return Imported(text, folder)


def compare(function, folder, specs, sizes, **options):
    """Integers are drawn from -V to V - 1, where there is a dim V."""
    model, rng = exported(function, folder, *specs, **options), np.random.default_rng(0)
    for size in sizes:
        inputs = []
        for dtype, dims in (spec.split(":") for spec in specs):
            shape, reach = eval(f"[{dims}]", {}, size), size.get("V", 9)
            values = rng.standard_normal(shape) if dtype == "f32" else rng.integers(-reach, reach, shape)
            inputs.append(np.asarray(values, DTYPES[dtype]))
        want = [np.asarray(leaf) for leaf in jax.tree.leaves(jax.jit(function)(*inputs))]
        model.check(*inputs, want=tuple(want) if len(want) > 1 else want[0], rtol=1e-5, atol=1e-5)
    return model


def sized(names, *rows):
    return [dict(zip(names, row)) for row in rows]


def test_lookups(tmp_path):
    def lookups(table, ids):
        rows = table[ids]
        chosen = jnp.take_along_axis(rows, (ids % table.shape[1])[..., None], -1)
        return rows, jnp.take(table, ids * 2, 0), chosen, rows.reshape(-1, table.shape[1]).mean(0)

    sizes = sized("VDBT", (7, 5, 2, 3), (1, 1, 1, 1), (40, 33, 3, 17))
    model = compare(lookups, tmp_path, ["f32: V, D", "i32: B, T"], sizes)
    assert model.graph.signature.startswith("graph main(table: f32[V, D], ids: i32[B, T]) -> (f32[B, T, D], ")
    assert not model.graph.requirements
    assert "int(" not in str(model.graph), "a size was left to be computed as data"
    model.check_error(np.zeros((0, 2), np.float32), [[0]], match="where clause")


@pytest.mark.parametrize("generic", [False, True], ids=["pretty", "generic"])
def test_strided_slices(generic, tmp_path):
    def slices(x, k):
        moved = lax.dynamic_slice_in_dim(x, k, 2, 1)
        padded = jnp.pad(x, ((0, -x.shape[0] % 4), (1, 0)))
        return x[1::2, ::-1], x[-3:, 2::3], x[::-2, -1], moved, x.at[1:, :2].set(7), padded, jnp.split(x, 2, 1)

    sizes = sized("ND", (3, 2), (4, 3), (10, 19))
    model = compare(slices, tmp_path, ["f32: N + 1, 2*D", "i32:"], sizes, constraints=["N >= 3"], generic=generic)
    assert model.graph.signature.startswith("graph main(x: f32[N + 1, 2 * D], k: i32) -> (f32[(N + 1) // 2, 2 * D], ")
    assert model.graph.signature.endswith("where D > 0 and N >= 3")


def test_causal_attention(tmp_path):
    def attention(q, k, v):
        scores = jnp.einsum("bthd,bshd->bhts", q, k) / jnp.sqrt(q.shape[-1])
        scores = jnp.where(jnp.tril(jnp.ones(scores.shape[-2:], bool)), scores, -jnp.inf)
        return jnp.einsum("bhts,bshd->bthd", jax.nn.softmax(scores), v).reshape(*q.shape[:2], -1)

    model = compare(attention, tmp_path, ["f32: B, T, 2, D"] * 3, sized("BTD", (1, 1, 1), (2, 5, 4), (3, 33, 16)))
    assert str(model.graph.outputs[0].type) == "f32[B, T, 2 * D]" and not model.graph.requirements


def test_scan(tmp_path):
    def recurrence(xs, w):
        def step(h, x):
            h = jnp.tanh(h @ w + x)
            return h, h.sum()

        return lax.scan(step, xs[0], xs), lax.scan(step, xs[0], xs, reverse=True)

    model = compare(recurrence, tmp_path, ["f32: T, D", "f32: D, D"], sized("TD", (1, 1), (4, 3), (9, 5)))
    assert str(model.graph).count("in range(T)") == 2 and "int(" not in str(model.graph)


def test_scatter_add(tmp_path):
    def scatters(x, ids, rows):
        sums = jax.ops.segment_sum(rows, ids, x.shape[0])
        return x.at[ids].add(rows), x.at[ids * 2].max(rows), sums, jax.vmap(lambda r, i: r.at[i].mul(2))(rows, ids)

    sizes = sized("VDN", (1, 1, 1), (5, 3, 12), (30, 17, 100))
    model = compare(scatters, tmp_path, ["f32: V, D", "i32: N", "f32: N, D"], sizes)
    assert 'combine="add"' in str(model.graph) and not model.graph.requirements


def test_gradient(tmp_path):
    def loss(table, w, ids):
        logits = jax.nn.gelu(table[ids[:, :-1]], approximate=False) @ w
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), ids[:, 1:, None], -1).mean()

    sizes = sized("VDBT", (2, 1, 1, 1), (6, 4, 2, 3), (21, 9, 3, 8))
    compare(jax.value_and_grad(loss, (0, 1)), tmp_path, ["f32: V, D", "f32: D, V", "i32: B, T + 1"], sizes)


def test_running_totals_and_orders(tmp_path):
    def orders(x, ids):
        totals = jnp.cumsum(x, 1), lax.cumsum(ids, 0, reverse=True), lax.cummax(x, 0), lax.cumlogsumexp(x, 1)
        ordered = jnp.sort(x), jnp.argsort(ids, 0, descending=True), lax.sort((ids, x), num_keys=2)
        return totals, ordered, ids.argmax(1), x.argmin(0), lax.top_k(ids, 1), lax.top_k(x, x.shape[1])

    model = compare(orders, tmp_path, ["f32: N, M", "i32: N, M"], sized("NM", (1, 1), (6, 21)))
    text = str(model.graph)
    assert text.count("cumsum(") == 2 and " sort(x" in text and text.count("for ") == 2


def test_loops_and_branches(tmp_path):
    def control(x, k):
        grown = lax.while_loop(lambda v: v.sum() < 100, lambda v: v * 2 + 1, jnp.abs(x))
        # The product wraps in i32, so it must not be followed as a size.
        hashed = lax.fori_loop(0, x.shape[0], lambda i, s: s + x[(i * 1103515245 + 12345) % x.shape[0]], 0.0)
        counted = lax.fori_loop(k, 3, lambda i, s: s + i, 0)
        chosen = lax.switch(k, [jnp.sin, jnp.cos, jnp.negative], x), lax.cond(x[0] > 0, jnp.exp, jnp.abs, x)
        wrapped = jnp.int32(x.shape[0]) * 2**30 // 7
        return grown, hashed, counted, chosen, wrapped, x[wrapped % x.shape[0]]

    compare(control, tmp_path, ["f32: N", "i32:"], sized("NV", (1, 1), (6, 9), (7, 3), (11, 2)))


def test_random_bits_are_exact(tmp_path):
    def draw(x):
        return jax.random.bits(jax.random.key(7), x.shape), jax.random.uniform(jax.random.key(8), x.shape)

    model = exported(draw, tmp_path, "f32: N, 3")
    x = np.zeros((5, 3), np.float32)
    model.check(x, want=tuple(map(np.asarray, jax.jit(draw)(x))))


def test_names_and_weights(tmp_path):
    w = np.random.default_rng(0).standard_normal((16, 16), np.float32)

    def layer(params, sum):
        return {"hidden": sum @ w + params["bias"], "total": sum.sum()}

    (n,) = jax.export.symbolic_shape("rows")
    specs = {"bias": jax.ShapeDtypeStruct((16,), np.float32)}, jax.ShapeDtypeStruct((n, 16), np.float32)
    model = Imported(jax.export.export(jax.jit(layer))(*specs).mlir_module(), tmp_path)
    assert model.graph.output_names == ["hidden", "total"] and (tmp_path / "model.safetensors").exists()
    x, bias = np.ones((3, 16), np.float32), np.arange(16, dtype=np.float32)
    for call in model.calls.values():
        assert_same(call(params_bias=bias, sum=x), (x @ w + bias, x.sum()), atol=1e-5)


def test_all_that_is_unsupported_is_listed(tmp_path):
    def outside(x):
        convolved = lax.conv(x[None, None], x[None, None], (1, 1), "SAME")
        return convolved, jnp.fft.fft(x), jnp.linalg.cholesky(x), x.astype(jnp.float8_e4m3fn)

    with pytest.raises(
        gl.GraphError, match=r"custom_call @\w+, stablehlo.convolution, stablehlo.fft, the type f8E4M3FN"
    ):
        exported(outside, tmp_path, "f32: 4, 4")
