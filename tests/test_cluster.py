"""`run --split`, and Dask arrays on a cluster of worker processes on loopback."""

import os
import signal
import time
import tracemalloc
from pathlib import Path

import dask
import dask.array as da
import distributed
import numpy as np
import pytest
from click.testing import CliRunner

import graphlang as gl
from graphlang.cli import main
from graphlang.splitting import tasks

SOURCE = """graph main(x: f32[B, D], w: f32[D, E]) {
  y = x @ w
  total = sum(y, 0)
  return y, total
}
graph halves(x: f32[D, B], w: f32[B, E]) { return bf16(x) }
graph reversed(x: f32[B, D], w: f32[D, E]) { return x[::-1] }
"""
X, W = (np.random.default_rng(0).integers(-3, 4, shape).astype("f4") for shape in ((40, 8), (8, 5)))


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("f.graph").write_text(SOURCE)
    np.save("x.npy", np.asfortranarray(X))
    np.save("w.npy", W)
    return lambda options: CliRunner().invoke(main, f"run f.graph -i x=x.npy -i w=w.npy {options}".split())


def test_files_to_files(run, client):
    for where in ("", f"--scheduler {client.scheduler.address}"):
        result = run(f"--split B --rows 7 -o out.npz {where}")
        assert (result.exit_code, result.stdout) == (0, "") and "y: f32[40, 5], total: f32[5]" in result.stderr
        with np.load("out.npz") as saved:
            assert (saved["y"] == X @ W).all() and (saved["total"] == (X @ W).sum(0)).all()
        os.remove("out.npz")
    result = run("--entry halves --split B -o out.npy")
    assert "100% Completed" in result.stderr and (np.load("out.npy") == X).all()
    assert run("--split B --rows 9 --json").stdout == run("--json").stdout


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--split B --entry reversed -o out.npy", 1, "return x[::-1]"),
        ("--split b", 1, "no input has an axis of the dim 'b'"),
        ("--split N", 1, "the dims are B, D, E"),
        ("--split B -o out.npy", 1, "any number to a .npz"),
        ("--split B --engine reference", 2, "compiled engine"),
        ("--rows 3", 2, "for --split"),
    ],
)
def test_faults_leave_no_file(run, options, status, message):
    result = run(options)
    assert result.exit_code == status and message in result.stderr
    assert sorted(os.listdir()) == ["f.graph", "w.npy", "x.npy"]


def test_a_file_of_another_dtype_is_converted_and_checked_in_blocks(run):
    options = "--entry halves --split D --rows 1 -o out.npy"
    assert run(options).exit_code == 0  # imports are not to be counted
    x = np.ones((64, 1 << 15))
    x[-1, -1] = 1e300
    np.save("x.npy", x)
    np.save("w.npy", np.ones((x.shape[1], 0)))
    tracemalloc.start()
    try:
        result, (_, peak) = run(options), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "1e+300 does not fit" in result.stderr and peak < x.nbytes / 4


def test_each_worker_loads_a_function_once(client):
    def loaded():
        return {token: id(function) for token, function in tasks._loaded.items()}

    function, before = gl.compile(gl.parse(SOURCE), constants={"w": W}), client.run(loaded)
    seen = []
    for rows in (2, 3):
        y, _ = function(da.from_array(X, (rows, -1)))
        assert (y.compute(scheduler=client) == X @ W).all()
        seen.append(client.run(loaded))
    parcels = [task for task in dict(y.dask).values() if isinstance(getattr(task, "value", None), tasks.Parcel)]
    assert len(parcels) == 2  # one for all the blocks, and one that finishes the sum
    for worker, functions in seen[1].items():
        assert len(functions) <= len(before[worker]) + 1 and seen[0][worker].items() <= functions.items()


def test_a_worker_is_killed_midway(client, tmp_path):
    def fragile(block, block_id=None):
        time.sleep(0.01)
        if block_id[0] == 10 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    function = gl.compile(gl.parse(SOURCE))
    x = da.from_array(X, (2, -1)).map_blocks(fragile, meta=X[:0])
    got = dask.compute(*function(x, W), scheduler=client)
    assert (tmp_path / "killed").exists() and all(map(np.array_equal, got, function(X, W)))
