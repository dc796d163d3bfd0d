"""The table of StableHLO's ops.

A handler takes the translator and the operands, and then by keyword the attributes that it reads, converted as their
annotations say. It may also ask for `result`, its first declared type, and `regions`. It gives a node or a list.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from graphlang.frontend.expressions import Function
from graphlang.importers.building import written_ops
from graphlang.importers.stablehlo.literals import Dense
from graphlang.ir.builder import Builder
from graphlang.ops import OPS
from graphlang.ops.table import F, Ints, Value

Axis = Annotated[int, "not negative"]
Axes = Annotated[Ints, "not negative"]
MAX_LISTED = 64  # integers in an attribute: a pair for each axis

# These cannot change a result, or only allow a less exact one. Any other that a handler does not read is an error.
HINTS = frozenset(
    """algorithm api_version backend_config composite_attributes has_side_effect indices_are_sorted is_stable
    known_expanding_dimensions known_nonexpanding_dimensions no_inline operand_layouts precision result_accuracy
    result_layouts sharding unique_indices version""".split()  # noqa: SIM905
)


def _ints(value: Any) -> Ints | None:
    if isinstance(value, Dense) and np.prod(value.type.shape) <= MAX_LISTED:
        value = np.broadcast_to(value.values, value.type.shape).ravel().tolist()
    fits = isinstance(value, list) and all(type(item) is int and abs(item) < 2**62 for item in value)
    return tuple(value) if fits else None


def _axes(value: Any) -> Ints | None:
    found = _ints(value)
    return None if found is None or min(found, default=0) < 0 else found


# Each gives None for what it cannot convert.
CONVERSIONS: dict[Any, tuple[str, Callable[[Any], Any]]] = {
    int: ("an integer", lambda value: _ints([value]) and value),
    Axis: ("an integer that is not negative", lambda value: _axes([value]) and value),
    Ints: ("a list of integers", _ints),
    Axes: ("a list of integers that are not negative", _axes),
    str: ("a name", lambda value: value if isinstance(value, str) else None),
    list: ("a list", lambda value: value if isinstance(value, list) else None),
    Dense: ("a dense literal", lambda value: value if isinstance(value, Dense) else None),
}


def convert(kind: Any, value: Any, name: str) -> Any:
    description, conversion = CONVERSIONS.get(kind, ("a value", lambda value: value))
    if (converted := conversion(value)) is None:
        raise ValueError(f"'{name}' must be {description}")
    return converted


class Handler:
    """One that `is_elementwise` takes tensors in a region that was written for scalars."""

    def __init__(self, build: Callable[..., Value], is_elementwise: bool) -> None:
        self.build, self.is_elementwise = build, is_elementwise
        self.signature = inspect.signature(build)
        self.keywords = {p.name: p.annotation for p in self.signature.parameters.values() if p.kind is p.KEYWORD_ONLY}

    def bind(self, operands: int, attributes: dict[str, Any], context: dict[str, Any]) -> dict[str, Any]:
        if unknown := [name for name in attributes if not (name in self.keywords or name in HINTS or "." in name)]:
            raise ValueError(f"it has no attribute '{unknown[0]}'")
        if context.get("regions") and "regions" not in self.keywords:
            raise ValueError("it has no regions")
        given = {name: value for name, value in attributes.items() if name not in ("result", "regions")} | context
        keywords = {name: convert(kind, given[name], name) for name, kind in self.keywords.items() if name in given}
        try:
            self.signature.bind(*[None] * (1 + operands), **keywords)
        except TypeError as error:
            raise ValueError(str(error).replace("positional arguments", "operands")) from None
        return keywords


HANDLERS: dict[str, Handler] = {}


def handles(*names: str, elementwise: bool = False) -> Callable[[F], F]:
    """Enters a function under its own name or under `names`. A name with no dialect is StableHLO's."""

    def enter(build: F) -> F:
        for name in names or [build.__name__.rstrip("_")]:
            is_whole = "." in name or "@" in name or name == "call"
            HANDLERS[name if is_whole else f"stablehlo.{name}"] = Handler(build, elementwise)
        return build

    return enter


@functools.cache
def _functions() -> dict[str, Function]:
    return {**OPS, **written_ops("graphlang.importers.stablehlo", {})}


def run(b: Builder, name: str, *args: Value, **keywords: Value) -> Value:
    """Calls a graph of ops.graph, or an op of the language. Its nodes get the place of the op being imported."""
    return _functions()[name](b, *args, **keywords)
