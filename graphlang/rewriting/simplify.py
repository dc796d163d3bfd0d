"""Rules that expand, fold and remove. None makes a graph slower."""

import numpy as np

from graphlang.dims import Cond, Dim
from graphlang.ir.builder import Builder
from graphlang.ir.node import FOR, IF, WHILE, Node, map_leaves
from graphlang.ops.checks import assert_, check_range, require
from graphlang.ops.known import known_size
from graphlang.ops.movement import broadcast_to, copy, iota, reshape, transpose
from graphlang.ops.sizes import condition, int_
from graphlang.ops.slicing import dynamic_slice, dynamic_update_slice, set_dimension_size, stride
from graphlang.ops.table import Definition
from graphlang.ops.values import astype, constant, constant_value
from graphlang.ops.weights import load
from graphlang.rewriting.driver import Replacement, invariants, rule

MAX_FOLDED = 256  # elements of a result; a larger one is cheaper to compute than to store and print
MAX_FOLD_INPUT = 1 << 16


@rule()
def expand(b: Builder, node: Node) -> Replacement:
    if not node.op.is_composite:
        return None
    b.current.nodes += node.regions[0].nodes
    return node.regions[0].yields[0]


@rule()
def fold_constants(b: Builder, node: Node) -> Replacement:
    op, size = node.op, node.type.size.constant
    if (
        not isinstance(op, Definition)
        or not op.meaning
        or op in (iota, load, int_)
        or size is None
        or size > MAX_FOLDED
    ):
        return None
    if not node.args or (op is broadcast_to and node.args[0].op.name == "scalar" and node.rank):
        return None
    values = {arg: constant_value(arg) for arg in node.args}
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
    return constant(b, result, node.dtype) if result.shape == node.dims else None


@rule(int_)
def known_int(b: Builder, node: Node) -> Replacement:
    value = known_size(b, node.operands["x"])
    if value is not None and node.operands["low"] is not None:
        value = b.facts.max(value, node.operands["low"])
    return value if value is None or node.operands["high"] is None else b.facts.min(value, node.operands["high"])


@rule(require, assert_, check_range)
def proved_check(b: Builder, node: Node) -> Replacement:
    assert isinstance(node.op, Definition)
    node.op(b, **node.operands)
    return None if any(added.op.is_check for added in b.current.nodes) else []


@rule(IF)
def known_branch(b: Builder, node: Node) -> Replacement:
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
    return node.operands["initial"] if b.facts.proves(node.operands["count"] <= 0) else None


@rule(copy, reshape, broadcast_to, dynamic_slice, set_dimension_size, astype, stride)
def identity(b: Builder, node: Node) -> Replacement:
    x = node.operands["x"]
    return x if (x.dtype, x.dims) == (node.dtype, node.dims) and node.operands.get("step", 1) == 1 else None


@rule(dynamic_update_slice)
def whole_update(b: Builder, node: Node) -> Replacement:
    return node.operands["update"] if node.operands["update"].dims == node.dims else None


@rule(reshape)
def reshape_of_reshape(b: Builder, node: Node) -> Replacement:
    inner = node.operands["x"]
    return reshape(b, inner.operands["x"], node.dims) if inner.op is reshape and -1 not in node.dims else None


@rule(transpose)
def transpose_of_transpose(b: Builder, node: Node) -> Replacement:
    inner = node.operands["x"]
    if inner.op is not transpose:
        return None
    return transpose(b, inner.operands["x"], [inner.operands["axes"][axis] for axis in node.operands["axes"]])
