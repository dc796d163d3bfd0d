"""How everything here is timed, checked and printed."""

import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from unittest import mock

import numpy as np

BATCH_SECONDS = 1e-3
CHECKED_AT_ONCE = 1 << 18


def seconds_of(call, count=1):
    """The mean of `count` calls. Each result is dropped before the next call."""
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def median_seconds(call, seconds=0.2, least=5):
    """The median over batches of calls, after a warm-up. It takes about `seconds`, or `least` batches."""
    call()
    count = 1
    while seconds_of(call, count) * count < BATCH_SECONDS / 2:
        count *= 2
    samples, end = [], time.perf_counter() + seconds
    while len(samples) < least or time.perf_counter() < end:
        samples.append(seconds_of(call, count))
    return statistics.median(samples)


def in_process(function, *args):
    """Calls the function in a new process, so that no thread pool or allocator disturbs another."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *args).result()


def in_rounds(measure, engines, rounds, *args):
    """For each engine, the medians of the times that `measure(engine, *args)` lists. The engines take turns."""
    runs = [{engine: in_process(measure, engine, *args) for engine in engines} for _ in range(rounds)]
    return {engine: list(map(statistics.median, zip(*(run[engine] for run in runs)))) for engine in engines}


@contextmanager
def empty_cache():
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, GRAPHLANG_CACHE=folder):
        yield


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def check(results, expected, tolerance=1e-4):
    """Floats must agree within the tolerance, which is also absolute, and all else exactly."""
    for found, wanted in zip(as_tuple(results), as_tuple(expected), strict=True):
        found, wanted = np.asarray(found), np.asarray(wanted)
        assert found.shape == wanted.shape, f"the shape is {found.shape}, not {wanted.shape}"
        found, wanted = found.ravel(), wanted.ravel()
        for start in range(0, wanted.size, CHECKED_AT_ONCE):
            a, b = found[start : start + CHECKED_AT_ONCE], wanted[start : start + CHECKED_AT_ONCE]
            agree = np.array_equal(a, b) or (b.dtype.kind in "fc" and np.allclose(a, b, tolerance, tolerance, True))
            assert agree, "the values are wrong"


def show(seconds):
    if seconds is None:
        return "-"
    return (
        f"{seconds * 1e6:.1f} µs"
        if seconds < 1e-3
        else f"{seconds * 1e3:.2f} ms"
        if seconds < 1
        else f"{seconds:.2f} s"
    )


def heading(labels, figures):
    """Starts a Markdown table, whose columns of labels come first."""
    print()
    row(*labels, *figures)
    print(f"|{'---|' * len(labels)}{'--:|' * len(figures)}")


def row(*cells):
    print("|", " | ".join(str(cell).replace("|", r"\|") for cell in cells), "|", flush=True)


def summary(ratios):
    """Of speed-ups by name."""
    worst = min(ratios, key=ratios.get)
    return f"geometric mean {statistics.geometric_mean(ratios.values()):.2f}x; worst {ratios[worst]:.2f}x ({worst})"
