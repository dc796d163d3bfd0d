"""Makes up inputs for a graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphlang.api import input_specs
from graphlang.dims import Cond, Evaluation, Symbol, equal
from graphlang.errors import InputError, suggest
from graphlang.ir.graph import Graph
from graphlang_runtime.device import find
from graphlang_runtime.dtypes import DType

DEFAULT_DIM = 4
DEFAULT_SCALAR = 2


def random_inputs(graph: Graph, given: Mapping[str, Any], dims: Mapping[str, int], seed: int) -> dict[str, Any]:
    """`given`, and random values for the other inputs.

    Sizes and integer scalars that are left open meet the `where` clause and the requirements. Integer tensors lie below
    the length of the shortest axis that data indexes.
    """
    for name, value in dims.items():
        if name not in graph.symbols:
            raise InputError(f"there is no dim '{name}'{suggest(name, graph.symbols)}")
        if not graph.symbols[name].interval[0] <= value <= graph.symbols[name].interval[1]:
            raise InputError(f"dim '{name}' cannot be {value}")
    fixed = [equal(graph.symbols[name].dim, value) for name, value in dims.items()]
    for node, spec in zip(graph.inputs, input_specs(graph)):
        if spec.name in given:
            array = spec.convert(given[spec.name], find("cpu"))
            fixed += [equal(extent, actual) for extent, actual in zip(node.dims, array.shape)]
            fixed += [equal(symbol.dim, int(array.item())) for symbol, _ in node.binds]
    values = _choose_sizes(graph, fixed)
    size, generator = Evaluation(values), np.random.default_rng(seed)
    limit = _index_limit(graph, values) or DEFAULT_DIM
    inputs = dict(given)
    for node in graph.inputs:
        if node.name in given:
            continue
        shape = [size(extent) for extent in node.dims]
        try:
            array = values[node.binds[0][0]] if node.binds else _random_array(generator, shape, node.dtype, limit)
        except (MemoryError, ValueError):
            raise InputError(f"cannot make input '{node.name}' with the shape {shape}", node.span) from None
        inputs[str(node.name)] = np.asarray(array).astype(node.dtype.numpy, copy=False)
    return inputs


def _random_array(generator: np.random.Generator, shape: list[int], dtype: DType, limit: int) -> Any:
    """Integers lie below `limit`. The result is still to be cast to `dtype`."""
    if dtype.kind not in "fc":
        return generator.integers(0, 2 if dtype.kind == "b" else min(limit, dtype.limits[1]), shape)
    array = generator.standard_normal(shape, np.float32 if dtype.real.bits < 64 else np.float64)
    return array + 1j * generator.standard_normal(shape) if dtype.kind == "c" else array


def _index_limit(graph: Graph, values: Mapping[Symbol, int]) -> int | None:
    """The length of the shortest axis that is indexed by data."""
    bounds = [node.operands["high"] for node in graph.body.walk() if node.op.name == "check_range"]
    known = [Evaluation(values)(bound) + 1 for bound in bounds if bound.symbols <= values.keys()]
    return min((length for length in known if 0 < length < 2**31), default=None)


def _choose_sizes(graph: Graph, fixed: list[Cond]) -> dict[Symbol, int]:
    from graphlang.dims.solver import choose

    scalars = {symbol for node in graph.inputs for symbol, _ in node.binds}
    preferred = {symbol: DEFAULT_SCALAR if symbol in scalars else DEFAULT_DIM for symbol in graph.symbols.values()}
    wishes = [graph.body.assumes, *(extent >= 0 for node in graph.inputs for extent in node.dims)]
    wishes += [requirement.condition for requirement in graph.requirements if requirement.clause]
    return choose(preferred, [*fixed, *wishes])
