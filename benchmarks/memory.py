"""The peak memory of each pipeline above the idle process, against its inputs and outputs. For Linux.

Idle is a process that has compiled the graph. It then reads the inputs from files, and calls the graph three times.
"""

import argparse
import re
import tempfile
from pathlib import Path

import numpy as np

from cases import parse_options
from peers import compiled
from timing import as_tuple, heading, in_process, row

CALLS = 3


def status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])


def measure(source, paths):
    """The bytes of the inputs, of the outputs, and of the peak."""
    function = compiled(source)
    Path("/proc/self/clear_refs").write_text("5")  # forgets this process's peak so far
    idle, inputs = status("VmRSS"), [np.load(path) for path in paths]
    outputs = [sum(result.nbytes for result in as_tuple(function(*inputs))) for _ in range(CALLS)]
    return sum(array.nbytes for array in inputs), outputs[0], status("VmHWM") - idle


if __name__ == "__main__":
    _, rows = parse_options(argparse.ArgumentParser(description=__doc__), ["pipelines"], ["large"])
    heading(["Case"], ["Inputs", "Outputs", "Peak above idle", "Excess"])
    for item in rows:
        compiled(item.case.source)  # into the cache, so that the compiler leaves no free memory in the other process
        with tempfile.TemporaryDirectory() as folder:
            paths = []
            for value in item.inputs():
                paths.append(Path(folder, f"{len(paths)}.npy"))
                np.save(paths[-1], value)
            inputs, outputs, peak = sizes = in_process(measure, item.case.source, paths)
        row(item, *(f"{size / 1e6:.1f} MB" for size in sizes), f"{peak / (inputs + outputs) - 1:+.1%}")
