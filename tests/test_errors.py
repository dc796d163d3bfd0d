"""Every fault names its cause and its place."""

import numpy as np
import pytest

import graphlang as gl
from engines import Engines, main


def test_the_rendered_message():
    source = "graph main(h: f32[B, T, D], pos: f32[P, D]) where T < P {\n  y = h + pos[:T + 1]\n  return y\n}\n"
    with pytest.raises(gl.CompileError) as caught:
        gl.parse(source)
    assert caught.value.render() == (
        "error: cannot add f32[B, T, D] and f32[T + 1, D]: T and T + 1 are never equal\n"
        " --> <string>:2:7\n"
        "  |\n"
        "2 |   y = h + pos[:T + 1]\n"
        "  |       ^^^^^^^^^^^^^^^"
    )
    assert str(caught.value).startswith("<string>:2:7: cannot add")


@pytest.mark.parametrize(
    ("body", "message", "culprit"),
    [
        ("return x +", "syntax error: unexpected end of line; expected an expression", "\n"),
        ("return (x", "syntax error: unexpected '}'; expected '\\)'", "}"),
        ("return x $ 1", "unexpected character '\\$'", "$"),
        ('return "x', "never closed", '"'),
        ("return 1__0", "not a valid number", "1__0"),
        ("return idz", "unknown name 'idz'; did you mean 'ids'", "idz"),
        ("return softmx(x)", "did you mean 'softmax'", "softmx"),
        ("return sum(x, axes=0)", "did you mean 'axis'", "sum(x, axes=0)"),
        ("return mean(x, keepdim=True)", "did you mean 'keepdims'", "mean(x, keepdim=True)"),
        ("return x.shap", "did you mean 'shape'", "x.shap"),
        ("y: float32[N, 3] = x; return y", "did you mean 'f32'", "float32[N, 3]"),
        ("y: f64[N, 3] = x; return y", r"'y' is f32\[N, 3\], not f64\[N, 3\]", "f64[N, 3]"),
        ("return take(x)", "needs the argument 'ids'", "take(x)"),
        ("i = 7; if N > 1 { for i in range(3) { x = -x } }; return i", "'i' is a loop's counter", "i"),
        ("return x[x]", "must be integers", "x[x]"),
        ("return x[0, 0, 0]", "too many indices", "x[0, 0, 0]"),
        ("return x[:, 3]", "index 3 is out of range for axis 1", "x[:, 3]"),
        ("return x[::0]", "step of a slice cannot be zero", "x[::0]"),
        ("return mean(x, 2)", "in mean: axis 2 is out of range", "mean(x, 2)"),
        ("return x & x", "not defined for these dtypes", "x & x"),
        ("return ids + 300", "300 does not fit i8", "ids + 300"),
        ("ids += 0.5; return ids", "cannot be stored in place in i8", "ids += 0.5"),
        ("if x > 0 { x = -x }; return x", r"use any\(\) or all\(\)", "x > 0"),
        ("if N > 1 { y = x }; return y", "not set in every branch", "y"),
        ("for i in range(N) { y = x }; return y", "only inside a loop", "y"),
        ("for i in range(N) { x = x[0] }; return x", "dtype and rank must stay", "range(N)"),
        ("for i in range(N) { break }; return x", "there is no break", "break"),
        ("if N > 1 { return x }; return x", "no early return", "return x"),
        ("return main(x, ids)", "cannot be recursive", "main(x, ids)"),
        ("a, b = x, x, x; return a", "cannot unpack 3 values into 2", "a, b = x, x, x"),
        ("return 9**9**9**9", "out of range", "9**9**9"),
        ("return [] * 2**70", "at most 65536 items", "[] * 2**70"),
        ("()(); return x", "only ops and graphs can be called", "()"),
        ("return clip(x, a_min=1, min=2)", "given 'min' twice", "clip(x, a_min=1, min=2)"),
        ("return f32(x, dtype=i8)", "f32 has no argument 'dtype'", "f32(x, dtype=i8)"),
        ("for i in range(N) { if i > 0 { x = i8(x) } }; return x", r":\d+: 'x' is i8.* in one branch", "range(N)"),
    ],
)
def test_compile_errors(body, message, culprit):
    with pytest.raises(gl.CompileError, match=message) as caught:
        gl.parse(main("x: f32[N, 3], ids: i8[K]", body))
    assert caught.value.span.text == culprit


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "it has no graph"),
        ("graph a() { return 1 } graph b() { return 1 }", "choose the entry"),
        ("graph a() { return 1 }\ngraph a() { return 1 }", "already a graph"),
        ("graph main(x) { return x }", "needs a type"),
        ("graph main(x: f32[N + M]) { return x }", "cannot work out M, N"),
        ("graph main(x: f32[N]) where N < 0 { return x }", "can never hold"),
        ("graph main(x: f32[N]) -> f32[N + 1] { return x }", "never equal"),
        ("graph main(x: f32[N]) { y = x }", "must end with its one return"),
        ("graph main(x: f32[N]) { return x", "expected '}'"),
        ("graph main() { return 1 }\nrule r(x) { a, b = x, x, x; -a => b }", "cannot unpack 3 values into 2"),
        ("graph main() { return " + "-" * 5000 + "1 }", "nested too deeply"),
    ],
    ids=range(11),
)
def test_faulty_files(source, message):
    with pytest.raises(gl.CompileError, match=message):
        gl.parse(source)


LOOKUP = "graph main(table: f32[V, D], scale: f32[D], ids: i32[K]) where K <= V {\n  return table[ids] * scale\n}"
TABLE, SCALE = np.ones((4, 3), "f4"), np.ones(3, "f4")


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (
            (TABLE, SCALE, [1, 4]),
            r"<string>:2:10: 4 is out of range for an index into axis 0 of f32\[V, D\]: it must be in -4..3",
        ),
        (
            (TABLE, SCALE[:2], [1]),
            r"<string>:1:30: input 'scale' does not have the shape f32\[D\].*D = 3, scale.shape\[0\] = 2",
        ),
        (
            (TABLE, SCALE, [1] * 5),
            r"<string>:1:64: the inputs break the where clause: requires K <= V, but K = 5, V = 4",
        ),
        ((SCALE, SCALE, [1]), r"<string>:1:12: input 'table' must be f32\[V, D\], but it has the shape \[3\]"),
        ((TABLE, SCALE, np.ones(2)), r"<string>:1:45: input 'ids' must be i32\[K\], but its dtype is f64"),
        ((TABLE, SCALE, [1.5]), "input 'ids' .* holds 1.5"),
        ((TABLE, SCALE, [2**31]), "input 'ids' .* 2147483648 does not fit"),
        ((TABLE, SCALE * np.float64(1e300), [1]), "input 'scale' .* does not fit"),
        ((TABLE, SCALE, np.array([True])), "input 'ids' .* its dtype is bool"),
        (([[1], [2, 3]], SCALE, [1]), "input 'table' .* rows differ in length"),
        ((TABLE, SCALE, ["a"]), "input 'ids'"),
        ((TABLE, SCALE), "input 'ids' .* is missing"),
        ((TABLE, SCALE, [1], [1]), "takes 3 inputs"),
    ],
)
def test_run_time_errors_are_the_same_on_both_engines(inputs, message):
    graph = gl.parse(LOOKUP)
    for call in (gl.compile(graph), lambda *args: gl.evaluate(graph, *args)):
        with pytest.raises(gl.GraphError, match=message):
            call(*inputs)


def test_a_map_loop_reports_its_first_bad_index():
    engines = Engines(
        main("x: f32[N], ids: i64[K]", "y = zeros(K, f32); for i in range(K) { y[i] = x[ids[i]] }; return y")
    )
    engines.check_error(SCALE, [0] * 100 + [7, 9], match="7 is out of range")
    engines.check_error(SCALE[:0], [0], match="0 is out of range")


@pytest.mark.parametrize("n", [2**22, 2**31, 2**40])
def test_running_out_of_memory_is_an_error(n):
    Engines(main("n: i64", "return zeros([n, n, 2**12])")).check_error(n, match="not enough memory")
