"""Calling compiled graphs: inputs, ownership of outputs, threads and the cache."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

import graphlang as gl
from engines import assert_same, main
from graphlang_runtime import cache
from graphlang_runtime.cpu import machine

SCALE = main("x: f32[M, N], by: f32[N], k: i32", "return (x * by)[:k]")
X, BY = np.arange(12, dtype="f4").reshape(4, 3), np.array([1, 2, 3], "f4")


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    gl.compile(gl.parse(SCALE))  # loads the code that all programs share
    monkeypatch.setenv("GRAPHLANG_CACHE", str(tmp_path / "cache"))
    calls, real = [], machine.object_code
    monkeypatch.setattr(machine, "object_code", lambda functions: calls.append(1) or real(functions))
    return calls


def test_200_shapes_compile_once(compilations):
    function = gl.compile(gl.parse(main("x: f32[N, D], ids: i64[K]", "return x[ids][:, 1:]")))
    rng = np.random.default_rng(0)
    for k in range(200):
        x, ids = rng.random((1 + k % 7, k % 19), "f4"), rng.integers(0, 1 + k % 7, k)
        assert_same(function(x, ids), x[ids][:, 1:])
    assert len(compilations) == 1


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_inputs_in_any_form(tmp_path):
    np.save(tmp_path / "x.npy", X)
    unaligned = np.frombuffer(b"\0" + X.tobytes(), "f4", offset=1).reshape(X.shape)
    forms = [
        np.asfortranarray(X),
        X.astype(">f4"),
        X.astype("f8"),
        X.astype("i2"),
        X.tolist(),
        unaligned,
        OnlyDLPack(X),
    ]
    forms += [np.load(tmp_path / "x.npy", mmap_mode="r"), np.repeat(X, 2, 1)[:, ::2], pickle.loads(pickle.dumps(X))]
    function = gl.compile(gl.parse(SCALE))
    for x in forms:
        for k in (2, np.int64(2), np.array(2, "u1"), 2.0):
            assert_same(function(x, k=k, by=BY), (X * BY)[:2])
    with pytest.raises(gl.InputError, match="did you mean 'by'"):
        function(X, byy=BY, k=1)


def test_names_scalars_and_small_strided_inputs_need_no_python(monkeypatch):
    monkeypatch.setattr("graphlang.compiled.match_arguments", None)
    function = gl.compile(gl.parse(main("x: f32[M, N], by: f32[N], k: i32, c: bool", "return where(c, x * by, x)[:k]")))
    x, by = np.asfortranarray(X), BY[::-1].copy()[::-1]
    counts = sys.getrefcount(x), sys.getrefcount(BY)
    assert_same(function(x, BY, np.int32(2), True), (X * BY)[:2])
    assert_same(function(x, c=np.False_, k=3, **{"".join("by"): by}), X[:3])
    assert (sys.getrefcount(x), sys.getrefcount(BY)) == counts


def test_arguments_that_do_not_fit():
    function = gl.compile(gl.parse(SCALE))
    for args, named, problem in [
        ((X, BY), {"x": X}, "'x' is given twice"),
        ((X,), {"k": 1}, "'by' .* is missing"),
        ((X, BY, 1, 1), {}, "was given 4"),
        ((X, np.broadcast_to(np.zeros(1, "V2000000000"), 60_000), 1), {}, "'by' must be"),
        ((X, BY, True), {}, "its dtype is bool"),
    ]:
        with pytest.raises(gl.InputError, match=problem):
            function(*args, **named)


def test_outputs_belong_to_the_caller():
    graph = gl.parse(main("x: f32[M, N]", "y = x + 1; return x, y, y, y.reshape(-1), f32([1, 2]), zeros(2)"))
    for call in (gl.compile(graph), lambda x: gl.evaluate(graph, x)):
        arrays = [X, *call(X), *call(X)]
        assert all(array.flags.writeable for array in arrays)
        assert not any(np.shares_memory(a, b) for k, a in enumerate(arrays) for b in arrays[:k])


def test_a_kept_slice_of_a_result_is_not_recycled():
    function = gl.compile(gl.parse(main("n: i64, v: f32", "return full([n], v)")))
    kept = [function(100_000, float(v))[5:7] for v in range(40)]
    assert [part.tolist() for part in kept] == [[v, v] for v in range(40)]


def test_a_donated_input_is_copied_if_it_is_shared_or_read_only():
    function = gl.compile(gl.parse(main("x: f32[N], y: f32[N]", "return x + y[::-1]")), donate=["x"])
    x = np.arange(100, dtype="f4")
    assert_same(function(x, x), np.full(100, 99, "f4"))
    x.flags.writeable = False
    assert_same(function(x, np.ones(100, "f4")), np.arange(1, 101, dtype="f4"))
    assert_same(x, np.arange(100, dtype="f4"))


def test_constants_and_dims():
    graph, by = gl.parse(SCALE), BY.copy()
    function = gl.compile(graph, constants={"by": by, "k": 2}, dims={"M": 4})
    by[:] = 0
    assert_same(function(X), (X * BY)[:2])
    assert_same(pickle.loads(pickle.dumps(function))(X), (X * BY)[:2])
    for wrong in (X[:3], X[:, :2]):
        with pytest.raises(gl.InputError, match="input 'x'"):
            function(wrong)
    for options in (
        {"dims": {"Q": 1}},
        {"dims": {"N": -1}},
        {"donate": ["z"]},
        {"dims": {"N": 2}, "constants": {"by": BY}},
    ):
        with pytest.raises(gl.InputError):
            gl.compile(graph, **options)


def test_many_threads_share_one_function():
    function = gl.compile(gl.parse(main("x: i32[M, N]", "return x - sum(x, 1, keepdims=True)")))

    def work(seed):
        x = np.random.default_rng(seed).integers(0, 9, (300 + seed, 400), "i4")
        return all(np.array_equal(function(x), x - x.sum(1, keepdims=True)) for _ in range(10))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(24)))


def python(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_results_do_not_depend_on_threads_or_on_a_fork():
    script = """if True:
        import hashlib, os, numpy as np, graphlang as gl
        f = gl.compile(gl.parse("graph main(x: f32[M, N]) { return softmax(x), sum(x, 0), sum(x) }"))
        digest = lambda: hashlib.sha256(b"".join(f(np.random.default_rng(0).random((700, 901), "f4")))).hexdigest()
        first = digest()
        if os.fork() == 0:
            os._exit(digest() != first)
        print(first, os.wait()[1])"""
    one, many = python(script, GRAPHLANG_THREADS="1"), python(script)
    assert one == many and one.endswith(" 0\n")


def test_a_signal_stops_an_endless_loop():
    script = """if True:
        import signal, graphlang as gl
        f = gl.compile(gl.parse("graph main(n: i64) { while n != 1 { n += 2 }; return n }"))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            f(0)
        except KeyboardInterrupt:
            print("stopped", f(-5))"""
    assert python(script) == "stopped 1\n"


def test_the_cache_is_used_and_a_damaged_entry_is_rebuilt(compilations):
    for _ in range(2):
        gl.compile(gl.parse(SCALE))
    assert len(compilations) == 1
    (entry,) = cache.folder().glob("*.compiled")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert_same(gl.compile(gl.parse(SCALE))(X, BY, 4), X * BY)
    assert len(compilations) == 2


def test_changed_weights_are_never_stale(compilations, tmp_path):
    for weights in (BY, BY + 1, X):
        safetensors.numpy.save_file({"w": weights}, tmp_path / "w.safetensors")
        assert_same(gl.compile(gl.parse(main("", 'return -load("w.safetensors", "w")'), folder=tmp_path))(), -weights)
    assert len(compilations) == 2


def test_the_cache_is_bounded(compilations, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 10_000)
    for number in range(300):
        cache.put(cache.key(number), bytes(1000))
    cache.trim(cache.folder())
    assert 0 < sum(path.stat().st_size for path in cache.folder().iterdir()) <= 10_000
