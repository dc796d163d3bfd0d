"""Rules that expand, fold and remove. None makes a graph slower."""

from collections.abc import Callable

import numpy as np

from graphlang.dims import Cond, Dim
from graphlang.ir.builder import Builder
from graphlang.ir.node import FOR, IF, WHILE, Node, map_leaves
from graphlang.ops.checks import assert_, check_range, require
from graphlang.ops.known import known_size
from graphlang.ops.movement import broadcast_to, copy, reshape
from graphlang.ops.sizes import condition, int_
from graphlang.ops.slicing import dynamic_slice, set_dimension_size, stride
from graphlang.ops.table import Array, Definition
from graphlang.ops.values import astype, constant, constant_value
from graphlang.ops.weights import load
from graphlang.rewriting.driver import Replacement, invariants, rule

MAX_FOLDED = 256  # elements of a result; a larger one is cheaper to compute than to store and print
MAX_FOLD_INPUT = 1 << 16
MAX_FOLD_DEPTH = 12


@rule()
def expand(b: Builder, node: Node) -> Replacement:
    """An op that is defined in terms of others becomes those."""
    if not node.op.is_composite:
        return None
    b.current.nodes += node.regions[0].nodes
    return node.regions[0].yields[0]


def _computed(node: Node, value_of: Callable[[Node], Array | None]) -> Array | None:
    op, size = node.op, node.type.size.constant
    if not isinstance(op, Definition) or not op.meaning or op in (load, int_) or size is None or size > MAX_FOLDED:
        return None
    values = {arg: value_of(arg) for arg in node.args}
    if any(value is None or value.size > MAX_FOLD_INPUT for value in values.values()):
        return None
    if any(expression.constant is None for expression in node.sizes):
        return None
    operands = map_leaves(
        node.operands, lambda x: values[x] if isinstance(x, Node) else x.constant if isinstance(x, Dim) else x
    )
    try:
        with np.errstate(all="ignore"):
            result = np.array(op.meaning(**operands), order="C")
    except (ValueError, IndexError):  # it stands behind a requirement that fails
        return None
    return result if result.shape == node.dims else None


def folded(node: Node, depth: int = MAX_FOLD_DEPTH) -> Array | None:
    """The elements of a small tensor that is computed from constants."""
    if (written := constant_value(node)) is not None or not depth:
        return written
    if node.op.is_composite:
        return folded(node.regions[0].yields[0], depth - 1)
    return _computed(node, lambda arg: folded(arg, depth - 1))


@rule()
def fold_constants(b: Builder, node: Node) -> Replacement:
    """A small op on constants is a constant."""
    if not node.args or (node.op is broadcast_to and node.args[0].op.name == "scalar" and node.rank):
        return None
    result = _computed(node, constant_value)
    return None if result is None else constant(b, result, node.dtype)


@rule(int_)
def known_int(b: Builder, node: Node) -> Replacement:
    """An integer that is known as a size need not be read."""
    value = known_size(b, node.operands["x"])
    if value is not None and node.operands["low"] is not None:
        value = b.facts.max(value, node.operands["low"])
    return value if value is None or node.operands["high"] is None else b.facts.min(value, node.operands["high"])


@rule(require, assert_, check_range)
def proved_check(b: Builder, node: Node) -> Replacement:
    """A check that is proved goes."""
    assert isinstance(node.op, Definition)
    node.op(b, **node.operands)
    return None if any(added.op.is_check for added in b.current.nodes) else []


@rule(IF)
def known_branch(b: Builder, node: Node) -> Replacement:
    """A branch whose condition is known keeps only that side."""
    cond = condition(b, node.operands["cond"])
    taken = b.facts.decide(cond).constant if isinstance(cond, Cond) else None
    if taken is None:
        return None
    b.current.nodes += node.regions[not taken].nodes
    return node.regions[not taken].yields


@rule(FOR, WHILE)
def unchanged_carry(b: Builder, node: Node) -> Replacement:
    """Copying a loop drops its invariants, so one that other rules have exposed only needs copying again."""
    return b.append(node).results if invariants(node) else None


@rule(FOR)
def no_trips(b: Builder, node: Node) -> Replacement:
    """A loop that never runs gives its starts."""
    return node.operands["initial"] if b.facts.proves(node.operands["count"] <= 0) else None


@rule(copy, reshape, broadcast_to, dynamic_slice, set_dimension_size, astype, stride)
def identity(b: Builder, node: Node) -> Replacement:
    """An op that leaves its operand as it is goes."""
    x = node.operands["x"]
    return x if (x.dtype, x.dims) == (node.dtype, node.dims) and node.operands.get("step", 1) == 1 else None
