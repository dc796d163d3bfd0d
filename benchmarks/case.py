"""What a benchmark case is made of."""

from collections.abc import Callable
from typing import NamedTuple

Forms = Callable | list[Callable] | None


class Case(NamedTuple):
    """A graph, its `inputs(large)`, and the same computation as each peer would have it written.

    Where a peer has a list of forms, the fastest counts. NumPy's first form gives the expected results.
    """

    source: str
    inputs: Callable
    numpy: Forms  # (xp, *inputs), where xp is NumPy or CuPy
    torch: Forms  # (torch, *inputs)
    onnx: Forms  # (an onnx_builder.Builder, *inputs)
    jax: Forms = None  # (jax, *inputs); by default NumPy's forms on jax.numpy
    tolerance: float = 1e-4


def each(forms):
    return forms if isinstance(forms, list) else [forms] if forms else []
