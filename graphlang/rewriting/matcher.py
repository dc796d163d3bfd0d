"""Matching a pattern, in two steps.

`propose` walks the pattern and the graph together, and guesses values for the variables. `confirm` then builds the
pattern from those values, as the front end would, and compares it with the node. So a guess may be loose: promotions,
defaults, negative axes and macros need no cases here, and a wrong guess cannot make a rule fire.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphlang.dims import ONE, ZERO, Cond, Dim, Symbol, dim, equal, plain
from graphlang.errors import CompileError
from graphlang.frontend.annotations import written_dims
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node, map_leaves
from graphlang.ops.elementwise import Elementwise
from graphlang.ops.indexing import GET, as_operands, axes_taken
from graphlang.ops.movement import broadcast_to, copy
from graphlang.ops.slicing import fill_ellipsis, strided_slice, taken_ranges, written_items
from graphlang.ops.table import Value
from graphlang.ops.values import Number, astype, scalar, type_of
from graphlang.rewriting.pattern import DTYPE_CLASSES, INDEXING, MIRRORED, Pattern, Scope, is_pick
from graphlang_grammar import Syntax

Bindings = dict[str, Value]
MISFIT = ""  # in lenient bindings: a variable, and the value that its type refuses
DIRECT = ("name", "list", "tuple")
WHOLE: dict[str, Any] = {"start": None, "stop": None, "step": ONE}


def _layers(node: Node) -> Iterator[Node]:
    """The node, and what it is a cast or a copy of."""
    yield node
    while node.op in (copy, astype):
        yield (node := node.args[0])


def _unfilled(node: Node) -> Node:
    return node.args[0] if node.op is broadcast_to and node.args[0].op is scalar else node


def _axis_readings(operands: dict[str, Any], node: Node) -> Iterator[dict[str, Any]]:
    yield operands
    axis, x = operands.get("axis"), operands.get("x")
    axis = axis[0] if isinstance(axis, tuple) and len(axis) == 1 else axis
    if isinstance(axis, int):
        rank = max(node.rank * (node.op.name != "take"), x.rank if isinstance(x, Node) else 0)
        yield operands | {"axis": axis + rank if axis < 0 else axis - rank}


class Matcher:
    """`refused` says that a variable's type has turned a value away. A `lenient` matcher takes the value anyway.

    With `both_ends`, an axis is offered as counted from either end.
    """

    def __init__(self, b: Builder, pattern: Pattern, both_ends: bool) -> None:
        self.b, self.pattern, self.both_ends = b, pattern, both_ends
        self.refused = self.lenient = False

    def matches(self, node: Node) -> Iterator[Bindings]:
        return (bound for bound in self.propose(self.pattern.left, node, {}) if self.confirm(node, bound))

    def misfit(self, node: Node) -> tuple[str, Value] | None:
        """After `matches`: a variable whose type alone keeps the pattern from matching, and its value."""
        self.lenient = True
        found = [bound[MISFIT] for bound in self.matches(node) if MISFIT in bound] if self.refused else []
        return min(found, key=lambda misfit: getattr(misfit[1], "rank", 0), default=None)

    def propose(self, part: Any, value: Value, bound: Bindings) -> Iterator[Bindings]:
        for form in [part] if isinstance(part, list) else self.pattern.forms(part):
            yield from self.propose_as_written(form, value, bound)

    def propose_as_written(self, part: Any, value: Value, bound: Bindings) -> Iterator[Bindings]:
        new = self.pattern.free(part) - bound.keys()
        if not new:
            if self.is_plausible(part, value, bound):
                yield bound
        elif isinstance(part, list) or part.kind in ("list", "tuple"):
            items = part if isinstance(part, list) else part.items
            if isinstance(value, tuple | list) and len(items) == len(value):
                yield from self.each(list(zip(items, value)), bound)
        elif part.kind == "name":
            for reading in _layers(value) if isinstance(value, Node) else [map_leaves(value, plain)]:
                yield from self.bind(part.items[0], reading, bound)
        elif isinstance(value, tuple) and value and isinstance(value[0], Node):  # the results of one call
            yield from self.propose(part, value[0], bound)
        elif not isinstance(value, Node):
            yield from self.solve(part, value, new, bound)
        elif call := self.pattern.call(part):
            if is_pick(part):
                yield from self.propose(part.items[0], value, bound)
            for node in _layers(value):
                for reading in self.readings(node, call.name):
                    for operands in _axis_readings(reading, node) if self.both_ends else [reading]:
                        if (pairs := self.pair(call.arguments, operands, node)) is not None:
                            yield from self.each(pairs, bound)

    def each(self, pairs: Sequence[tuple[Any, Value]], bound: Bindings) -> Iterator[Bindings]:
        if not pairs:
            yield bound
            return
        # Arithmetic on sizes goes last, as other operands may give its variables their values.
        direct = (isinstance(value, Node) or getattr(part, "kind", "list") in DIRECT for part, value in pairs)
        k = next((k for k, is_direct in enumerate(direct) if is_direct), 0)
        for more in self.propose(*pairs[k], bound):
            yield from self.each([*pairs[:k], *pairs[k + 1 :]], more)

    def is_plausible(self, part: Any, value: Value, bound: Bindings) -> bool:
        """Turns most nodes away at once, which `confirm` would do slowly."""
        if isinstance(part, list) or not isinstance(value, Node):
            return True
        if part.kind == "number" or (part.kind == "unary" and part.items[1].kind == "number"):
            literal = fill.operands["value"] if (fill := _unfilled(value)).op is scalar else None
            written = Scope(self.b, {}, {}).value(part)  # as a half, it may have rounded or overflowed
            return isinstance(literal, Number) and (abs(written) > 6e4 or abs(literal - written) <= abs(written) / 100)
        known = bound.get(part.items[0]) if part.kind == "name" else None
        return not isinstance(known, Node) or known in _layers(value) or value.op in (scalar, broadcast_to)

    def readings(self, node: Node, name: str) -> Iterator[dict[str, Any]]:
        """The operands with which a call of `name` may have given the node."""
        operands = node.operands
        if node.op.name == name:
            yield operands
        if MIRRORED.get(node.op.name) == name:
            yield {"x": operands["y"], "y": operands["x"]}
        if name in node.calls:
            yield node.calls[name]
        if name == GET and node.op.name in INDEXING:
            is_take = node.op.name == "take"
            before = [slice(None)] * ((operands["axis"] or 0) % max(operands["x"].rank, 1)) if is_take else []
            items = [*before, operands["ids"]] if is_take else written_items(node)
            yield {"x": operands["x"], "items": as_operands(self.b, items)}

    def pair(self, arguments: dict[str, Any], operands: dict[str, Any], node: Node) -> list[tuple[Any, Value]] | None:
        pairs = []
        for name, part in arguments.items():
            value: Value = operands.get(name, node.dtype if name == "dtype" else None)
            if name == "items":
                if (items := self.pair_items(part, value, operands["x"])) is None:
                    return None
                pairs += items
            elif name == "axis" and isinstance(value, tuple) and len(value) == 1 and part.kind not in ("list", "tuple"):
                pairs.append((part, value[0]))
            else:
                pairs.append((part, value))
        return pairs

    def pair_items(self, written: list[Syntax], actual: Sequence[Any], x: Node) -> list[tuple[Any, Value]] | None:
        """Lines up two indices. A variable for a bound that was left out takes a value that means the same."""
        items = fill_ellipsis(list(actual), x.rank - sum(map(axes_taken, actual))) or []
        marked = [... if part.kind == "ellipsis" else part for part in written]
        if (parts := fill_ellipsis(marked, len(items) - sum(part is not ... for part in marked))) is None:
            return None
        pairs, axis = list[tuple[Any, Value]](), 0
        for part, item in zip(parts, items):
            item = WHOLE if isinstance(item, slice) else item
            if isinstance(part, Syntax) and (part.kind == "slice") != isinstance(item, dict):
                return None
            if isinstance(part, Syntax) and part.kind == "slice":
                ends = (ZERO, x.dims[axis]) if self.b.facts.proves(item["step"] > 0) else (-1, -1 - x.dims[axis])
                values = [end if own is None else own for own, end in zip((item["start"], item["stop"]), ends)]
                pairs += [pair for pair in zip(part.items, (*values, item["step"])) if pair[0]]
            elif isinstance(part, Syntax):
                pairs.append((part, item))
            axis += axes_taken(item)
        return pairs

    def bind(self, name: str, value: Value, bound: Bindings) -> Iterator[Bindings]:
        written, fits = self.pattern.variables.get(name), False
        if written is None:
            yield bound | {name: value}
            return
        if isinstance(value, Node | Dim | Cond | Number):
            type_, wanted = type_of(self.b, value), written.items[0]
            marked = [... if size.kind == "ellipsis" else size for size in written_dims(written)]
            spare = len(type_.dims) - sum(size is not ... for size in marked)
            sizes = fill_ellipsis(marked, spare) if ... in marked or not spare else None
            if sizes is not None and (wanted == type_.dtype.name or type_.dtype.kind in DTYPE_CLASSES.get(wanted, "")):
                pairs = [pair for pair in zip(sizes, type_.dims) if isinstance(pair[0], Syntax)]
                for more in self.each(pairs, bound | {name: value}):
                    if fits := all(self.evaluates_to(size, actual, more) for size, actual in pairs):
                        yield more
        if not fits:
            self.refused = True
            if self.lenient:
                yield {MISFIT: (name, value)} | bound | {name: value}

    def solve(self, part: Syntax, value: Value, new: frozenset[str], bound: Bindings) -> Iterator[Bindings]:
        """For a size written as `2 * k + 1`."""
        if len(new) == 1 and (isinstance(value, Dim) or type(value) is int):
            unknown = Symbol(min(new))
            if isinstance(size := self.evaluate(part, bound | {unknown.name: unknown.dim}), Dim):
                factor, rest = size.split(unknown.dim)
                if factor.constant and unknown not in rest.symbols:
                    yield from self.bind(unknown.name, plain(self.b.facts.div(value - rest, factor)), bound)

    def evaluate(self, part: Syntax, bound: Bindings) -> Value:
        """None if it is not valid. The nodes that it adds stay in the current region."""
        try:
            return Scope(self.b, self.pattern.functions, bound).value(part)
        except CompileError:
            return None

    def evaluates_to(self, part: Syntax, value: Value, bound: Bindings) -> bool:
        with self.b.region() as region:
            return self.same(self.evaluate(part, bound), value, set(region.nodes))

    def confirm(self, node: Node, bound: Bindings) -> bool:
        return self.evaluates_to(self.pattern.left, node, bound)

    def same(self, built: Value, actual: Value, fresh: set[Node]) -> bool:
        """Whether two values are equal by construction. The comparison goes down only through the `fresh` nodes."""
        if built is actual:
            return True
        if isinstance(built, Node) and isinstance(actual, Node):
            if copy in (built.op, actual.op):
                built, actual = (node.args[0] if node.op is copy else node for node in (built, actual))
                return self.same(built, actual, fresh)
            alike = built.dtype is actual.dtype and self.same(built.dims, actual.dims, fresh)
            return alike and (built in fresh or built.op is scalar) and self.same_op(built, actual, fresh)
        if isinstance(built, tuple) and isinstance(actual, tuple):
            return len(built) == len(actual) and all(self.same(*pair, fresh) for pair in zip(built, actual))
        if isinstance(built, np.ndarray) and isinstance(actual, np.ndarray):
            return built.tobytes() == actual.tobytes()
        if all(isinstance(value, Dim) or type(value) is int for value in (built, actual)):
            return self.b.facts.proves(equal(dim(built), actual))
        if isinstance(built, Number):
            return repr(built) == repr(actual)  # 0.0 is not -0.0, and NaN is NaN
        return type(built) is type(actual) and bool(built == actual)

    def same_op(self, built: Node, actual: Node, fresh: set[Node]) -> bool:
        if built.op is strided_slice and actual.op.name in ("strided_slice", "stride"):
            ours, theirs = ((node.args[0], *taken_ranges(self.b, node)) for node in (built, actual))
            return self.same(ours, theirs, fresh)
        if isinstance(built.op, Elementwise):
            ours, theirs = (tuple(map(_unfilled, node.args)) for node in (built, actual))
            if built.op is actual.op and self.same(ours, theirs, fresh):
                return True
            return MIRRORED.get(actual.op.name) == built.op.name and self.same(ours, theirs[::-1], fresh)
        return built.op is actual.op and self.same(_normal_operands(built), _normal_operands(actual), fresh)


def _normal_operands(node: Node) -> tuple[Any, ...]:
    """A reshape's type says all of its shape. A composite op keeps its axis as written, which may be from the end."""
    operands = dict(node.operands)
    if node.op.name == "reshape":
        del operands["shape"]
    axis, x = operands.get("axis"), operands.get("x")
    if node.op.is_composite and isinstance(x, Node) and x.rank and isinstance(axis, int | tuple):
        operands["axis"] = tuple(int(k) % x.rank for k in np.ravel(axis) if isinstance(k, np.integer)) or axis
    return tuple(operands.values())
