"""The programs that fusion makes, and the paths of the CPU back end that only large inputs reach."""

import itertools

import numpy as np
import pytest

import graphlang as gl
from engines import Engines, assert_same, compile, main
from graphlang import api
from graphlang.target import Target
from graphlang_runtime import program as p
from graphlang_runtime.cpu.schedule import choose_lanes
from graphlang_runtime.dtypes import DTYPES
from graphlang_runtime.loops import far_loads
from graphlang_runtime.numerics.elementary import expand
from processes import script

INPUTS = "x: f32[N, D], w: f32[K], ids: i64[K]"


def count(source, kind, donate=()):
    """Statements of a kind, apart from those on the way to an error."""

    def within(block):
        if any(isinstance(s, p.Fail) or any(isinstance(inner, p.Fail) for inner in s.blocks) for s in block[-1:]):
            return 0
        return sum(isinstance(s, kind) + sum(map(within, s.blocks)) for s in block)

    return within(api.lower(gl.parse(source), Target(donate=tuple(donate))).program.body)


@pytest.mark.parametrize(
    "body",
    [
        "return x[ids]",
        "return softmax(x[ids] * w[:, None])",
        "c = x - mean(x, -1, keepdims=True); return c / std(x, -1, keepdims=True)",
        "return band_part(x, 1, 2, transpose=True) + 1",
        "return concat([-x[:, 1::2], x[:, ::2]], 1) * x",
        "y = zeros([K, D], f32); for i in range(K) { y[i] = x[ids[i]] * w[i] }; return y + 1",
        "y = zeros([N, D], f32); for i in range(N) { y[i] = softmax(x[i]) }; return y",
        "y = zeros([K, D], f32); for i in range(K) { y[i] = sum(x[ids[i:]], 0) }; return y",
    ],
)
def test_one_kernel_and_one_buffer(body):
    assert count(main(INPUTS, body), p.Kernel) == count(main(INPUTS, body), p.Allocate) == 1


def test_a_segment_sum_fuses_with_what_feeds_it():
    assert count(main(INPUTS, "return segment_sum(x[ids] * w[:, None], ids, N)"), p.Allocate) == 1


def test_loops_and_branches_update_in_place():
    body = "for i in range(1, K) { if w[i] > 0 { w[i] = w[i - 1] + 1 } }; return w"
    assert count(main(INPUTS, body), p.Allocate) == 1


def test_what_would_be_computed_for_every_row_is_stored():
    assert count(main(INPUTS, "return x - max(x, 0)"), p.Kernel) == 2


def test_a_matrix_product_reads_slices_and_transpositions_where_they_are():
    source = main("x: f32[L, N, D], i: i64", "return x[i, 1:] @ x[0, ::-1].T")
    assert count(source, p.Kernel) == 1
    x = np.arange(60, dtype="f4").reshape(3, 4, 5)
    Engines(source).check(x, -1, want=x[-1, 1:] @ x[0, ::-1].T)


def test_a_band_works_in_place_on_a_dead_or_donated_input():
    assert count(main(INPUTS, "return band_part(x @ x.T, 0, 1)"), p.Allocate) == 1
    assert count(main(INPUTS, "return band_part(x, -1, -1)"), p.Kernel, ["x"]) == 0
    x = np.ones((3, 70, 70), "f4")
    y = gl.compile(gl.parse(main("x: f32[B, M, N]", "return band_part(x, -1, 0)")), donate=["x"])(x)
    assert np.shares_memory(x, y)
    assert_same(y, np.tril(np.ones_like(x)))


@pytest.mark.parametrize("shape", [(2601, 2600), (6_500_003, 1), (420_000, 16), (3, 2_200_001)])
def test_outputs_larger_than_the_cache(shape):
    x = np.random.default_rng(0).integers(0, 100, shape).astype("f4")
    source = main(
        "x: f32[M, N]", "return x[::-1] + 1, pad(x, [(0, 0), (1, 2)]), tril(x, 3), x.T, sum(x[:, :9], 1), max(x)"
    )
    want = x[::-1] + 1, np.pad(x, [(0, 0), (1, 2)]), np.tril(x, 3), x.T, x[:, :9].sum(1), x.max()
    for got, expected in zip(compile(gl.parse(source))(x), want, strict=True):
        assert np.array_equal(got, expected)


def test_a_loop_is_split_rightly_where_a_comparison_wraps():
    source = main("x: f32[N], a: i64, b: i64", "return where(arange(N) + a <= b, x, 0), where(a - arange(N) < b, x, 0)")
    engines = Engines(source)
    edges = [-(2**63), -(2**63) + 5, -(2**63) + 40, 0, 7, 33, 2**63 - 50, 2**63 - 5, 2**63 - 1]
    for n, a, b in itertools.product([8, 64, 99], edges, edges):
        x = np.arange(1, n + 1, dtype="f4")
        engines.check(x, a, b, want=(np.where(np.arange(n) + a <= b, x, 0), np.where(a - np.arange(n) < b, x, 0)))


@pytest.mark.parametrize("body", ["concat([x, -x, x[1:]])", "pad(x, [(2, k), (0, 0)])"])
def test_short_rows_are_joined_across_a_border(body):
    source = main("x: f32[N, D], k: u8", f"return {body}")
    engines = Engines(source)
    for n, d, k in [(0, 3, 2), (4, 0, 2), (5, 3, 4), (40, 7, 200), (9000, 5, 3)]:
        x = np.arange(n * d, dtype="f4").reshape(n, d)
        engines.check(x, k, want=gl.evaluate(engines.graph, x, k))
    assert len(api.lower(engines.graph).work[-1].statement.counters) == 1


@pytest.mark.parametrize(
    "body",
    ["take_along_axis(x, ids[:, None], 0)", "x[arange(N - 2)[:, None] + arange(3)]", "x[ids[:, None], arange(D)]"],
)
def test_indices_that_are_arithmetic_on_positions_are_not_looked_up(body):
    source = main(INPUTS, f"return {body}")
    (kernel,) = (work.statement for work in api.lower(gl.parse(source)).work if isinstance(work.statement, p.Kernel))
    assert not far_loads(kernel.store.value, kernel.counters[-1])
    engines, inputs = Engines(source), (np.arange(35, dtype="f4").reshape(7, 5), [0, 0], [-7, 3])
    engines.check(*inputs, want=gl.evaluate(engines.graph, *inputs))


def test_a_map_that_looks_up_ragged_rows():
    body = """y = zeros([S, D], f32); z = zeros([S, 3], f32)
    for i in range(S) {
      y[i] = sum(x[ids[ends[i]:ends[i + 1]]], 0)
      row = zeros([3], f32)
      for k in range(3) { row[k] = x[ends[i] % N, 0] * k + x[[2, 0, 1], 0][k] }
      z[i] = row
    }
    return y, z"""
    engines = Engines(main("x: f32[N, D], ids: i64[K], ends: i64[S + 1]", body))
    x, ids = np.arange(60, dtype="f4").reshape(3, 20), np.array([2, -1, 0, 1, 1, 3])
    for ends in ([0], [0, 0, 2, 5], [4, 1, -1]):
        engines.check(x, ids, ends, want=gl.evaluate(engines.graph, x, ids, ends))
    engines.check_error(x, ids, [0, 2, 9], match="3 is out of range")


def test_rows_masked_by_their_lengths():
    body = "y = where(arange(T) < n[:, None], x, 1); return y, sum(y, 1), sum(y, 0), y - max(y, 1, True, 0)"
    engines, random = Engines(main("x: f32[B, T], n: i64[B]", body)), np.random.default_rng(0)
    for b, t in [(0, 3), (3, 0), (9, 20), (300, 333)]:
        x, n = random.integers(0, 9, (b, t)).astype("f4"), random.integers(-2, t + 3, b)
        y = np.where(np.arange(t) < n[:, None], x, 1)
        engines.check(x, n, want=(y, y.sum(1), y.sum(0), y - y.max(1, keepdims=True, initial=0)))


@pytest.mark.parametrize("axis", [None, 1])
def test_long_f32_sums_stay_accurate(axis):
    x = np.full((2, 9_000_001), 0.3, "f4")
    got = compile(gl.parse(main("x: f32[M, N]", f"return sum(x, {axis}), sum(x[:, ::7], {axis})")))(x)
    assert_same(got, tuple(part.sum(axis, "f8").astype("f4") for part in (x, x[:, ::7])), rtol=2e-6)


@pytest.mark.parametrize(
    "body",
    [
        "sum(x, 1), max(x * 2, 1) - min(x, 1)",
        "sum((x - max(x, 1, keepdims=True)) ** 2, 1), argmax(x, 1), sum(i8(x), 1)",
        "(x - max(x, 1, keepdims=True)).mT",
        "sum(x.mT * x[0, :, 0], 2).T, relu(x[:, None, :, 0] @ x), sum(x[:, :, ::-2], (0, 1))",
    ],
)
def test_long_reductions_down_columns(body):
    graph = gl.parse(main("x: f32[B, M, N]", f"return {body}"))
    run = compile(graph)
    for shape in [(1, 63, 900), (1, 64, 2100), (3, 4099, 5), (1, 70_001, 1), (40, 130, 70)]:
        x = np.random.default_rng(0).integers(-3, 4, shape).astype("f4")
        assert_same(run(x), gl.evaluate(graph, x), atol=1e-30)


def test_a_source_is_not_overwritten_while_an_update_reads_through_it():
    source = main("x: f32[N], c: bool", "y = x * x; if c { y[1:] = y[:-1] }; return y")
    got = gl.compile(gl.parse(source), donate=["x"])(np.array([2, 3, 4], "f4"), True)
    assert got.tolist() == [4, 4, 9]


def test_a_carried_tensor_may_grow_to_or_from_one_element():
    engines = Engines(
        main("x: f32[1]", "a, b = x[:0], x; for i in range(1) { a = concat([a, x]); b = concat([b, -x]) }; return a, b")
    )
    engines.check([5], want=(np.array([5], "f4"), np.array([5, -5], "f4")))


@pytest.mark.parametrize("dtype", ["bool", "i16", "f32", "f64", "c128"])
def test_transpositions_in_blocks(dtype):
    run = compile(gl.parse(main(f"x: {dtype}[A, B, C]", "return x.mT, x.T, where(x.mT == 0, x[:, ::-1].mT, x.mT)")))
    for shape in [(2, 3, 0), (1, 1, 1), (3, 16, 16), (2, 70, 45), (35, 600, 33)]:
        x = np.random.default_rng(0).integers(0, 99 if dtype != "bool" else 2, shape).astype(DTYPES[dtype].numpy)
        assert_same(run(x), (x.mT, x.T, np.where(x.mT == 0, x[:, ::-1].mT, x.mT)))


@pytest.mark.parametrize("count", [2, 3, 4])
def test_stacking_on_the_last_axis(count):
    parts = ", ".join(["x", "-x", "x + 1", "x * x"][:count])
    run = compile(gl.parse(main("x: f32[M, N]", f"return stack([{parts}], -1), stack([{parts}], -1)[:, ::-1] > 1")))
    for n in (0, 1, 16, 37):
        x = np.arange(3 * n, dtype="f4").reshape(3, n)
        want = np.stack(eval(parts), -1)
        assert_same(run(x), (want, want[:, ::-1] > 1))


@pytest.mark.parametrize("axis", [0, 1, 2, None])
def test_running_sums_keep_their_order(axis):
    run = gl.compile(gl.parse(main("x: f32[A, B, C]", f"return cumsum(x * 3, {axis}), cumsum(x[:, :1] > 0, {axis})")))
    for shape in [(2, 0, 3), (1, 1, 1), (5, 7, 3), (40, 30, 1100)]:
        x = np.random.default_rng(0).standard_normal(shape, "f4")
        x.flat[:1] = -0.0
        assert_same(run(x), (np.cumsum(x * 3, axis), np.cumsum(x[:, :1] > 0, axis)))


@pytest.mark.parametrize("row", ["", ", D"])
def test_a_scatter_shared_among_threads_keeps_its_order(row):
    body = "y = x; z = x; y[ids] += v; z[ids] = v; return y, z"
    run, random = (
        gl.compile(gl.parse(main(f"x: f32[N{row}], ids: i64[K], v: f32[K{row}]", body))),
        np.random.default_rng(0),
    )
    for n, k in [(1, 5), (7, 0), (501, 70_000), (120_000 if row else 2_200_000, 60_000)]:
        x, v = (random.standard_normal((count, 19) if row else count, "f4") for count in (n, k))
        ids, y, z = random.integers(-n, n, k), x.copy(), x.copy()
        np.add.at(y, ids, v)
        z[ids] = v
        assert_same(run(x, ids, v), (y, z))


@pytest.mark.parametrize(
    "view", [np.asfortranarray, lambda x: x[::-1, ::2], lambda x: x[:, 9::-7], lambda x: np.broadcast_to(x[0], x.shape)]
)
def test_a_large_input_is_read_where_it_is(view, monkeypatch):
    monkeypatch.setattr("graphlang.compiled.COPIED_BELOW", 100)
    body = "return x, x + y, sum(x, 0), x.reshape(-1)[3:], x[[2, 0, 1]], x @ x.T, cumsum(x, 1), sort(x)"
    body += ", roll(x, 3), pad(x, 1), x - max(x, 1, keepdims=True), sum(x), x.reshape(N, M)"
    graph = gl.parse(main("x: f32[M, N], y: f32[M, N]", body))
    run, x = gl.compile(graph), view(np.random.default_rng(0).integers(1, 9, (40, 70)).astype("f4"))
    assert_same(run._converter.call(x, x.copy()), gl.evaluate(graph, x, x))
    assert run._converter.with_strides.cache_info().currsize == 1


def test_a_result_keeps_the_order_of_large_column_major_inputs():
    x = np.asfortranarray(np.random.default_rng(0).random((90, 70, 50), "f4"))
    got = gl.compile(gl.parse(main("x: f32[A, B, C]", "return concat([x, -x], 1), x.T")))(x)
    assert_same(got, (np.concatenate([x, -x], 1), x.T))
    assert got[0].flags.f_contiguous and got[1].flags.c_contiguous


@pytest.mark.parametrize("use", ["sum(y * w, 1)", "max(y, 1)", "y + w", "softmax(y)", "any(y > 8, 1)", "sum(y)"])
def test_a_loop_over_merged_axes_is_split_again(use):
    source = main(
        "x: f32[N, G, S], s: f32[N, G], w: f32[G * S]", f"y = (x * s[..., None]).reshape(N, G * S); return {use}"
    )
    source = source.replace("]) {", "]) where G * S > 0 {")
    assert count(source, p.Kernel) <= 1
    engines, random = Engines(source), np.random.default_rng(0)
    for n, g, s in [(0, 1, 1), (3, 5, 7), (2, 300, 32), (2, 2, 4200)]:
        inputs = [random.integers(-3, 4, shape).astype("f4") for shape in ((n, g, s), (n, g), g * s)]
        engines.check(*inputs, want=gl.evaluate(engines.graph, *inputs), rtol=1e-5)


def test_a_scatter_reads_and_writes_the_same_place():
    """Each index is within rounding of the next, so two versions of `exp` would disagree."""
    body = """for i in range(N) {
        k = i64(exp(x[i]))
        h = dynamic_update_slice(h, dynamic_slice(h, [k], [1]) + 1, [k])
    }
    return h"""
    run, h = compile(gl.parse(main("x: f32[N], h: i64[1000]", body))), np.arange(1000) * 10
    added = run(np.log(np.arange(1, 1000)).astype("f4"), h) - h
    assert (added.min(), added.sum()) == (0, 999)


def test_a_large_donated_array_that_is_aligned_by_half_an_element():
    script("""
    run = gl.compile(gl.parse("graph main(x: c64[N], y: c64[N]) { x[1:] = y[1:]; return x }"), donate=["x"])
    n = 4 << 20
    assert run(np.zeros(2 * n + 1, "f4")[1:].view("c8"), np.ones(n, "c8")).sum() == n - 1
    """)


def test_code_loads_where_free_pages_lie_far_apart():
    script("""
    import ctypes, mmap
    libc, word, gap = ctypes.CDLL(None), ctypes.c_size_t, 3 << 30
    libc.mmap.restype = word
    reserve = lambda size: libc.mmap(None, word(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, word(0))
    graph = gl.parse("graph main(x: f32[N]) { return x * 1.5 + 2.5 }")
    runs, start = [gl.compile(graph)], reserve(32 * gap)
    for _ in range(100_000):  # fills the holes that would be taken first
        if reserve(mmap.PAGESIZE) <= start:
            break
    for k in range(1, 32):
        libc.munmap(word(start + k * gap), word(mmap.PAGESIZE))
    runs += [gl.compile(graph) for _ in range(8)]
    assert all(run(np.ones(1, "f4")) == 4 for run in runs)
    """)


@pytest.mark.parametrize("bits", [128, 256, 512])
@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_a_sum_over_rows_keeps_its_lanes_along_the_row(dtype, bits):
    """Across the rows it would gather, and add up each row in order, which loses accuracy."""
    (work,) = api.lower(gl.parse(main(f"x: {dtype}[M, N]", "return sum(exp(x), 1)"))).work
    kernel = work.statement
    assert choose_lanes(expand([kernel.store.value]), *kernel.counters, *kernel.extents, bits, reducing=False) is None


@pytest.mark.parametrize("rows", [3, 7, 8, 11, 19])
def test_interleaving_a_fixed_number_of_rows(rows):
    run = compile(gl.parse(main(f"x: f32[{rows}, 2], y: f32[{rows}, 1]", "return complex(x, y), f64(x) + y")))
    x, y = np.arange(2 * rows, dtype="f4").reshape(rows, 2), np.arange(rows, dtype="f4")[:, None]
    assert_same(run(x, y), ((x + 1j * y).astype("c8"), x.astype("f8") + y))
