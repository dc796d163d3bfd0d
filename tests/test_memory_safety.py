"""Guard pages, tensors past 2**31 elements, and damaged files."""

import signal

import numpy as np

import fuzz
import graphlang as gl
from engines import assert_same, main
from processes import PRELUDE, finish, script, start


def test_random_programs_and_tile_edges_against_guard_pages():
    script("""
    from random_programs import compare, edges, generate, guarded
    guarded.install()
    edges.run(12)
    for seed in range(100, 110):
        fault = compare.compare(generate.generate(seed), guarded.compile).fault
        assert fault is None, (seed, fault)
    """)


def test_the_guard_pages_are_there():
    """Or the test above would show nothing."""
    overrun = """
    from random_programs import guarded
    guarded.install()
    y = guarded.compile(gl.parse("graph main(x: u8[N]) { return x }"))(np.ones(5, "u1"))
    print(np.lib.stride_tricks.as_strided(y[:1], [2], [-1]), flush=True)
    __import__("atexit")._run_exitfuncs()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    print(np.lib.stride_tricks.as_strided(y, [6]))
    """
    status, out, _ = finish(start("-c", PRELUDE + overrun))
    assert -status in (signal.SIGSEGV, signal.SIGBUS) and out == "[  1 197]\n"


def test_indices_past_2_to_the_32(tmp_path):
    x = np.memmap(tmp_path / "sparse", "u1", "w+", shape=(2**16 + 3, 2**16))
    x[-1, -3:], x[2**15, 1] = [1, 2, 3], 4
    body = """flat = x.reshape(-1)
        return x[rows, -3:], flat[ids], flat[::-1][:4], flat[1::2**31], x.T[-2:, -2:], sum(x[-2:]), argmax(x[-1])"""
    graph = gl.parse(main("x: u8[M, N], rows: i32[K], ids: i64[K]", body))
    rows, ids, flat = np.array([2**16 + 2, 2**15], "i4"), np.array([x.size - 1, 2**31 + 1]), x.reshape(-1)
    want = x[rows, -3:], flat[ids], flat[::-1][:4], flat[1 :: 2**31], x.T[-2:, -2:], np.uint64(6), np.int64(2**16 - 1)
    assert_same(gl.compile(graph)(x, rows, ids), want)
    writes = gl.compile(gl.parse(main("x: u8[N], ids: i64[K]", "x[ids] += 5; x[-2] = 9; return x")), donate=["x"])
    assert writes(flat, ids)[[-2, *ids]].tolist() == [9, 8, 9]


def test_a_loop_over_more_than_2_to_the_31_elements():
    x = np.zeros(2**31 + 70, "u1")  # pages that are only read take no memory
    x[[5, 2**31 + 1, -1]] = 1, 7, 2
    assert gl.compile(gl.parse(main("x: u8[N]", "return max(x)")))(x) == 7


def test_damaged_files_give_only_our_errors(tmp_path):
    counts, faults = fuzz.Fuzzer(tmp_path).run(range(1000))
    assert not faults, "\n".join(faults)
    assert all(counts[suffix, "accepted"] for suffix in (".graph", ".rules", ".mlir", ".onnx", ".npz", ".json"))
