"""`graphlang profile`: what it counts, and what it says of the source. No test depends on a time."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import graphlang as gl
from graphlang import api, profiling
from graphlang.cli import main
from graphlang.compiled import Artifact, Compiled
from graphlang.examples import random_inputs
from graphlang_runtime.cpu import clocks, device

SAMPLES = Path(__file__).parent.parent / "samples"
LOOKUP = """graph main(table: f32[V, D], ids: i64[K]) {
  rows = table[ids]
  centred = rows - mean(rows, axis=1, keepdims=True)
  return centred
}
"""


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(profiling, "SECONDS", 0)
    monkeypatch.setattr(profiling, "WARM_UP_SECONDS", 0)


@pytest.fixture
def command(tmp_path):
    def invoke(source, *args, status=0):
        (path := tmp_path / "model.graph").write_text(source)
        result = CliRunner().invoke(main, ["profile", str(path), *args], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


def parts(source, **inputs):
    return profiling.profile(gl.parse(source), inputs).parts


def test_json_has_the_bytes_and_lines_of_each_kernel(command):
    found = json.loads(command(LOOKUP, "--json", "--random", "--dim=V=1000", "--dim=D=64", "--dim=K=10").stdout)
    kernels = {kernel["name"]: kernel for kernel in found["kernels"]}
    assert (kernels["check"]["bytes_read"], kernels["check"]["bytes_written"]) == (80, 0)
    kernel = kernels["kernel 1"]  # it reads ten rows, once, and not the whole table
    assert (kernel["calls"], kernel["bytes_read"], kernel["bytes_written"]) == (1, 2560 + 80, 2560)
    assert [(line["line"], line["text"][:7]) for line in kernel["lines"]] == [(2, "rows = "), (3, "centred")]
    times = [kernel["seconds"] for kernel in found["kernels"]]
    assert times == sorted(times, reverse=True) and found["runs"] >= profiling.LEAST_RUNS
    assert sum(kernel["share"] for kernel in found["kernels"]) <= 1


def test_text(command):
    text = command(LOOKUP, "-i", "table=[[1, 2], [3, 4]]", "-i", "ids=[1]").stdout
    assert all(part in text for part in ("GB/s", "kernel 1", "2 | rows = table[ids]", "host code", "total"))


def test_faults_are_reported_as_by_run(command):
    assert "model.graph:2" in command(LOOKUP, "-i", "table=[[1, 2]]", "-i", "ids=[5]", status=1).stderr
    assert "ids" in command(LOOKUP, "-i", "table=[[1, 2]]", status=1).stderr
    command(LOOKUP, "--dim", "V=3", status=2)


def test_a_graph_with_no_kernels(command):
    assert json.loads(command("graph main(x: f32) { return x + 1 }", "-i", "x=1", "--json").stdout)["kernels"] == []


def test_a_kernel_in_a_loop_adds_up():
    source = "graph main(x: f64[N], n: i64) { for i in range(n) { x = roll(x, 1) + 1 }; return x }"
    (kernel,) = [part for part in parts(source, x=np.ones(100), n=7) if part.calls > 1 and part.bytes_read]
    assert (kernel.calls, kernel.bytes_read, kernel.bytes_written) == (7, 5600, 5600)


def test_a_loop_over_single_elements_is_one_part():
    source = "graph main(x: f32[N]) {\n for i in range(1, N) {\n x[i] = x[i - 1] / 2\n }\n return x }"
    (loop,) = [part for part in parts(source, x=np.ones(101, "f4")) if part.name == "loop"]
    assert (loop.calls, loop.bytes_read, loop.bytes_written) == (1, 400, 400)
    assert 3 in [line.line for line in loop.lines]


def test_a_branch_that_is_not_taken_is_left_out():
    source = "graph main(x: f32[N], c: bool) {\n if c {\n y = sum(x)\n } else {\n y = max(x * x)\n }\n return y }"
    for cond, line in ((True, 3), (False, 5)):
        (part,) = parts(source, x=np.ones(50, "f4"), c=cond)
        assert part.bytes_read == 200 and [found.line for found in part.lines] == [line]


def test_a_library_call_is_named():
    (part,) = [part for part in parts("graph main(x: f32[N]) { return argsort(x) }", x=np.ones(50)) if "(" in part.name]
    assert part.name.endswith("(argsort)") and (part.bytes_read, part.bytes_written) == (200, 400)


@pytest.mark.parametrize("name", ["embed", "message_passing", "moe", "nms", "sliding_attention", "viterbi"])
def test_clocks_change_no_result(name):
    graph = gl.load(SAMPLES / f"{name}.graph")
    inputs, fused = random_inputs(graph, {}, {}, 0), api.lower(graph)
    code = device.build(clocks.with_clocks(fused.program)[0])
    clocked = Compiled(Artifact("cpu", code, api.input_specs(graph), [], fused.failures, fused.constants, []))
    *results, figures = clocked(**inputs)
    expected = gl.compile(graph)(**inputs)
    np.testing.assert_equal(results, list(expected) if isinstance(expected, tuple) else [expected])
    assert figures.min() >= 0
