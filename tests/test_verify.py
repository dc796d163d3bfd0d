"""`verify` passes the built-in rules, and catches unsound ones."""

import re

import pytest
from click.testing import CliRunner

from engines import main
from graphlang.cli import main as cli
from graphlang.frontend import Module
from graphlang.rewriting import passes
from graphlang.rewriting.driver import Trace
from graphlang.rewriting.passes import run_passes
from graphlang.rewriting.written import built_in, built_in_sources, read_rules
from graphlang.verify import steps
from graphlang.verify.instances import DTYPE_ORDER, Instances
from graphlang.verify.rules import verify
from graphlang_grammar import Source

BUILT_IN = pytest.mark.parametrize("pattern", read_rules(map(Module, built_in_sources())), ids=lambda p: p.name)


def verdict(rule, **options):
    (pattern,) = read_rules([Module(Source("test.rules", f"rule r{rule}"))])
    return verify(pattern, **options)


def work(graph):
    costs = [getattr(node.op, "cost", 0) for node in graph.body.walk() if node.op.name != "scalar"]
    return len(costs), sum(costs)


@BUILT_IN
def test_a_built_in_rule_is_sound(pattern):
    result = verify(pattern, count=80)
    assert result.instances >= 20 and not result.problem


@BUILT_IN
def test_a_built_in_rule_fires_and_simplifies(pattern, monkeypatch):
    """Some graph has fewer nodes for it, or cheaper ones."""
    source = Instances(pattern, finite=False)
    for dtype in DTYPE_ORDER * 20:
        if instance := source.attempt(dtype, largest=4):
            rewritten = run_passes(instance.left, trace=(trace := Trace()))
            if any(step.rule.name == pattern.name for step in trace.steps):
                with monkeypatch.context() as patch:
                    patch.setattr(passes, "built_in", lambda: [r for r in built_in() if r.name != pattern.name])
                    without = run_passes(instance.left)
                if work(rewritten) < work(without):
                    return
    pytest.fail("it never made a graph smaller")


@pytest.mark.parametrize(
    "rule",
    [
        "(x) { x - x => 0 }",
        "(x: float[...]) { x - x => zeros_like(x) }",
        "(x) { x + 0.0 => x }",
        "(x) { x * 0 => 0 }",
        "(x, y, z) { (x + y) + z => x + (y + z) }",
        "(x, y) { x < y => ~(x >= y) }",
        "(x: int[...]) { x + 1 > x => True }",
        "(x: i64[...]) { abs(x) >= 0 => True }",
        "(x: i16[N]) { x * 2 // 2 => x }",
        "(x: i32[N], y: i32[N]) { -x < -y => y < x }",
        "(x: i32[N]) { i32(f32(x)) => x }",
        "(x: u64[N]) { u64(f64(x)) => x }",
        "(x: int[...], k: int) where k == 2 { x // k => astype(x / k, x.dtype) }",
        "(x: f32[N]) where N > 16 { sum(x) => sum(x[:16]) }",
        "(x: bool[N]) { any(x) | ~all(x) => True }",
        "(x: int[N]) { sum(x) => cumsum(x)[-1] }",
        "(x, a, b) { x[a:][:b] => x[:b] }",
        "(x, i, j) { x[i][j] => x[j][i] }",
        "(x, a, m, b, n) { dynamic_slice(dynamic_slice(x, [a], [m]), [b], [n]) => dynamic_slice(x, [a + b], [n]) }",
        """(x: any[N], a, m, b, n) {
          dynamic_slice(dynamic_slice(x, [a], [m]), [b], [n]) => dynamic_slice(x, [min(max(a, 0), N - m) + b], [n])
        }""",
        """(x: any[N], a, m, b, n) {
          dynamic_slice(dynamic_slice(x, [a], [m]), [b], [n]) => dynamic_slice(x, [a + min(max(b, 0), m - n)], [n])
        }""",
        "(x, a, b, c, d) { band_part(band_part(x, a, b), c, d) => band_part(x, min(a, c), min(b, d)) }",
        "(x, p, q) { transpose(transpose(x, p), q) => transpose(x, take(q, p)) }",
    ],
)
def test_an_unsound_rule_has_a_counterexample(rule):
    result = verdict(rule)
    assert result.instances and " gives " in result.problem[-2]


@pytest.mark.parametrize(
    "rule",
    [
        "(x: float[...]) { x * 2 => x * 2.001 }",
        "(x: f32[N]) { floor(x + 0.5) => round(x) }",
        "(x: float[...], y: float[...]) { exp(x) + exp(y) => exp(x + y) }",
        "(a: f32[N, N], b: f32[N, N]) { a @ b => b @ a }",
    ],
)
def test_finite_still_catches_wrong_values(rule):
    assert " gives " in verdict(rule, finite=True).problem[-1]


@pytest.mark.parametrize(
    "rule",
    [
        "(x) { x - x => 0 }",
        "(x) { x + 0.0 => x }",
        "(x: f32[N], y: f32[N], z: f32[N]) { (x + y) + z => x + (y + z) }",
        "(x: float[...], y: float[...]) { exp(x) * exp(y) => exp(x + y) }",
        "(x: f32[N, D]) { log(softmax(x)) => log_softmax(x) }",
        "(a: f32[L, M], b: f32[M, N], v: f32[N]) { (a @ b) @ v => a @ (b @ v) }",
        "(x: f64[N, D], c: f64) { sum(x * c, -1) => sum(x, -1) * c }",
    ],
)
def test_finite_allows_rounding(rule):
    assert not verdict(rule, finite=True, count=120).problem


@pytest.mark.parametrize(
    "rule",
    [
        "(x: any[N], k) where k >= N { x[:k] => x }",
        "(x, a, b) where a >= 0 and b >= 0 { x[:a][:b] => x[:min(a, b)] }",
        "(x: any[N]) where N % 64 == 0 and N > 0 { x[::-1][::-1] => x }",
        "(x, ids) { exp(x)[ids] => exp(x[ids]) }",
        "(x) { relu(relu(x)) => relu(x) }",
        "(x) { concat(split(x, 2)) => x }",
        "(x: float[...], y: float[...]) { maximum(x, y) => maximum(y, x) }",
        "(a: int[L, M], b: int[M, N]) { (a @ b).T => b.T @ a.T }",
    ],
)
def test_a_sound_rule_passes(rule):
    assert not verdict(rule, count=60).problem


@pytest.mark.parametrize(
    ("rule", "reason"),
    [("(x: any[N]) where N < 0 { -x => x }", "its guard `N < 0`"), ("(x: f32[N]) { -x => f64(x) }", "f64")],
)
def test_a_rule_with_no_instance_fails(rule, reason):
    result = verdict(rule, count=10)
    assert not result.instances and reason in result.problem[0]


def test_a_counterexample_has_plain_values():
    assert re.fullmatch(r"x = f32\[2\] \[[012].0, [012].0\]", verdict("(x: f32[2]) { flip(x) => x }").problem[0])


def test_the_command_says_where_a_rule_would_change_the_type(tmp_path):
    (path := tmp_path / "mine.rules").write_text("rule all_axes(x: f32[...]) { sum(x, 0) => sum(x) }")
    result = CliRunner().invoke(cli, ["verify", str(path)])
    assert result.exit_code == 0 and re.search(r"not fire on \d+ more; on one, its replacement is f32,", result.stdout)


def test_the_command_prints_a_small_counterexample(tmp_path):
    (path := tmp_path / "mine.rules").write_text("rule plus(x) { x + 0.0 => x }\nrule fine(x: i8[N]) { ~~x => x }\n")
    result = CliRunner().invoke(cli, ["verify", str(path)])
    assert result.exit_code == 1 and "1 of 2 rules failed: plus" in result.stderr
    lines = result.stdout.splitlines()
    assert re.fullmatch(r"  x = (b?f\d+) -0.0\|  `x \+ 0.0` gives \1 0.0\|  `x` gives \1 -0.0", "|".join(lines[1:4]))
    assert lines[4].startswith("ok     fine")


@pytest.mark.parametrize("lines", [1, 29])
def test_rewrite_names_the_first_step_that_changes_the_result(tmp_path, monkeypatch, lines):
    monkeypatch.setattr(steps, "MAX_CHECKS", 5)
    body = "x = x * 1\n" * lines + "x = tanh(x)\n" + "x = x * 1\n" * 3 + "return x[ids]"
    (graph := tmp_path / "g.graph").write_text(main("x: f32[N], ids: i64[K]", body))
    (rules := tmp_path / "r.rules").write_text("rule one(a) { a * 1 => a }\nrule wrong(a) { tanh(a) => a }")
    result = CliRunner().invoke(cli, ["rewrite", str(graph), "--rules", str(rules), "--verify"])
    assert result.exit_code == 1 and f"step {lines + 1} changes the result: rule wrong" in result.stderr


def test_rewrite_says_why_a_rule_never_fired(tmp_path):
    rules = "rule far(a) { sin(a) => a }\nrule near(a: any[M], j) where j >= M { a[:j] => a }\n"
    (graph := tmp_path / "g.graph").write_text(main("x: f32[N], k: i64", "return x[:k]") + rules)
    result = CliRunner().invoke(cli, ["rewrite", str(graph), "--verify"])
    assert result.exit_code == 0 and "steps changes the result" in result.stderr
    assert "rule far never fired: no match" in result.stderr
    assert "rule near never fired: its guard `j >= M` was not proved" in result.stderr
