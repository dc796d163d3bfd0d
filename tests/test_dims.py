"""Size expressions against Python's integers, and what the prover can and cannot show."""

import itertools
import operator
import random

import numpy as np
import pytest
import sympy

import graphlang as gl
from engines import Engines, main
from graphlang.dims import Evaluation, Facts, Symbol, dim, equal
from graphlang.dims.solver import refute
from graphlang.dims.symbolic import to_sympy

N, M, K = Symbol("N"), Symbol("M"), Symbol("k", -(2**63), 2**63 - 1)
POINTS = [
    dict(zip((N, M, K), point))
    for point in itertools.product((0, 1, 2, 5, 12), (0, 1, 3, 16), (-13, -2, -1, 0, 1, 4, 7))
]


def random_size(rng, facts, depth):
    """An expression, and a function that computes it with Python's own operators."""
    if depth == 0 or rng.random() < 0.15:
        leaf = rng.choice([N, N, M, K, rng.randint(-3, 8)])
        return (dim(leaf), lambda point: leaf) if isinstance(leaf, int) else (leaf.dim, lambda point: point[leaf])
    (a, f), (b, g) = (random_size(rng, facts, rng.randrange(depth)) for _ in range(2))
    ours, theirs = rng.choice(
        [
            (operator.add, operator.add),
            (operator.sub, operator.sub),
            (operator.mul, operator.mul),
            (facts.min, min),
            (facts.max, max),
            (facts.div, lambda x, y: x // y if y else 0),
            (facts.mod, lambda x, y: x % y if y else x),
            (lambda x, y: facts.where(x < y, x + 1, y * 2), lambda x, y: x + 1 if x < y else y * 2),
        ]
    )
    return ours(a, b), lambda point: theirs(f(point), g(point))


def random_problem(seed):
    """Facts, the sample points where they hold, and a source of random expressions under them."""
    rng, facts, points = random.Random(seed), Facts(), POINTS
    for _ in range(seed % 3):
        (a, f), (b, g) = (random_size(rng, facts, 2) for _ in range(2))
        cond, holds = rng.choice([(a <= b, operator.le), (equal(a, b), operator.eq), (~equal(a, b), operator.ne)])
        facts, points = facts.assume(cond), [point for point in points if holds(f(point), g(point))]
    return facts, points, lambda depth: random_size(rng, facts, depth)


def test_normal_forms_keep_the_value_and_proofs_are_true():
    proofs = 0
    for seed in range(1200):
        facts, points, draw = random_problem(seed)
        (a, f), (b, g) = draw(5), draw(3)
        claims = [(a >= b, operator.ge), (a < b, operator.lt), (equal(a, b), operator.eq), (~equal(a, b), operator.ne)]
        proved = [holds for cond, holds in claims if facts.proves(cond)]
        proofs += bool(proved and points)
        for point in points[seed % 4 :: 4]:
            assert Evaluation(point)(a) == f(point), (seed, a)
            assert all(holds(f(point), g(point)) for holds in proved), (seed, a, b)
    assert proofs > 100


def test_text_and_sympy_keep_the_value():
    for seed in range(0, 450, 3):
        _, points, draw = random_problem(seed)
        size, value = draw(4)
        expression = sympy.S(to_sympy(size))
        for point in points[seed % 20 :: 20]:
            named = {symbol.name: number for symbol, number in point.items()}
            assert expression.subs({symbol: named[symbol.name] for symbol in expression.free_symbols}) == value(point)
            divisors = [Evaluation(point)(divisor) for atom in size.atoms for divisor in atom.divisors]
            if all(divisors) and "size_" not in str(size):
                assert eval(str(size), {"where": lambda c, a, b: a if c else b}, named) == value(point), size


def test_the_solver_proves_only_truths_and_its_counterexamples_break_the_claim():
    verdicts = set()
    for seed in range(60):
        facts, points, draw = random_problem(seed)
        (a, f), (b, g) = draw(3), draw(3)
        answer = refute(a >= b, facts)
        verdicts.add(type(answer))
        if answer == "proved":
            assert all(f(point) >= g(point) for point in points)
        elif answer != "unknown":
            assert not Evaluation(answer)(a >= b)
    assert verdicts == {str, dict}


@pytest.mark.parametrize(
    "body",
    [
        "return x[2:][:-2] + x[2:-2]",
        "return x[::3][::2] + x[::6]",
        "return x[::-1][::2] + x[::2]",
        "return concat([x[:k], x[k:]]) + x",
        "a, b, c = split(x, [int(k), N]); return concat([a, b, c]) + x",
        "return zeros(4 * (N // 4) + N % 4, f32) + x",
        "return concat([x[::2], x[1::2]]) + x",
        "mask = x > 0; return x[mask] + y[mask]",
        "return x[x > 0] + y[x > 0]",
        "return set_dimension_size(x, x[x > 0].shape[0], 0)",
        "return x[1:] - y[:-1]",
        "return x[k:] + y[k:]",
        "return pad(x, (0, -N % 8)).reshape(-1, 8)",
        "return concat([x, y]).reshape(2, N)",
        "for i in range(1, N) { x[i] = x[i - 1] + y[N - i] }; return x",
        "for i in range(N - 1, -1, -1) { x[i] = y[i] }; return x",
        "for i in range(0, N - 1, 2) { x[i] = y[i + 1] }; return x",
        "return x[x > 0] + f32(arange(sum(x > 0)))",
        "if N == 0 { x = zeros(1, f32) }; return x[0]",
        "if N % 2 == 1 { x = pad(x, (0, 1)) }; return x.reshape(-1, 2)",
        "assert k > 0; return x[:N // k * k].reshape(N // k, k), zeros(N % k)",
        "assert k > 0 and N % k == 0; return x.reshape(k, N // k)",
        "assert 1 <= k <= N; y = zeros(N - k + 1, f32); for i in range(k) { y += x[i:i + N - k + 1] }; return y",
        "if N > 0 { x[0] = x[-1] }; return x",
        "assert N > 2; return x[2]",
        "while x.shape[0] > 0 { y += x[0]; x = x[1:] }; return y",
        "for i in range(k) { x = concat([x, [f32(1)]]); y = pad(y, (1, 0)) }; return x + y",
        "c = x[:0]; for i in range(N) { c = concat([c, [x[c.shape[0]]]]) }; return c + y",
    ],
)
def test_proved_with_no_hints(body):
    assert gl.parse(main("x: f32[N], y: f32[N], k: i64", body)).requirements == []


@pytest.mark.parametrize(
    ("body", "condition"),
    [
        ("return x + y", "M == N"),
        ("return x[3]", "N >= 4"),
        ("return x.reshape(-1, 4)", "N % 4 == 0"),
        ("return max(x)", "N > 0"),
        ("return zeros(N // M)", "M != 0"),
        ("return x + y + x + y", "M == N"),
    ],
)
def test_a_requirement_has_its_line_a_counterexample_and_a_clause(body, condition):
    (requirement,) = gl.parse(main("x: f32[N], y: f32[M]", body)).requirements
    assert (str(requirement.condition), requirement.span.line) == (condition, 2)
    sizes = {"N": 4, "M": 4} | requirement.counterexample
    Engines(main("x: f32[N], y: f32[M]", body)).check_error(*(np.ones(sizes[name], "f4") for name in "NM"))
    assert gl.parse(f"graph main(x: f32[N], y: f32[M]) {requirement.clause} {{ {body} }}").requirements == []


def test_a_dead_op_teaches_nothing():
    engines = Engines(main("x: f32[N], y: f32[M]", "unused = x + y; return x * y"))
    engines.check_error(np.ones(2, "f4"), np.ones(3, "f4"), match="M == N")


def test_shapes_are_ints_and_sympy_expressions():
    rows, three, length = gl.parse(main("x: f32[N, 3, E], k: i64", "return x[:, :, :k]")).outputs[0].shape
    assert (type(three), three, rows.name) == (int, 3, "N")
    for k in range(-7, 8):
        assert length.subs({symbol: {"E": 5, "k": k}[symbol.name] for symbol in length.free_symbols}) == len(
            range(5)[:k]
        )


@pytest.mark.parametrize("step", ["[1:]", "[1:-1:2]", "[a:b]", "[b:a:-1]"])
def test_nested_slices_stay_short(step):
    texts = [str(gl.rewrite(gl.parse(main("x: f32[N], a: i64, b: i64", "return x" + step * n)))) for n in (6, 12)]
    assert len(texts[1]) < 2.5 * len(texts[0])
    graph = gl.parse(main("x: f32[N], a: i64, b: i64", "return x" + step * 12))
    assert len(str(graph.outputs[0].shape)) < 1500
    assert len(graph.signature) < 300


@pytest.mark.parametrize("size", ["int(n) * int(n)", "int(n) * 2**62", "N + int(n) * 2**31"])
def test_overflow_in_a_size_is_an_error(size):
    Engines(main("x: f32[N], n: i64", f"return x[:{size}]")).check_error(np.ones(3, "f4"), 2**32, match="64 bits")


def test_typed_integers_wrap_before_they_become_sizes():
    x = np.arange(300, dtype="f4")
    Engines(main("x: f32[N], k: i8", "return x[:k + k]")).check(x, 100, want=x[:-56])
