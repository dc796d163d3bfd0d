"""The ONNX importer: ONNX's own node tests, symbolic shapes, control flow, bad files and real models."""

import functools
import itertools
import random
import runpy
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import engines
import graphlang as gl
from conformance import onnx_nodes
from engines import assert_same

MINILM = "Xenova/all-MiniLM-L6-v2"


def model(text, opset=21, **weights):
    made = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>\n{text}')
    made.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return made


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.fixture
def load(tmp_path):
    def load(source, *args, **weights):
        made = model(source, *args, **weights) if isinstance(source, str) else source
        (tmp_path / "model.onnx").write_bytes(made if isinstance(made, bytes) else made.SerializeToString())
        return gl.load(tmp_path / "model.onnx")

    return load


class Imported(engines.Engines):
    def __init__(self, graph):
        self.graph, self.text = graph, str(graph)
        self.calls = {
            "printed": functools.partial(gl.evaluate, gl.parse(self.text)),
            "compiled": engines.compile(graph),
        }


def ops(graph):
    return [node.op.name for node in graph.body.nodes if node.op.name != "scalar"]


def test_sample_of_the_node_tests(tmp_path):
    cases = random.Random(0).sample([case for case in onnx_nodes.cases() if onnx_nodes.is_in_scope(case)], 16)
    outcomes = {case.name: onnx_nodes.outcome(case, tmp_path, through_source=k % 2) for k, case in enumerate(cases)}
    assert {name: outcome for name, outcome in outcomes.items() if outcome[0] != "passed"} == {}


def test_shape_arithmetic_folds_into_dims(load):
    graph = load("""m (float[B, T, 12] x) => (y) {
        zero = Constant<value_ints = [0]>()
        one = Constant<value_ints = [1]>()
        three = Constant<value_ints = [3]>()
        rest = Constant<value_ints = [-1]>()
        shape = Shape(x)
        b = Gather(shape, zero)
        t = Gather(shape, one)
        d = Gather(shape, rest)
        rows = Mul(b, t)
        head = Div(d, three)
        wanted = Concat<axis = 0>(rows, head, rest)
        y = Reshape<allowzero = 1>(x, wanted)
    }""")
    assert (ops(graph), str(graph.outputs[0].type), graph.requirements) == (["reshape"], "f32[B * T, 4, 3]", [])


def test_dims_that_turn_out_to_be_one_stretch(load):
    run = Imported(load("m (float[N, ?] x, float[M, 3] y) => (z) { s = Add(x, y)\n z = Mul(s, x) }"))
    for (n, m), k in itertools.product([(1, 4), (4, 1), (4, 4), (1, 1), (0, 1), (1, 0)], (1, 3)):
        x, y = normal(n, k), normal(m, 3)
        run.check(x, y, want=(x + y) * x)
    assert str(run.graph.outputs[0].type).count("where") == 1
    run.check_error(normal(2, 3), normal(4, 3), match="cannot broadcast")
    run.check_error(normal(2, 2), normal(2, 3), match="cannot broadcast")


@pytest.mark.parametrize("node", ["MatMul(x, y)", 'Einsum<equation = "...ij,...jk">(x, y)'])
def test_batches_of_products_stretch(load, node):
    run = Imported(load(f"m (float[N, 2, 3] x, float[M, 3, 2] y) => (z) {{ z = {node} }}"))
    for n, m in [(1, 3), (3, 1), (2, 2)]:
        run.check(normal(n, 2, 3), normal(m, 3, 2), want=normal(n, 2, 3) @ normal(m, 3, 2), atol=1e-6)


def test_reshape_reads_zero_and_minus_one_at_run_time(load):
    run, x = Imported(load("m (float[N, 6] x, int64[3] s) => (y) { y = Reshape(x, s) }")), normal(4, 6)
    for shape, want in [([0, -1, 2], (4, 3, 2)), ([-1, 0, 1], (4, 6, 1)), ([2, 2, 6], (2, 2, 6))]:
        run.check(x, shape, want=x.reshape(want))
    for shape in ([-1, -1, 2], [5, -1, 1], [4, 6, 0], [-2, -2, 6]):
        run.check_error(x, shape)


def test_axes_at_run_time(load):
    run = Imported(
        load("""m (float[N, 3, 4] x, int64[2] axes) => (mean, wider, back) {
            mean = ReduceMean<keepdims = 0>(x, axes)
            wider = Unsqueeze(x, axes)
            back = Squeeze(wider, axes)
        }""")
    )
    x = normal(2, 3, 4)
    for axes in [(0, 1), (2, 0), (-1, 1), (-3, -2)]:
        run.check(x, axes, want=(x.mean(axes), np.expand_dims(x, axes), x), atol=1e-6)
    for axes in [(0, 0), (0, -3), (0, 3)]:
        run.check_error(x, axes, match="distinct axes")


def test_slices_at_run_time(load):
    text = "m (float[N, 5] x, int64[1] s, int64[1] e, int64[1] a, int64[1] k) => (y) { y = Slice(x, s, e, a, k) }"
    run, x, far = Imported(load(text)), normal(4, 5), 2**63 - 1
    for start, end, step in [(1, 3, 1), (-2, far, 1), (far, -far - 1, -2), (3, 1, 1), (0, far, far)]:
        run.check(x, [start], [end], [0], [step], want=x[start:end:step])
        run.check(x, [start], [end], [-1], [step], want=x[:, start:end:step])
    run.check(x, [-9], [-9], [0], [-1], want=x[:1])  # where ONNX differs from Python
    run.check_error(x, [0], [1], [0], [0], match="step")


def test_integers_round_toward_zero(load):
    run = Imported(load("m (int32[N] x, int32[N] y) => (q, r) { q = Div(x, y)\n r = Mod<fmod = 1>(x, y) }"))
    x, y = np.int32([7, -7, 7, -7, 6, -(2**31)]), np.int32([2, 2, -2, -2, -3, 3])
    run.check(x, y, want=(np.int32([3, -3, -3, 3, -2, -715827882]), np.fmod(x, y)))


def test_softmax_before_opset_13_takes_all_the_later_axes(load):
    x = normal(2, 3, 4)
    run = Imported(load("m (float[N, 3, 4] x) => (y) { y = Softmax(x) }", 11))
    run.check(x, want=np.exp(x) / np.exp(x).sum((1, 2), keepdims=True), atol=1e-6)


def test_batch_normalization_of_a_vector_has_one_channel(load):
    graph = load("m (float[N] x, float[1] k) => (y) { y = BatchNormalization<epsilon = 0.0>(x, k, k, k, k) }")
    assert_same(gl.evaluate(graph, [4, 5, 0], [4]), np.float32([4, 6, -4]))


def test_log_softmax_spelled_out(load):
    text = """m (float[3, 3] x) => (y) {{
        top = ReduceMax<axes = [1]>(x)
        c = Sub(x, top)
        e = Exp(c)
        total = ReduceSum<axes = [{}]>(e)
        l = Log(total)
        y = Sub(c, l)
    }}"""
    x = np.float32([[0, -30, -30], [1, 1, 0], [-np.inf, 2, 3]])
    c = (x - x.max(1, keepdims=True)).astype(float)
    for axis in (0, 1):
        graph = load(text.format(axis), 11)
        assert ("log_softmax" in ops(graph)) == (axis == 1)
        want = c - np.logaddexp.reduce(c, axis, keepdims=True)
        Imported(graph).check(x, want=want.astype(np.float32), rtol=1e-6, atol=0 if axis else 1e-6)


def test_loop_that_ends_early_stacks_its_rows(load):
    run = Imported(
        load("""m (int64 limit, bool go, float[N] x) => (last, rows) {
            last, rows = Loop(limit, go, x) <body = body (i, going, old) => (more, new, old) {
                new = Add(old, x)
                top = ReduceMax<keepdims = 0>(new)
                bound = Constant<value_float = 11.5>()
                more = Less(top, bound)
            }>
        }""")
    )
    x = np.float32([1, -2])
    for limit, go, trips in [(100, True, 11), (4, True, 4), (4, False, 0), (0, True, 0), (-3, True, 0)]:
        run.check(limit, go, x, want=(x * (trips + 1), x * np.arange(1, trips + 1, dtype=np.float32)[:, None]))


def test_loop_grows_a_value_but_not_its_rows(load):
    text = """m (int64 count, float[N] x) => ({}) {{
        last, rows = Loop(count, "", x) <body = body (i, going, old) => (going, new, {}) {{
            new = Concat<axis = 0>(old, x)
        }}>
    }}"""
    x = normal(2)
    Imported(load(text.format("last, rows", "x"))).check(3, x, want=(np.tile(x, 4), np.tile(x, (3, 1))))
    growing = Imported(load(text.format("rows", "new")))
    growing.check(1, x, want=np.tile(x, (1, 2)))
    growing.check_error(2, x, match="one shape")


def test_scan_with_axes_and_directions(load):
    run = Imported(
        load("""m (float[N] start, float[N, T] x) => (total, sums) {
            total, sums = Scan(start, x) <
                num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
                scan_output_axes = [1], scan_output_directions = [1],
                body = body (old, row) => (new, new) { new = Add(old, row) }>
        }""")
    )
    for x in (normal(2, 5), normal(3, 0)):
        want = x.sum(1), x[:, ::-1].cumsum(1)[:, ::-1]
        run.check(np.zeros(len(x), np.float32), x, want=want, atol=1e-6)


def test_if_with_branches_of_different_lengths(load):
    run = Imported(
        load("""m (bool[1] c, float[N] x) => (y) {
            y = If(c) <
                then_branch = a () => (t) { t = Concat<axis = 0>(x, x) },
                else_branch = b () => (e) { e = Neg(x) }>
        }""")
    )
    run.check([True], normal(3), want=np.tile(normal(3), 2))
    run.check([False], normal(3), want=-normal(3))


FUNCTION = '<domain: "own", opset_import: ["": 21, "own": 1]>\n'


def test_functions_of_the_model(load):
    graph = load(f"""m (float[N] x) => (y, z) {{ y = own.leak<slope = 0.5>(x)\n z = own.leak(x) }}
        {FUNCTION} leak <slope: float = 0.25> (v) => (w) {{ w = LeakyRelu<alpha: float = @slope>(v) }}""")
    Imported(graph).check([-4.0, 2.0], want=(np.float32([-2, 2]), np.float32([-1, 2])))


def test_errors_name_the_node(load):
    function = gl.compile(load("m (float[N] x, int64[K] i) => (y) { n = Neg(x)\n y = Gather(n, i) }"))
    with pytest.raises(gl.RunError, match=r"model\.onnx:4:1: 5 is out of range") as caught:
        function([1.0], [5])
    assert caught.value.span.text == "y = Gather(n, i)"


def test_one_error_lists_all_that_is_unsupported(load):
    with pytest.raises(gl.CompileError, match=r"supported: Bernoulli, Conv, Det, own\.mine, type int4, type string$"):
        load("""m (float[1, 1, 4] x, string[1] s, bool c) => (y) {
            a = Conv(x, x)
            b = own.mine(a)
            d = Cast<to = 22>(b)
            e = Bernoulli(x)
            y = If(c) <then_branch = t () => (p) { p = Det(x) }, else_branch = f () => (q) { q = Conv(x, x) }>
        }""")


DOUBLING = "".join(f"{FUNCTION} f{k} (v) => (w) {{ u = own.f{k + 1}(v)\n w = own.f{k + 1}(u) }}\n" for k in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m (float[2] x) => (y) { y = Add(x, z) }", "used before it is defined"),
        ("m (float[2] x) => (y) { y = Neg(x)\n y = Abs(x) }", "defined twice"),
        ("m (float[2] x, int64[2] i) => (y) { y = Add(x, i) }", "must be f32, not i64"),
        ("m (int64[2] i) => (y) { y = Sqrt(i) }", "cannot be i64"),
        ("m (float[2] x) => (int64[2] y) { y = Neg(x) }", "declared as i64"),
        ("m (float[2] x) => (y) { y = Add(x) }", "cannot take 1 inputs"),
        ('m (float[2] x) => (y) { y = Add("", x) }', "needs its input"),
        ("m (float[2] x) => (y) { y = Concat(x, x) }", "needs the attribute 'axis'"),
        ("m (float[2] x) => (y) { y = Softmax<axis = 0.5>(x) }", "no attribute 'axis' of this kind"),
        ("m (float[2] x) => (y) { y = Softmax<axis = 1>(x) }", "axis 1 is out of range"),
        ("m (float[2] x, float[3] w) => (y) { y = Add(x, w) }", "cannot broadcast"),
        ("m (float[] x) => (y) { y = Neg(x) }", "rank must be known"),
        ("m (float[2] x, int64[K] s) => (y) { y = Reshape(x, s) }", "fixed count"),
        (f"m (float[2] x) => (y) {{ y = own.f(x) }} {FUNCTION} f (v) => (w) {{ w = own.f(v) }}", "call themselves"),
        (f"m (float[2] x) => (y) {{ y = own.f0(x) }} {DOUBLING}", "expand to more than"),
    ],
    ids=lambda value: value[:30],
)
def test_malformed_models(load, text, message):
    with pytest.raises(gl.CompileError, match=message):
        load(text)


def test_damaged_files_give_only_our_errors(load):
    text = "m (float[N, 2] x) => (y) { h = Gemm<transB = 1>(x, w)\n s = Elu(h)\n y, i = TopK<axis = 1>(s, k) }"
    data, generator = model(text, w=normal(3, 2), k=np.int64([2])).SerializeToString(), random.Random(0)
    for length in range(len(data) - 10):  # the last bytes name an opset that is not used
        with pytest.raises(gl.GraphError):
            load(data[:length])
    for _ in range(300):
        damaged = bytearray(data)
        damaged[generator.randrange(len(data))] = generator.randrange(256)
        try:
            gl.evaluate(load(bytes(damaged)), normal(4, 2))
        except gl.GraphError as error:
            assert error.render()


@pytest.mark.parametrize("change", [{"dims": [-1]}, {"dims": [2**40]}, {"raw_data": b"123"}])
def test_tensor_that_does_not_hold_its_shape(load, change):
    made = model("m () => (y) { y = Neg(w) }")
    made.graph.initializer.add(**{"name": "w", "data_type": 1, "dims": [2], "raw_data": bytes(8)} | change)
    with pytest.raises(gl.CompileError, match="cannot read the tensor 'w'"):
        load(made)


def test_external_data_stays_in_the_folder(tmp_path):
    folder, weights = tmp_path / "model", normal(100)
    (folder / "data").mkdir(parents=True)
    for path in (folder / "data" / "w.bin", tmp_path / "outside.bin"):
        path.write_bytes(b"abc" + weights.tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    (folder / "up").symlink_to(tmp_path)

    def load(location, **entries):
        made = model("m () => (y) { y = Neg(w) }")
        tensor = made.graph.initializer.add(name="w", data_type=1, dims=[100], data_location=TensorProto.EXTERNAL)
        for key, value in ({"location": location, "offset": 3} | entries).items():
            tensor.external_data.add(key=key, value=str(value))
        (folder / "m.onnx").write_bytes(made.SerializeToString())
        return gl.load(folder / "m.onnx")

    assert_same(gl.compile(load("data/w.bin", length=400))(), -weights)
    for location in ("../outside.bin", tmp_path / "outside.bin", folder / "data/w.bin", "link.bin", "up/outside.bin"):
        with pytest.raises(gl.CompileError, match="outside the model's folder"):
            load(location)
    for entries in ({"offset": 4}, {"offset": -1}, {"offset": "x"}, {"length": 40}):
        with pytest.raises(gl.CompileError, match="cannot read the tensor"):
            load("data/w.bin", **entries)
    for location in ("", "data", "missing.bin", "a\0b"):
        with pytest.raises(gl.CompileError, match="cannot read the tensor"):
            load(location)


def test_cached_code_gets_the_new_weights(load):
    for weights in (normal(100), normal(100) + 1):
        assert_same(gl.compile(load("m (float[100] x) => (y) { y = Mul(x, w) }", w=weights))(weights), weights**2)


def test_without_the_onnx_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(gl.CompileError, match=r"pip install 'graphlang\[onnx\]'"):
        gl.load("model.onnx")


def downloaded(name):
    hub = pytest.importorskip("huggingface_hub")
    path = hub.try_to_load_from_cache(MINILM, name)
    try:
        return path if isinstance(path, str) else hub.hf_hub_download(MINILM, name)
    except Exception as error:  # the type depends on the hub's HTTP client
        pytest.skip(f"cannot download {MINILM}: {error}")


def test_minilm(monkeypatch, capsys):
    path = downloaded("onnx/model.onnx")
    graph = gl.load(path)
    assert str(graph.outputs[0].type) == "f32[batch_size, sequence_length, 384]"
    assert [str(requirement.condition) for requirement in graph.requirements] == ["sequence_length <= 512"]
    assert not [node for node in graph.body.walk() if node.dtype.is_integer and node.rank < 2 and node.args]

    function, generator = gl.compile(graph), np.random.default_rng(0)
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    for shape in [(1, 1), (3, 17), (2, 130)]:
        mask = np.arange(shape[1]) <= generator.integers(shape[1], size=(shape[0], 1))
        inputs = {name: generator.integers(n, size=shape) for name, n in (("input_ids", 30522), ("token_type_ids", 2))}
        inputs["attention_mask"] = mask.astype(np.int64)
        assert_same(function(**inputs), session.run(None, inputs)[0], atol=1e-4)
    with pytest.raises(gl.RunError, match="sequence_length <= 512"):
        function(*[np.ones((1, 513), np.int64)] * 3)

    assert downloaded("vocab.txt")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda repository, name: downloaded(name))
    sample = runpy.run_path(str(Path(__file__).parent.parent / "samples" / "minilm" / "sentences.py"))
    sample["main"](sample["SENTENCES"])
    assert "Yeast" in capsys.readouterr().out.splitlines()[1]


def small_decoder(torch):
    nn = torch.nn

    class Decoder(nn.Module):
        """One block, with a cache of keys and values."""

        def __init__(self):
            super().__init__()
            self.words, self.places = nn.Embedding(50, 16), nn.Embedding(32, 16)
            self.norm, self.qkv, self.head = nn.LayerNorm(16), nn.Linear(16, 48), nn.Linear(16, 50)
            self.mlp = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))

        def forward(self, ids, past):
            (batch, length), seen = ids.shape, past.shape[3]
            places = torch.arange(seen, seen + length)
            h = self.words(ids) + self.places(places)
            qkv = self.qkv(self.norm(h)).view(batch, length, 3, 2, 8).permute(2, 0, 3, 1, 4)
            cache = torch.cat([past, qkv[1:]], 3)
            visible = torch.arange(seen + length) <= places[:, None]
            mixed = nn.functional.scaled_dot_product_attention(qkv[0], cache[0], cache[1], visible)
            h = h + mixed.transpose(1, 2).reshape(batch, length, -1)
            return self.head(h + self.mlp(h)), cache

    torch.manual_seed(0)
    return Decoder().eval()


@pytest.mark.parametrize("dynamo", [False, True])
def test_decoder_exported_by_torch(tmp_path, dynamo):
    if dynamo:
        pytest.importorskip("onnxscript", reason="torch's newer exporter needs onnxscript")
    torch = pytest.importorskip("torch", reason="torch is too large to be a test dependency")
    decoder, path = small_decoder(torch), tmp_path / "decoder.onnx"

    def inputs(batch, length, seen):
        return torch.randint(50, (batch, length)), torch.randn(2, batch, 2, seen, 8)

    dims = {"ids": {0: "B", 1: "T"}, "past": {1: "B", 3: "P"}}
    with warnings.catch_warnings(action="ignore"):
        options = {"dynamic_shapes" if dynamo else "dynamic_axes": dims}
        torch.onnx.export(decoder, inputs(3, 4, 5), path, input_names=list(dims), dynamo=dynamo, **options)
    graph = gl.load(path)
    assert [str(output.type) for output in graph.outputs] == ["f32[B, T, 50]", "f32[2, B, 2, P + T, 8]"]
    function = gl.compile(graph)
    for sizes in [(1, 1, 0), (1, 7, 0), (4, 1, 9), (2, 20, 12)]:
        given = inputs(*sizes)
        assert_same(function(*given), tuple(want.detach().numpy() for want in decoder(*given)), atol=1e-5)
