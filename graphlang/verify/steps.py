"""Evaluates a graph after each step of its rewriting."""

import math
from collections.abc import Mapping
from dataclasses import replace

from graphlang.errors import GraphError
from graphlang.examples import random_inputs
from graphlang.ir.graph import Graph
from graphlang.rewriting.driver import Trace
from graphlang.rewriting.passes import run_passes
from graphlang.verify.compare import Difference, difference, outcome, show_outcome

SEEDS = 3
MAX_CHECKS = 100  # each costs a rewriting; a longer trace is checked at even intervals, and then within the bad one


def verify_steps(graph: Graph, trace: Trace, until: str | None, dims: Mapping[str, int], seed: int) -> None:
    """Raises an error that names the first step in `trace` that changes the result."""
    source = replace(graph, rules=())
    cases = []
    for own_seed in range(seed, seed + SEEDS):
        named = random_inputs(graph, {}, dims, own_seed)
        inputs = [named[str(node.name)] for node in graph.inputs]
        cases.append((inputs, outcome(source, inputs)))
    if all(isinstance(expected, GraphError) for _, expected in cases):
        raise GraphError(f"cannot verify: on random inputs the graph {show_outcome(cases[0][1])}")

    def changed(steps: int) -> Difference | None:
        partial = run_passes(graph, until, Trace(limit=steps))
        return next(filter(None, (difference(source, partial, *case) for case in cases)), None)

    good, last, found = 0, len(trace.steps), None
    while last > (good + 1 if found else good):  # the first `good` steps change nothing; `found` is after `last`
        stride = math.ceil((last - good) / MAX_CHECKS)
        for steps in [*range(good + stride, last, stride), last]:
            if found := changed(steps):
                last = steps
                break
            good = steps
    if found:
        step = trace.steps[last - 1]
        raise GraphError(
            f"step {last} changes the result: rule {step.rule.name}, in pass {step.pass_name}\n"
            f"  the source {show_outcome(found.before)}\n  after the step it {show_outcome(found.after)}",
            step.removed.span,
        )
