"""Compares the engines on a range of seeds, and prints each failure, shrunk."""

import argparse
import collections
import functools
import multiprocessing
import re
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import graphlang as gl

from .compare import Fault, Outcome, compare
from .generate import generate
from .program import RUNS
from .shrink import shrink

SECONDS = 60
FORK = multiprocessing.get_context("fork")
SHRUNK = set()  # only the first of a group is printed, so a worker need not shrink the rest


def isolated(program, runs=range(RUNS)):
    """`compare` in a process of its own, since wrong code may crash, hang or corrupt the heap."""
    reader, writer = FORK.Pipe(duplex=False)

    def work():
        signal.alarm(SECONDS)
        writer.send(compare(program, runs=runs))

    process = FORK.Process(target=work)
    process.start()
    writer.close()
    try:
        return reader.recv()
    except EOFError:
        process.join()
        cause = signal.Signals(-process.exitcode).name if process.exitcode < 0 else f"status {process.exitcode}"
        return Outcome(Fault("takes too long" if cause == "SIGALRM" else f"the process ends with {cause}"))
    finally:
        process.join()


def examine(seed, shrinking):
    """The outcome, and for a failure its group and its report."""
    program = generate(seed)
    outcome = isolated(program)
    if not (fault := outcome.fault):
        return outcome, None, None
    runs = range(RUNS) if fault.run is None else [fault.run]
    found = {}

    def fails(candidate):
        if (key := (str(candidate), *candidate.donate)) not in found:
            found[key] = isolated(candidate, runs).fault
        return found[key] and found[key].kind == fault.kind

    group = fault.kind
    vague = ": wrong" in group or "ends with" in group  # these say little of the cause, so the ops tell them apart
    if shrinking and group != "takes too long" and (vague or group not in SHRUNK):
        SHRUNK.add(group)
        program = shrink(program, fails)
        fault = found.get((str(program), *program.donate)) or fault
    if vague:
        ops = sorted(set(re.findall(r"\w+(?=\()|@|\b(?:for|while|if)\b", "\n".join(program.lines))))
        group += f" ({' '.join(ops)})"
    report = f"seed {seed}: {group}\n{program}donate={program.donate}\n"
    for run in runs:
        inputs = zip(program.inputs, program.arguments(run))
        shown = (f"{x}={array.tolist()}" if array.size in range(1, 7) else f"{x}: {array.shape}" for x, array in inputs)
        report += f"run {run}: {', '.join(shown)}\n"
    return outcome, group, report + fault.detail


def warm_up():
    """Loads the compiler and sympy once, and not in each fork. The time makes it miss the cache."""
    graph = gl.parse(f"graph main(x: f32[N]) {{ return x + {time.time()} }}")
    gl.compile(graph)
    return graph.outputs[0].shape


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--no-shrink", action="store_true")
    options = parser.parse_args()
    warm_up()
    seeds = range(options.start, options.start + options.count)
    groups, valid, runs, raised = collections.defaultdict(list), 0, 0, 0
    with ProcessPoolExecutor(options.jobs, FORK) as pool:
        results = pool.map(functools.partial(examine, shrinking=not options.no_shrink), seeds)
        for seed, (outcome, group, report) in zip(seeds, results):
            valid, runs, raised = valid + (outcome.refusal is None), runs + outcome.runs, raised + outcome.raised
            if group:
                print(f"seed {seed}: like seed {groups[group][0]}" if group in groups else report, "\n", flush=True)
                groups[group].append(seed)
    print(f"{valid} of {len(seeds)} programs are valid, and {runs - raised} of {runs} runs do not raise")
    for group, failed in groups.items():
        print(f"{len(failed):4} {group}: seeds {' '.join(map(str, failed[:10]))}")
    return bool(groups)


if __name__ == "__main__":
    sys.exit(main())
