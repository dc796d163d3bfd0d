"""Past a limit comes a refusal, and below it the job is done. docs/limits.md lists them."""

import os

import numpy as np
import pytest

import graphlang as gl
from engines import Engines, assert_same, main
from graphlang import api, files
from graphlang.ir import builder
from graphlang_runtime.cpu import entry, host
from processes import script

X = np.arange(3, dtype="f4")
DOUBLING = "graph h0(x) { return x }\n" + "".join(f"graph h{k + 1}(x) {{ return h{k}(h{k}(x)) }}\n" for k in range(60))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return " + "[" * 100_000 + "1" + "]" * 100_000, "nested too deeply"),
        ("return " + "(" * 100_000, "nested too deeply"),
        ("if N {" * 100_000, "nested too deeply"),
        ("return " + "-" * 3000 + "x", "nested too deeply"),
        ("return 9**9**9**9", "out of range"),
        ("return 1 << (1 << 40)", "out of range"),
        ("return " + "9" * 100_000, "not a valid number"),
        ("a = N + 1\n" + "a = a * a\n" * 60 + "return a", "too large|terms"),
        ("a = []\n" + "a = [a, a]\n" * 60 + "return a", "at most 65536 items"),
        ("a = [0, 0]\n" + "a[0] = a; a[1] = a\n" * 60 + "return a", "at most 65536 items"),
        ("return [[[0] * 60000] * 60000] * 60000", "at most 65536 items"),
        ("return x[" + "None, " * 32 + "]", "at most 32 axes"),
        ("return h60(x) }\n" + DOUBLING + "graph end() { return 0", "too large with its calls"),
    ],
    ids=lambda text: text[:24],
)
def test_refusals(body, message):
    with pytest.raises(gl.CompileError, match=message) as caught:
        gl.parse(main("x: f32[N]", body))
    assert len(caught.value.render()) < 1000


def test_a_product_of_many_sums_is_refused():
    with pytest.raises(gl.CompileError, match="terms"):
        gl.compile(gl.parse(main(f"x: f32[{', '.join(f'D{k}' for k in range(24))}]", "return pad(x, 1).size")))


def test_what_is_built_again_counts_against_the_limit(monkeypatch, tmp_path):
    monkeypatch.setattr(builder, "MAX_STEPS", 0)
    assert gl.parse(main("x: f32[N]", "x = softmax(x + 1)\n" * 50 + "return x"))
    with pytest.raises(gl.CompileError, match="too large with its calls"):
        gl.parse(main("x: f32[N]", "return " + "(N > 1 and " * 40 + "x[0] > 1" + ")" * 40))
    type_, bodies = "tensor<f32>", {"f40": "%z = stablehlo.negate %x : tensor<f32>"}
    for k, name in enumerate(["main", *(f"f{k}" for k in range(1, 40))]):
        bodies[name] = "\n".join(f"%{b} = call @f{k + 1}(%{a}) : ({type_}) -> {type_}" for a, b in ("xy", "yz"))
    texts = (f"func.func @{f}(%x: {type_}) -> {type_} {{\n{b}\nreturn %z : {type_}\n}}\n" for f, b in bodies.items())
    (tmp_path / "m.mlir").write_text("".join(texts))
    with pytest.raises(gl.CompileError, match="too large with its calls"):
        gl.load(tmp_path / "m.mlir")


@pytest.mark.parametrize("suffix", [".graph", ".mlir", ".onnx"])
def test_files_that_are_too_large_or_endless(suffix, tmp_path):
    (large := tmp_path / f"large{suffix}").touch()
    os.truncate(large, (files.MAX_SOURCE_BYTES if suffix == ".graph" else files.MAX_MODEL_BYTES) + 1)
    (endless := tmp_path / f"endless{suffix}").symlink_to("/dev/zero")
    for path in (large, endless):
        with pytest.raises(gl.CompileError, match="larger than"):
            gl.load(path)


def test_sizes_above_the_limit():
    engines = Engines(main("x: u8[M, N]", "return N * 64"))
    engines.check(np.zeros((0, 2**56), "u1"), want=2**62)
    for x in (np.zeros((0, 2**56 + 1), "u1"), np.broadcast_to(np.uint8(1), (1, 2**60))):
        engines.check_error(x, match=r"input 'x'.*above 2\*\*56")


def test_running_out_of_memory_is_a_graph_error():
    assert (
        script("""
    def refusal(work):
        try:
            work()
        except gl.GraphError as error:
            return "not enough memory" in str(error)

    shapes = gl.parse("graph main(n: i64) { return zeros([n, n, n]) }")
    converts = gl.parse("graph main(x: f64[N]) { return x[0] }")
    calls = [gl.compile(shapes), lambda n: gl.evaluate(shapes, n)]
    x, function = np.broadcast_to(np.float32(1), 2**32), gl.compile(converts)
    resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
    print(*(refusal(lambda: call(n)) for call in calls for n in (2**11, 2**22, 2**40)))
    print(refusal(lambda: function(x)), refusal(lambda: gl.evaluate(converts, x)))
    print(refusal(lambda: gl.compile(converts, constants={"x": x})))
    """).split()
        == ["True"] * 9
    )


def test_a_chain_of_3000_ops():
    graph = gl.parse(main("x: i32[N], y: i32[N]", "".join(f"x = x * y + {k}\n" for k in range(1, 1501)) + "return x"))
    x, y = np.arange(5, dtype="i4"), np.arange(1, 10, 2, dtype="i4")
    assert_same(gl.compile(graph)(x, y), gl.evaluate(graph, x, y))


def test_long_host_code_is_cut_into_parts(monkeypatch):
    monkeypatch.setattr(entry, "PART_STATEMENTS", 2)
    steps = "x = x - sum(x); c = c + f16(x[k]); x = concat([x, x[:1]])\n" * 3
    body = f"c = c64(1j)\n{steps}for i in range(k) {{ {steps} }}\nreturn x, c"
    graph = gl.parse(main("x: f32[N], k: i64", body))
    assert len(host.Lowering(api.lower(graph).program).parts) > 5
    function = gl.compile(graph)
    assert_same(function(X / 64, 1), gl.evaluate(graph, X / 64, 1))
    with pytest.raises(gl.RunError, match="out of range"):
        function(X, 3)


@pytest.mark.parametrize("axis", [None, 1])
def test_remainders_of_the_largest_integers(axis):
    engines, x = Engines(main("x: i64[M, N], k: i64", f"return roll(x, k, {axis})")), np.arange(60).reshape(3, 20)
    for k in (-(2**63), 5 - 2**63, 2**63 - 5, 2**63 - 1):
        engines.check(x, k, want=np.roll(x, k % 60, axis))
