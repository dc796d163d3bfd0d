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
from graphlang_runtime.expr import library, load, var
from graphlang_runtime.numerics import elementary

Floats = NDArray[Any]

GENERIC_BOUNDS = {"exp": 1.5, "expm1": 2.0, "tanh": 3.0, "log": 1.5, "log1p": 1.5, "log2": 2.5, "log10": 2.5}
F32_BOUNDS = {**GENERIC_BOUNDS, "erf": 2.5, "sin": 1.0, "cos": 1.0, "sinh": 0.51, "cosh": 0.51}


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
    plain = [0, 0.5, math.sqrt(0.5), 1, 2, 3, 4, 20, 40, 1e9, 2**23, 2**24, math.inf, math.nan]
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


def check_f32(name: str, bound: float, *args: Floats) -> None:
    errors = ulp_errors(compiled(name, F32, len(args))(*args), in_f64(name, *args))
    assert errors.max() <= bound, [arg[errors.argmax()] for arg in args]


@pytest.mark.parametrize("name", F32_BOUNDS)
def test_f32(name: str) -> None:
    check_f32(name, F32_BOUNDS[name], sample(F32, 100_000))


@pytest.mark.parametrize("name", GENERIC_BOUNDS)
def test_f64(name: str) -> None:
    x = sample(F64, 1000)
    got, expected = compiled(name, F64, 1)(x), in_f64(name, x)
    errors = ulp_errors(got, expected)
    # NumPy settles signs and special results, but is no more precise than we are.
    exact = (lambda value: mpmath.log(value, 2)) if name == "log2" else getattr(mpmath, name)
    with mpmath.workprec(100):
        for i in np.flatnonzero(np.isfinite(errors) & np.isfinite(x) & np.isfinite(expected) & (expected != 0)):
            errors[i] = abs(exact(float(x[i])) - float(got[i])) / math.ulp(expected[i])
    assert errors.max() <= GENERIC_BOUNDS[name], x[errors.argmax()]


@pytest.mark.parametrize("name", ["exp", "tanh", "erf", "log"])
def test_unfused_multiply_add_costs_under_one_ulp(name: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(elementary, "_fma", lambda a, b, c: a * b + c)
    x = sample(F32, 50_000)
    assert ulp_errors(build(name, F32, 1)(x), in_f64(name, x)).max() <= F32_BOUNDS[name] + 1


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sine_near_its_zeros(name: str) -> None:
    quarter_turns = np.concatenate([np.arange(100_000), np.random.default_rng(0).integers(0, 2**24, 200_000)])
    check_f32(name, F32_BOUNDS[name], (quarter_turns * (np.pi / 2)).astype(np.float32))


def test_pow() -> None:
    rng = np.random.default_rng(0)
    x = sample(F32, 20_000)
    x = x[~np.isnan(x)]  # C leaves the powers of signalling NaNs open
    with np.errstate(all="ignore"):
        in_range = (rng.uniform(-155, 130, x.size) / np.log2(abs(x))).astype(np.float32)
    for y in in_range, np.rint(in_range), rng.permutation(x):
        check_f32("pow", 0.51, x, y)


def test_pow_of_special_values() -> None:
    check_f32("pow", 0.51, *(grid.ravel() for grid in np.meshgrid(special_values(F32), special_values(F32))))


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_exact_results_are_exact(dtype: DType) -> None:
    info = np.finfo(dtype.numpy)
    twos, tens = np.arange(info.minexp - info.nmant, info.maxexp), range(11 if dtype is F32 else 23)
    assert (compiled("log2", dtype, 1)(np.ldexp(1.0, twos).astype(dtype.numpy)) == twos).all()
    assert (compiled("log10", dtype, 1)(np.array([float(10**n) for n in tens], dtype.numpy)) == tens).all()
    assert compiled("exp", dtype, 1)(np.array([0, -1e9, -np.inf], dtype.numpy)).tolist() == [1, 0, 0]


@pytest.mark.parametrize("name", ["tanh", "erf", "sin", "cos"])
def test_bounded_functions_reach_one_and_stay_within_it(name: str) -> None:
    assert np.nanmax(abs(compiled(name, F32, 1)(sample(F32, 100_000)))) == 1


def test_other_names_call_the_library() -> None:
    x = var("x", F64)
    assert elementary.function("sin", x) is library("sin", x)
    assert compiled("hypot", F32, 2)(np.array([3], np.float32), np.array([4], np.float32)) == 5
