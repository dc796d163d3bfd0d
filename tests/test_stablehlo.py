"""StableHLO text: each family of ops against NumPy or a plain loop, faulty files, and a sample of StableHLO's tests."""

import functools
import os
import random
import re

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner

import graphlang as gl
from conformance import stablehlo_files
from engines import Engines, assert_same, compile
from graphlang.cli import main as cli

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
f32, i32 = (functools.partial(np.array, dtype=dtype) for dtype in (np.float32, np.int32))
NAN, INF, LEAST = np.nan, np.inf, -(2**31)


def load(text, folder, entry=None):
    (folder / "model.mlir").write_text(text)
    return gl.load(folder / "model.mlir", entry)


class Imported(Engines):
    """The reference and the compiled engine on the model, and the reference on what `graphlang import` writes."""

    def __init__(self, text, folder):
        self.graph, source = load(text, folder), folder / "model.graph"
        done = CliRunner().invoke(cli, ["import", str(folder / "model.mlir"), "-o", str(source), "--force"])
        assert done.exit_code == 0, done.output
        self.text = source.read_text()
        self.calls = {
            "reference": functools.partial(gl.evaluate, self.graph),
            "source": functools.partial(gl.evaluate, gl.load(source)),
            "compiled": compile(self.graph),
        }


def function(parameters, body):
    """A `main` that returns each value whose name starts with `%out`. A type is written as `<3xf32>`."""
    outputs = re.findall(r"(%out\w*) = .*?(<[?\dx]*(?:complex<f\d+>|[a-z]+\d+)>)\s*(?:$|(?=\n {4}%))", body, re.DOTALL)
    names, types = (", ".join(part) for part in zip(*outputs))
    text = f"func.func @main({parameters}) -> ({types}) {{\n{body}\n    return {names} : {types}\n}}\n"
    return re.sub(r"(?<!\w)<(?=[?\dx]*(complex<f\d+>|[a-z]+\d+)>)", "tensor<", text)


def region(dtype, body, arguments="ab", returns="%c"):
    header = ", ".join(f"%{name}: <{dtype}>" for name in arguments)
    return f"({{ ^bb0({header}): {body} stablehlo.return {returns} : <{'i1' if returns == '%less' else dtype}> }})"


def rows(dtype, table):
    """A model with an output for each op of a table, and the outputs that it must give."""
    lines = (f"    %out{k} = {'stablehlo.' * ('.' not in op)}{op} : <?x{dtype}>" for k, op in enumerate(table))
    return function(f"%x: <?x{dtype}>, %y: <?x{dtype}>", "\n".join(lines)), tuple(table.values())


def test_integers(tmp_path):
    x, y = i32([7, -7, 7, -7, 5, LEAST, -1, 1, -8]), i32([2, 2, -2, -2, 0, -1, -3, 32, 31])
    text, want = rows(
        "i32",
        {
            "divide %x, %y": i32([3, -3, -3, 3, -1, LEAST, 0, 0, 0]),
            "remainder %x, %y": i32([1, -1, 1, -1, 5, 0, -1, 1, -8]),
            "power %x, %y": i32([49, 49, 0, 0, 1, 0, -1, 1, 0]),
            "shift_left %x, %y": i32([28, -28, 0, 0, 5, 0, 0, 0, 0]),
            "shift_right_arithmetic %x, %y": i32([1, -2, 0, -1, 5, -1, -1, 0, -1]),
            "shift_right_logical %x, %y": i32([1, 2**30 - 2, 0, 0, 5, 0, 0, 0, 1]),
            "popcnt %x": i32([3, 30, 3, 30, 2, 1, 32, 1, 29]),
            "count_leading_zeros %y": i32([30, 30, 0, 0, 32, 0, 0, 26, 27]),
            "clamp %y, %x, %y": y,
            "sign %y": np.sign(y),
            "not %x": ~x,
            "xor %x, %y": x ^ y,
        },
    )
    model = Imported(text, tmp_path)
    model.check(x, y, want=want)
    model.check_error(x, y[:1], match="must have the shape")


def test_floats(tmp_path):
    x, y = f32([-0.0, 0.49999997, 2.5, -3.5, -27, 65520, 1e-6, INF, NAN]), f32([1, 2, INF, 2, -4, 0, 1, 1, 1])
    text, want = rows(
        "f32",
        {
            "remainder %x, %y": np.fmod(x, y),
            "sign %x": f32([-0.0, 1, 1, -1, -1, 1, 1, 1, NAN]),
            "round_nearest_afz %x": f32([-0.0, 0, 3, -4, -27, 65520, 0, INF, NAN]),
            "round_nearest_even %x": np.rint(x),
            "cbrt %x": f32(np.cbrt(x.astype(float))),
            "reduce_precision %x, format = e5m10": f32([-0.0, 0.5, 2.5, -3.5, -27, INF, 0, INF, NAN]),
            "reduce_precision %x, format = e8m7": f32(x.astype(ml_dtypes.bfloat16)),
            "maximum %x, %y": np.maximum(x, y),
        },
    )
    Imported(text, tmp_path).check(x, y, want=want)


def test_ops_that_mean_what_they_do_in_numpy(tmp_path):
    x, y = f32([0.1, 0.5, 0.9]), f32([1.5, 2, 7])
    table = {f"chlo.{name} %x": getattr(np, name)(x) for name in "acos asin asinh atan atanh cosh sinh square".split()}  # noqa: SIM905
    table |= {"chlo.acosh %y": np.acosh(y), "chlo.next_after %x, %y": np.nextafter(x, y), "ceil %x": np.ceil(x)}
    table |= {"atan2 %x, %y": np.atan2(x, y), "power %x, %y": x**y, "logistic %x": 1 / (1 + np.exp(-x))}
    table |= {"real %x": x, "imag %x": x * 0, "rsqrt %x": x**-0.5, "floor %y": np.floor(y), "tan %x": np.tan(x)}
    table |= {"optimization_barrier %x": x, 'sdy.sharding_constraint %x <@mesh, [{"a"}]>': x}
    text, want = rows("f32", table)
    Imported('sdy.mesh @mesh = <["a"=1]>\n' + text, tmp_path).check(x, y, want=want, rtol=5e-7)


def test_complex_numbers(tmp_path):
    x = np.array([1 + 2j, -3 + 0.5j, -2 - 0j, 1e-9 + 1e-9j, 0.6 - 0.8j], np.complex64)
    y, wide = x[::-1].copy(), x.astype(complex)
    meanings = {"exponential": np.exp, "exponential_minus_one": np.expm1, "log": np.log, "sqrt": np.sqrt}
    meanings |= {"sine": np.sin, "cosine": np.cos, "tan": np.tan, "tanh": np.tanh, "sign": np.sign}
    meanings |= {"log_plus_one": np.log1p, "rsqrt": lambda z: z**-0.5, "logistic": lambda z: 1 / (1 + np.exp(-z))}
    table = {f"{name} %x": meaning(wide) for name, meaning in meanings.items()}
    table |= {"power %x, %y": wide**y, "maximum %x, %y": np.maximum(x, y), "minimum %x, %y": np.minimum(x, y)}
    text, want = rows("complex<f32>", table)
    Imported(text, tmp_path).check(x, y, want=tuple(z.astype(np.complex64) for z in want), rtol=3e-7)


def test_comparisons_and_conversions(tmp_path):
    body = """
    %out0 = stablehlo.compare LT, %x, %y, TOTALORDER : (<5xf32>, <5xf32>) -> <5xi1>
    %out1 = "stablehlo.compare"(%x, %y) {comparison_direction = #stablehlo<comparison_direction GE>}
        : (<5xf32>, <5xf32>) -> <5xi1>
    %out2 = stablehlo.select %out0, %x, %y : <5xi1>, <5xf32>
    %out3 = stablehlo.convert %y : (<5xf32>) -> <5xi8>
    %out4 = stablehlo.convert %y : (<5xf32>) -> <5xi1>
    %out5 = stablehlo.bitcast_convert %x : (<5xf32>) -> <5x2xui16>
    %out6 = stablehlo.is_finite %x : (<5xf32>) -> <5xi1>
    %top:2 = chlo.top_k(%x, k = 3) : <5xf32> -> (<3xf32>, <3xi32>)
    %out7 = stablehlo.dot %top#1, %top#1 : (<3xi32>, <3xi32>) -> <i32>"""
    x, y = f32([-0.0, -NAN, INF, 1, -300]), f32([0.0, -INF, NAN, -1.9, 300])
    less = np.array([True, True, True, False, True])
    want = less, x >= y, np.where(less, x, y), np.int8([0, -128, 0, -1, 127]), y != 0
    want += x.view(np.uint16).reshape(5, 2), np.isfinite(x), i32(2**2 + 3**2 + 0**2)
    Imported(function("%x: <5xf32>, %y: <5xf32>", body), tmp_path).check(x, y, want=want)


def test_literals(tmp_path):
    many = np.arange(70, dtype=np.float32)
    literals = {
        "dense<[[1, -2], [0xFF, 200]]> : <2x2xi8>": np.int8([[1, -2], [-1, -56]]),
        "dense<18446744073709551615> : <2xui64>": np.uint64([2**64 - 1] * 2),
        "dense<[0xFF80, 1.5, -0.0, 2.5e-01]> : <4xbf16>": np.array([-INF, 1.5, -0.0, 0.25], ml_dtypes.bfloat16),
        "dense<[(1.0,-2.0), (0x7F800000, 0.0)]> : <2xcomplex<f32>>": np.complex64([1 - 2j, INF]),
        "dense<(1.0, 2.0)> : <complex<f64>>": np.array(1 + 2j),
        "dense<[true, false]> : <2xi1>": np.array([True, False]),
        'dense<"0x0501"> : <9xi1>': np.isin(range(9), [0, 2, 8]),
        'dense<"0x010001"> : <3xi1>': np.array([True, False, True]),
        'dense<"0x0000C03F"> : <3xf32>': f32([1.5] * 3),
        f'dense<"0x{many.tobytes().hex()}"> : <7x10xf32>': many.reshape(7, 10),
        "dense<> : <2x0xf16>": np.zeros((2, 0), np.float16),
        "dense_resource<pair> : <2xi16>": np.int16([1, 258]),
    }
    body = "".join(f"    %out{k} = stablehlo.constant {text}\n" for k, text in enumerate(literals))
    body += "    %nan = stablehlo.constant dense<0xFFC00001> : <f32>\n"
    body += "    %out = stablehlo.bitcast_convert %nan : (<f32>) -> <ui32>"
    resources = '{-# dialect_resources: { builtin: { pair: "0x0200000001000201" } } #-}'
    Imported(function("", body) + resources, tmp_path).check(want=(*literals.values(), np.uint32(0xFFC00001)))


def test_movement(tmp_path):
    body = """
    %fill = stablehlo.constant dense<-1> : <i32>
    %out0 = stablehlo.slice %x [1:3, 0:4:3] : (<3x4xi32>) -> <2x2xi32>
    %out1 = stablehlo.pad %x, %fill, low = [-1, 1], high = [1, -2], interior = [1, 0] : (<3x4xi32>, <i32>) -> <5x3xi32>
    %out2 = stablehlo.broadcast_in_dim %x, dims = [2, 0] : (<3x4xi32>) -> <4x2x3xi32>
    %out3 = stablehlo.reverse %x, dims = [1] : <3x4xi32>
    %out4 = stablehlo.iota dim = 0 : <2x3xf32>
    %out5 = stablehlo.concatenate %x, %out3, dim = 1 : (<3x4xi32>, <3x4xi32>) -> <3x8xi32>
    %out6 = stablehlo.dynamic_slice %x, %k, %fill, sizes = [2, 2] : (<3x4xi32>, <i32>, <i32>) -> <2x2xi32>
    %out7 = stablehlo.dynamic_update_slice %x, %out0, %fill, %k : (<3x4xi32>, <2x2xi32>, <i32>, <i32>) -> <3x4xi32>
    %out8 = stablehlo.set_dimension_size %x, %k, dim = 1 : (<3x4xi32>, <i32>) -> <3x?xi32>
    %out9 = stablehlo.get_dimension_size %out8, dim = 1 : (<3x?xi32>) -> <i32>
    %out10 = stablehlo.dot_general %out2, %x, batching_dims = [2] x [0], contracting_dims = [0] x [1]
        : (<4x2x3xi32>, <3x4xi32>) -> <3x2xi64>
    %out11 = "stablehlo.gather"(%x, %out0) {dimension_numbers = #stablehlo.gather<offset_dims = [0],
        collapsed_slice_dims = [0], start_index_map = [1, 0], index_vector_dim = 1>,
        slice_sizes = dense<[1, 2]> : <2xi64>} : (<3x4xi32>, <2x2xi32>) -> <2x2xi32>"""
    x = i32(np.arange(12).reshape(3, 4) - 4)
    spaced, updated = np.full((7, 5), -1, np.int32), x.copy()
    spaced[:5:2, 1:], updated[:2, 2:] = x, x[1:, ::3]
    want = x[1:, ::3], spaced[1:6, :3], np.stack([x.T] * 2, 1), x[:, ::-1], f32([[0] * 3, [1] * 3])
    want += np.hstack([x, x[:, ::-1]]), x[1:, :2], updated, x[:, :3], i32(3), np.stack([(x * x).sum(1)] * 2, 1)
    Imported(function("%x: <3x4xi32>, %k: <i32>", body), tmp_path).check(x, 3, want=(*want, x[2].reshape(2, 2).T))


def test_sizes_that_come_from_data(tmp_path):
    body = """
    %zero = stablehlo.constant dense<0.0> : <f32>
    %one = stablehlo.constant dense<1> : <1xi64>
    %all = stablehlo.constant dense<6> : <1xi64>
    %n = stablehlo.slice %shape [0:1] : (<2xi64>) -> <1xi64>
    %minus = stablehlo.negate %one : <1xi64>
    %out0 = stablehlo.dynamic_reshape %x, %shape : (<?xf32>, <2xi64>) -> <?x?xf32>
    %out1 = stablehlo.dynamic_iota %shape, dim = 1 : (<2xi64>) -> <?x?xi32>
    %out2 = stablehlo.real_dynamic_slice %x, %one, %all, %n : (<?xf32>, <1xi64>, <1xi64>, <1xi64>) -> <?xf32>
    %out3 = stablehlo.dynamic_pad %x, %zero, %minus, %n, %n : (<?xf32>, <f32>, <1xi64>, <1xi64>, <1xi64>) -> <?xf32>
    %out4 = stablehlo.dynamic_broadcast_in_dim %out2, %shape, dims = [1] : (<?xf32>, <2xi64>) -> <?x?xf32>"""
    model, x = Imported(function("%x: <?xf32>, %shape: <2xi64>", body), tmp_path), f32(range(1, 7))
    for n, m in ((2, 3), (3, 2), (6, 1)):
        spaced = np.pad(x[:, None], ((0, 0), (0, n))).ravel()[1:]
        want = x.reshape(n, m), i32([range(m)] * n), x[1::n], spaced, np.stack([x[1::n]] * n)
        model.check(x, [n, m], want=want)
    model.check_error(x, [-1, 3], match="negative")


def test_reductions(tmp_path):
    types = "(<?x3xi32>, <i32>) -> <3xi32>"
    by_way_of_a_vector = """%v = stablehlo.reshape %b : (<i32>) -> <1xi32>
        %w = stablehlo.reshape %v : (<1xi32>) -> <i32>
        %c = stablehlo.add %a, %w : <i32>"""
    body = f"""
    %out0 = stablehlo.reduce(%x init: %k) applies stablehlo.add across dimensions = [0] : {types}
    %out1 = stablehlo.reduce(%x init: %k) applies stablehlo.maximum across dimensions = [0] : {types}
    %out2 = stablehlo.reduce(%x init: %k) applies stablehlo.xor across dimensions = [0] : {types}
    %out3 = "stablehlo.reduce"(%x, %k) {region("i32", by_way_of_a_vector)} {{dimensions = array<i64: 0>}} : {types}
    %out4 = "stablehlo.map"(%out0, %out1) {region("i32", by_way_of_a_vector)} : (<3xi32>, <3xi32>) -> <3xi32>
    %out5 = "stablehlo.reduce_window"(%x, %k) <{{window_dimensions = array<i64: 1, 2>,
        window_strides = array<i64: 2, 1>, base_dilations = array<i64: 1, 2>, window_dilations = array<i64: 1, 3>,
        padding = dense<[[0, 0], [1, 0]]> : <2x2xi64>}}> {region("i32", "%c = stablehlo.maximum %a, %b : <i32>")}
        : (<?x3xi32>, <i32>) -> <?x3xi32>"""
    model = Imported(function("%x: <?x3xi32>, %k: <i32>", body), tmp_path)
    for count in (0, 1, 7):
        x = i32(np.random.default_rng(count).integers(-9, 30, (count, 3)))
        total, top = i32(x.sum(0) + 5), x.max(0, initial=5)
        want = total, top, np.bitwise_xor.reduce(x, 0) ^ 5, total, total + top, np.maximum(x[::2, [1, 0, 2]], 5)
        model.check(x, 5, want=want)
    assert model.text.count("for ") == 5, "the sum and the maximum must not be loops"


COMBINERS = [
    ("", "%b", lambda a, b: b),
    ("%c = stablehlo.add %b, %a : <i32>", "%c", lambda a, b: a + b),
    ("%d = stablehlo.add %a, %a : <i32> %c = stablehlo.subtract %d, %b : <i32>", "%c", lambda a, b: 2 * a - b),
]


@pytest.mark.parametrize("seed", range(18))
def test_scatter(seed, tmp_path):
    """Random dimension numbers against the definition, by which each element that is outside is skipped."""
    rng, (body, returns, combine) = random.Random(seed), COMBINERS[seed % 3]
    shape, batch = ([rng.choice([0, 1, 2, 3, 3, 4, 4, 5]) for _ in range(rng.randint(0, 3))] for _ in "xb")
    paired = {0: len(batch) - 1} if shape and batch and rng.random() < 0.4 else {}
    batch[len(batch) - len(paired) :] = shape[: len(paired)]
    free = range(len(paired), len(shape))
    inserted, indexed = sorted(rng.sample(free, rng.randint(0, len(free)))), rng.sample(free, rng.randint(0, len(free)))
    kept = [axis for axis in free if axis not in inserted]
    window_dims, vector_dim = sorted(rng.sample(range(len(batch + kept)), len(kept))), rng.randint(0, len(batch))
    draw = np.random.default_rng(seed).integers
    x, ids = i32(draw(0, 9, shape)), draw(-1, 4, (*batch, len(indexed)))
    new = i32(draw(0, 9, batch + [rng.randint(min(1, shape[axis]), shape[axis]) for axis in kept]))
    want = x.copy()
    for index in np.ndindex(new.shape):
        at, place = index[: len(batch)], np.zeros(len(shape), int)
        place[indexed] += ids[at]
        place[kept] += np.array(index[len(batch) :], int)
        place[list(paired)] = [at[axis] for axis in paired.values()]
        if np.all((place >= 0) & (place < shape)):
            want[tuple(place)] = combine(want[tuple(place)], new[index])
    ids, new = np.moveaxis(ids, -1, vector_dim), np.moveaxis(new, range(len(batch), new.ndim), window_dims)
    sizes = ["".join("?x" if seed % 2 else f"{size}x" for size in array.shape) for array in (x, ids, new)]
    types = f"<{sizes[0]}i32>", f"<{sizes[1]}i64>", f"<{sizes[2]}i32>"
    text = f"""
    %out = "stablehlo.scatter"(%x, %ids, %new) {region("i32", body, returns=returns)} {{scatter_dimension_numbers =
        #stablehlo.scatter<update_window_dims = {window_dims}, inserted_window_dims = {inserted},
        input_batching_dims = {list(paired)}, scatter_dims_to_operand_dims = {indexed}, index_vector_dim = {vector_dim},
        scatter_indices_batching_dims = {[axis + (axis >= vector_dim) for axis in paired.values()]}>}}
        : ({", ".join(types)}) -> {types[0]}"""
    Imported(function("%x: {}, %ids: {}, %new: {}".format(*types), text), tmp_path).check(x, ids, new, want=want)


def test_sort(tmp_path):
    compare = "stablehlo.compare {} : (<f32>, <f32>) -> <i1>".format
    comparators = [
        "%less = " + compare("GT, %a, %b, TOTALORDER"),
        "%p = stablehlo.abs %a : <f32> %q = stablehlo.abs %b : <f32> %less = " + compare("LT, %p, %q"),
        "%less = " + compare("GE, %a, %b"),
        "%p = stablehlo.subtract %a, %b : <f32> %q = stablehlo.subtract %b, %a : <f32> %less = "
        + compare("LT, %p, %q"),
    ]
    body = "\n".join(
        f'    %out{k} = "stablehlo.sort"(%x) {region("f32", text, returns="%less")} {{dimension = 0 : i64}}'
        " : (<?x1xf32>) -> <?x1xf32>"
        for k, text in enumerate(comparators)
    )
    x = [-0.0, 2, -1, 0.0, 1, -2, 1]
    want = [2, 1, 1, 0.0, -0.0, -1, -2], sorted(x, key=abs), sorted(x, reverse=True), sorted(x)
    model = Imported(function("%x: <?x1xf32>", body), tmp_path)
    model.check(f32(x)[:, None], want=tuple(f32(values)[:, None] for values in want))
    assert model.text.count("sum(") == 2, "only the last two must rank by counting"


def test_a_descending_sort_in_total_order_puts_nan_first(tmp_path):
    def key(x):  # as JAX makes it, with one zero and one NaN
        return f"""%zero{x} = stablehlo.compare EQ, %{x}, %zero : (<f32>, <f32>) -> <i1>
        %nan{x} = stablehlo.compare NE, %{x}, %{x} : (<f32>, <f32>) -> <i1>
        %merged{x} = stablehlo.select %zero{x}, %zero, %{x} : <i1>, <f32>
        %key{x} = stablehlo.select %nan{x}, %nan, %merged{x} : <i1>, <f32>"""

    comparator = f"""%zero = stablehlo.constant dense<0.0> : <f32> %nan = stablehlo.constant dense<0x7FC00000> : <f32>
        {key("a")} {key("b")} %less = stablehlo.compare GT, %keya, %keyb, TOTALORDER : (<f32>, <f32>) -> <i1>"""
    body = f'    %out = "stablehlo.sort"(%x) {region("f32", comparator, returns="%less")} : (<?xf32>) -> <?xf32>'
    assert_same(gl.evaluate(load(function("%x: <?xf32>", body), tmp_path), [1, NAN, 3, 2]), f32([NAN, 3, 2, 1]))


CONTROL = """
module @control attributes {mhlo.num_replicas = 1 : i32} {
  func.func public @main(%x: tensor<?xf32> loc("x"), %k: tensor<i32> loc(#k))
      -> (tensor<?xf32>, tensor<i32>, tensor<i32>) {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %three = "stablehlo.constant"() <{value = dense<3> : tensor<i32>}> : () -> tensor<i32>
    %0:2 = stablehlo.while(%i = %k, %v = %x) : tensor<i32>, tensor<?xf32>
    cond {
      %more = stablehlo.compare LT, %i, %three, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %next = stablehlo.add %i, %one : tensor<i32>
      %longer = stablehlo.composite "my.twice" %v {decomposition = @twice} : (tensor<?xf32>) -> tensor<?xf32>
      stablehlo.return %next, %longer : tensor<i32>, tensor<?xf32>
    }
    %1 = "stablehlo.case"(%k) ({
      stablehlo.return %one : tensor<i32>
    }, {
      %2 = stablehlo.negate %k : tensor<i32>  // a comment
      stablehlo.return %2 : tensor<i32>
    }, {
      %2 = stablehlo.compare GT, %k, %one : (tensor<i32>, tensor<i32>) -> tensor<i1>
      %3 = "stablehlo.if"(%2) ({ stablehlo.return %three : tensor<i32> }, { stablehlo.return %k : tensor<i32> })
        : (tensor<i1>) -> tensor<i32>
      stablehlo.return %3 : tensor<i32>
    }) : (tensor<i32>) -> tensor<i32>
    return %0#1, %0#0, %1 : tensor<?xf32>, tensor<i32>, tensor<i32>
  } loc(unknown)
  func.func private @twice(%v: tensor<?xf32>) -> tensor<?xf32> {
    %0 = stablehlo.concatenate %v, %v, dim = 0 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
    return %0 : tensor<?xf32>
  }
}
#k = loc("k")
"""


@pytest.mark.parametrize(("comparison", "loop", "end"), [("LT", "for", 3), ("LE", "while", 4)])
def test_control_flow(comparison, loop, end, tmp_path):
    model, x = Imported(CONTROL.replace("LT,", comparison + ","), tmp_path), f32([1, 2])
    assert f"  {loop} " in model.text
    for k, chosen in ((-2, -2), (0, 1), (1, -1), (7, 3)):
        model.check(x, k, want=(np.tile(x, 2 ** max(end - k, 0)), i32(max(k, end)), i32(chosen)))


def test_names_entries_and_places(tmp_path):
    graph = load(CONTROL, tmp_path)
    assert graph.signature.startswith("graph main(x: f32[x_0], k: i32)")
    assert {node.span.line for node in graph.body.walk() if node.op.name == "concat"} == {30}
    assert_same(gl.evaluate(load(CONTROL, tmp_path, "twice"), [1]), f32([1, 1]))
    with pytest.raises(gl.GraphError, match="did you mean 'twice'"):
        load(CONTROL, tmp_path, "twise")


def test_an_op_that_is_written_in_the_language_keeps_its_place(tmp_path):
    graph = load(function("%x: <?xi32>", "    %out = stablehlo.divide %x, %x : <?xi32>"), tmp_path)
    assert {node.span.text for node in graph.body.walk()} == {"%out = stablehlo.divide"}


def test_checks_are_assertions(tmp_path):
    body = """stablehlo.custom_call @check.expect_close(%x, %y) {has_side_effect = true} : (<f32>, <f32>) -> ()
    %out = stablehlo.abs %x : <f32>"""
    model = Imported(function("%x: <f32>, %y: <f32>", body), tmp_path)
    model.check(1, 1 + 3 * 2**-23, want=f32(1))
    model.check_error(1, 1 + 4 * 2**-23, match="expect_close failed")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("%i, %one", "%i, %won", r"model.mlir:12:7: %won is not defined"),
        ("%i, %one", "%i, %v", r"operands of stablehlo.add are \(i32, f32\[.*\]\), but the file says \(i32, i32\)"),
        ("%i, %one", "%i", "missing a required argument"),
        ("%three = ", "%one = ", "%one is defined twice"),
        ("dim = 0", "dim = 1", "axis 1 is out of range"),
        ("dim = 0", "dim = -1", "'dim' must be an integer that is not negative"),
        ("dim = 0", "dim = 0, step = 2", "no attribute 'step'"),
        ("dim = 0", "dim = 0 {dimension = 1}", "one name of its own"),
        ("dense<1>", "dense<[1]>", "does not have the type i32"),
        ("dense<1>", "dense<4294967296>", "does not fit i32"),
        ("dense<1>", 'dense<"0x01">', "has 1 bytes"),
        ("dense<1>", "dense_resource<__elided__>", "does not hold the resource"),
        ("SIGNED", "FLOAT", "no comparison LT, FLOAT of i32"),
        ("stablehlo.negate", "stablehlo.floor", "not supported for i32"),
        ("= @twice", "= @main", "cannot be recursive|the arguments are"),
        ("= @twice", "= @thrice", "no function 'thrice'"),
        ("    return %0 : tensor<?xf32>\n", "", "one return"),
        ("} do {", "} {", "syntax error"),
        ("stablehlo.negate %k : tensor<i32>", "stablehlo.rng %k : tensor<i4>", "stablehlo.rng, the type i4$"),
    ],
)
def test_faults(old, new, message, tmp_path):
    assert old in CONTROL
    with pytest.raises(gl.GraphError, match=message):
        load(CONTROL.replace(old, new), tmp_path)


def mutated(text, rng):
    """The text with one token dropped, doubled, or replaced by another."""
    tokens = re.findall(r"[%@#^]?[\w.]+|\s+|.", text)
    places = [k for k, token in enumerate(tokens) if not token.isspace()]
    place = rng.choice(places)
    alike = [token for token in tokens if token[0] == tokens[place][0] or (token.isdigit() and tokens[place].isdigit())]
    options = ["", tokens[place] * 2, tokens[rng.choice(places)], rng.choice(alike), rng.choice(alike), "-1", "9" * 30]
    tokens[place] = rng.choice(options)
    return "".join(tokens)


def test_damaged_files_give_only_our_errors(tmp_path):
    rng = random.Random(0)
    for length in range(0, CONTROL.rindex("}"), 23):
        with pytest.raises(gl.GraphError):
            load(CONTROL[:length], tmp_path)
    for _ in range(150):
        try:
            load(mutated(CONTROL, rng), tmp_path)
        except gl.GraphError as error:
            assert error.render()


FOLDER = os.environ.get("GRAPHLANG_STABLEHLO_TESTS")


@pytest.mark.skipif(not FOLDER, reason="GRAPHLANG_STABLEHLO_TESTS does not name a folder of StableHLO's test files")
def test_a_sample_of_the_upstream_files():
    paths = stablehlo_files.choose(FOLDER, sample=60)
    outcomes = {path.name: stablehlo_files.run_file(path, reprint=k % 2)[0] for k, path in enumerate(paths)}
    missed = {name: outcome for name, outcome in outcomes.items() if outcome != "pass"}
    assert paths and set(missed.values()) <= {"ulp"} and len(missed) <= 0.03 * len(paths), missed
