"""Compares the engines on a range of seeds, and prints each failure, shrunk."""

import argparse
import collections
import functools
import itertools
import multiprocessing
import re
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import graphlang as gl

from . import guarded
from .compare import Fault, Outcome, compare
from .generate import generate
from .program import RUNS
from .shrink import shrink

SECONDS = 60
BATCH = 25
FORK = multiprocessing.get_context("fork")
ENGINE = {}  # the arguments of `compare` that choose another engine
SHRUNK = set()  # only the first of a group is printed, so a worker need not shrink the rest


def forked(work, seconds=SECONDS):
    """`work()` in a process of its own, since wrong code may crash, hang or corrupt the heap. Then it is an Outcome."""
    reader, writer = FORK.Pipe(duplex=False)

    def child():
        signal.alarm(seconds)
        writer.send(work())

    process = FORK.Process(target=child)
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


def isolated(program, runs=range(RUNS)):
    return forked(lambda: compare(program, runs=runs, **ENGINE))


def examine_batch(seeds, shrinking):
    """A fork is slow, so programs share one. If it dies they run one by one, and if none dies alone, all are blamed."""
    outcomes = forked(lambda: [compare(generate(seed), **ENGINE) for seed in seeds], SECONDS * len(seeds))
    if isinstance(death := outcomes, Outcome):
        outcomes = [isolated(generate(seed)) for seed in seeds]
        if not any(outcome.fault for outcome in outcomes):
            return [(outcome, f"in a batch, {death.fault.kind}", f"seeds {seeds}") for outcome in outcomes]
    return [examine(seed, outcome, shrinking) for seed, outcome in zip(seeds, outcomes)]


def examine(seed, outcome, shrinking):
    """The outcome, and for a failure its group and its report."""
    program = generate(seed)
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
    parser.add_argument("--guard", action="store_true", help="put every buffer against a guard page")
    options = parser.parse_args()
    if options.guard:
        guarded.install()
        ENGINE["compile"] = guarded.compile
    warm_up()
    seeds = range(options.start, options.start + options.count)
    groups, valid, runs, raised = collections.defaultdict(list), 0, 0, 0
    with ProcessPoolExecutor(options.jobs, FORK) as pool:
        batches = [seeds[k : k + BATCH] for k in range(0, len(seeds), BATCH)]
        examined = pool.map(functools.partial(examine_batch, shrinking=not options.no_shrink), batches)
        results = itertools.chain.from_iterable(examined)
        for seed, (outcome, group, report) in zip(seeds, results):
            valid, runs, raised = valid + (outcome.refusal is None), runs + outcome.runs, raised + outcome.raised
            if seed % 1000 == 999:
                print(f"up to seed {seed}", file=sys.stderr, flush=True)
            if group:
                print(f"seed {seed}: like seed {groups[group][0]}" if group in groups else report, "\n", flush=True)
                groups[group].append(seed)
    print(f"{valid} of {len(seeds)} programs are valid, and {runs - raised} of {runs} runs do not raise")
    for group, failed in groups.items():
        print(f"{len(failed):4} {group}: seeds {' '.join(map(str, failed[:10]))}")
    return bool(groups)


if __name__ == "__main__":
    sys.exit(main())
