"""How much slower each case is while another process keeps one core busy."""

import argparse
import os
import subprocess
import sys
from contextlib import contextmanager

from cases import parse_options
from peers import with_graphlang
from timing import heading, median_seconds, row, seconds_of, show

SECONDS = 0.3


@contextmanager
def busy_core():
    """The process ends with this one, even if this one is killed."""
    spin = f"import os\nprint(flush=True)\nwhile os.getppid() == {os.getpid()}: sum(range(100_000))"
    with subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield
        finally:
            process.kill()


def mean_seconds(call):
    """A median would hide calls that stall for a whole time slice."""
    return seconds_of(call, max(3, int(SECONDS / median_seconds(call, 0.02, least=1))))


if __name__ == "__main__":
    _, rows = parse_options(argparse.ArgumentParser(description=__doc__), ["single", "pipelines"])
    heading(["Case", "Size"], ["Idle, mean", "Busy, mean", "Slow-down"])
    ratios = {}
    for item in rows:
        call = with_graphlang(item.case.source, item.inputs(), "cpu")
        idle = mean_seconds(call)
        with busy_core():
            busy = mean_seconds(call)
        ratios[item] = busy / idle
        row(item.name, item.size, show(idle), show(busy), f"{busy / idle:.2f}x")
    worst = max(ratios, key=ratios.get)
    print(f"\nThe worst slow-down is {ratios[worst]:.2f}x ({worst}).")
