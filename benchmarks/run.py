"""Times graphlang beside its peers, and prints a table for each group. ORT is ONNX Runtime.

Each engine runs in a process of its own, and its results are checked against NumPy's. A time is the median over rounds
of the median over batches of calls. A form that fails or is wrong is reported and left out; a dash means none is left.
"""

import argparse
import importlib.metadata
import json
import os
import pickle
import platform
import re
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

import report
from case import each
from cases import parse_options
from peers import ENGINES, PEERS
from timing import as_tuple, check, in_process, median_seconds

SECONDS = 0.15


def save_expected(rows, folder):
    """In a process of its own too, since NumPy's matrix products leave threads spinning."""
    for number, row in enumerate(rows):
        Path(folder, str(number)).write_bytes(pickle.dumps(each(row.case.numpy)[0](np, *row.inputs())))


def measure(name, device, rows, folder):
    """For each row, the time of the engine's fastest form, or None."""
    engine, best = ENGINES[name], []
    for number, row in enumerate(rows):
        inputs, expected, times = row.inputs(), pickle.loads(Path(folder, str(number)).read_bytes()), []
        for form in engine.forms(row.case):
            try:
                call = engine.prepare(form, inputs, device)
                results = [engine.to_numpy(result) for result in as_tuple(call())]
                check(results, expected, row.case.tolerance)
                assert not any(np.may_share_memory(y, x) for y in results for x in inputs), "the result is a view"
                del results
                times.append(median_seconds(call, SECONDS, least=3))
            except Exception as error:
                print(f"{name}, {row}: {type(error).__name__}: {str(error)[:200]}", file=sys.stderr)
        best.append(min(times, default=None))
    return best


def version(name):
    package = ENGINES[name].package
    return getattr(importlib.import_module(package), "__version__", None) or importlib.metadata.version(package)


def machine():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{cores} cores of {model[1] if model else platform.machine()}, Python {platform.python_version()}"


def compare(engines, device, rows, rounds):
    runs = {name: [] for name in engines}
    with tempfile.TemporaryDirectory() as folder:
        in_process(save_expected, rows, folder)
        for name in engines * rounds:
            runs[name].append(in_process(measure, name, device, rows, folder))
    records = []
    for number, row in enumerate(rows):
        times = {name: [run[number] for run in runs[name]] for name in engines}
        medians = {name: None if None in found else statistics.median(found) for name, found in times.items()}
        records.append({**row._asdict(), "seconds": medians, "rounds": times})
    return records


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=PEERS, default="cpu")
    parser.add_argument("--peers", nargs="+", choices=list(ENGINES)[1:])
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--json", type=Path, help="where to save the raw results, which report.py reads")
    parser.add_argument("--plot", type=Path, help="where to draw them, as .svg or .png")
    options, rows = parse_options(parser)
    engines = ["graphlang", *(options.peers or PEERS[options.device])]
    if (load := os.getloadavg()[0]) > 1:
        print(f"The load average is {load:.1f}. On a busy machine, peers that spin look far too slow.", file=sys.stderr)
    versions = {name: version(name) for name in engines}
    results = {"machine": machine(), "device": options.device, "versions": versions}
    results["cases"] = compare(engines, options.device, rows, options.rounds)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")
    report.print_tables(results)
    if options.plot:
        report.plot(results, options.plot)
    sys.exit(any(record["seconds"]["graphlang"] is None for record in results["cases"]))
