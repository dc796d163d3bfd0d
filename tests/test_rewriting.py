"""What the passes print, and that it parses again."""

from pathlib import Path

import pytest

import graphlang as gl
from engines import main
from graphlang.ops.elementwise import add
from graphlang.rewriting.driver import Rewriter, Trace, rule
from graphlang.rewriting.passes import PASSES, run_passes

FOLDER = Path(__file__).parent
EXAMPLES = sorted((FOLDER / "rewrites").glob("*.graph"))
SAMPLES = [path for path in sorted((FOLDER.parent / "samples").glob("*.graph")) if "load(" not in path.read_text()]


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(path):
    """Each file has a graph `before`, and `after` as rewriting must print it."""
    printed = str(gl.rewrite(gl.load(path, entry="before"))).replace("graph before", "graph after")
    assert path.read_text().endswith("\n\n" + printed)


@pytest.mark.parametrize("path", EXAMPLES + SAMPLES, ids=lambda path: path.stem)
def test_printing_is_stable_after_every_pass(path):
    graph = gl.load(path, entry="before" if path in EXAMPLES else None)
    for text in [str(graph), *(str(gl.rewrite(graph, until=name)) for name in PASSES)]:
        assert str(gl.parse(text)) == text


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_only_primitives_are_left(path):
    ops = {node.op for node in gl.rewrite(gl.load(path)).body.walk()}
    assert not {op.name for op in ops} & {"gather", "scatter", "strided_slice", "band_part"}
    assert not any(op.is_composite for op in ops)


def test_the_trace_records_each_step():
    trace = Trace()
    run_passes(gl.parse(main("x: f32[N, D], ids: u8[K]", "return x[ids][:, 1:]")), trace=trace)
    lowered = {step.rule.name: step for step in trace.steps if step.pass_name == "lower"}
    assert list(lowered) == ["gather_to_loop", "slice_to_dynamic_ops"]
    assert lowered["gather_to_loop"].removed.op.name == "gather"
    assert "for" in [node.op.name for node in lowered["gather_to_loop"].added]


def test_a_cycle_of_rules_ends_with_their_names():
    @rule(add)
    def commute(b, node):
        return b.add(add, node.type, x=node.operands["y"], y=node.operands["x"])

    with pytest.raises(gl.GraphError, match="never finish: commute"):
        Rewriter("test", [commute], None, {}).graph(gl.parse(main("x: f32, y: f32", "return x + y")))


def test_a_long_chain_needs_no_recursion():
    graph = gl.parse(main("x: i32[N]", "x = x * 3 + 1\n" * 600 + "return " + " + ".join(["x"] * 1200)))
    want = 2
    for _ in range(600):
        want = want * 3 + 1
    want = (want * 1200 + 2**31) % 2**32 - 2**31
    assert gl.compile(graph)([2]).tolist() == gl.evaluate(gl.parse(str(gl.rewrite(graph))), [2]).tolist() == [want]
