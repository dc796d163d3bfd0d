"""Tests one rule on many instances."""

import itertools
from typing import NamedTuple

from graphlang.errors import GraphError
from graphlang.ir.node import Node, leaves, map_leaves
from graphlang.ops.table import Array
from graphlang.ops.values import constant_value
from graphlang.rewriting.pattern import Pattern
from graphlang.verify.compare import Difference, difference, outcome, show_array, show_outcome
from graphlang.verify.instances import DTYPE_ORDER, Instance, Instances

INSTANCES = 320
ATTEMPTS_FOR_EACH = 8
DRAWS = 5  # of values for one instance, and more for one with few elements


class Verdict(NamedTuple):
    """`problem` has the lines of a counterexample, or says why there was no instance. It is empty for a pass."""

    instances: int
    problem: list[str]


def verify(pattern: Pattern, finite: bool = False, count: int = INSTANCES) -> Verdict:
    source, tested = Instances(pattern, finite), 0
    smallest: tuple[int, list[str]] | None = None
    for number, dtype in zip(range(count * ATTEMPTS_FOR_EACH), itertools.cycle(DTYPE_ORDER)):
        instance = source.attempt(dtype, largest=2 + number % 5)
        if instance is None or (smallest and _weight(instance) >= smallest[0]):
            continue
        ran = False
        for _ in range(max(DRAWS, 16 - _weight(instance)) if instance.left.inputs else 1):
            inputs = instance.draw()
            if not isinstance(expected := outcome(instance.left, inputs), GraphError):
                ran = True
                if found := difference(instance.left, instance.right, inputs, expected, finite):
                    smallest = _weight(instance), _describe(pattern, instance, inputs, found)
                    break
        tested += ran
        if tested >= count or (smallest and number >= count):
            break
    if not tested:
        return Verdict(
            0, [f"no instance was found, so nothing was tested; the nearest failed as {source.nearest.reason}"]
        )
    return Verdict(tested, smallest[1] if smallest else [])


def _weight(instance: Instance) -> int:
    nodes = [leaf for leaf in leaves(instance.bound) if isinstance(leaf, Node)]
    large = sum(type(leaf) is int and abs(leaf) > 99 for leaf in leaves(instance.bound))
    return sum(node.type.size.offset + node.rank + (node.dtype.kind == "c") for node in nodes) + large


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
