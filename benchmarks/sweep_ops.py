"""A use of every op, for sweep.py. NumPy evaluates the same text, or the text after `~>` where it lacks the op.

x, y and p are matrices [N, D] of the dtype under test, and p is positive (below 1 for floats). `inputs` has the rest.
"""

import functools

import numpy as np
import scipy.special

from data import indices, normal, uniform

FLOATS = """
x / p; p ** y; x ** 2; sqrt(p); reciprocal(p); copysign(x, y); nextafter(x, y); hypot(x, y); logaddexp(x, y)
floor(x); ceil(x); trunc(x); round(x); exp(x); expm1(x); log(p); log1p(p); log2(p); log10(p)
sin(x); cos(x); tan(x); asin(p); acos(p); atan(x); atan2(x, y); sinh(x); cosh(x); tanh(x); asinh(x); acosh(p + 1)
atanh(p); isnan(x); isinf(x); isfinite(x); signbit(x); erf(x); sigmoid(x); rsqrt(p) ~> 1 / sqrt(p)
gelu(x) ~> 0.5 * x * (1 + erf(x * 0.5 ** 0.5))
gelu(x, approximate=True) ~> 0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x * x * x)))
softmax(x, axis=1); softmax(x, axis=0); log_softmax(x, axis=1); logsumexp(x, axis=1)
mean(x); mean(x, axis=0); mean(x, axis=1); var(x, axis=0); var(x, axis=1); std(x); astype(abs(x), i32)
x @ w; x @ w[:, 0]; x.T @ x[:, :8]; einsum("nd,nd->n", x, y); einsum("nd,dk->kn", x, w)
"""
INTEGERS = """
x & y; x | y; x ^ y; ~x; x << 2; x >> 2; x // 7; x ** 3; bitwise_count(x); astype(x, f32); x @ w
"""
COMPLEX = """
x + y; x * y; x / y; abs(x); conj(x); real(x); imag(x); complex(real(x), imag(y)) ~> real(x) + 1j * imag(y)
sum(x, axis=1); x.T; x[ids]; x @ w
"""
REAL = """
x + y; x - y; x * y; x // p; x % p; -x; x + x[0]; x * x[:, :1]; abs(x); sign(x); square(x); maximum(x, y); minimum(x, y)
relu(x) ~> maximum(x, 0); clip(x, 0, 1); where(m, x, y); x < y; x == y; astype(x, f64); astype(x, bool)
bitcast(x, u8).reshape(N, -1) ~> ascontiguousarray(x).view(u8)
zeros_like(x); ones_like(x); full_like(x, 3); zeros(x.shape, x.dtype); ones(x.shape, x.dtype); full(x.shape, 3, x.dtype)
eye(x.shape[0], D, dtype=x.dtype); one_hot(columns[:, 0], D, x.dtype) ~> (columns[:, :1] == arange(D)).astype(x.dtype)
array(x); tril(x); triu(x); band_part(x, 2, 2) ~> tril(triu(x, -2), 2)
band_part(x, -1, 0, transpose=True) ~> ascontiguousarray(tril(x).T)
reshape(x, (D, N)); ravel(x); transpose(x); swapaxes(cube, 0, 1); moveaxis(cube, 2, 0); cube.mT
expand_dims(x, 1); squeeze(x[:1], 0); flip(x, 0); flip(x, 1); roll(x, 3, 0); roll(x, 3, 1); roll(x, 3)
concat([x, y]); concat([x, y], axis=1); stack([x, y]); stack([x, y], axis=2); split(x, 2, axis=1)
pad(x, 2); pad(x, 2, mode="edge"); pad(x, 2, mode="reflect"); pad(x, 2, mode="symmetric"); pad(x, 2, mode="wrap")
tile(x, (2, 1)); tile(x, (1, 2)); repeat(x, 2, axis=0); repeat(x, 2, axis=1); repeat(v, counts)
broadcast_to(x[0], x.shape); x[1:-1]; x[:, 1:-1]; x[::-2, ::3]; x[:, 3]
strided_slice(x, [1, -1], [-1, 0], [2, -1]) ~> x[1:-1:2, -1:0:-1]
dynamic_slice(x, [1, 2], [N - 1, D - 2]) ~> x[1:, 2:]
set_dimension_size(x, get_dimension_size(x, 1) - 1, 1) ~> x[:, :-1]
dynamic_update_slice(x, y[2:], [1, 0]) ~> assigned(x, s_[1:-1], y[2:])
x[ids]; v[flat]; x[:, columns[0]]; x[ids, columns[:, 0]]; x[m]; x[m[:, 0]]; take(x, columns[0], axis=1)
take(v, flat, mode="clip"); take(v, flat, mode="wrap"); take_along_axis(x, columns, axis=1)
gather_nd(x, ids[:, None]) ~> x[ids]
gather(x, ids, offset_dims=[1], collapsed_slice_dims=[0], start_index_map=[0], index_vector_dim=1, \
slice_sizes=[1, D]) ~> x[ids]
x[ids] = y ~> assigned(x, ids, y); x[ids] += y ~> added(x, ids, y); v[flat] = v ~> assigned(v, flat, v)
v[flat] += v ~> added(v, flat, v); x[m] = 0 ~> where(m, 0, x); x[::2] = 0 ~> assigned(x, s_[::2], 0)
segment_sum(x, ids, N) ~> added(zeros_like(x), ids, x)
sum(x); sum(x, axis=0); sum(x, axis=1); sum(cube, axis=1); sum(cube, axis=2); prod(p, axis=0); prod(p, axis=1)
max(x); max(x, axis=0); max(x, axis=1); min(x, axis=1); argmax(x); argmax(x, axis=0); argmax(x, axis=1)
argmin(x, axis=1); count_nonzero(x); cumsum(v); cumsum(x, axis=0); cumsum(x, axis=1); diff(x, axis=0); diff(x)
outer(x[:, 0], y[0])
sort(v); sort(x, axis=0); sort(x); argsort(v) ~> argsort(v, stable=True); argsort(x) ~> argsort(x, stable=True)
top_k(x, 5)[0] ~> flip(sort(partition(x, -5)[:, -5:]), 1); unique(v); searchsorted(sort(w[:, 0]), v)
"""
UNTYPED = """
logical_and(m, m[0]); logical_or(m, m[0]); logical_xor(m, m[0]); logical_not(m); any(m); any(m, axis=0); all(m, axis=1)
sum(m); count_nonzero(m, axis=1); nonzero(m); flatnonzero(m); arange(flat.size)
"""
TEXTS = {"f": FLOATS + REAL, "i": INTEGERS + REAL, "u": INTEGERS + REAL, "c": COMPLEX, "b": UNTYPED}
DTYPES = {
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    **{
        f"{kind}{8 * size}": np.dtype(f"{kind}{size}")
        for kind, sizes in (("f", (2, 4, 8)), ("c", (8, 16)))
        for size in sizes
    },
    "bool": np.dtype(bool),
}
TYPES = {
    **dict.fromkeys("xyp", "{}[N, D]"),
    "v": "{}[L]",
    "w": "{}[D, K]",
    "cube": "{}[N, E, F]",
    "m": "bool[N, D]",
    "ids": "i64[N]",
    "columns": "i64[N, D]",
    "flat": "i64[L]",
    "counts": "i64[L]",
}


def uses(dtype):
    """Pairs of our text and NumPy's."""
    texts = [text.strip() for line in TEXTS[DTYPES[dtype].kind].split("\n") if line for text in line.split(";")]
    return [(text.split(" ~> ")[0], text.split(" ~> ")[-1]) for text in texts]


@functools.lru_cache(maxsize=3)
def inputs(dtype, n, d):
    dtype = DTYPES[dtype]

    def values(*shape, seed=0):
        if dtype.kind == "c":
            return (normal(*shape, seed=seed) + 1j * normal(*shape, seed=seed + 9)).astype(dtype)
        return (normal(*shape, seed=seed) if dtype.kind == "f" else indices(1 << 20, *shape, seed=seed)).astype(dtype)

    x = values(n, d)
    return {
        "x": x,
        "y": values(n, d, seed=1),
        "p": (0.1 + 0.8 * uniform(n, d) if dtype.kind == "f" else 1 + indices(100, n, d)).astype(dtype),
        "v": x.ravel(),
        "w": values(d, 16),
        "cube": x.reshape(n, -1, 4),
        "m": uniform(n, d, seed=2) < 0.5,
        "ids": indices(n, n),
        "columns": indices(d, n, d),
        "flat": indices(n * d, n * d),
        "counts": indices(3, n * d),
    }


def assigned(x, where, values):
    x = x.copy()
    x[where] = values
    return x


def added(x, where, values):
    x = x.copy()
    np.add.at(x, where, values)
    return x


NAMESPACE = {
    **vars(np),
    **DTYPES,
    **{name: getattr(scipy.special, name) for name in ("erf", "softmax", "log_softmax", "logsumexp")},
    "sigmoid": scipy.special.expit,
    "assigned": assigned,
    "added": added,
}
