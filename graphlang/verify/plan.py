"""The order in which a pattern's variables get their values, and the kind of value that each needs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from graphlang.dims import Dim
from graphlang.ops import OPS
from graphlang.ops.arguments import Indices
from graphlang.ops.table import Ints, Shape
from graphlang.rewriting.pattern import Pattern, parts
from graphlang.verify.values import CHOICES
from graphlang_grammar import Syntax

# What a variable stands for, from the parameter that it is given to: by name, and else by annotation.
BY_NAME = {
    **dict.fromkeys(("axis", "axis1", "axis2"), "axis"),
    **dict.fromkeys(("k", "n", "m", "ddof", "start", "stop", "step", "repeats", "pad_width"), "integer"),
    **dict.fromkeys(("keepdims", "approximate"), "flag"),
    **dict.fromkeys(("sizes", "slice_sizes"), "window"),
    **{name: name for name in CHOICES},
    **{"shape": "new_shape", "ids": "ids", "items": "index", "arrays": "tensors", "fill": "scalar"},
}
BY_ANNOTATION = {Dim: "integer", int: "integer", bool: "flag", Shape: "starts", Ints: "axes", Indices: "ids"}
ITEM_KINDS = {  # for the items of a list that stands for each kind
    "axes": "axis",
    "axis": "axis",
    "tensors": "tensor",
    "tensor": "scalar",
    "index": "index",
    "ids": "integer",
}


class Stage(NamedTuple):
    """An op of the pattern, the kinds of the variables that it is the first to use, and the guards it completes."""

    syntax: Syntax
    first: Any
    kinds: dict[str, str]
    guard: list[Syntax]


def plan(pattern: Pattern) -> list[Stage]:
    """From the innermost op outwards."""
    return list(_Planner(pattern).stages(pattern.left, "tensor", {}))


class _Planner:
    def __init__(self, pattern: Pattern) -> None:
        self.pattern = pattern
        self.seen: set[str] = set()
        self.open_guard = list(pattern.guard)

    def stages(self, part: Any, kind: str, kinds: dict[str, str]) -> Iterator[Stage]:
        """Adds the new variables of `part` to `kinds`, unless they belong to an op inside it."""
        if not self.pattern.free(part) - self.seen:
            return
        if isinstance(part, list) or part.kind in ("list", "tuple"):
            for item in part if isinstance(part, list) else part.items:
                yield from self.stages(item, ITEM_KINDS.get(kind, "integer"), kinds)
        elif part.kind == "name":
            kinds.setdefault(part.items[0], kind)
        elif kind not in ("tensor", "tensors", "scalar", "ids", "index") or not (call := self.pattern.call(part)):
            for inner in parts(part):
                yield from self.stages(inner, "tensor" if part.kind == "attribute" else "integer", kinds)
        else:
            own: dict[str, str] = {}
            annotations = getattr(OPS.get(call.name), "annotations", {})
            for name, argument in call.arguments.items():
                plain = next((k for a, k in BY_ANNOTATION.items() if annotations.get(name) in (a, a | None)), "tensor")
                inherited = kind if kind == "ids" and name in "xy" else plain
                yield from self.stages(argument, BY_NAME.get(name, inherited), own)
            own = {name: role for name, role in own.items() if name not in self.seen}
            types = filter(None, map(self.pattern.variables.get, own))
            self.seen |= {*own, *(name for written in types for name in self.pattern.free(written))}
            ready = [part for part in self.open_guard if self.pattern.free(part) <= self.seen]
            self.open_guard = [part for part in self.open_guard if part not in ready]
            yield Stage(part, next(iter(call.arguments.values())), own, ready)
