"""Every elementwise op, promotion and cast against NumPy, on the values where implementations go wrong."""

import itertools
import math
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import graphlang as gl
import graphlang.frontend
from engines import Engines, main
from graphlang.ops import OPS
from graphlang.ops.elementwise import Elementwise

INTEGERS = {f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)}
HALVES = {"f16": np.dtype("f2"), "bf16": np.dtype(ml_dtypes.bfloat16)}
FLOATS = HALVES | {"f32": np.dtype("f4"), "f64": np.dtype("f8")}
DTYPES = {"bool": np.dtype(bool)} | INTEGERS | FLOATS | {"c64": np.dtype("c8"), "c128": np.dtype("c16")}
LENGTHS = [0, 1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def awkward(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
        values = {0, 1, 2, 3, 7, bits - 1, bits, bits + 1, 100, -1, -2, -7, low, low + 1, high // 2 + 1, high - 1, high}
        return np.array([value for value in sorted(values) if value >= low], dtype)
    if dtype.kind == "c":
        parts = [0.0, -0.0, 1, -2.5, np.inf, np.nan]
        return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    info = ml_dtypes.finfo(dtype)
    values = [0, info.smallest_subnormal, info.tiny, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 100, 1e4, info.max, np.inf, np.nan]
    return np.array([sign * float(value) for value in values for sign in (1, -1)], dtype)


def mismatch(got, want, rtol=0.0, atol=0.0, signed_zeros=True):
    """What is wrong with `got`, or None. The tolerance applies to finite values only."""
    want = np.asarray(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"got {got.dtype}{got.shape}, want {want.dtype}{want.shape}"
    if got.tobytes() == want.tobytes():
        return None
    got, want = got.ravel(), want.ravel()
    right = got == want
    if want.dtype.kind not in "biu":
        right[:], wide = True, (got.astype(complex), want.astype(complex))
        slack = atol + rtol * np.nan_to_num(abs(wide[1]), posinf=0)
        for a, b in [(wide[0].real, wide[1].real), (wide[0].imag, wide[1].imag)]:
            right &= (a == b) | (np.isnan(a) & np.isnan(b)) | (abs(a - b) <= slack)
            right &= (a != 0) | (b != 0) | (np.signbit(a) == np.signbit(b)) | (not signed_zeros)
    wrong = np.flatnonzero(~right)[:4]
    return f"at {wrong} got {got[wrong]}, want {want[wrong]}" if wrong.size else None


def refuses(parameters, expression):
    try:
        gl.parse(main(parameters, f"return {expression}"))
    except gl.GraphError:
        return True
    return False


class Sweep:
    """Many expressions in one compilation. Faults are collected, so that one does not hide the next."""

    def __init__(self, parameters, wanted, may_refuse=False):
        """`wanted` maps each expression to whether NumPy accepts it."""
        self.faults = {e: "accepted, unlike in NumPy" for e in wanted if not wanted[e] and not refuses(parameters, e)}
        self.expressions = [e for e in wanted if wanted[e]]
        if refuses(parameters, ", ".join(self.expressions)):
            refused = [e for e in self.expressions if refuses(parameters, e)]
            self.faults |= {} if may_refuse else dict.fromkeys(refused, "refused, unlike in NumPy")
            self.expressions = [e for e in self.expressions if e not in refused]
        self.calls = Engines(main(parameters, f"return {', '.join(self.expressions)}, 0")).calls

    def compare(self, inputs, judge, engines=None):
        for engine in engines or self.calls:
            for expression, got in zip(self.expressions, self.calls[engine](*inputs)):
                if problem := judge(expression, got):
                    self.faults.setdefault(f"{expression} ({engine})", f"{problem}, for shape {inputs[0].shape}")

    def finish(self):
        assert not self.faults, "\n" + "\n".join(f"{e}: {problem}" for e, problem in self.faults.items())


def erf(x):
    return np.vectorize(math.erf, otypes=[float])(x.astype(float)).astype(np.tanh(x[:0]).dtype)


FORMULAS = {
    "erf": erf,
    "rsqrt": lambda x: 1 / np.sqrt(x * 1.0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-1.0 * x)),
    "gelu": lambda x: 0.5 * x * (1 + erf(x / math.sqrt(2))),
    "relu": lambda x: np.maximum(x, 0),
}
ROWS = [name for name, op in OPS.items() if isinstance(op, Elementwise) and name != "raw_power"]
OTHERS = "pow power positive round reciprocal real imag logical_and logical_or logical_xor logical_not"
FUNCTIONS = {name: FORMULAS.get(name) or getattr(np, name) for name in [*ROWS, *OTHERS.split(), *FORMULAS]}
TRANSCENDENTAL = """exp expm1 log log1p log2 log10 logaddexp sin cos tan asin acos atan atan2 sinh cosh tanh
    asinh acosh atanh hypot pow erf rsqrt sigmoid gelu"""
INEXACT = {FUNCTIONS[name] for name in TRANSCENDENTAL.split()}
INEXACT_ON_COMPLEX = {np.multiply, np.divide, np.square, np.abs, np.reciprocal}


def operand_names(function):
    """`n` is y without the negative integers, which are errors as exponents."""
    return "xn" if function is np.power else "xy"[: getattr(function, "nin", 1)]


def expected(function, args):
    """NumPy's result, or None if it refuses. Inexact functions are computed in extended precision."""
    dtype = args[0].dtype
    if function is np.nextafter and dtype in HALVES.values():
        return np.where(args[0] == args[1], args[1], np.nextafter(*args))  # as in f32, for zeros of unlike sign
    if dtype in HALVES.values():
        result = expected(function, [arg.astype(np.float32) for arg in args])
        return result.astype(dtype) if result is not None and result.dtype == np.float32 else result
    try:
        result = function(*args)
    except TypeError:
        return None
    if function in INEXACT and result.dtype.kind == "f" and function is not FORMULAS["sigmoid"]:
        return function(*(arg.astype(result.dtype).astype(np.longdouble) for arg in args)).astype(result.dtype)
    return result


def sweep_ops(name):
    values = awkward(DTYPES[name])
    pairs = np.array(list(itertools.product(values, values)), values.dtype)
    x, y = np.resize(np.random.default_rng(0).permutation(pairs), (max(len(pairs), *LENGTHS), 2)).T
    inputs = {"x": x, "y": y, "n": np.maximum(y, 0) if name in INTEGERS else y}
    functions = {f"{op}({', '.join(operand_names(f))})": f for op, f in FUNCTIONS.items()}
    wants = {e: expected(f, [inputs[k] for k in operand_names(f)]) for e, f in functions.items()}
    parameters = ", ".join(f"{k}: {name}[N]" for k in inputs)
    sweep = Sweep(parameters, {e: want is not None for e, want in wants.items()}, may_refuse=x.dtype.kind == "c")

    def judge(expression, got):
        function, want, rtol, atol = functions[expression], wants[expression][: got.size], 0, 0
        if function is np.reciprocal and x.dtype.kind in "biu":  # NumPy leaves that of 0 to the processor
            got, want = (array[x[: got.size] != 0] for array in (got, want))
        if want.dtype.kind not in "biu" and function in (INEXACT_ON_COMPLEX if x.dtype.kind == "c" else INEXACT):
            info, ulps = ml_dtypes.finfo(want.dtype), 1 if want.dtype.itemsize == 2 else 4
            rtol, atol = ulps * float(info.eps), ulps * float(info.smallest_subnormal)
            atol = rtol if function in (FORMULAS["gelu"], np.logaddexp) else atol  # their last sum cancels
        ties = function in (np.maximum, np.minimum, FORMULAS["relu"])
        return mismatch(got, want, rtol, atol, signed_zeros=not ties)

    sweep.compare(list(inputs.values()), judge)
    for length in LENGTHS:
        sweep.compare([array[:length] for array in inputs.values()], judge, ["compiled"])
    sweep.finish()


@pytest.mark.parametrize("name", DTYPES)
def test_every_op(name):
    """In a process of its own, because LLVM aborts on what it cannot compile."""
    done = subprocess.run([sys.executable, "-W", "ignore", __file__, name], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def as_numpy(expression, **arrays):
    """The expression as Python runs it, or None if NumPy refuses. bf16 promotes as f16 does, and with it to f32."""
    names = {"where": np.where, "sqrt": math.sqrt, "inf": math.inf, "N": len(arrays["x"])}
    dtypes = {array.dtype for array in arrays.values()}

    def run(half):
        return eval(
            expression, names | {k: a.astype(half) if a.dtype == HALVES["bf16"] else a for k, a in arrays.items()}
        )

    try:
        if HALVES["bf16"] not in dtypes:
            return run(None)
        is_half = HALVES["f16"] not in dtypes and run(np.float16).dtype == np.float16
        return run(np.float32).astype(HALVES["bf16"]) if is_half else run(np.float32)
    except (TypeError, OverflowError):
        return None


@pytest.mark.parametrize("name", DTYPES)
def test_promotion_between_dtypes(name):
    later = list(DTYPES)[list(DTYPES).index(name) + 1 :]
    arrays = {f"y_{other}": np.tile(awkward(DTYPES[other]), 1300)[:1300] for other in later}
    x = np.random.default_rng(0).choice(awkward(DTYPES[name]), 1300)
    forms = {y: ["x + {}", "{} == x" if array.dtype.kind == "c" else "{} < x"] for y, array in arrays.items()}
    wants = {f.format(y): as_numpy(f.format("y"), x=x, y=arrays[y]) for y in arrays for f in forms[y]}
    wants["x + x"] = as_numpy("x + x", x=x)
    sweep = Sweep(", ".join([f"x: {name}[N]", *(f"y_{k}: {k}[N]" for k in later)]), dict.fromkeys(wants, True))
    sweep.compare([x, *arrays.values()], lambda expression, got: mismatch(got, wants[expression]))
    sweep.finish()


WEAK = "x + 1; 2 - x; x * 2.5; x + True; x + 300; x + -1; x / 2; x // 3; x % -2.5; x ** 2; x < 300; x == -1; x * N"
WEAK += "; x / sqrt(4); x + where(True, 0.0, -inf); x >= 9223372036854775808; x & 5"


@pytest.mark.parametrize("name", ["bool", "i8", "u8", "i64", "u64", "f16", "bf16", "f32"])
def test_weak_scalars_give_way(name):
    x = awkward(DTYPES[name])
    wants = {e: as_numpy(e.replace("where(True, 0.0, -inf)", "0.0"), x=x) for e in WEAK.split("; ")}
    if name == "bool":
        del wants["x >= 9223372036854775808"]  # NumPy overflows; we allow any integer in a comparison
        wants["x ** 2"] = np.power(x, 2)  # NumPy's operator takes a short cut through square, which gives i8
    sweep = Sweep(f"x: {name}[N]", {e: want is not None for e, want in wants.items()})
    sweep.compare([x], lambda expression, got: mismatch(got, wants[expression]))
    sweep.finish()


def test_a_dim_must_fit_the_dtype_it_meets():
    engines = Engines(main("x: i8[N]", "return x + N"))
    engines.check(np.ones(127, np.int8), want=np.full(127, -128, np.int8))
    engines.check_error(np.ones(128, np.int8))


@pytest.mark.parametrize("name", INTEGERS)
def test_integer_division_is_exact_beside_multiples(name):
    """With operands of every length, since the shorter ones are divided as floats."""
    dtype, rng = INTEGERS[name], np.random.default_rng(0)
    y, q = np.frombuffer(rng.bytes(40_000 * dtype.itemsize), dtype).reshape(2, -1)
    y, q = (part >> rng.integers(0, 8 * dtype.itemsize, part.size, dtype) for part in (y, q))
    x = q * y + rng.integers(-1, 2, y.size).astype(dtype)
    engines = Engines(main(f"x: {name}[N], y: {name}[N]", "return x // y, x % y, x // 7, x % 7"))
    engines.check(x, y, want=(x // y, x % y, x // 7, x % 7))


def test_an_integer_has_no_negative_power():
    Engines(main("x: i32[N], y: i32[N]", "return x ** y")).check_error([2, 2], [1, -1])


def cast(x, dtype):
    if dtype.kind not in "iu" or x.dtype.kind in "biu":
        return (x.real if x.dtype.kind == "c" and dtype.kind not in "bc" else x).astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([0 if v != v else int(min(max(v, low), high)) for v in x.real.astype(float).tolist()], dtype)


def around_integer_limits():
    powers = [sign * 2.0**bits for bits in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)]
    return np.array([[p - 1, p - 0.5, p, p + 1, p * (1 - 2**-24), p * (1 - 2**-53)] for p in powers]).ravel()


@pytest.mark.parametrize("name", DTYPES)
def test_casts_and_saturation(name):
    x = awkward(DTYPES[name])
    x = np.concatenate([x, around_integer_limits().astype(x.dtype)]) if name in FLOATS else np.resize(x, 67)
    wants = {f"astype(x, {target})": cast(x, dtype) for target, dtype in DTYPES.items()}
    sweep = Sweep(f"x: {name}[N]", dict.fromkeys(wants, True), may_refuse=x.dtype.kind == "c")
    sweep.compare([x], lambda expression, got: mismatch(got, wants[expression]))
    sweep.finish()


def test_identities_of_real_numbers_are_not_assumed():
    x = awkward(DTYPES["f32"])
    forms = "x * 0; x - x; x + 0; x - 0; 0 - x; x / x; x * 1; x * -1; -(-x); x == x; ~(x < 1); x / 3; (x + 1e8) - 1e8"
    Engines(main("x: f32[N]", f"return {forms.replace(';', ',')}")).check(
        x, want=tuple(as_numpy(form, x=x) for form in forms.split("; "))
    )


@pytest.mark.parametrize(
    "chain", ["f64 f16 f64", "f32 i32 bool", "f32 u8 f32", "i32 i8 i64", "i8 u8 i32", "i64 f32 i64"]
)
def test_a_cast_that_loses_something_is_kept(chain):
    first, middle, last = chain.split()
    x = awkward(DTYPES[first])
    engines = Engines(main(f"x: {first}[N]", f"return x.astype({middle}).astype({last})"))
    engines.check(x, want=cast(cast(x, DTYPES[middle]), DTYPES[last]))


if __name__ == "__main__":
    sweep_ops(sys.argv[1])
