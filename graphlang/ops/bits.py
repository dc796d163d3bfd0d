"""The bits of numbers."""

import numpy as np

from graphlang.dims import dim
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ir.types import TensorType
from graphlang.ops.elementwise import Elementwise
from graphlang.ops.movement import with_dim
from graphlang.ops.reductions import sum_
from graphlang.ops.table import OPS, Array, Index, Site, Tensor, primitive
from graphlang.ops.values import astype
from graphlang_runtime.dtypes import DTYPES, U8, DType
from graphlang_runtime.expr import Expr
from graphlang_runtime.numerics.arithmetic import absolute


def unsigned(dtype: DType) -> DType:
    return DTYPES[f"u{dtype.bits}"]


@primitive
def bitcast(b: Builder, x: Node, dtype: DType) -> Node:
    """The same bits as another integer or float type.

    A narrower type adds a last axis, low bits first, and a wider one takes that axis away.
    """
    x = astype(b, x, x.dtype)
    if dtype is x.dtype:
        return x
    if not {dtype.kind, x.dtype.kind} <= set("iuf"):
        raise b.error(f"bitcast is for integers and floats, and cannot turn {x.type} into {dtype}")
    if dtype.bits == x.dtype.bits:
        return b.add(bitcast, TensorType(dtype, x.dims), x=x, dtype=dtype)
    narrow, wide = sorted(map(unsigned, (dtype, x.dtype)), key=lambda option: option.bits)
    count = wide.bits // narrow.bits
    if dtype.bits == narrow.bits:
        return bitcast(b, b.add(bitcast, TensorType(narrow, (*x.dims, dim(count))), x=x, dtype=narrow), dtype)
    shifts = astype(b, list(range(0, wide.bits, narrow.bits)), wide)
    bits = astype(b, bitcast(b, x, unsigned(x.dtype)), wide)
    problem = f"bitcast of {x.type} to {dtype} needs a last axis of {count}"
    if not x.rank:
        raise b.error(problem)
    parts = OPS["bitwise_left_shift"](b, with_dim(b, bits, -1, dim(count), problem), shifts)
    return bitcast(b, sum_(b, parts, -1, dtype=wide), dtype)


@bitcast.evaluate
def _(x: Array, dtype: DType) -> Array:
    x = np.asarray(x)
    return (x if x.itemsize == dtype.size else x[..., None]).view(dtype.numpy)


@bitcast.element
def _(site: Site, out: Tensor, index: Index, x: Tensor, dtype: DType) -> Expr:
    if dtype.bits == x.dtype.bits:
        return site.read(x, index).bits_as(dtype)
    whole = site.read(x, index[:-1]).bits_as(unsigned(x.dtype))
    return (whole >> site.expr(index[-1] * dtype.bits).to(whole.dtype)).to(dtype)


def _count_ones(x: Expr) -> Expr:
    """Of the magnitude, as in NumPy. Adds neighbouring fields of 1, 2 and 4 bits, and then all the bytes."""
    bits = absolute(x).to(unsigned(x.dtype))
    ones = bits.dtype.limits[1]
    for width in (1, 2, 4):
        mask = ones // ((1 << width) + 1)
        bits = (bits & mask) + ((bits >> width) & mask)
    return ((bits * (ones // 255)) >> (bits.dtype.bits - 8)).to(U8)


bitwise_count = Elementwise("bitwise_count", np.bitwise_count, _count_ones, cost=4)
