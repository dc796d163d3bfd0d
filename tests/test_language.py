"""Syntax, names, helpers, annotations and control flow."""

import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

import graphlang as gl
from engines import Engines, main

X = np.array([3, -1, 4, -1, 5], "f4")


def test_layout_is_free_where_the_language_says_so():
    source = """# a comment
    graph twice(x, by=2,) { return x * by }
    graph main(
      graph: f32[N,],  # header keywords are names elsewhere
      where: i64,
    )
      -> (f32[N], f32)
      where N >= 1
    {
      rule = twice(
        graph,
      ); größe = rule.sum()
      if where > 0 { rule += 1 }
      else if where < 0
      {
        rule -= 1
      }
      sum = sum(rule)
      return rule, sum - größe
    }"""
    for text in (source, "\ufeff" + source.replace("\n", "\r\n").replace("  ", "\t")):
        Engines(text).check(X, -2, want=(X * 2 - 1, np.float32(-5)))


@pytest.mark.parametrize(
    "expression",
    [
        "-2 ** 2",
        "2 ** -1",
        "2 ** 3 ** 2",
        "7 - 2 - 1",
        "-7 // 2 * 3 % 5",
        "1 << 3 | 5 & 6 ^ 1",
        "1 < 2 <= 2 != 3",
        "not 1 > 2 and 3 > 2",
        "0x1F + 1_000",
        "1.5e1 / 4",
        "~5",
        "(2**70 + 1) % 7",
    ],
)
def test_literals_follow_python(expression):
    assert gl.evaluate(gl.parse(main("", f"return {expression}"))) == eval(expression)


def test_dims_are_solved_through_arithmetic():
    engines = Engines(main("x: f32[2 * D], y: f32[N + 1, D]", "return [D, N]"))
    engines.check(np.ones(6, "f4"), np.ones((5, 3), "f4"), want=np.array([3, 4]))
    engines.check_error(np.ones(7, "f4"), np.ones((5, 3), "f4"), match="input 'x'")
    engines.check_error(np.ones(6, "f4"), np.ones((0, 3), "f4"), match="input 'y'")


def test_helpers_bind_their_own_dims_and_check_their_clause():
    source = """
    graph halves(x: f32[2 * H], flip=False) where H >= 1 {
      if flip { parts = x[H:], x[:H] } else { parts = x[:H], x[H:] }
      return parts
    }
    graph main(x: f32[N]) { a, b = halves(x, flip=True); return a - b }"""
    engines = Engines(source)
    engines.check(X[:4], want=X[2:4] - X[:2])
    engines.check_error(X)
    engines.check_error(X[:0], match="where clause of halves")


def test_a_data_dependent_dim_can_be_named_and_used():
    engines = Engines("graph main(x: f32[N]) -> (f32[K], i64[K]) { y: f32[K] = x[x > 0]; return y / K, arange(K) }")
    assert [str(output.shape) for output in engines.graph.outputs] == ["(K,)", "(K,)"]
    assert engines.graph.requirements == []
    engines.check(X, want=(X[X > 0] / 3, np.arange(3)))
    engines.check(-abs(X), want=(X[:0], np.arange(0)))


def test_an_annotation_with_a_known_dim_is_checked():
    engines = Engines(main("x: f32[N]", "y: f32[N] = x[x > 0]; return y"))
    engines.check(abs(X), want=abs(X))
    engines.check_error(X, match="'y' is f32")


def test_dead_values_raise_nothing_but_asserts_stay():
    engines = Engines(
        main("x: f32[N], k: i64[K]", 'y = x[k]; assert x[0] > 0, "{first} must be positive"; return zeros_like(y)')
    )
    engines.check(X, [99], want=np.zeros(1, "f4"))
    engines.check_error(-X, [0], match="{first} must be positive")


def test_an_index_is_checked_even_if_it_is_not_read():
    Engines(main("x: f32[N], k: i64[K]", "return x[k][:1]")).check_error(X, [0, 5], match="5 is out of range")


def test_a_requirement_in_a_branch_or_loop_applies_only_when_reached():
    engines = Engines(
        main(
            "x: f32[N], n: i64",
            "for i in range(n) { x += x[7] }; if n < 0 { x = x[:2] + ones(N + 1, f32)[N:] + zeros(3, f32) }; return x",
        )
    )
    engines.check(X, 0, want=X)
    engines.check_error(X, 1, match="index 7")
    engines.check_error(X, -1)


def test_and_guards_its_right_side():
    engines = Engines(main("x: f32[N]", "i = 0; while i < N and x[i] != 4 { i += 1 }; return i"))
    engines.check(X, want=np.int64(2))
    engines.check(X[:2], want=np.int64(2))


def test_a_weak_start_takes_the_dtype_of_the_body():
    Engines(main("x: f32[N]", "s = 0; for i in range(N) { s = s + x[i] }; return s")).check(X, want=X.sum())


@pytest.mark.parametrize("bounds", [(0, 5, 1), (4, -1, -1), (1, 5, 3), (3, 3, 1), (4, 0, 2), (-5, 0, 2)])
def test_run_time_ranges(bounds):
    want = np.zeros(5, "f4")
    for i in range(*bounds):
        want[i] = X[i] + i
    source = main(
        "x: f32[N], a: i64, b: i64, s: i64", "y = zeros_like(x); for i in range(a, b, s) { y[i] = x[i] + i }; return y"
    )
    Engines(source).check(X, *bounds, want=want)


def test_carried_tensors_grow_shrink_and_swap():
    body = """a, b = x, x[:1]
      while a.shape[0] > 0 {
        if a[0] > 0 { b = concat([b, a[:2]]) } else { b = b[::-1] }
        a = a[1:]
      }
      c = x
      for i in range(3) { b, c = c, b }
      return b, c"""
    a, b = X, X[:1]
    while len(a):
        a, b = a[1:], np.concatenate([b, a[:2]]) if a[0] > 0 else b[::-1]
    Engines(main("x: f32[N]", body)).check(X, want=(X, b))


def test_an_old_value_survives_an_update():
    body = """y = x * 2; old = y[::-1]
      for i in range(N) { before = y + 0; y[i] = sum(old); x = x + before }
      return x, y, old"""
    x, y = X, X * 2
    for i in range(len(X)):
        x = x + y
        y[i] = (X * 2).sum()
    Engines(main("x: f32[N]", body)).check(X, want=(x, y, X[::-1] * 2))


def test_a_slice_of_one_element_stretches_and_other_dims_do_not():
    stretching = Engines(main("x: f32[N], k: i32", "return x - x[:1] + x[-1:] * x[k:k + 1]"))
    stretching.check(X, 2, want=X - X[0] + X[-1] * X[2])
    stretching.check_error(X, 5)
    Engines(main("x: f32[N], y: f32[M]", "return x + y")).check_error(X, X[:1])


def test_load_stacks_layers_in_numeric_order(tmp_path):
    safetensors.numpy.save_file({f"h.{k}.w": X + k for k in range(11)}, tmp_path / "w.safetensors")
    source = main("", 'return load("w.safetensors", "h.*." + "w"), load("w.safetensors", "h.10.w")')
    Engines(source, tmp_path).check(want=(X + np.arange(11, dtype="f4")[:, None], X + 10))


def test_load_stays_in_the_folder(tmp_path):
    safetensors.numpy.save_file({"w": X}, outside := tmp_path / "w.safetensors")
    (folder := tmp_path / "model").mkdir()
    (folder / "link.safetensors").symlink_to(outside)
    for file in ("../w.safetensors", outside, "link.safetensors"):
        with pytest.raises(gl.GraphError, match="outside the graph's folder"):
            gl.parse(main("", f'return load("{file}", "w")'), folder=folder)


@pytest.mark.parametrize(
    ("body", "want"),
    [
        ("return x[(0, 2),]", X[[0, 2]]),
        ("y = [1, 2, 3]; y[0] = 1.5; return y", np.array([1.5, 2, 3])),
        ("y = [0.0, 0.0]; for i in range(N) { y = y + x[i] }; return y", np.array([10.0, 10.0])),
        ("s = 1; for i in range(x.ndim) { s *= x.shape[i] }; return x * s / max(x.shape)", X),
        ("return x[:N or 1], x[:0 or 2]", (X, X[:2])),
        ("if N > 9 { x = x[:N // 0] }; return x", X),
        ("return clip(x, a_min=0, a_max=4)", np.clip(X, 0, 4)),
        (
            "t = cumsum(x) + 1; u = t * 2; if N > 0 { r = t } else { r = x }; return r, u",
            (X.cumsum() + 1, X.cumsum() * 2 + 2),
        ),
    ],
)
def test_as_in_python(body, want):
    Engines(main("x: f32[N]", body)).check(X, want=want)


@pytest.mark.parametrize(
    "body",
    [
        "y = []; for i in range(N) { y = y + [x[i]] }; return y",
        "s = x.shape; if x[0] > 0 { s = (2,) }; return zeros(s + (1,))",
    ],
)
def test_a_list_does_not_silently_change_meaning(body):
    with pytest.raises(gl.CompileError, match="ambiguous"):
        gl.parse(main("x: f32[N]", body))


@pytest.mark.parametrize(
    "body",
    [
        "y: f32[4] = x; return x",
        "y: f32[K] = x[x > 0]; z: f32[K] = x[x < 0]; return zeros(z.shape[0])",
        "y: f32[K + 9] = x; return K",
        "for i in range(N) { y: f32[2 * K] = x }; return x",
    ],
)
def test_an_annotation_is_checked_even_if_its_value_is_dead(body):
    Engines(main("x: f32[N]", body)).check_error(X)


def test_a_graph_may_have_the_name_of_an_op_that_it_uses():
    graph = gl.parse("graph take(x: f32[N]) { return x[[0, 1]] }")
    assert gl.evaluate(gl.parse(str(graph)), X).tolist() == [3, -1]


def test_library_ops_work_when_python_drops_asserts():
    code = "import graphlang; graphlang.parse('graph main(x: f32[N]) { return relu(x) }')"
    subprocess.run([sys.executable, "-O", "-c", code], check=True)


def test_max_of_a_scalar_with_options_is_a_reduction():
    with pytest.raises(gl.GraphError, match="axis -1 is out of range"):
        gl.parse(main("x: f32", "return max(x, -1, keepdims=True)"))
