"""Tests one rule on many instances."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from graphlang.errors import GraphError
from graphlang.ir.node import Node, map_leaves
from graphlang.ops.table import Array
from graphlang.ops.values import constant_value
from graphlang.rewriting.pattern import Pattern
from graphlang.verify.compare import Difference, difference, outcome, show_array, show_outcome
from graphlang.verify.instances import DTYPE_ORDER, Instance, Instances, weight

INSTANCES = 320
ATTEMPTS_FOR_EACH = 8
DRAWS = 5  # of values for one instance, and more for one with few elements
MAX_PLAIN = 64  # elements of a counterexample that are made simpler


class Verdict(NamedTuple):
    """`problem` has the lines of a counterexample, or says why there was no instance. It is empty for a pass.

    `unfit` has a reason for each other instance, on which the rule would not fire as it changes the type.
    """

    instances: int
    problem: list[str]
    unfit: Sequence[str] = ()


def verify(pattern: Pattern, finite: bool = False, count: int = INSTANCES) -> Verdict:
    source, tested = Instances(pattern, finite), 0
    least, counterexample = math.inf, None
    for number, dtype in zip(range(count * ATTEMPTS_FOR_EACH), itertools.cycle(DTYPE_ORDER)):
        if tested >= count or (counterexample and (number >= count or not least)):
            break
        if (instance := source.attempt(dtype, largest=2 + number % 5, below=least)) is None:
            continue
        ran, has_data = False, any(node.type.size != 0 for node in instance.left.inputs)
        for draw in range(max(DRAWS, 16 - weight(instance.bound)) if has_data else 1):
            inputs = instance.draw()
            if not isinstance(expected := outcome(instance.left, inputs), GraphError):
                ran = True
                if found := difference(instance.left, instance.right, inputs, expected, finite):
                    least, counterexample = weight(instance.bound), (instance, inputs, found)
                    break
            elif not ran and draw + 1 >= DRAWS:
                break
        tested += ran
    if counterexample:
        return Verdict(tested, _describe(pattern, *_with_plain_values(*counterexample, finite)))
    untested = f"no instance was found, so nothing was tested; the nearest failed as {source.nearest.reason}"
    return Verdict(tested, [] if tested else [untested], source.unfit)


def _with_plain_values(
    instance: Instance, inputs: list[Array], found: Difference, finite: bool
) -> tuple[Instance, list[Array], Difference]:
    """The counterexample, with 0, 1 or 2 for each element whose value does not matter."""
    for k, position in itertools.islice(((k, p) for k, x in enumerate(inputs) for p in range(x.size)), MAX_PLAIN):
        for plain in range(3):
            trial = [array.copy() for array in inputs]
            trial[k].flat[position] = plain
            if not isinstance(expected := outcome(instance.left, trial), GraphError) and (
                still := difference(instance.left, instance.right, trial, expected, finite)
            ):
                inputs, found = trial, still
                break
    return instance, inputs, found


def _describe(pattern: Pattern, instance: Instance, inputs: list[Array], found: Difference) -> list[str]:
    given = dict(zip(instance.left.inputs, inputs))

    def show(leaf: object) -> str:
        if not isinstance(leaf, Node):
            return repr(leaf)
        array = given.get(leaf, constant_value(leaf))
        return str(leaf.type) if array is None else show_array(array)

    def show_all(value: object) -> str:
        return f"[{', '.join(map_leaves(value, show))}]" if isinstance(value, tuple) else show(value)

    lines = [f"{name} = {show_all(value)}" for name, value in instance.bound.items()]
    sides = zip((pattern.left, pattern.right), found)
    return lines + [f"`{' '.join(side.span.text.split())}` {show_outcome(result)}" for side, result in sides]
