"""The cuda device with no GPU: its PTX assembles, and its schedule and host code run on a simulated one."""

import importlib.util
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import save_file

import graphlang as gl
import simulated_gpu
from engines import assert_same, main
from graphlang import api
from graphlang.cli import main as cli
from graphlang.ops import OPS
from graphlang.ops.elementwise import Elementwise
from graphlang_runtime.cuda import device, placement
from graphlang_runtime.dtypes import DTYPES
from random_programs.compare import compare
from random_programs.generate import generate
from simulated_gpu import events

SAMPLES = [
    path
    for path in sorted((Path(__file__).parent.parent / "samples").glob("*.graph"))
    if "load(" not in path.read_text()
]
PTXAS = next(Path(sys.prefix).glob("lib/*/site-packages/nvidia/*/bin/ptxas"), None) or shutil.which("ptxas")
needs_ptxas = pytest.mark.skipif(not PTXAS, reason="ptxas is not installed")
ON_HARDWARE = os.environ.get("GRAPHLANG_TEST_DEVICE") == "cuda"


@pytest.fixture
def cupy():
    """The real one under `make test-gpu`."""
    if ON_HARDWARE:
        yield importlib.import_module("cupy")
    else:
        with simulated_gpu.installed() as module:
            yield module


def assemble(text, folder):
    (folder / "kernels.ptx").write_text(text)
    done = subprocess.run([PTXAS, "-O1", "-arch=sm_80", "kernels.ptx"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert ".entry" in text and ".extern" not in text


@needs_ptxas
@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_the_ptx_of_a_sample_assembles(path, tmp_path):
    result = CliRunner().invoke(cli, ["emit", str(path), "--as", "ptx"], catch_exceptions=False)
    assemble(result.stdout, tmp_path)


@needs_ptxas
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_ptx_of_every_primitive_assembles(dtype, tmp_path):
    """Every other op is rewritten into these, or is a library step."""
    inputs = f"x: {dtype}[N], y: {dtype}[N], k: i64[N], s: {dtype}"

    def is_valid(expression):
        try:
            return bool(gl.parse(main(inputs, f"return {expression}")))
        except gl.GraphError:
            return False

    rows = {op for op in OPS.values() if isinstance(op, Elementwise)}
    pointwise = [f"{op.name}({', '.join(op.parameters)})" for op in sorted(rows, key=str)]
    pointwise += [f"astype(x, {other})" for other in DTYPES] + [
        "where(k > 0, x, s)",
        "real(x)",
        "imag(x)",
        "complex(x, y)",
        *(f"bitcast(x, {kind}{DTYPES[dtype].bits})" for kind in "uf"),
    ]
    total = " + ".join(f"astype({expression}, c128)" for expression in filter(is_valid, pointwise))
    others = [f"{name}(x[:, None] * y, 1)" for name in ("sum", "prod", "max", "min", "any")] + [
        "all(x)",
        "concat([x[k], y[::-2]])",
    ]
    body = f"a = x; a[k] = y; b = x; b[k] += y; return a, b, {total}, {', '.join(filter(is_valid, others))}"
    assemble(device.listing(api.lower(gl.parse(main(inputs, body))).program, "ptx"), tmp_path)


def test_floats_round_as_on_the_cpu():
    text = device.listing(api.lower(gl.parse(main("x: f32[N]", "return sqrt(x * x + x) / x"))).program, "ptx")
    assert all(f"{name}.rn.f32" in text for name in ("mul", "add", "sqrt", "div"))
    assert not any(shortcut in text for shortcut in ("fma.", ".ftz", ".approx"))


@pytest.mark.parametrize("seed", range(1000, 1040))
def test_random_programs_on_the_gpu_schedule(seed):
    assert compare(generate(seed), simulated_gpu.compile).fault is None


THREADED = {
    "rows": "return x - max(x, 1, keepdims=True) * sum(x, 1, keepdims=True)",
    "reductions": "return sum(x, 1), sum(x, 0), sum(x), any(x > 2, 1), max(i8(x), 1), prod(c128(x * x < 9), 1)",
    "maps": "return x[k].T + 1, band_part(x, 1, 2)",
    "scatters": "y = x; y[k] = x[::-1]; x[k] += y; return x, y",
    "one block": """s = 0
        for i in range(1, M) { x[i] = x[i - 1][::-1] + sum(f64(x[k[i]])) % 3; s += x[i, -1] }
        return x, s""",
}


@pytest.mark.parametrize("kind", THREADED)
def test_barriers_and_shuffles_on_real_threads(kind):
    graph = gl.parse(main("x: f32[M, N], k: i64[M]", THREADED[kind]))
    function = gl.compile(graph, "cuda") if ON_HARDWARE else simulated_gpu.compile(graph, threads=True)
    rng = np.random.default_rng(0)
    for rows, columns in ((3, 5), (3, 70), (2, 600)):
        inputs = rng.integers(-3, 4, (rows, columns)).astype("f4"), rng.integers(-rows, rows, rows)
        assert_same(function(*inputs), gl.evaluate(graph, *inputs))


def counted(source, *inputs):
    """How often a call with its inputs on the GPU launches, uploads and downloads."""
    graph = gl.parse(source)
    with simulated_gpu.installed() as cupy:
        function, on_gpu = gl.compile(graph, "cuda"), [cupy.asarray(x) if np.ndim(x) else x for x in inputs]
        events.clear()
        result = function(*on_gpu)
        counts = events["launch"], events["upload"], events["download"]
        assert_same(result.get(), gl.evaluate(graph, *inputs), rtol=1e-5, atol=1e-6)
    return counts


X, IDS = np.random.default_rng(0).random((300, 8), "f4"), np.arange(300) % 7


@pytest.mark.parametrize(
    ("body", "launches", "downloads"),
    [
        ("return softmax(x[n:] * 2)", 1, 0),
        ("return x / sum(x)", 4, 0),
        ("return x[k]", 3, 1),  # the error flag
        ("return x[x[:, 0] > 0.5]", 6, 2),  # the size, and the error flag
        ("return segment_sum(x, k, 7)", 6, 2),
        ("s = 0; for i in range(N) { s = s * 0.5 + x[i, n]; x[i] += s }; return x", 3, 1),
        ("return sort(x) @ x.T", 0, 0),
    ],
)
def test_data_stays_on_the_gpu(body, launches, downloads):
    found = counted(main("x: f32[N, D], k: i64[N], n: i64", body), X, IDS, 2)
    assert found[0] <= launches and found[1:] == (0, downloads), found


def test_a_loop_with_large_trips_is_driven_by_the_host():
    source = main("x: f32[N, D]", "for i in range(1, N) { x[i] += x[i - 1] }; return x")
    assert counted(source, np.ones((9, 10), "f4"))[0] == 2
    assert counted(source, np.ones((9, 100_000), "f4"))[0] >= 9


def test_inputs_and_outputs():
    graph = gl.parse(main("x: f32[N, D], w: f32[D], k: i8[K]", "return x + w, x[k]"))
    with simulated_gpu.installed() as cupy:
        function = gl.compile(graph, "cuda", constants={"w": X[0]}, donate=["x"])
        assert_same(function(X, [1]), (X + X[0], X[1:2]))
        tensor = types.SimpleNamespace(array=cupy.asarray(X.astype("f8")), __dlpack_device__=lambda: (2, 0))
        ids = cupy.asarray(IDS)
        events.clear()
        outputs = function(tensor, ids)
        assert events["upload"] == 0
        assert_same(tuple(output.get() for output in outputs), (X + X[0], X[IDS]))
        with pytest.raises(gl.RunError, match="2:17: 100 is out of range"):
            function(X[:5], [0, 100])
        with pytest.raises(gl.InputError, match="294 does not fit"):
            function(X, cupy.asarray(IDS + 294))
        with pytest.raises(gl.RunError, match="not enough memory"):
            gl.compile(gl.parse(main("n: i64", "return zeros(n)")), "cuda")(2**40)


@pytest.mark.parametrize(
    "body",
    ["return x * w", "return w", "return searchsorted(x, w)", "for i in range(N) { x[i] += w * x[0] }; return x"],
)
def test_a_scalar_from_a_file(body, cupy, tmp_path):
    save_file({"w": np.array(3, "f4")}, tmp_path / "w.safetensors")
    graph = gl.parse(main("x: f32[N]", f'w = load("w.safetensors", "w"); {body}'), folder=tmp_path)
    x = np.arange(6, dtype="f4")
    assert_same(gl.compile(graph, "cuda")(cupy.asarray(x)).get(), gl.evaluate(graph, x))


def test_a_donated_input_that_overlaps_another_is_copied(cupy):
    function = gl.compile(gl.parse(main("x: i64[N], y: i64[N]", "return x + y")), "cuda", donate=["x"])
    whole = cupy.asarray(IDS)
    assert_same(function(whole[1:], whole[:-1]).get(), IDS[1:] + IDS[:-1])
    assert_same(whole.get(), IDS)
    assert function(whole[:150], whole[150:]).data.ptr == whole.data.ptr


def test_parameters_past_the_limit_go_through_memory(cupy, monkeypatch, tmp_path):
    monkeypatch.setenv("GRAPHLANG_CACHE", str(tmp_path))
    for module in (device, placement):
        monkeypatch.setattr(module, "PARAMETERS", 3)
    graph = gl.parse(main("x: f32[N, D], k: i64[K], s: c128", "return x[k] * s"))
    assert_same(gl.compile(graph, "cuda")(X, IDS, 2j), gl.evaluate(graph, X, IDS, 2j))


def test_constants_are_ready_for_a_call_on_any_stream():
    events.clear()
    simulated_gpu.compile(gl.parse(main("x: f32[D], w: f32[D]", "return x + w")), constants={"w": X[0]})
    assert [event for event in events if event in ("upload", "wait")] == ["upload", "wait"]


def test_a_growing_buffer_is_seldom_allocated_anew():
    counted(main("x: f32[N], n: i64", "for i in range(n) { x = concat([x, x[:1]]) }; return x"), X[0], 300)
    assert events["allocation"] < 30


def test_faults_of_the_gpu_are_graph_errors():
    graph = gl.parse(main("x: f32[N]", "return sort(x) + 1"))
    with simulated_gpu.installed() as cupy:
        cupy.sort = mock.Mock(side_effect=MemoryError)
        with pytest.raises(gl.RunError, match="not enough GPU memory"):
            gl.compile(graph, "cuda")(X[0])
        cupy.RawModule = lambda path: types.SimpleNamespace(get_function=mock.Mock(side_effect=RuntimeError))
        with pytest.raises(gl.GraphError, match="cannot load the kernels"):
            gl.compile(graph, "cuda")


@pytest.mark.skipif(bool(importlib.util.find_spec("cupy")), reason="CuPy is installed")
def test_without_cupy_there_is_one_clear_error():
    with pytest.raises(gl.GraphError, match=r"needs CuPy; install graphlang with the extra \[cuda\]"):
        gl.compile(gl.load(SAMPLES[0]), device="cuda")
    result = CliRunner().invoke(cli, ["run", str(SAMPLES[0]), "--random", "--device", "cuda"])
    assert result.exit_code == 1 and "needs CuPy" in result.stderr
