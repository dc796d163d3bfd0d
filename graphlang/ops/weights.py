"""Constants from a file."""

from graphlang.dims import dim
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ir.types import TensorType
from graphlang.ops.table import primitive
from graphlang.weights import Weights


@primitive
def load(b: Builder, file: str, name: str) -> Node:
    """A tensor from a safetensors file in or under the graph's folder. A `*` stacks the matches in numeric order."""
    return loaded(b, Weights(b.folder, file, name, b.span))


def loaded(b: Builder, weights: Weights) -> Node:
    dtype, shape = weights.layout
    return b.add(load, TensorType(dtype, tuple(map(dim, shape))), weights=weights)


load.evaluate(lambda weights: weights.array)
