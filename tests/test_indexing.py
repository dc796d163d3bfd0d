"""Random subscripts, read and assigned to. The same text runs in Python on NumPy's arrays."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphlang as gl
from engines import Engines, assert_same, compile, main
from test_gathers import RUNS, dtypes, generators, in_range, index_types, indices, sample, shapes, type_text

SLICES = [":", "1:", ":-1", "::-1", "::2", "-2::-2", "1:3", "-1:", "5:0:-1", "a:", ":a", "a::-1", "::s"]
KINDS = ["array", "slice", "array", "slice", "mask", "literal", "scalar", "list", "None"]


class Subscript:
    """A random index into x, with the inputs that it reads."""

    def __init__(self, draw):
        self.dims, self.items = [], []
        self.arrays, self.masks, self.literals = {}, {}, []
        count = draw(st.integers(1, 4))
        ellipsis = draw(st.sampled_from([None, None, *range(count)]))
        for k in range(count):
            if k == ellipsis:
                self.items.append("...")
                self.axes(draw, draw(st.integers(0, 2)))
            self.items.append(self.item(draw, f"k{k}"))
        self.axes(draw, draw(st.integers(0, 1)) if ellipsis is None else 0)
        self.text = ", ".join(self.items)

    def axes(self, draw, count):
        first = len(self.dims)
        self.dims += [draw(st.sampled_from([f"X{first + k}", f"X{first + k}", 2, 3])) for k in range(count)]
        return slice(first, first + count)

    def item(self, draw, name):
        kind = draw(st.sampled_from(KINDS))
        if kind == "None":
            return kind
        if kind == "mask":
            self.masks[name] = self.axes(draw, draw(st.sampled_from([1, 1, 2, 0])))
            return name
        axis = self.axes(draw, 1).start
        if kind == "slice":
            return draw(st.sampled_from(SLICES))
        if kind in ("literal", "list"):
            value = draw(st.sampled_from([0, -1, 1, -2] if kind == "literal" else [[-1], [[0], [-1]], [[1], [1]]]))
            self.literals.append((axis, np.array(value)))
            return str(value)
        dims = draw(st.sampled_from([["K"], ["K"], [2, "K"], [2, 1], [1]])) if kind == "array" else []
        self.arrays[name] = axis, draw(index_types), dims
        return name

    def parameters(self, dtype):
        types = {"x": type_text(dtype, self.dims), "a": "i32", "s": "i8"}
        types |= {name: type_text(own, dims) for name, (_, own, dims) in self.arrays.items()}
        types |= {name: type_text("bool", self.dims[axes]) for name, axes in self.masks.items()}
        return ", ".join(f"{name}: {text}" for name, text in types.items())

    def inputs(self, rng, dtype, shape, wild):
        """Every mask selects K elements, so that it broadcasts with the arrays."""
        count = int(min([rng.choice([0, 1, 2, 3, 4, 6]), *(math.prod(shape[axes]) for axes in self.masks.values())]))
        inputs = {"x": sample(rng, dtype, shape), "a": rng.integers(-4, 5), "s": rng.choice([-2, -1, 1, 3])}
        for name, (axis, own, dims) in self.arrays.items():
            inputs[name] = indices(rng, own, [count if extent == "K" else extent for extent in dims], shape[axis], wild)
        for name, axes in self.masks.items():
            inputs[name] = np.asarray(rng.permutation(math.prod(shape[axes])).reshape(shape[axes]) < count)
        return inputs

    def index(self, inputs):
        """As a tuple for NumPy, or None if an index is out of range. NumPy overlooks that in some empty results."""
        used = self.literals + [(axis, inputs[name]) for name, (axis, *_) in self.arrays.items()]
        if all(in_range(ids, inputs["x"].shape[axis]) for axis, ids in used):
            return eval(f"at[{self.text},]", inputs | {"at": np.s_})
        return None

    def result_rank(self, rng):
        inputs = self.inputs(rng, "bool", tuple(2 for _ in self.dims), False)
        return inputs["x"][self.index(inputs)].ndim

    def runs(self, rng, dtype):
        for run in range(RUNS + 2):
            inputs = self.inputs(rng, dtype, *shapes(rng, self.dims, nonempty=self.dims if run % 2 else ()), not run)
            yield list(inputs.values()), self.index(inputs)


@settings(max_examples=40)
@given(st.data(), dtypes, generators)
def test_reading(data, dtype, rng):
    subscript = Subscript(data.draw)
    engines = Engines(main(subscript.parameters(dtype), f"return x[{subscript.text}]"))
    for inputs, index in subscript.runs(rng, dtype):
        if index is None:
            engines.check_error(*inputs)
        else:
            engines.check(*inputs, want=inputs[0][index])


@pytest.mark.parametrize("operator", ["=", "+="])
@settings(max_examples=30)
@given(st.data(), dtypes, generators)
def test_writing(operator, data, dtype, rng):
    subscript = Subscript(data.draw)
    rank = subscript.result_rank(rng)
    dropped = data.draw(st.sampled_from([0, 0, min(rank, 1), rank]))
    dims = [data.draw(st.sampled_from([f"V{k}", f"V{k}", f"V{k}", 1])) for k in range(dropped, rank)]
    parameters = f"{subscript.parameters(dtype)}, v: {type_text(dtype, dims)}"
    engines = Engines(main(parameters, f"x[{subscript.text}] {operator} v; return x"))
    for inputs, index in subscript.runs(rng, dtype):
        if index is None:
            engines.check_error(*inputs, sample(rng, dtype, [1] * len(dims)))
            continue
        want = inputs[0].copy()
        places = np.arange(want.size).reshape(want.shape)[index]
        v = sample(rng, dtype, [1 if extent == 1 else n for extent, n in zip(dims, places.shape[dropped:])])
        flat = want.reshape(-1)
        for place, value in zip(places.flat, np.broadcast_to(v, places.shape).flat):
            flat[place : place + 1] = flat[place : place + 1] + value if operator == "+=" else value
        engines.check(*inputs, v, want=want)


def test_repeated_indices_accumulate_and_the_last_write_wins():
    """With enough updates to be worth threads, which is too many for the reference engine."""
    rng = np.random.default_rng(0)
    graph = gl.parse(main("x: i64[N, D], k: i16[K], v: i64[K, D]", "y = x; y[k] += v; x[k] = v; return x, y"))
    x, k, v = sample(rng, "i64", (5, 9)), rng.integers(-5, 5, 50_000), sample(rng, "i64", (50_000, 9))
    written, added = x.copy(), x.copy()
    written[k] = v
    np.add.at(added, k, v)
    assert_same(compile(graph)(x, k, v), (written, added))


@pytest.mark.parametrize(
    "statement",
    [
        "x[1:] = x[:-1]",
        "x[:-1] += x[1:]",
        "x[::-1] = x",
        "x[:, [0, 2]] = x[:, [2, 0]]",
        "x[x > 60] = 0",
        "x[x > 60] += 1",
        "x[x > 60] = x[x > 60] // 2",
        "x[x[:, 0] > 60] = x[0]",
        "x[0] = 2.75",
        "x[...] = [1, 2, 3]",
        "x[[]] = 1",
        "x[-1, ::2] *= 3",
        "x = x[True]",
        "x = x[:, False]",
        "x = x[x[0, 0] % 1, x[:, 1] % 3]",
    ],
)
def test_statements_that_read_what_they_write(statement):
    engines = Engines(main("x: i32[N, 3]", f"{statement}; return x"))
    for n in (1, 2, 40):
        x = sample(np.random.default_rng(n), "i32", (n, 3))
        names = {"x": x.copy()}
        exec(statement, names)
        engines.check(x, want=names["x"])


@pytest.mark.parametrize(
    "statement",
    ["x = x[0, 0, 0]", "x = x[..., ...]", "x = x[:, 3]", "x = x[1.0]", "x = x[x * 1.0]", "x = x[::0]", "x[0] += 0.5"],
)
def test_what_numpy_refuses_is_refused(statement):
    with pytest.raises((IndexError, TypeError, ValueError)):
        exec(statement, {"x": np.ones((2, 3), np.int32)})
    with pytest.raises(gl.GraphError):
        gl.parse(main("x: i32[N, 3]", f"{statement}; return x"))


@pytest.mark.parametrize("statement", ["x = x[m]", "x[m] = 1", "x[m] += 1", "x[m] = x[m] * 2"])
def test_a_mask_must_have_the_size_of_its_axis(statement):
    engines = Engines(main("x: i64[N], m: bool[M]", f"{statement}; return x"))
    for length in (0, 1, 4):
        engines.check_error([1, 2, 3], np.ones(length, bool))
