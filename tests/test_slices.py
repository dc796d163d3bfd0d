"""Slices, windows, run-time sizes and bands against Python's own slicing."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engines import Engines, main
from test_elementwise import DTYPES, FLOATS, INTEGERS
from test_gathers import draw_dims, dtypes, generators, index_types, indices, sample, shapes, tabulate, type_text

LOW, HIGH = -(2**63), 2**63 - 1
BOUNDS = [0, 1, -1, 2, -2, 3, -4, 5, -5, 6, -6, HIGH, LOW, HIGH - 1, LOW + 1, 2**62, -(2**32)]
STEPS = [1, -1, 2, -2, 3, -7, HIGH, LOW, LOW + 1]


def scalars(dtype, values):
    """Those that fit the type, and its ends."""
    info = np.iinfo(DTYPES[dtype])
    return sorted({value for value in [*values, info.min, info.max] if info.min <= value <= info.max})


constant_slices = st.builds(slice, *[st.sampled_from([None, *BOUNDS])] * 2, st.sampled_from([None, *STEPS]))


@settings(max_examples=10)
@given(st.lists(constant_slices, min_size=8, max_size=8), st.sampled_from(["N", "N", 0, 1, 5]))
def test_constant_slices(slices, extent):
    texts = [f"x[{s.start}:{s.stop}:{s.step}]".replace("None", "") for s in slices]
    engines = Engines(main(f"x: i32[{extent}]", f"return {', '.join(texts)}"))
    for n in [*range(8), 37] if extent == "N" else [extent]:
        x = np.arange(n, dtype=np.int32)
        engines.check(x, want=tuple(x[s] for s in slices))


@pytest.mark.parametrize(
    "dtype, index",
    [("i64", index) for index in ["a:b:s", "a:b", "a:b:-1", "a::s", ":b:s", "a:b:3", "a::-2", "1:-1:s", "0:b:s"]]
    + [(dtype, "a:b:s") for dtype in ["i8", "u8", "i32", "u64"]],
)
def test_run_time_slices(dtype, index):
    engines = Engines(main(f"x: i32[N], a: {dtype}, b: {dtype}, s: {dtype}", f"return x[{index}]"))
    bounds, steps = scalars(dtype, BOUNDS), [step for step in scalars(dtype, STEPS) if step]
    cases = list(itertools.product([0, 1, 2, 5, 300], bounds, bounds, steps))
    for k in np.random.default_rng(0).permutation(len(cases))[:150]:
        n, a, b, s = cases[k]
        x = np.arange(n, dtype=np.int32)
        engines.check(x, a, b, s, want=eval(f"x[{index}]"))
    if "s" in index:
        engines.check_error(x, 0, 1, 0, match="zero")


@pytest.mark.parametrize(
    "expression",
    [
        "x[-k:]",
        "x[:-k]",
        "x[k:k + 1]",
        "x[N - k::-1]",
        "x[k:][:k]",
        "x[::-1][k::2][::-1]",
        "x[:k].sum()",
        "x[x > k][:1]",
    ],
)
def test_computed_bounds_and_slices_of_slices(expression):
    engines = Engines(main("x: i64[N], k: i32", f"return {expression}"))
    for n, k in itertools.product([0, 1, 2, 5], range(-6, 7)):
        x = np.arange(1, n + 1)
        engines.check(x, k, want=eval(expression, {"x": x, "k": k, "N": n}))


MASKS = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"]


def subscript(entries, begin, end, strides):
    for bits, first, last, step in zip(entries, begin, end, strides):
        if "ellipsis_mask" in bits:
            yield ...
        elif "new_axis_mask" in bits:
            yield None
        elif "shrink_axis_mask" in bits:
            yield first
        else:
            yield slice(None if "begin_mask" in bits else first, None if "end_mask" in bits else last, step)


@settings(max_examples=20)
@given(st.data(), st.sampled_from(["i64", "i32", "i8"]), generators)
def test_strided_slice(data, dtype, rng):
    count = data.draw(st.integers(1, 4))
    ellipsis = data.draw(st.sampled_from([None, *range(count)]))
    flags = st.sets(st.sampled_from([mask for mask in MASKS if mask != "ellipsis_mask"]), max_size=2)
    entries = [data.draw(flags) | ({"ellipsis_mask"} if k == ellipsis else set()) for k in range(count)]
    used = sum(not bits & {"ellipsis_mask", "new_axis_mask"} for bits in entries)
    dims = [f"X{k}" for k in range(used + data.draw(st.integers(0, 1)))]
    masks = ", ".join(f"{mask}={sum((mask in bits) << k for k, bits in enumerate(entries))}" for mask in MASKS)

    def vector(name):
        pool = [k for k in scalars(dtype, STEPS) if k] if name == "strides" else scalars(dtype, BOUNDS)
        near = [1, -1, 2] if name == "strides" else [0, -1, 1, 2]
        return [int(rng.choice(pool if rng.random() < 0.25 else near)) for _ in entries]

    names = ["begin", "end", "strides"]
    fixed = {name: vector(name) for name in names[1:] if data.draw(st.booleans())}
    listed = f"[{', '.join(f'begin[{k}]' for k in range(count))}]"
    operands = [data.draw(st.sampled_from(["begin", listed])), *(str(fixed.get(name, name)) for name in names[1:])]
    parameters = ", ".join([f"x: {type_text('f32', dims)}", *(f"{name}: {dtype}[{count}]" for name in names)])
    engines = Engines(main(parameters, f"return strided_slice(x, {', '.join(operands)}, {masks})"))
    for _ in range(12):
        x, vectors = sample(rng, "f32", *shapes(rng, dims)), [fixed.get(name) or vector(name) for name in names]
        try:
            want = x[tuple(subscript(entries, *vectors))]
        except IndexError:
            engines.check_error(x, *vectors)
        else:
            engines.check(x, *vectors, want=want)


def window(starts, sizes, shape):
    firsts = [min(max(int(start), 0), n - size) for start, size, n in zip(starts, sizes, shape)]
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes))


@settings(max_examples=15)
@given(st.data(), dtypes, index_types, st.integers(1, 3), generators)
def test_dynamic_slice_and_update(data, dtype, index_type, rank, rng):
    dims, update_dims = draw_dims(data.draw, "X", rank), [f"U{k}" for k in range(rank)]
    starts = data.draw(st.sampled_from(["starts", f"[{', '.join(f'starts[{k}]' for k in range(rank))}]"]))
    sizes = data.draw(st.sampled_from(["sizes", "u.shape"]))
    parameters = f"x: {type_text(dtype, dims)}, u: {type_text(dtype, update_dims)}"
    parameters += f", starts: {index_type}[{rank}], sizes: {index_type}[{rank}]"
    engines = Engines(
        main(parameters, f"return dynamic_slice(x, {starts}, {sizes}), dynamic_update_slice(x, u, {starts})")
    )
    for _ in range(8):
        x = sample(rng, dtype, *shapes(rng, dims))
        u = sample(rng, dtype, [rng.integers(min(n, rng.integers(4)), n + 1) for n in x.shape])
        at, updated = indices(rng, index_type, rank, 4, wild=True), x.copy()
        place = window(at, u.shape, x.shape)
        updated[place] = u
        engines.check(x, u, at, u.shape, want=(x[place], updated))


def test_windows_must_fit():
    x = np.arange(3)
    sliced = Engines(main("x: i64[N], size: i64", "return dynamic_slice(x, [0], [size])"))
    for size in (4, -1, LOW, HIGH):
        sliced.check_error(x, size)
    Engines(main("x: i64[N], u: i64[K]", "return dynamic_update_slice(x, u, [0])")).check_error(x, np.arange(4))


def test_a_window_of_a_window_is_clamped_twice():
    engines = Engines(main("x: i64[N], a: i64, b: i64", "return dynamic_slice(dynamic_slice(x, [a], [4]), [b], [2])"))
    x = np.arange(7)
    for a, b in itertools.product([LOW, -1, 0, 2, 3, 4, HIGH], repeat=2):
        engines.check(x, a, b, want=x[window([a], [4], [7])][window([b], [2], [4])])


@pytest.mark.parametrize("axis, dtype", [(0, "i64"), (1, "u8"), (-1, "i8"), (-2, "u64")])
def test_dimension_sizes(axis, dtype):
    body = f"y = set_dimension_size(x, k, {axis}); return y, sum(y, {axis}), get_dimension_size(y, {axis})"
    engines = Engines(main(f"x: i64[M, N], k: {dtype}", body))
    for shape, k in itertools.product([(0, 0), (1, 3), (4, 2)], scalars(dtype, range(-1, 6))):
        x = sample(np.random.default_rng(0), "i64", shape)
        if 0 <= k <= shape[axis]:
            y = np.take(x, np.arange(k), axis)
            engines.check(x, k, want=(y, y.sum(axis), np.int64(k)))
        else:
            engines.check_error(x, k)


@settings(max_examples=15)
@given(st.data(), dtypes, index_types, st.integers(1, 3), generators)
def test_broadcast_to_a_run_time_shape(data, dtype, index_type, rank, rng):
    dims = draw_dims(data.draw, "X", data.draw(st.integers(0, rank)))
    engines = Engines(main(f"x: {type_text(dtype, dims)}, s: {index_type}[{rank}]", "return broadcast_to(x, s)"))
    for run in range(16):
        x = sample(rng, dtype, *shapes(rng, dims))
        shape = rng.integers(-1 if index_type[0] == "i" and not run else 0, 5, rank)
        if run > 3:
            shape[rank - x.ndim :] = np.where(np.equal(x.shape, 1), shape[rank - x.ndim :], x.shape)
        try:
            want = np.broadcast_to(x, shape)
        except ValueError:
            engines.check_error(x, shape)
        else:
            engines.check(x, shape, want=want)


def band(x, lower, upper, transpose=False, fill=0):
    def element(at):
        i, j = at[-2:]
        return x[at] if (lower < 0 or i - j <= lower) and (upper < 0 or j - i <= upper) else fill

    result = tabulate(x.shape, x.dtype, element)
    return result.swapaxes(-1, -2) if transpose else result


def matrices(rng, dtype, shape):
    x = sample(rng, dtype, shape)
    if dtype in FLOATS:
        x.flat[::2] = rng.choice([np.nan, np.inf, -np.inf, -0.0], x.flat[::2].size)
    return x


@pytest.mark.parametrize("dtype, limit_type", list(zip(DTYPES, itertools.cycle(INTEGERS))))
def test_band_with_run_time_limits(dtype, limit_type):
    rng, limits = np.random.default_rng(0), scalars(limit_type, [-2, -1, 0, 1, 2, 5])
    parameters = f"x: {dtype}[B, M, N], lower: {limit_type}, upper: {limit_type}, fill: {dtype}"
    engines = Engines(main(parameters, "return band_part(x, lower, upper), band_part(x, lower, upper, True, fill)"))
    for shape in [(0, 2, 2), (1, 0, 3), (1, 3, 0), (1, 1, 1), (2, 3, 5), (2, 5, 3), (1, 9, 19)] * 3:
        x, fill = matrices(rng, dtype, shape), sample(rng, dtype, ())
        lower, upper = (limits[k] for k in rng.integers(len(limits), size=2))
        engines.check(x, lower, upper, fill, want=(band(x, lower, upper), band(x, lower, upper, True, fill)))


limits = st.sampled_from([-1, 0, 1, 2, 4, -3, HIGH, LOW])
bands = st.tuples(limits, limits, st.booleans(), st.sampled_from([0, 0, -0.0, 7, -np.inf, np.nan]))


@settings(max_examples=20)
@given(st.data(), bands, bands, generators)
def test_constant_bands_and_bands_of_bands(data, inner, outer, rng):
    dims = draw_dims(data.draw, "X", data.draw(st.integers(2, 4)))
    first, second = (", ".join(map(str, options)) for options in (inner, outer))
    body = f"return band_part(x, {first}), band_part(band_part(x, {first}), {second})"
    engines = Engines(main(f"x: {type_text('f32', dims)}", body))
    for _ in range(6):
        x = matrices(rng, "f32", *shapes(rng, dims))
        engines.check(x, want=(band(x, *inner), band(band(x, *inner), *outer)))
