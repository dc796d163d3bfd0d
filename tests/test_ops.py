"""Tables of expressions, each run by our engines and by Python with NumPy's functions under the same names."""

import re

import ml_dtypes
import numpy as np
import pytest

import graphlang as gl
from engines import Engines, compile, main
from graphlang.ops import OPS
from test_elementwise import DTYPES, FLOATS, FUNCTIONS, HALVES, Sweep, mismatch, refuses

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def logsumexp(x, axis=None, keepdims=False):
    return np.logaddexp.reduce(x * 1.0 if axis is not None else x.ravel() * 1.0, axis or 0, keepdims=keepdims)


def softmax(x, axis=-1):
    e = np.exp(x * 1.0 - np.max(x * 1.0, axis, keepdims=True, initial=-np.inf))
    return e / e.sum(axis, keepdims=True)


def log_softmax(x, axis=-1):
    shifted = x * 1.0 - np.max(x * 1.0, axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def top_k(x, k, axis=-1):
    def order(row):
        return sorted(range(len(row)), key=lambda i: (row[i] != row[i], row[i] == row[i] and row[i]), reverse=True)[:k]

    rows = np.moveaxis(x, axis, -1)
    found = np.array([order(rows[at].tolist()) for at in np.ndindex(rows.shape[:-1])], np.int64)
    found = np.moveaxis(found.reshape(*rows.shape[:-1], k), -1, axis)
    return np.take_along_axis(x, found, axis), found


def segment_sum(values, ids, n):
    sums = np.zeros((n, *values.shape[1:]), values.dtype)
    np.add.at(sums, ids, values)
    return sums


NUMPY = {name: getattr(np, name) for name in OPS if hasattr(np, name)} | DTYPES | {"inf": np.inf}
NUMPY |= {function.__name__: function for function in (logsumexp, softmax, log_softmax, top_k, segment_sum)}
NUMPY |= {
    "one_hot": lambda ids, n, dtype=np.float32: np.eye(n, dtype=dtype)[ids],
    "einsum": lambda text, *args: np.einsum(text, *args, optimize=len(args) > 2 and ["einsum_path", (0, 1), (0, 1)]),
    "sort": lambda x, axis=-1: np.sort(x, axis, kind="stable"),
    "argsort": lambda x, axis=-1: np.argsort(x, axis, kind="stable"),
}

PARAMETERS = "x: {0}[M, N], y: {0}[N, M], v: {0}[N], ids: i32[M]"
EMPTY, FILLED = [(0, 0), (0, 3), (3, 0)], [(1, 1), (1, 4), (5, 1), (3, 4), (17, 35)]

# The first list of each pair runs on all these dtypes, and the second only on those in FEW.
MANY, FEW = ["bool", "u8", "bf16", "f64", "c64"], ["i32", "f32"]
MOVEMENT = (
    """reshape(x, [N, M]); x.T; flip(x); roll(x, 2, 1); concat([x, y.T], 1); stack([x, y.T], -1); pad(x, 1)
    tile(x, [2, 1]); repeat(v, 2); tril(x); triu(x, 1); where(ids[:, None] > 0, x, v); full_like(x, 1)""",
    """x.reshape(-1); x.reshape(N, 1, M); ravel(y.T); x.transpose(1, 0); transpose(x[None], [2, 0, 1])
    swapaxes(x[None], 0, -1); moveaxis(x[None], 0, -1); expand_dims(x, (0, -1)); squeeze(x[:, None], 1); flip(x, -1)
    roll(x, -7); roll(x, (1, M), (0, 1)); concat([x, v[None], x]); concat([x, v], axis=None); concat([v, ids])
    stack([v, v * 2, -v]); split(x, [1, -1], 1)[1]; split(x, [3, 1, 99], 0)[2]; split(concat([v, -v]), 2)[1]
    pad(x, [(0, 2), (M, 1)], constant_values=7); pad(v, (1, 2), constant_values=(3, 4)); tile(v, [2, M]); tile(x, 0)
    repeat(x, N, 0); repeat(x, 2); repeat(x, ids, 0); tril(x, -1); tril(v); triu(x, N - 2); diff(x, axis=0)
    pad(x, array([[1], [2]])); diff(x, 0); diff(x, 2); diff(x > 0, 3, 0)""",
)
CREATION = (
    "zeros([M, 2], x.dtype); ones(N, x.dtype); eye(M, N, 1, x.dtype); one_hot(ids, 3, x.dtype); clip(x, y.T, v)",
    """zeros([M, N]); ones([]); full([N], 2); full([M, N], -0.0); full([M, N], v); full([N], True); zeros_like(x)
    ones_like(x, u8); full_like(x, 2.5); arange(N); arange(M, N); arange(N, -M, -3); arange(0.5, N, 0.25)
    arange(N, dtype=f32); eye(N); eye(M, k=-1); one_hot(ids, N + 3); clip(x, -1, 2); clip(x, None, 0.5); clip(x, 2, 1)
    array([M, N]); array([[1.5, N]], f32); outer(v, x)""",
)
REDUCTIONS = (
    """sum(x, 0); sum(x); prod(x[:, :5], 1); mean(x, 1); var(x, 0); any(x, 0); all(x, 1); cumsum(x, 1)
    segment_sum(x, ids, 4)""",
    """sum(x, -1, keepdims=True); sum(x, (0, 1)); sum(x, ()); sum(x, dtype=f32); prod(x[:3], 0); prod(x[:2, :3])
    mean(x); mean(x, 0, keepdims=True); var(x); var(x, 1, ddof=1); std(x, 0); std(x, keepdims=True); any(x)
    all(x, (1, 0), keepdims=True); count_nonzero(x, 0); cumsum(x); cumsum(x, 0); max(x, 1, initial=2)
    sum(x[:, None] * x, (0, 2)); x - mean(x, 1, keepdims=True); segment_sum(ids, ids, 3)""",
)
PRODUCTS = (
    'x @ y; x @ v; einsum("ij,jk->ki", x, y)',
    """v @ v; v @ y; matmul(x.T, y.T); stack([x, -x]) @ y; x[:, None, None] @ stack([y, y]); v @ stack([y, y])
    ids @ x; einsum("ij->", x); einsum("ji", x); einsum("ij,ji->i", x, y); einsum("i,j", v, v); einsum("ii", x @ y)
    einsum("ii->i", y @ x); einsum("...j,j->...", x, v); einsum("ij,jk,kl->il", x, y, x)""",
)
SOFTMAX = (
    "softmax(x); log_softmax(x, 0); logsumexp(x, 1)",
    "softmax(x, 0); log_softmax(x); logsumexp(x); logsumexp(x, 0, keepdims=True); softmax(x * 1000)",
)
ORDER = (
    "sort(x); argsort(x, 0); unique(x); nonzero(x)[1]; searchsorted(sort(v), x); top_k(x, N // 2)[1]",
    """sort(x, 0); sort(x, None); argsort(x); nonzero(x)[0]; nonzero(v)[0]; flatnonzero(x); top_k(x, M, 0)[0]
    top_k(x, M // 2, 0)[1]; top_k(v, 0)[0]; searchsorted(sort(v), x, "right"); searchsorted(sort(v), 0.5)""",
)
NEED_ELEMENTS = (
    'max(x, 0); min(x, 1); argmax(x, 1); argmin(x); pad(x, 2, "reflect")',
    """max(x); min(x, (0, 1), keepdims=True); argmax(x); argmax(x, 0, keepdims=True); argmin(x, -1); x.reshape(-1, N)
    argmin(x, keepdims=True); pad(x, (7, 2), "edge"); pad(v, (9, 11), "reflect"); pad(v, (9, 11), "symmetric")
    pad(x, [(0, 6), (9, 1)], "wrap")""",
)
TABLES = {
    "movement": MOVEMENT,
    "creation": CREATION,
    "reductions": REDUCTIONS,
    "products": PRODUCTS,
    "softmax": SOFTMAX,
    "order": ORDER,
    "need_elements": NEED_ELEMENTS,
}
ROUNDED = re.compile(r"mean|var|std|softmax|logsumexp")  # the rest is exact on small integers
NO_COMPLEX = re.compile(r"max|min|sort|unique|top_k|clip")


def rows(*texts):
    return [row.strip() for text in texts for row in re.split(r"[;\n]", text)]


def operands(name, m, n, special=False):
    rng, dtype = np.random.default_rng(m + n), DTYPES[name]

    def values(*shape):
        numbers = rng.integers(0 if dtype.kind in "bu" else -3, 2 if name == "bool" else 4, shape)
        if special:
            numbers = np.where(rng.random(shape) < 0.15, rng.choice([np.nan, np.inf, -np.inf, -0.0], shape), numbers)
        return (numbers + 1j * rng.integers(-2, 3, shape) if dtype.kind == "c" else numbers).astype(dtype)

    return {"x": values(m, n), "y": values(n, m), "v": values(n), "ids": rng.integers(0, 3, m, np.int32)}


def in_numpy(expression, arrays):
    """Halves compute in f32 and round once."""
    dtype, (m, n) = arrays["x"].dtype, arrays["x"].shape
    if dtype not in HALVES.values():
        return np.asarray(eval(expression, NUMPY | arrays | {"M": m, "N": n}))
    result = in_numpy(expression, {k: a.astype(np.float32) if a.dtype == dtype else a for k, a in arrays.items()})
    return result.astype(dtype) if result.dtype == np.float32 else result


def compare(sweep, arrays):
    wants = {expression: in_numpy(expression, arrays) for expression in sweep.expressions}

    def judge(expression, got):
        want, tolerance = wants[expression], 0
        if ROUNDED.search(expression):
            tolerance = float(ml_dtypes.finfo(want.dtype).eps) * (1 if want.dtype.itemsize == 2 else 16)
        moves_data = not re.search(r"max|min|clip|unique|mean|@|matmul|einsum", expression)
        return mismatch(got, want, tolerance, tolerance, signed_zeros=moves_data and want.dtype.kind != "c")

    sweep.compare(list(arrays.values()), judge)


@pytest.mark.parametrize("table, name", [(t, n) for t in TABLES for n in MANY + FEW if (t, n) != ("softmax", "c64")])
def test_against_numpy(table, name):
    expressions = rows(*TABLES[table][: 1 + (name in FEW)])
    expressions = [e for e in expressions if name != "c64" or not NO_COMPLEX.search(e)]
    sweep = Sweep(PARAMETERS.format(name), dict.fromkeys(expressions, True))
    for m, n in FILLED if table == "need_elements" else EMPTY + FILLED:
        compare(sweep, operands(name, m, n))
    for m, n in [(3, 4), (6, 5), (9, 17)] if name in FLOATS else []:
        compare(sweep, operands(name, m, n, special=True))
    sweep.finish()


@pytest.mark.parametrize(
    "expression, shape",
    [
        ("max(x, 0)", (0, 3)),
        ("min(x)", (3, 0)),
        ("argmax(x, 1)", (3, 0)),
        ("argmin(x)", (0, 0)),
        ("reshape(x, [-1, N])", (2, 0)),
        ("reshape(x, [2, -1])", (3, 3)),
        ("squeeze(x, 0)", (2, 3)),
        ("split(x, 2)[0]", (3, 2)),
        ("concat([x, y])", (2, 3)),
        ("x @ x", (2, 3)),
        ("x + y", (2, 3)),
        ('pad(x, 1, "edge")', (0, 3)),
        ("pad(x, M - 3)", (2, 3)),
        ("zeros([M - 3])", (2, 3)),
        ("repeat(x, ids - 3, 0)", (2, 3)),
        ("top_k(x, M)[0]", (4, 3)),
        ("one_hot(ids + 3, 3)", (2, 3)),
        ("segment_sum(x, ids + 3, 3)", (2, 0)),
    ],
)
def test_errors(expression, shape):
    arrays = operands("f32", *shape)
    with pytest.raises((ValueError, IndexError)):
        in_numpy(expression, arrays)
    Engines(main(PARAMETERS.format("f32"), f"return {expression}")).check_error(*arrays.values())


@pytest.mark.parametrize("expression", ["one_hot(ids, 3)", "segment_sum(ids, ids, 3)"])
def test_ids_do_not_count_from_the_end(expression):
    Engines(main("ids: i8[K]", f"return {expression}")).check_error([0, -1])


def test_long_sums_keep_their_accuracy():
    x = np.random.default_rng(0).uniform(0.1, 0.2, (1_500_000, 2)).astype(np.float32)
    total = x.sum(dtype=np.float64)
    engines = Engines(main("x: f32[N, 2]", "return sum(x), mean(x)"))
    engines.check(x, want=(np.float32(total), np.float32(total / x.size)), rtol=2e-6)


def test_sizes_that_wrap_around_or_are_remainders():
    engines = Engines(
        main("v: f32[N]", "return ones([3 * (N % 4) % 5]), arange((N - 5) // 2 + 3), max(N, 2), min(3, N)")
    )
    for n in range(9):
        want = np.ones(3 * (n % 4) % 5), np.arange((n - 5) // 2 + 3), max(n, 2), min(3, n)
        engines.check(np.zeros(n, np.float32), want=want)


@pytest.mark.parametrize("name", ["i8", "u16", "bf16", "f32", "i64", "f64"])
def test_bitcast(name):
    """To every width and back. Bytes are compared, so that the payloads of NaNs count."""
    others = ["u8", "f16", "i32", "f64"]
    size = np.dtype(DTYPES[name]).itemsize
    for wider, other in ((max(1, np.dtype(DTYPES[other]).itemsize // size), other) for other in others):
        x = np.random.default_rng(0).integers(0, 256, (37, wider * size), np.uint8).view(DTYPES[name])
        body = f"y = bitcast(x, {other}); return y, bitcast(y, {name})"
        for call in Engines(main(f"x: {name}[N, {wider}]", body)).calls.values():
            there, back = call(x)
            assert (there.dtype, back.dtype, back.shape) == (DTYPES[other], x.dtype, x.shape)
            assert there.tobytes() == back.tobytes() == x.tobytes()


ONE_OPERAND = """array asarray widen copy transpose permute_dims ravel flatten size len zeros_like ones_like sum prod
    any all max amax min amin argmax argmin count_nonzero sort argsort cumsum flatnonzero flip mean var std softmax
    log_softmax logsumexp tril triu unique diff"""
CALLS = {name: f"{name}(v)" for name in ONE_OPERAND.split()} | {
    re.match(r"\w+", call)[0]: call
    for call in rows(
        """astype(v, f32); cast(v, i8); checked_cast(v, i16); round_like(widen(v), v); saturate(300, v); int(v[0])
        repeated_positions(v, 3); reshape(v, [1, N]); shape(v)[0]
        broadcast_to(v, [2, N]); concat([v, v]); concatenate([v, v]); iota(v[0]); arange(3, dtype=v.dtype)
        full([2], v[0]); zeros([2], v.dtype); ones([2], v.dtype); full_like(v, 1); expand_dims(v, 0)
        squeeze(v[None], 0); swapaxes(v, 0, 0); moveaxis(v, 0, 0); stack([v, v]); raw_power(v, v); integer_power(v, v)
        where(v, v, v); select(v, v, v); complex(v, v); dynamic_slice(v, [1], [2]); dynamic_update_slice(v, v[:1], [1])
        get_dimension_size(v, 0); set_dimension_size(v, 2, 0); stride(v, 2, 0); strided_slice(v, [0], [2], [1])
        take(v, k); index(v, [k], [0]); gather_nd(v, k[:, None]); take_along_axis(v, k); searchsorted(v, v)
        scatter(v, v[:, None], [k], "add"); put_windows(v, v[:, None], [k]); true_positions(v, 1); nonzero(v)[0]
        roll(v, 1); split(v, 2)[0]; pad(v, 1); tile(v, 2); repeat(v, 2); checked_counts(v); band_part(v[None], 0, 1)
        matmul(v[:, None], v[None]); einsum("i,i", v, v); clip(v, 0, 1); eye(2, dtype=v.dtype); one_hot(k, N, v.dtype)
        is_widening(v.dtype, f64); progression_of(iota(N))[1]
        segment_sum(v, k, N); top_k(v, 1)[0]; top_positions(v, 1); outer(v, v); bitcast(v, u8)""",
        "gather(v, k, offset_dims=[], collapsed_slice_dims=[0], start_index_map=[0], index_vector_dim=1,"
        " slice_sizes=[1])",
    )
}


def test_no_op_is_left_out():
    """Checks have no result, and `load` has no operand."""
    assert set(OPS) == set(CALLS) | set(FUNCTIONS) | {"require", "assert", "check_range", "load"}


@pytest.mark.parametrize("name", DTYPES)
def test_every_op_runs_compiled_or_is_refused(name):
    """The elementwise ops have a sweep of their own."""
    parameters = f"v: {name}[N], k: i64[N]"
    calls = [call for call in CALLS.values() if not refuses(parameters, call)]
    assert len(calls) > 0.7 * len(CALLS)
    run = compile(gl.parse(main(parameters, f"return {', '.join(calls)}")))
    assert len(run(np.array([1, 0, 2, 3]).astype(DTYPES[name]), [3, 0, 0, 1])) == len(calls)
