"""The elementary functions, compiled and measured in units in the last place (ULP) against wider arithmetic."""

import functools
import math
from collections.abc import Callable
from typing import Any, NoReturn

import mpmath  # type: ignore[import-untyped]
import numpy as np
import pytest
from numpy.typing import NDArray

from graphlang_runtime import program as p
from graphlang_runtime.cpu import device
from graphlang_runtime.dtypes import F32, F64, DType
from graphlang_runtime.expr import intrinsic, library, load, var
from graphlang_runtime.numerics import floats

Floats = NDArray[Any]

GENERIC_BOUNDS = {"exp": 1.5, "expm1": 2.0, "tanh": 3.0, "log": 1.5, "log1p": 1.5, "log2": 2.5, "log10": 2.5}
GENERIC_BOUNDS |= {"erf": 2.5, "tan": 3.5, "asin": 2.5, "acos": 1.5, "atan": 2.5}
GENERIC_BOUNDS |= {"asinh": 2.5, "acosh": 2.5, "atanh": 2.5}
F32_BOUNDS = {**GENERIC_BOUNDS, "sin": 1.0, "cos": 1.0, "sinh": 0.51, "cosh": 0.51}
F64_BOUNDS = {**GENERIC_BOUNDS, "sin": 2.0, "cos": 2.0, "sinh": 2.5, "cosh": 2.0}
BOUNDS = {F32: F32_BOUNDS, F64: F64_BOUNDS}

both_widths = pytest.mark.parametrize("dtype", [F32, F64], ids=str)


def fail(*values: int) -> NoReturn:
    raise AssertionError(values)


def build(name: str, dtype: DType, arity: int) -> Callable[..., Floats]:
    i = var("i")
    inputs = [p.Array(var("x"), dtype, (var("n"),)) for _ in range(arity)]
    out = p.Array(var("out"), dtype, inputs[0].shape)
    value = library(name, *(load(dtype, array.buffer, i) for array in inputs))
    body = p.Block([p.Allocate(out, 0), p.Kernel((i,), out.shape, p.Store(out.buffer, i, value))])
    return device.load(device.build(p.Program(inputs, 0, [], body, [out])), [], fail)


compiled = functools.cache(build)


def special_values(dtype: DType) -> Floats:
    """The ends of the format, and where results overflow, vanish or change method, each with its neighbours."""
    info = np.finfo(dtype.numpy)
    ends = [float(end) for end in (info.smallest_subnormal, info.tiny, info.eps, info.max)]
    logs = [abs(math.log(end)) + step for end in ends for step in (0, math.log(2))]
    plain = [0, 0.5, math.sqrt(0.5), 1, 2, 3, 4, 6, 20, 40, 1e9, 2**16, 2**23, 2**24, 2**40, 2**52, math.inf, math.nan]
    x = np.array(ends + logs + plain, dtype.numpy)
    with np.errstate(all="ignore"):
        x = np.concatenate([x, np.nextafter(x, -np.inf), np.nextafter(x, np.inf)])
    return np.concatenate([x, -x])


def sample(dtype: DType, count: int) -> Floats:
    """Most bit patterns are huge or tiny, so the ranges where the functions bend get samples of their own."""
    rng = np.random.default_rng(0)
    patterns = np.frombuffer(rng.bytes(count * dtype.size), dtype.numpy)
    widths = (1, 5, 1.1 * math.log(np.finfo(dtype.numpy).max))
    near_zero = rng.choice([-1, 1], count) * 2 ** rng.uniform(-60, 0, count)
    ranges = [near_zero, 1 + near_zero, *(rng.uniform(-width, width, count) for width in widths)]
    return np.concatenate([special_values(dtype), patterns, *(part.astype(dtype.numpy) for part in ranges)])


def in_f64(name: str, *args: Floats) -> Floats:
    reference: Callable[..., Floats] = np.vectorize(math.erf) if name == "erf" else getattr(np, name)
    with np.errstate(all="ignore"):
        return reference(*(arg.astype(np.float64) for arg in args))


def ulp_errors(got: Floats, expected: Floats) -> Floats:
    """Infinite for a wrong sign, even of zero, and for a NaN or an infinity that is missing or out of place."""
    with np.errstate(all="ignore"):
        rounded = expected.astype(got.dtype)
        unit = np.spacing(np.minimum(abs(rounded), np.finfo(got.dtype).max * 0.75))  # the greatest has none
        errors = np.where(np.isinf(rounded), np.where(got == rounded, 0, np.inf), abs(got - expected) / unit)
    errors[np.isnan(got) | np.isnan(expected) | (np.signbit(got) != np.signbit(expected))] = np.inf
    errors[np.isnan(got) & np.isnan(expected)] = 0
    return errors


def measure(name: str, *args: Floats) -> Floats:
    dtype = F32 if args[0].dtype == np.float32 else F64
    got, expected = compiled(name, dtype, len(args))(*args), in_f64(name, *args)
    errors = ulp_errors(got, expected)
    if dtype is F64:  # NumPy settles signs and special results, but is no more precise than we are
        exact = getattr(mpmath, "power" if name == "pow" else name, lambda value: mpmath.log(value, 2))
        with mpmath.workprec(100):
            for i in np.flatnonzero(np.isfinite([errors, expected, *args]).all(0) & np.all([expected, *args], 0)):
                errors[i] = abs(exact(*(float(arg[i]) for arg in args)) - float(got[i])) / math.ulp(expected[i])
    return errors


def check(name: str, bound: float, *args: Floats) -> None:
    errors = measure(name, *args)
    assert errors.max() <= bound, [arg[errors.argmax()] for arg in args]


@pytest.mark.parametrize("name", F32_BOUNDS)
def test_f32(name: str) -> None:
    check(name, F32_BOUNDS[name], sample(F32, 100_000))


@pytest.mark.parametrize("name", F64_BOUNDS)
def test_f64(name: str) -> None:
    check(name, F64_BOUNDS[name], sample(F64, 1000))


@pytest.mark.parametrize("name", ["exp", "tanh", "erf", "log", "log1p", "tan", "asin"])
def test_unfused_multiply_add_costs_under_one_ulp(name: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(floats, "intrinsic", lambda f, *x: x[0] * x[1] + x[2] if f == "fmuladd" else intrinsic(f, *x))
    x = sample(F32, 50_000)
    assert ulp_errors(build(name, F32, 1)(x), in_f64(name, x)).max() <= F32_BOUNDS[name] + 1


@both_widths
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_near_zeros_and_poles(name: str, dtype: DType) -> None:
    count, most = (100_000, 2**24) if dtype is F32 else (300, 2**40)
    quarter_turns = np.concatenate([np.arange(count), np.random.default_rng(0).integers(0, most, 2 * count)])
    check(name, BOUNDS[dtype][name], (quarter_turns * (np.pi / 2)).astype(dtype.numpy))


def pairs(dtype: DType, count: int) -> tuple[Floats, Floats]:
    """All pairs of special values, pairs of any sizes, and pairs of like size."""
    rng, x = np.random.default_rng(0), sample(dtype, count)
    x = x[~np.isnan(x)]  # C leaves the results of signalling NaNs open
    special = special_values(dtype)
    first, second = (grid.ravel() for grid in np.meshgrid(special, special))
    if dtype is F64:  # mpmath is slow, so it sees a sample of the pairs that need it
        plain = np.isfinite([first, second]).all(0) & np.all([first, second], 0) & (abs(first) != 1)
        first, second = np.array([first, second])[:, ~plain | (rng.random(first.size) < 0.1)]
    with np.errstate(all="ignore"):
        near = (x * rng.uniform(-3, 3, x.size)).astype(x.dtype)
    return np.concatenate([first, x, x]), np.concatenate([second, rng.permutation(x), near])


@both_widths
@pytest.mark.parametrize(("name", "bound"), [("atan2", 2.5), ("hypot", 1.5)])
def test_two_arguments(name: str, bound: float, dtype: DType) -> None:
    check(name, bound, *pairs(dtype, 20_000 if dtype is F32 else 200))


@pytest.mark.parametrize(("dtype", "count", "bound"), [(F32, 20_000, 0.51), (F64, 200, 1.0)], ids=str)
def test_pow(dtype: DType, count: int, bound: float) -> None:
    x, y = pairs(dtype, count)
    check("pow", bound, x, y)
    info, x = np.finfo(dtype.numpy), x[-6 * count :]
    exponents = np.random.default_rng(0).uniform(info.minexp - info.nmant - 6, info.maxexp + 2, x.size)
    with np.errstate(all="ignore"):
        in_range = (exponents / np.log2(abs(x))).astype(x.dtype)
    for y in in_range, np.rint(in_range):
        check("pow", bound, x, y)


@both_widths
def test_whole_powers_are_exact(dtype: DType) -> None:
    limit = 2 ** (np.finfo(dtype.numpy).nmant + 1)
    cases = [(x, y, x**y) for x in range(-300, 3000) for y in range(54) if abs(x**y) <= limit]
    x, y, want = np.array(cases, dtype.numpy).T.copy()
    assert (compiled("pow", dtype, 2)(x, y) == want).all()


@both_widths
def test_fmod_is_exact(dtype: DType) -> None:
    x, y = pairs(dtype, 20_000)
    whole = np.rint(2 ** np.random.default_rng(0).uniform(0, np.finfo(x.dtype).nmant + 3, y.size)).astype(x.dtype)
    with np.errstate(all="ignore"):
        for dividend in x, y * whole:  # near a multiple, the quotient rounds the wrong way
            assert not ulp_errors(compiled("fmod", dtype, 2)(dividend, y), np.fmod(dividend, y)).any()


@both_widths
def test_exact_results_are_exact(dtype: DType) -> None:
    info = np.finfo(dtype.numpy)
    twos, tens = np.arange(info.minexp - info.nmant, info.maxexp), range(11 if dtype is F32 else 23)
    assert (compiled("log2", dtype, 1)(np.ldexp(1.0, twos).astype(dtype.numpy)) == twos).all()
    assert (compiled("log10", dtype, 1)(np.array([float(10**n) for n in tens], dtype.numpy)) == tens).all()
    assert compiled("exp", dtype, 1)(np.array([0, -1e9, -np.inf], dtype.numpy)).tolist() == [1, 0, 0]
    assert not compiled("exp", dtype, 1)(np.linspace(-3, -1.2, 10_000, dtype=dtype.numpy) * -math.log(info.tiny)).any()
    assert compiled("erf", dtype, 1)(np.array([6, -np.inf], dtype.numpy)).tolist() == [1, -1]


@both_widths
@pytest.mark.parametrize("name", ["tanh", "erf", "sin", "cos"])
def test_bounded_functions_reach_one_and_stay_within_it(name: str, dtype: DType) -> None:
    x = np.append(sample(dtype, 100_000), dtype.numpy.type(math.pi / 2))
    assert np.nanmax(abs(compiled(name, dtype, 1)(x))) == 1


def test_other_names_call_the_library() -> None:
    assert compiled("fdim", F32, 2)(np.array([7], np.float32), np.array([4], np.float32)) == 3
