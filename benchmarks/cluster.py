"""Dask on a local cluster on loopback: the overhead of running in blocks, and an input larger than memory. For Linux.

The memory case writes two files of 2.4 GB to the temporary folder.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

import graphlang as gl

CORES = len(os.sched_getaffinity(0))
WIDTH, LAYERS, BLOCKS_PER_CORE, ROUNDS = 256, 16, 20, 5
NETWORK = "graph main(x: f32[B, D], w: f32[L, D, D]) { for i in range(L) { x = tanh(x @ w[i]) }; return x }"
SOFTMAX = "graph main(x: f32[B, D]) { return softmax(x) }"
WORKER_CAP, WORKERS = 300_000_000, 2
PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"


def cluster(workers, **options):
    """Each worker has one thread, and so have its kernels."""
    options |= {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "env": {"GRAPHLANG_THREADS": "1"}}
    return LocalCluster(n_workers=workers, threads_per_worker=1, **options)


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def overhead(block_times):
    """Against the same blocks in a plain loop on every core. In both, the data is in memory and stays there."""
    function, rng = gl.compile(gl.parse(NETWORK)), np.random.default_rng(0)
    w = rng.standard_normal((LAYERS, WIDTH, WIDTH), "f4") / 16
    trial = rng.standard_normal((8192, WIDTH), "f4")
    row_time = CORES * min(seconds(lambda: function(trial, w)) for _ in range(40)) / len(trial)
    print("| Block on one core | Blocks | One process | Cluster | Overhead |\n|---|---|---|---|---|")
    with cluster(CORES) as workers, Client(workers) as client:
        for block_time in block_times:
            rows, count = int(block_time / row_time), BLOCKS_PER_CORE * CORES
            lazy = da.random.default_rng(0).standard_normal((rows * count, WIDTH), chunks=(rows, -1), dtype="f4")
            wait(lazy := client.persist(lazy))
            blocks = np.split(lazy.compute(), count)
            assert np.array_equal(function(lazy, w).compute(), np.concatenate([function(x, w) for x in blocks]))
            alone, spread = [], []
            for _ in range(ROUNDS):
                alone.append(seconds(lambda blocks=blocks: [function(x, w) for x in blocks]))
                spread.append(seconds(lambda lazy=lazy: wait(client.persist(function(lazy, w)))))
            alone, spread = statistics.median(alone), statistics.median(spread)
            cells = f"{alone / BLOCKS_PER_CORE * 1e3:.0f} ms", count, f"{alone:.2f} s", f"{spread:.2f} s"
            print("|", " | ".join(map(str, cells)), f"| {spread / alone - 1:+.0%} |")


def peak(status):
    kilobytes = int(re.search(r"VmHWM:\s*(\d+) kB", status)[1])
    return f"{kilobytes * 1024 / 1e6:.0f} MB"


def memory():
    """`run --split`, on an input of four times what all the workers may use. Dask kills one that goes over."""
    function, rows = gl.compile(gl.parse(SOFTMAX)), 4 * WORKERS * WORKER_CAP // (4 * 1000)
    print("| Where | Input | Output | Peak of the command | Peak of each worker |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, cluster(WORKERS, memory_limit=WORKER_CAP) as workers:
        Path(folder, "f.graph").write_text(SOFTMAX)
        x = np.lib.format.open_memmap(Path(folder, "x.npy"), "w+", "f4", (rows, 1000))
        parts, pattern = (
            np.array_split(np.arange(rows), 200),
            np.random.default_rng(0).standard_normal(x.shape[1], "f4"),
        )
        for part in parts:
            x[part] = np.outer((part % 1009).astype("f4") / 1009, pattern)
        pids = [nanny.pid for nanny in workers.workers.values()]
        for where, options in (("In the process", []), ("Cluster", ["--scheduler", workers.scheduler_address])):
            command = [sys.executable, "-c", f"{PEAK}; from graphlang.cli import main; main()", "run", "f.graph"]
            command += ["-i", "x=x.npy", "--split", "B", "-o", "y.npy", *options]
            status = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout
            y = np.load(Path(folder, "y.npy"), "r")
            assert all(np.array_equal(y[part], function(x[part])) for part in parts)
            assert pids == [nanny.pid for nanny in workers.workers.values()], "a worker was restarted"
            peaks = ", ".join(peak(Path(f"/proc/{pid}/status").read_text()) for pid in pids) if options else ""
            print(f"| {where} | {x.nbytes / 1e9:.1f} GB | {y.nbytes / 1e9:.1f} GB | {peak(status)} | {peaks} |")
            del y
            Path(folder, "y.npy").unlink()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["overhead", "memory"])
    parser.add_argument("--block-ms", type=float, nargs="+", default=[50, 150, 400])
    options = parser.parse_args()
    overhead([ms / 1e3 for ms in options.block_ms]) if options.case == "overhead" else memory()
