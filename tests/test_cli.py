"""The command line."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner

import graphlang as gl
from graphlang.cli import main
from graphlang_runtime.dtypes import BF16

SOURCE = """graph main(x: f32[N], ids: i64[K]) {
  picked = x[ids]
  return picked, x[2] * ids
}
graph other(x: f32[N]) { return -x }
"""
INPUTS = ["-i", "x=[10, 20, 30]", "-i", "ids=[2, 0]"]
ARRAYS = {"x": np.array([10, 20, 30], "f4"), "ids": np.array([2, 0])}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my model.graph").write_text(SOURCE)


def graphlang(command, *args, status=0):
    result = CliRunner().invoke(main, [command, "my model.graph", *args], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def picked(*args):
    return json.loads(graphlang("run", "--json", *args).stdout)["outputs"][0]


@pytest.mark.parametrize("engine", ["compiled", "reference"])
def test_run_prints_text_or_json(engine):
    assert (
        graphlang("run", *INPUTS, "--engine", engine).stdout
        == "picked: f32[2]\n[30., 10.]\noutput1: f64[2]\n[60.,  0.]\n"
    )
    assert picked(*INPUTS, "--engine", engine) == {"name": "picked", "dtype": "f32", "shape": [2], "values": [30, 10]}


def test_inputs_from_files():
    np.save("x.npy", ARRAYS["x"])
    np.savez("all.npz", **ARRAYS)
    safetensors.numpy.save_file(ARRAYS, "all.safetensors")
    Path("ids.json").write_text("[2.0, 0]", encoding="utf-8-sig")
    Path("all.json").write_text('{"x": [10, NaN, 30], "ids": [2, 0]}')
    for args in (
        ["-i", "x=x.npy", "-i", "ids=ids.json"],
        *(["--inputs", f"all.{end}"] for end in ("npz", "safetensors", "json")),
    ):
        assert picked(*args)["values"] == [30, 10]


def test_bf16_is_read_in_a_new_process_without_asserts():
    safetensors.numpy.save_file({"x": np.array([1.5], BF16.numpy)}, "x.safetensors")
    script = "from graphlang.cli.arrays import Path, read_bundle; print(read_bundle(Path('x.safetensors'))['x'])"
    assert subprocess.check_output([sys.executable, "-O", "-c", script], text=True) == "[1.5]\n"


def test_outputs_to_files():
    for name, read in (("out.npz", np.load), ("out.safetensors", safetensors.numpy.load_file)):
        assert graphlang("run", *INPUTS, "-o", name).stdout == ""
        assert read(name)["picked"].tolist() == [30, 10]
    graphlang("run", "--entry", "other", "-i", "x=[1, -inf]", "-o", "out.npy")
    assert "use .npz" in graphlang("run", *INPUTS, "-o", "out.npy", status=1).stderr
    assert np.load("out.npy").tolist() == [-1, np.inf]
    assert not list(Path().glob(".*"))


def test_random_inputs_are_seeded_and_valid():
    first = picked("--random", "--dim", "K=50", "--seed", "3")
    assert first["shape"] == [50]
    assert first == picked("--random", "--dim", "K=50", "--seed", "3") != picked("--random", "--dim", "K=50")


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (
            ["-i", "x=[1, 2, 3]", "-i", "ids=[3]"],
            1,
            " --> my model.graph:2:12\n  |\n2 |   picked = x[ids]\n  |            ^^^^^^",
        ),
        (["-i", "x=[1]"], 1, "input 'ids' (i64[K]) is missing"),
        (["-i", "x=[1,"], 1, "cannot read input 'x'"),
        (["-i", "x=none.npy"], 1, "cannot read input 'x' from none.npy"),
        (["-i", "x=all.npz"], 1, "goes to --inputs"),
        (["--entry", "othr"], 1, "did you mean 'other'"),
        (["--random", "--dim", "Q=1"], 1, "there is no dim 'Q'"),
        (["-i", "x"], 2, "NAME=VALUE"),
        (["--dim", "N=1"], 2, "--random"),
        (["-o", "out.txt"], 2, ".npz"),
    ],
)
def test_faults(args, status, message):
    result = graphlang("run", *args, status=status)
    assert message in result.stderr and result.stdout == ""


def test_split_without_dask_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask", None)
    assert "pip install 'graphlang[dask]'" in graphlang("run", *INPUTS, "--split", "K", status=1).stderr


def test_verify_takes_models_and_rules_as_other_commands_do():
    Path("model.onnx").write_bytes(b"\xff")
    Path("mine.rules").write_text("rule twice(x: f32[N]) { -(-x) => x }")
    assert "there is no rule in model.onnx" in CliRunner().invoke(main, ["verify", "model.onnx"]).stderr
    assert graphlang("verify", "--rules", "mine.rules").stdout.startswith("ok     twice")


@pytest.mark.parametrize("function", [gl.compile, gl.rewrite, gl.evaluate])
def test_a_path_as_on_the_command_line_is_not_a_graph(function):
    with pytest.raises(TypeError, match="pass a path to load"):
        function("my model.graph")


def test_check():
    result = graphlang("check")
    assert result.stdout.startswith("graph main(x: f32[N], ids: i64[K]) -> (f32[K], f64[K])\n")
    assert all(
        part in result.stdout for part in ("requires N >= 3", "my model.graph:3:18", "broken by: N = ", "where N >= 3")
    )
    assert "warning: this widens f32 to f64" in result.stderr
    graphlang("check", "--strict", status=1)
    graphlang("check", "--strict", "--entry", "other")


def test_rewrite():
    assert gl.evaluate(gl.parse(graphlang("rewrite").stdout), **ARRAYS)[0].tolist() == [30, 10]
    assert "gather(" in graphlang("rewrite", "--until", "expand").stdout
    trace = graphlang("rewrite", "--trace").stdout
    assert "gather_to_loop" in trace and "- picked: f32[K] = gather(x" in trace and "+ for i in range(K) {" in trace


@pytest.mark.parametrize(
    ("form", "sign"), [("kernels", "parallel for"), ("llvm", "define i64 @kernel_0"), ("asm", "kernel_0:")]
)
def test_emit(form, sign):
    assert sign in graphlang("emit", "--as", form).stdout


def test_a_cached_run_loads_neither_parser_nor_compiler():
    command = [sys.executable, "-X", "importtime", "-m", "graphlang", "run", "my model.graph", *INPUTS]
    first, second = (subprocess.run(command, capture_output=True, text=True, check=True) for _ in range(2))
    assert first.stdout == second.stdout and "lark" in first.stderr
    assert not any(
        module in second.stderr for module in ("lark", "sympy", "z3", "graphlang.ops", "graphlang_runtime.expr")
    )
