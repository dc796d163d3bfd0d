"""The rule language: what patterns match, when rules fire, and what they must leave alone."""

import numpy as np
import pytest

import graphlang as gl
from engines import Engines, assert_same, main
from graphlang.rewriting import driver
from graphlang.rewriting.driver import Trace
from graphlang.rewriting.passes import run_passes

HEADER = "x: f32[N, D], y: f32[N, D], v: f32[D], h: f16[N], n: i8[N], ids: i64[K], k: i64"


def traced(source):
    run_passes(graph := gl.parse(source), trace=(trace := Trace()))
    return graph, trace


def fired(trace):
    return [step for step in trace.steps if step.rule.name == "r"]


@pytest.mark.parametrize(
    ("variables", "pattern", "written", "bindings"),
    [
        ("a, b", "exp(a) * exp(b)", "exp(x) * exp(y)", "a=x b=y"),
        ("a", "a * 2", "2 * x", "a=x"),
        ("a, b", "a < exp(b)", "exp(y) > x", "a=x b=y"),
        ("a: int[...]", "a * 0.5", "n * 0.5", "a=n"),
        ("a", "a + 1", "x + ones([N, D], f32)", "a=x"),
        ("a", "a ** 2", "x ** 2", "a=x"),
        ("a, p", "a ** p", "x ** 3", "a=x p=3"),
        ("a", "a.T", "transpose(x, [1, 0])", "a=x"),
        ("a", "f64(a)", "x.astype(f64)", "a=x"),
        ("a, t", "astype(a, t)", "f64(x)", "a=x t=f64"),
        ("a, b", "sum(a * b, axis=-1)", "(x * y).sum(1)", "a=x b=y"),
        ("a, i", "exp(sum(a, i))", "exp(sum(h, 0))", "i=0"),
        ("a", "softmax(a)", "softmax(x, axis=1)", "a=x"),
        ("a, i", "log(softmax(a, axis=i))", "log(softmax(x, 0))", "a=x i=0"),
        ("a, i", "expand_dims(a, i)", "expand_dims(x, 1)", "a=x i=1"),
        ("a, i, j", "swapaxes(a, i, j)", "swapaxes(x, 0, 1)", "a=x i=0 j=1"),
        ("a", "exp(zeros_like(a))", "exp(zeros_like(x)) + x", "a=x"),
        ("a, b, c", "(a @ b) @ c", "(x.T @ y) @ v", "b=y c=v"),
        ("a, b", "concat([a, b], 1)", "concat([x, y], axis=-1)", "a=x b=y"),
        ("a, b", "stack([a, b])", "stack([x, y])", "a=x b=y"),
        ("a, b", 'einsum("ij,kj->ik", a, b)', 'einsum("ij,kj->ik", x, y)', "a=x b=y"),
        ("a, m, d", "a.reshape(d, m)", "reshape(x, [D, N])", "m=N d=D"),
        ("a, j", "top_k(a, j)[1]", "top_k(x, 2)[1]", "a=x j=2"),
        ("a, j", "a[:j]", "x[:k]", "a=x j=k"),
        ("a, i, j", "a[i:j]", "x[:3]", "i=0 j=3"),
        ("a, i, j, s", "a[i:j:s]", "x[::-2]", "i=-1 s=-2"),
        ("a, j", "a[:j + 1]", "x[:N - 2]", "j=N-3"),
        ("a, j", "a[..., j:]", "x[:, 2:]", "j=2"),
        ("a, j", "a[:, j]", "x[..., 1]", "j=1"),
        ("a", "a[1:]", "strided_slice(x, [1], [0], [1], end_mask=1)", "a=x"),
        ("a", "a[::-1][::-1]", "x[::-1][::-1]", "a=x"),
        ("a, i", "a[i]", "x[ids]", "i=ids"),
        ("a, i", "a[:, i]", "take(x, ids, axis=1)", "i=ids"),
        ("a, i", "take(a, i, 0)", "x[ids]", "i=ids"),
        ("a, i, j", "a[i, j]", "x[ids, ids]", "i=ids j=ids"),
        ("a, m", "a[m]", "v[v > 0]", "a=v"),
        ("a: any[M, 2 * L]", "-a", "-concat([x, y], 1)", "M=N L=D"),
        ("a: float[..., L]", "-a", "-x", "L=D"),
        ("a", "twice(a)", "twice(x)", "a=x"),
        ("a", "twice(a)", "x + exp(x)", "a=x"),
        ("a", "-twice(twice(a))", "-twice(exp(x) + x)", "a=x"),
        ("a", "concat(split(a, 2))", "concat(split(x, 2))", "a=x"),
    ],
)
def test_what_matches(variables, pattern, written, bindings):
    """The guard that fails shows that it matched, and the rule that fires shows with what."""
    source = main(HEADER, f"return {written}") + "graph twice(z) { return exp(z) + z }\n"
    _, trace = traced(source + f"rule r({variables}) where False {{ {pattern} => {pattern} }}")
    assert "its guard `False` was not proved" in trace.unfired["r"][0]
    _, trace = traced(
        source + f"rule r({variables}) {{ p = {pattern}; p => broadcast_to(astype(7, p.dtype), p.shape) }}"
    )
    values = fired(trace)[0].bindings.items()
    found = {f"{name}={getattr(value, 'name', value)}".replace(" ", "") for name, value in values}
    assert set(bindings.split()) <= found


@pytest.mark.parametrize(
    ("variables", "pattern", "written"),
    [
        ("a", "a - a", "x - y"),
        ("a, b", "exp(a) - b", "x - exp(y)"),
        ("a", "a + 0.0", "x + -0.0"),
        ("a", "a * 2", "x * 2.001"),
        ("a", "sum(a)", "sum(x, 0)"),
        ("a, i", "sum(a, i)", "sum(x, 0, keepdims=True)"),
        ("a", "softmax(a)", "softmax(x, 0)"),
        ("a, j", "a[:j]", "x[1:k]"),
        ("a, j", "a[:j]", "x[:k, 1:]"),
        ("a, j", "a[:j]", "x[:k:2]"),
        ("a, i", "a[i]", 'take(x, ids, 0, "clip")'),
        ("a, i", "a[i]", "x[:, ids]"),
        ("a: int[...]", "-a", "-x"),
        ("a: f32[M]", "-a", "-x"),
        ("a: any[M, M]", "-a", "-x"),
        ("a: any[2 * M, L]", "-a", "-x"),
    ],
)
def test_what_does_not_match(variables, pattern, written):
    _, trace = traced(main(HEADER, f"return {written}") + f"rule r({variables}) where False {{ {pattern} => a }}")
    assert trace.unfired["r"][0].startswith("no match")


def test_assignments_come_before_a_pattern():
    rule = "rule r(a, i, b) {\n  z = a\n  z[i] = b\n  z[i]\n  =>\n  b\n}\n"
    graph, trace = traced(rule + main("x: f32[N, D], v: f32[D]", "x[0] = v; return x[0]"))
    assert fired(trace) and "dynamic_update_slice" not in str(gl.rewrite(graph))
    with pytest.raises(gl.GraphError, match="out of range"):
        gl.compile(graph)(np.ones((0, 2), "f4"), [1, 2])


@pytest.mark.parametrize(
    ("clause", "reason"),
    [
        (" where k >= N + 1", None),
        ("", "its guard `j >= M` was not proved: nothing shows that N <= k (with a = f32[N], M = N, j = k)"),
    ],
)
def test_a_guard_uses_the_prover(clause, reason):
    source = f"graph main(x: f32[N], k: i64){clause} {{ return x[:k] }}\n"
    _, trace = traced(source + "rule r(a: any[M], j) where j >= M { a[:j] => a }")
    assert trace.unfired.get("r", [None])[0] == reason


@pytest.mark.parametrize("op", ["sum", "softmax"])
@pytest.mark.parametrize("guard", ["i == -1", "i == a.ndim - 1"])
@pytest.mark.parametrize("axis", [1, -1])
def test_a_guard_may_count_an_axis_from_either_end(op, guard, axis):
    rule = f"rule r(a, i) where {guard} {{ {op}(-a, i) => {op}(a, i) }}\n"
    assert fired(traced(rule + main("x: f32[N, D]", f"return {op}(-x, {axis})"))[1])
    assert not fired(traced(rule + main("x: f32[N, D]", f"return {op}(-x, 0)"))[1])


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ("(a) { sin(a) => a }", "no match: its outermost op does not come up"),
        ("(a: int[...]) { exp(a) * 2 => a }", "no match: its outermost op is here, but with other operands"),
        ("(a: int[...]) { exp(a) * 3 => a }", "no match: 'a' would be f32[N], which is not int[...]"),
        ("(a, c: int) { a * c => a }", "no match: 'c' would be f32, which is not int"),
        ("(a) { exp(a) => exp(a) }", "its replacement is what is there already (with a = f32[N])"),
    ],
)
def test_the_reason_for_not_firing_is_true(rule, reason):
    assert traced(main("x: f32[N]", "return exp(x) * 3") + f"rule r{rule}")[1].unfired["r"][0] == reason


def test_a_guard_sees_constants_and_not_data():
    rule = "rule r(a, c) where c > 0 and c != inf { maximum(a * c, 0) => maximum(a, 0) * c }\n"
    assert fired(traced(rule + main("x: f32[N]", "return maximum(x * 0.5, 0)"))[1])
    assert not fired(traced(rule + main("x: f32[N]", "return maximum(x * -0.5, 0)"))[1])
    assert "depends on data" in traced(rule + main("x: f32, c: f32", "return maximum(x * c, 0)"))[1].unfired["r"][0]


@pytest.mark.parametrize("replacement", ["a[1:]", "f64(a)", "sum(a)", "a[0, 0]"])
def test_a_rule_never_changes_a_type(replacement):
    _, trace = traced(main("x: f32[N]", "return -x") + f"rule r(a) {{ -a => {replacement} }}")
    assert trace.unfired["r"][0].startswith("its replacement is")


def test_what_a_replacement_needs_is_checked():
    rule = "rule r(a) { sum(a) => sum(dynamic_slice(a, [0], [1000])[:1000], keepdims=True)[0] }\n"
    with pytest.raises(gl.GraphError, match="does not fit"):
        gl.compile(gl.parse(rule + main("x: f32[N]", "return sum(x)")))([1, 2])


@pytest.mark.parametrize(
    "body",
    [
        "return x[ids] * 0",
        "return abs(x[ids] + 1) * 0",
        "return arange(N)[ids]",
        "return zeros([N], i32)[ids]",
        "return x[arange(K) + 1]",
        "y = zeros([K], i32); for i in range(2) { y = x[ids] * 0 }; return y",
        "return segment_sum(ids, ids, N) * 0",
    ],
)
def test_the_checks_of_a_removed_op_stay(body):
    Engines(main("x: i32[N], ids: i64[K]", body)).check_error([1, 2], [0, 2], match="out of range")


def test_a_users_rule_comes_before_the_built_in_ones():
    _, trace = traced(main("n: i32[N]", "return -(n + 0)") + "rule r(a) { -(a + 0) => ~a + 1 }")
    assert [step.rule.name for step in trace.steps] == ["r"]


def test_a_rule_reaches_inside_library_ops_and_its_result_is_lowered():
    rules = (
        "rule r(a) { exp(a) => 2 ** (a * 1.4426950408889634) }\nrule s(a: float[...]) { maximum(a, 0) => relu(a) }\n"
    )
    graph, trace = traced(rules + main("x: f32[N]", "return softmax(maximum(x, 0))"))
    assert not trace.unfired and not {"exp", "relu"} & {node.op.name for node in gl.rewrite(graph).body.walk()}
    assert_same(gl.compile(graph)([1, -2]), gl.evaluate(graph, [1, -2]), rtol=1e-6)


def test_two_rules_that_undo_each_other_are_named():
    rules = "rule double(a) { a * 2 => a + a }\nrule undouble(a) { a + a => a * 2 }\n"
    with pytest.raises(gl.GraphError, match="never finish: double, undouble"):
        gl.rewrite(gl.parse(rules + main("x: f32[N]", "return x * 2")))


def test_a_rule_may_travel_the_length_of_the_graph():
    graph = gl.parse(main("x: f32[N]", "z = x\n" + "z = concat([z, x])\n" * 400 + "return z[:N]"))
    assert "concat" not in str(gl.rewrite(graph))


def test_a_rule_that_comes_back_inside_a_loop_is_named():
    rule = "rule r(a) { exp(a) => again(a) }\ngraph again(z) { for i in range(2) { z = exp(z) }; return z }\n"
    with pytest.raises(gl.GraphError, match="never finish: r"):
        gl.rewrite(gl.parse(rule + main("x: f32[N]", "return exp(x)")))


def test_a_rule_that_doubles_the_graph_is_named(monkeypatch):
    monkeypatch.setattr(driver, "MAX_STEPS", 50)
    source = main("x: f32, y: f32", "z = x\n" + "z = z * (x + y)\n" * 40 + "return z")
    with pytest.raises(gl.GraphError, match="more than 50 steps for one op: r"):
        gl.rewrite(gl.parse(source + "rule r(a, b, c) { a * (b + c) => a * b + a * c }"))


def test_changed_rules_are_not_served_from_the_cache(tmp_path):
    graph, path = gl.parse(main("x: f32[N]", "return -x")), tmp_path / "mine.rules"
    for factor in (2, 3):
        path.write_text(f"rule r(a) {{ -a => a * {factor} }}")
        assert gl.compile(graph, rules=[path])([1]) == factor
        assert gl.evaluate(gl.rewrite(graph, rules=[path]), [1]) == factor
    assert gl.compile(graph)([1]) == -1


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("rule r(a) { exq(a) => a }", "unknown op or graph 'exq'; did you mean 'exp'"),
        ("rule r(abc) { -abc => abd }", "unknown name 'abd'; did you mean 'abc'"),
        ("rule r(a, b) { -a => b }", "'b' is not in the pattern"),
        ("rule r(a) { a => -a }", "a pattern must be an op"),
        ("rule r(a) { sum(a, axes=0) => a }", "no argument 'axes'; did you mean 'axis'"),
        ("rule r(a: flot[N]) { -a => a }", "did you mean 'float'"),
        ("rule r(a) { return a }", "must end with"),
        ("rule r(a) { assert a; -a => a }", "only assignments"),
        ("rule r(a, a) { -a => a }", "is taken"),
        ("rule r(a) { -a => a }\nrule r(a) { ~a => a }", "already a rule named 'r'"),
        ("rule r(a) { " + "a = a + a; " * 40 + "-a => a }", "more than 10,000 terms"),
    ],
)
def test_a_faulty_rule_is_refused(rule, message):
    with pytest.raises(gl.CompileError, match=message):
        gl.parse(main("x: f32", "return x") + rule)


def test_rule_is_a_keyword_only_in_a_header():
    assert gl.evaluate(gl.parse("graph rule(rule: i64) { where = rule; return where }"), 3) == 3


@pytest.mark.parametrize(
    "lookup",
    [
        "x[arange(0, N, 2)]",
        "x[arange(N)[::-1]]",
        "x[N - 1 - arange(N)]",
        "x[2 * arange(N // 2) + 1]",
        "x[-1 - arange(N)]",
        "x[arange(K)]",
        "x[:, [0, 2]]",
        "x[[3, 2, 1]]",
        "x[i32([1, 2, 3])]",
        'take(x, arange(1, N), 0, "clip")',
        "gather(x, arange(0, N, 3), offset_dims=[1], collapsed_slice_dims=[0], start_index_map=[0], index_vector_dim=1, slice_sizes=[1, D])",  # noqa: E501
        "gather(x, arange(D)[:, None], offset_dims=[0], collapsed_slice_dims=[1], start_index_map=[1], index_vector_dim=1, slice_sizes=[N, 1])",  # noqa: E501
    ],
)
def test_a_gather_of_a_progression_needs_no_loop(lookup):
    engines = Engines(main("x: f32[N, D], y: f32[K]", f"return {lookup}"))
    assert " in range(" not in engines.text
    for n in (0, 1, 4, 7):
        inputs = np.arange(3 * n, dtype="f4").reshape(n, 3), np.ones(3, "f4")
        try:
            want = gl.evaluate(engines.graph, *inputs)
        except gl.GraphError:
            engines.check_error(*inputs)
        else:
            engines.check(*inputs, want=want)
