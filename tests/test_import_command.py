"""`graphlang import`, and the names of an imported model on the command line."""

import json

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper

import graphlang as gl
from engines import assert_same
from graphlang.cli import main

WEIGHTS = np.arange(100, dtype=np.float32)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def graphlang(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def save(nodes, inputs, outputs, weights):
    graph = helper.make_graph(
        [helper.make_node(*node) for node in nodes],
        "model",
        [helper.make_tensor_value_info(*value) for value in inputs],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    with open("m.onnx", "wb") as file:
        file.write(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString())


def save_lookup(weights=WEIGHTS):
    save([("Gather", ["w*", "ids"], ["rows"])], [("ids", TensorProto.INT64, ["N"])], ["rows"], {"w*": weights})


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.bool_, np.uint64, np.complex128])
def test_source_and_weights_run_to_the_same_result(in_a_folder, dtype):
    save_lookup(WEIGHTS.astype(dtype))
    (in_a_folder / "out").mkdir()
    graphlang("import m.onnx -o out/lookup.graph")
    assert sorted(files(in_a_folder / "out")) == ["lookup.graph", "lookup.safetensors"]
    graph = gl.load("out/lookup.graph")
    assert (graph.signature, graph.output_names) == (gl.load("m.onnx").signature, ["rows"])
    assert_same(gl.evaluate(graph, ids=[0, -1]), WEIGHTS.astype(dtype)[[0, -1]])


def test_names_that_are_not_identifiers():
    floats = [(name, TensorProto.FLOAT, ["batch size"]) for name in ("input.1", "input_1", "if", "batch_size")]
    nodes = [("Sum", [name for name, *_ in floats], ["7"]), ("Range", ["x:0", "end", "x:0"], ["input/1"])]
    save(nodes, [*floats, ("x:0", TensorProto.INT64, [])], ["7", "input/1", "if", "end"], {"end": np.int64(5)})
    values = {"input.1": [1.0], "input_1": [2.0], "if": [4.0], "batch_size": [8.0], "x:0": 2}
    want = np.float32([15]), np.int64([2, 4]), np.float32([4]), np.int64(5)
    assert_same(gl.compile(gl.load("m.onnx"))(**values), want)

    printed = graphlang("run m.onnx --json " + " ".join(f"-i {name}={value}" for name, value in values.items()))
    assert [output["name"] for output in json.loads(printed)["outputs"]] == ["7", "input/1", "if", "end"]
    assert "input.1: f32[batch_size_2]" in graphlang("check m.onnx")
    assert_same(gl.evaluate(gl.parse(graphlang("rewrite m.onnx")), *values.values()), want)

    graphlang("import m.onnx -o m.graph")
    graph = gl.load("m.graph")
    assert [node.name for node in graph.inputs] == ["input_1_2", "input_1", "_if", "batch_size", "x_0"]
    assert graph.output_names == ["_7", "input_1_3", "_if", "end"]
    assert_same(gl.evaluate(graph, *values.values()), want)


def test_overwrites_only_with_force(in_a_folder):
    save_lookup()
    graphlang("import m.onnx -o m.graph")
    graphlang("import m.onnx -o m.graph")  # nothing would change
    save_lookup(WEIGHTS + 1)
    before = files(in_a_folder)
    assert "m.safetensors would change; --force" in graphlang("import m.onnx -o m.graph", status=1)
    assert files(in_a_folder) == before
    graphlang("import m.onnx -o m.graph --force")
    assert_same(gl.evaluate(gl.load("m.graph"), [0]), np.float32([1]))

    (in_a_folder / "mine.graph").write_text("# by hand")
    assert "mine.graph would change" in graphlang("import m.onnx -o mine.graph", status=1)
    assert not (in_a_folder / "mine.safetensors").exists()


def test_a_failure_writes_nothing(in_a_folder):
    save_lookup()
    (in_a_folder / "a.safetensors").mkdir()
    (in_a_folder / "cut.onnx").write_bytes((in_a_folder / "m.onnx").read_bytes()[:-30])
    before = files(in_a_folder)
    for line in ("m.onnx -o a.graph --force", "m.onnx -o no/b.graph", "cut.onnx -o c.graph", "none.onnx -o d.graph"):
        assert graphlang(f"import {line}", status=1).startswith("error: cannot ")
    for line in ("m.onnx", "m.onnx -o m.onnx", "m.txt -o m.graph"):
        graphlang(f"import {line}", status=2)
    assert files(in_a_folder) == before


def test_stablehlo(in_a_folder):
    (in_a_folder / "m.mlir").write_text(f"""
        func.func @main(%x: tensor<100xf32>) -> tensor<100xf32> {{
          %w = stablehlo.constant dense<{WEIGHTS.tolist()}> : tensor<100xf32>
          %y = stablehlo.add %x, %w : tensor<100xf32>
          return %y : tensor<100xf32>
        }}""")
    graphlang("import m.mlir -o out.graph")
    assert (in_a_folder / "out.safetensors").exists()
    assert_same(gl.evaluate(gl.load("out.graph"), WEIGHTS), 2 * WEIGHTS)
