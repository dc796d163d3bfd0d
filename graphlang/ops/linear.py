"""Matrices: products, einsum and bands."""

import re
from collections import Counter

import numpy as np

from graphlang.dims import Dim, product
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ir.types import TensorType
from graphlang.ops import elementwise as each
from graphlang.ops.creation import assigned, iota, zeros
from graphlang.ops.gathers import index
from graphlang.ops.movement import broadcast, expand_dims, reshape, squeeze, transpose, with_dim
from graphlang.ops.reductions import REDUCTION_COST, sum_
from graphlang.ops.table import Array, Index, Site, Tensor, Value, composite, primitive
from graphlang.ops.values import astype, describe, round_like, unify, widen
from graphlang_runtime.expr import Expr, const


@primitive
def band_part(b: Builder, x: Node, lower: Dim, upper: Dim, transpose: bool = False, fill: Value = 0) -> Node:
    """Keeps `lower` diagonals below the main one and `upper` above it, or all on a side whose limit is negative.

    Writes `fill` elsewhere. `transpose` swaps the last two axes in the same pass.
    """
    filler = assigned(b, fill, x.dtype)
    if x.rank < 2 or filler.rank:
        raise b.error(f"band_part takes matrices and a scalar fill, not {x.type} and {describe(fill)}")
    dims = (*x.dims[:-2], x.dims[-1], x.dims[-2]) if transpose else x.dims
    return b.add(band_part, TensorType(x.dtype, dims), x=x, lower=lower, upper=upper, transpose=transpose, fill=filler)


@band_part.evaluate
def _(x: Array, lower: int, upper: int, transpose: bool, fill: Array) -> Array:
    i, j = np.indices(x.shape[-2:], sparse=True)
    band: Array = np.where(((lower < 0) | (i - j <= lower)) & ((upper < 0) | (j - i <= upper)), x, fill)
    return band.swapaxes(-1, -2) if transpose else band


def _sum_of_products(b: Builder, x: Node, y: Node, axis: int) -> Node:
    return sum_(b, each.multiply(b, x, y), axis, dtype=x.dtype)


@primitive
def matmul(b: Builder, x: Node, y: Node) -> Node:
    """The matrix product, `x @ y`. Leading axes broadcast."""
    # Only a product of float matrices stays one node. Others are sums of products.
    problem = f"cannot multiply the matrices {x.type} and {y.type}"
    if not x.rank or not y.rank:
        raise b.error(f"{problem}: a scalar has no rows")
    x, y = (astype(b, node, node.dtype) for node in unify(b, [x, y]))
    if x.dtype.is_half:
        return round_like(b, matmul(b, widen(b, x), widen(b, y)), x)
    y = with_dim(b, y, -min(y.rank, 2), x.dims[-1], problem)
    if y.rank == 1:
        return _sum_of_products(b, x, y, -1)
    if x.rank == 1:
        return _sum_of_products(b, expand_dims(b, x, -1), y, -2)
    if x.dtype.kind not in "fc":
        return _sum_of_products(b, expand_dims(b, x, -1), expand_dims(b, y, -3), -2)
    batches, dims = broadcast(b, [zeros(b, node.dims[:-2]) for node in (x, y)], problem)
    x, y = (_with_dims(b, node, batch.dims, problem) for node, batch in zip((x, y), batches))
    return b.add(matmul, TensorType(x.dtype, (*dims, x.dims[-2], y.dims[-1])), x=x, y=y)


def _with_dims(b: Builder, x: Node, leading: tuple[Dim, ...], problem: str) -> Node:
    for axis, extent in enumerate(leading):
        x = with_dim(b, x, axis, extent, problem)
    return x


matmul.infix = "@"
matmul.cost = REDUCTION_COST
matmul.step(lambda x, y: np.matmul(x, y))


@matmul.element
def _(site: Site, out: Tensor, index: Index, x: Tensor, y: Tensor) -> Expr:
    *batch, i, j = index

    def item(inner: Site, k: Index) -> Expr:
        return inner.read(x, [*batch, i, *k][-len(x.dims) :]) * inner.read(y, [*batch, *k, j][-len(y.dims) :])

    return site.reduce(x.dims[-1:], item, const(0, out.dtype), Expr.__add__)


@composite
def einsum(b: Builder, equation: str, operands: Value) -> Node:
    """Einstein summation. Operands are contracted in pairs, from left to right."""
    if not isinstance(operands, list | tuple) or not operands:
        raise b.error("einsum needs at least one operand")
    nodes = [astype(b, node, node.dtype) for node in unify(b, list(operands))]
    terms, result = _parse_equation(b, equation, nodes)
    problem = f'the operands of "{equation}" do not match'
    factors = [_distinct_axes(b, widen(b, x) if x.dtype.is_half else x, term, problem) for x, term in zip(nodes, terms)]
    total, labels = factors[0]
    for position, (y, own) in enumerate(factors[1:], 2):
        later = set(result).union(*(term for _, term in factors[position:]))
        total, labels = _contract(b, total, labels, y, own, later, problem)
    total, labels = _sum_out(b, total, labels, set(result))
    return round_like(b, transpose(b, total, [labels.index(label) for label in result]), nodes[0])


Labels = list[str]


def _parse_equation(b: Builder, equation: str, nodes: list[Node]) -> tuple[list[Labels], Labels]:
    """The axes under an ellipsis are labelled "-1", "-2", ... from the last."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(nodes) or not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", t) for t in [*texts, right]):
        raise b.error(f'"{equation}" is not an einsum equation for {len(nodes)} operands')

    def labels(text: str, hidden: int) -> Labels:
        before, dots, after = text.partition("...")
        return [*before, *(map(str, range(-hidden, 0)) if dots else ()), *after]

    hidden = [x.rank - len(text.replace("...", "")) for x, text in zip(nodes, texts)]
    terms = [labels(text, count) for text, count in zip(texts, hidden)]
    once = sorted(label for label, count in Counter(left).items() if count == 1 and label.isalpha())
    result = labels(right if arrow else "..." + "".join(once), max(hidden))
    if any(len(term) != x.rank for term, x in zip(terms, nodes)):
        raise b.error(f'"{equation}" does not name every axis of {", ".join(map(describe, nodes))}')
    if len(set(result)) < len(result) or not set(result) <= set().union(*terms):
        raise b.error(f'the result of "{equation}" must name distinct axes of its operands')
    return terms, result


def _distinct_axes(b: Builder, x: Node, labels: Labels, problem: str) -> tuple[Node, Labels]:
    """Takes the diagonal wherever a label repeats."""
    for label in dict.fromkeys(labels):
        if len(axes := [axis for axis, own in enumerate(labels) if own == label]) > 1:
            for axis in axes:
                x = with_dim(b, x, axis, x.dims[axes[0]], problem)
            x = index(b, x, [iota(b, x.dims[axes[0]])] * len(axes), axes)
            labels = [label, *(own for own in labels if own != label)]
    return x, labels


def _sum_out(b: Builder, x: Node, labels: Labels, needed: set[str]) -> tuple[Node, Labels]:
    gone = [axis for axis, label in enumerate(labels) if label not in needed]
    return sum_(b, x, gone, dtype=x.dtype) if gone else x, [label for label in labels if label in needed]


def _contract(
    b: Builder, x: Node, left: Labels, y: Node, right: Labels, later: set[str], problem: str
) -> tuple[Node, Labels]:
    for label in [label for label in left if label in right]:
        i, j = left.index(label), right.index(label)
        if x.dims[i] == 1 != y.dims[j]:  # it stretches, which is the same as not having the axis
            x, left = squeeze(b, x, i), left[:i] + left[i + 1 :]
        elif y.dims[j] == 1 != x.dims[i]:
            y, right = squeeze(b, y, j), right[:j] + right[j + 1 :]
        else:
            y = with_dim(b, y, j, x.dims[i], problem)
    (x, left), (y, right) = _sum_out(b, x, left, later | set(right)), _sum_out(b, y, right, later | set(left))
    extents = dict(zip(left, x.dims)) | dict(zip(right, y.dims))
    batch, summed = ([k for k in left if k in right and (k in later) == kept] for kept in (True, False))
    rows, columns = [k for k in left if k not in right], [k for k in right if k not in left]

    def grouped(node: Node, labels: Labels, *groups: Labels) -> Node:
        ordered = transpose(b, node, [labels.index(k) for group in (batch, *groups) for k in group])
        return reshape(b, ordered, [*(extents[k] for k in batch), *(product(extents[k] for k in g) for g in groups)])

    if summed and rows and columns:
        total = matmul(b, grouped(x, left, rows, summed), grouped(y, right, summed, columns))
    else:
        total = each.multiply(b, grouped(x, left, rows, [], summed), grouped(y, right, [], columns, summed))
        total = sum_(b, total, -1, dtype=x.dtype) if summed else total
    return reshape(b, total, [extents[k] for k in batch + rows + columns]), batch + rows + columns
