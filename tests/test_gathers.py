"""Random gathers against loops that follow their definitions."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engines import Engines, main
from test_elementwise import DTYPES, INTEGERS

RUNS = 6  # inputs for each compilation

dtypes, index_types = st.sampled_from(list(DTYPES)), st.sampled_from(list(INTEGERS))
generators = st.integers(0, 2**32).map(np.random.default_rng)


def draw_dims(draw, prefix, rank, least=0):
    """Each is a name or a constant."""
    return [draw(st.sampled_from([f"{prefix}{k}", f"{prefix}{k}", 3, 2, 1, least])) for k in range(rank)]


def type_text(dtype, dims):
    return f"{dtype}[{', '.join(map(str, dims))}]"


def shapes(rng, *types, nonempty=()):
    """Sizes for lists of dims, with one size for each name."""
    names = [extent for dims in types for extent in dims if isinstance(extent, str)]
    sizes = {name: max(int(rng.choice([0, 1, 2, 2, 3, 3, 4, 5])), int(name in nonempty)) for name in names}
    return [tuple(sizes.get(extent, extent) for extent in dims) for dims in types]


def sample(rng, dtype, shape):
    values = rng.integers(0, 2 if dtype == "bool" else 120, shape)
    return np.asarray(values * (1 - 2j) if dtype[0] == "c" else values).astype(DTYPES[dtype])


def indices(rng, dtype, shape, n, wild=False):
    """Valid for an axis of length n, unless they are `wild` or the axis is empty."""
    info = np.iinfo(DTYPES[dtype])
    choices = [*range(-n, n), *([-n - 1, n, info.min, info.max] if wild or not n else [])]
    return np.asarray(rng.choice(np.array([k for k in choices if k >= info.min], info.dtype), shape))


def in_range(ids, n):
    return all(-n <= k < n for k in ids.ravel().tolist())


def tabulate(shape, dtype, element):
    return np.array([element(position) for position in np.ndindex(*shape)], dtype).reshape(shape)


def lowered(parameters, expression):
    engines = Engines(main(parameters, f"return {expression}"))
    assert not re.search(r"\b(gather|take)\w*\(", engines.text), engines.text
    return engines


def stablehlo_gather(x, ids, sizes, numbers):
    offset_dims, vector_dim = numbers["offset_dims"], numbers["index_vector_dim"]
    kept = [k for k in range(x.ndim) if k not in numbers["collapsed_slice_dims"] + numbers["operand_batching_dims"]]
    ids = ids[..., None] if vector_dim == ids.ndim else ids
    shape = [extent for k, extent in enumerate(ids.shape) if k != vector_dim]
    for place, axis in zip(offset_dims, kept):
        shape.insert(place, sizes[axis])

    def element(position):
        at = [i for k, i in enumerate(position) if k not in offset_dims]
        at.insert(vector_dim, slice(None))
        source = [0] * x.ndim
        for axis, start in zip(numbers["start_index_map"], ids[tuple(at)].tolist()):
            source[axis] = min(max(start, 0), x.shape[axis] - sizes[axis])
        for axis, other in zip(numbers["operand_batching_dims"], numbers["start_indices_batching_dims"]):
            source[axis] = at[other]
        for axis, place in zip(kept, offset_dims):
            source[axis] += position[place]
        return x[tuple(source)]

    return tabulate(shape, x.dtype, element)


@settings(max_examples=50)
@given(st.data(), dtypes, index_types, generators)
def test_gather(data, dtype, index_type, rng):
    draw = data.draw
    roles = [draw(st.sampled_from(["offset", "collapsed", "batching"])) for _ in range(draw(st.integers(0, 4)))]
    kept, collapsed, batching = (
        [k for k, r in enumerate(roles) if r == role] for role in ("offset", "collapsed", "batching")
    )
    dims = [1 if k in collapsed and n == 0 else n for k, n in enumerate(draw_dims(draw, "X", len(roles)))]
    mapped = draw(st.permutations(kept + collapsed))[draw(st.integers(0, 1)) :]
    own = draw_dims(draw, "K", draw(st.integers(0, 2)))
    axes = draw(st.permutations([(k, dims[k]) for k in batching] + [(None, extent) for extent in own]))
    rank, vector_dim = len(axes) + len(kept), draw(st.integers(0, len(axes)))
    if len(mapped) != 1 or vector_dim < len(axes) or draw(st.booleans()):
        axes.insert(vector_dim, (None, len(mapped)))
    id_dims = [extent for _, extent in axes]
    numbers = {
        "offset_dims": sorted(draw(st.permutations(range(rank)))[: len(kept)]),
        "collapsed_slice_dims": collapsed,
        "start_index_map": mapped,
        "index_vector_dim": vector_dim,
        "operand_batching_dims": batching,
        "start_indices_batching_dims": [axes.index((k, dims[k])) for k in batching],
    }
    forms = st.sampled_from(["{}", "({} + 1) // 2", "min({}, 2)", "min({}, s)"])
    sizes = [draw(forms).format(extent) if k in kept else "1" for k, extent in enumerate(dims)]
    options = ", ".join(f"{name}={value}" for name, value in numbers.items())
    engines = lowered(
        f"x: {type_text(dtype, dims)}, ids: {type_text(index_type, id_dims)}, s: i64",
        f"gather(x, ids, {options}, slice_sizes=[{', '.join(sizes)}])",
    )
    for _ in range(RUNS):
        shape, id_shape = shapes(rng, dims, id_dims, nonempty=[dims[k] for k in collapsed])
        x, ids, s = sample(rng, dtype, shape), indices(rng, index_type, id_shape, 4, wild=True), int(rng.integers(4))
        actual = [eval(size, dict(zip(map(str, dims), shape), s=s)) for size in sizes]
        engines.check(x, ids, s, want=stablehlo_gather(x, ids, actual, numbers))


def take(x, ids, axis, mode, batch_dims):
    n, after = x.shape[axis], axis + ids.ndim - batch_dims

    def element(position):
        k = int(ids[position[:batch_dims] + position[axis:after]])
        return x[(*position[:axis], min(max(k, 0), n - 1) if mode == "clip" else k % n, *position[after:])]

    return tabulate(x.shape[:axis] + ids.shape[batch_dims:] + x.shape[axis + 1 :], x.dtype, element)


@settings(max_examples=40)
@given(st.data(), dtypes, index_types, st.sampled_from(["raise", "clip", "wrap"]), generators)
def test_take(data, dtype, index_type, mode, rng):
    draw = data.draw
    rank = draw(st.integers(1, 3))
    dims, written = draw_dims(draw, "X", rank, least=1), draw(st.sampled_from([*range(-rank, rank), None]))
    axis = (written or 0) % rank
    batch_dims = draw(st.integers(0, axis))
    id_dims = dims[:batch_dims] + draw_dims(draw, "K", draw(st.integers(0, 2)))
    engines = lowered(
        f"x: {type_text(dtype, dims)}, ids: {type_text(index_type, id_dims)}",
        f'take(x, ids, axis={written}, mode="{mode}", batch_dims={batch_dims})',
    )
    for run in range(RUNS):
        shape, id_shape = shapes(rng, dims, id_dims)
        x = sample(rng, dtype, shape)
        source = x.ravel() if written is None else x
        n = source.shape[axis]
        ids = indices(rng, index_type, id_shape, min(n, 100), wild=mode != "raise" or not run)
        if (ids.size and not n) or (mode == "raise" and not in_range(ids, n)):
            engines.check_error(x, ids)
        else:
            engines.check(x, ids, want=take(source, ids, axis, mode, batch_dims))


def gather_nd(x, ids, batch_dims):
    lead = ids.ndim - 1
    return tabulate(
        ids.shape[:-1] + x.shape[batch_dims + ids.shape[-1] :],
        x.dtype,
        lambda at: x[(*at[:batch_dims], *ids[at[:lead]].tolist(), *at[lead:])],
    )


@settings(max_examples=20)
@given(st.data(), dtypes, index_types, st.integers(0, 2), st.integers(0, 3), generators)
def test_gather_nd(data, dtype, index_type, batch_dims, length, rng):
    dims = draw_dims(data.draw, "X", batch_dims + length + data.draw(st.integers(0, 1)), least=1)
    id_dims = [*dims[:batch_dims], *draw_dims(data.draw, "K", data.draw(st.integers(0, 2))), length]
    engines = lowered(
        f"x: {type_text(dtype, dims)}, ids: {type_text(index_type, id_dims)}",
        f"gather_nd(x, ids, batch_dims={batch_dims})",
    )
    for run in range(RUNS):
        shape, id_shape = shapes(rng, dims, id_dims)
        x, ids = sample(rng, dtype, shape), np.zeros(id_shape, DTYPES[index_type])
        for k in range(length):
            ids[..., k] = indices(rng, index_type, id_shape[:-1], shape[batch_dims + k], wild=not run)
        if all(in_range(ids[..., k], shape[batch_dims + k]) for k in range(length)):
            engines.check(x, ids, want=gather_nd(x, ids, batch_dims))
        else:
            engines.check_error(x, ids)


@settings(max_examples=15)
@given(st.data(), dtypes, index_types, st.integers(1, 3), generators)
def test_take_along_axis(data, dtype, index_type, rank, rng):
    dims, axis = draw_dims(data.draw, "X", rank, least=1), data.draw(st.integers(-rank, rank - 1))
    id_dims = [data.draw(st.sampled_from([extent, f"K{k}" if extent == 1 else 1])) for k, extent in enumerate(dims)]
    (id_dims[axis],) = draw_dims(data.draw, "L", 1)
    engines = lowered(
        f"x: {type_text(dtype, dims)}, ids: {type_text(index_type, id_dims)}", f"take_along_axis(x, ids, {axis})"
    )
    for run in range(RUNS):
        shape, id_shape = shapes(rng, dims, id_dims)
        x, ids = sample(rng, dtype, shape), indices(rng, index_type, id_shape, shape[axis], wild=not run)
        if in_range(ids, shape[axis]):
            engines.check(x, ids, want=np.take_along_axis(x, ids.astype(np.int64), axis))
        else:
            engines.check_error(x, ids)


def test_every_operand_dtype():
    rng, ids = np.random.default_rng(0), np.array([4, -5, 2, 2, -1] * 7)
    tables = [sample(rng, dtype, (5, 3)) for dtype in DTYPES]
    parameters = ", ".join(f"x_{dtype}: {dtype}[N, D]" for dtype in DTYPES)
    engines = lowered(f"ids: i64[K], {parameters}", ", ".join(f"take(x_{dtype}, ids, 0)" for dtype in DTYPES))
    engines.check(ids, *tables, want=tuple(table[ids] for table in tables))


@pytest.mark.parametrize("index_type", INTEGERS)
def test_axes_longer_than_the_index_type_can_count(index_type):
    info, n = np.iinfo(DTYPES[index_type]), 70_000
    x = np.arange(2 * n, dtype=np.int32).reshape(n, 2)
    ids = np.array([min(info.max, n - 1), max(info.min, -n), 0, 127], info.dtype)
    columns = (np.arange(300)[:, None] % 3 % 2).astype(info.dtype)
    engines = lowered(
        f"x: i32[N, 2], ids: {index_type}[K], columns: {index_type}[L, 1]",
        'take(x, ids, 0), take(x, ids, 0, "wrap"), take(x, ids, 0, "clip"), take_along_axis(x[:L], columns, 1)',
    )
    takes = [np.take(x, ids.astype(np.int64), 0, mode=mode) for mode in ("raise", "wrap", "clip")]
    engines.check(x, ids, columns, want=(*takes, np.take_along_axis(x[:300], columns.astype(np.int64), 1)))


@pytest.mark.parametrize("expression", ["take(x, ids, 0)[:1]", "take(x, ids, 0)[:, :0]", "take(x, ids, 0) * 0"])
def test_indices_are_checked_even_if_their_entries_are_not_read(expression):
    engines = lowered("x: i32[N, D], ids: i64[K]", expression)
    engines.check_error(np.ones((3, 2), np.int32), [0, 3], match="3")
    engines.check_error(np.ones((3, 0), np.int32), [0, -4], match="-4")


def test_a_slice_that_does_not_fit_is_an_error():
    options = "offset_dims=[1], collapsed_slice_dims=[], start_index_map=[0], index_vector_dim=1"
    engines = lowered("x: f32[N], ids: i64[K], s: i64", f"gather(x, ids, {options}, slice_sizes=[s])")
    for size in (4, -1):
        engines.check_error([1.0, 2.0, 3.0], [0], size)
