"""Decides whether a dim may be split, by giving each value of the rewritten graph a kind. What is unknown is refused.

Most ops are probed. This file has the rest: checks, updates, library steps, reshapes, loops and branches. Gathers and
scatters are loops by now, so a loop that a user wrote is treated as they are.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from graphlang.dims import ONE, ZERO, Cond, Dim, Facts, Substitution, Symbol, product
from graphlang.ir.graph import Graph
from graphlang.ir.node import FOR, IF, WHILE, Node, Region, leaves
from graphlang.ops import elementwise as each
from graphlang.ops.checks import assert_, check_range
from graphlang.ops.movement import broadcast_to, reshape
from graphlang.ops.ordering import argsort, cumsum, searchsorted, sort, top_positions
from graphlang.ops.sizes import int_
from graphlang.ops.slicing import dynamic_slice, dynamic_update_slice
from graphlang.ops.values import constant_value
from graphlang.splitting.kinds import ACROSS, POSITION, UNFINISHED, Context, Kind, Partial, Refusal, Rows, Shared
from graphlang.splitting.probe import COMBINERS, Findings, Probe, probe

T = TypeVar("T")
SAME, FINAL = Shared.SAME, Shared.FINAL
ALONG_AN_AXIS = (sort, argsort, top_positions, cumsum)


def analyse(graph: Graph, split: Symbol) -> dict[Node, Kind]:
    """The kind of each node and result at the top level. A check's is SAME only if it does not depend on the rows."""
    row = Symbol("b")
    context = Context(split, row, Facts().assume(row.dim < split.dim))
    for node in graph.inputs:
        axis = context.split_axis(node)
        if axis is not None and node.dims[axis] != split.dim:
            raise Refusal(f"an axis of input '{node.name}' has the size {node.dims[axis]}", node.span)
        context.kinds[node] = SAME if axis is None else Rows(axis)
    if not _holds_alike(context, graph.body.assumes):
        raise Refusal("the where clause depends on its size", graph.guard_span)
    context, final, counted = context.assume(graph.body.assumes), set[Symbol](), set[Node]()
    for node in graph.body.nodes:
        if _is_finishing(context, node, final, counted):
            context.kinds.update(dict.fromkeys([node, *node.results], FINAL))
            final.update(symbol for owner in (node, *node.results) for symbol, _ in owner.binds)
        else:
            context = _visit(context, node, top=True)
            if _needs_only_the_count(context, node, counted):
                counted.add(node)
    context.kinds.update(dict.fromkeys(counted, FINAL))  # only now, since a probe may see through a refused value
    for node in graph.outputs:
        if isinstance(kind := _settled(context, node), Rows) and kind.outer != 1:
            raise Refusal("the rows of this output are interleaved", node.span)
    return context.kinds


def _within(node: Node) -> list[Node]:
    return [node, *(inner for region in node.regions for inner in region.walk())]


def _sizes(node: Node) -> list[Dim | Cond]:
    return [size for inner in _within(node) for owner in (inner, *inner.results) for size in owner.sizes]


def _needs_only_the_count(context: Context, node: Node, counted: set[Node]) -> bool:
    """Whether a block cannot compute the node, but the number of all the rows is enough, as for a mean's divisor."""
    has_no_data = all(context.kinds[value] is SAME or value in counted for value in node.inputs)
    return isinstance(context.kinds[node], Refusal) and has_no_data and not context.varies(*node.dims)


def _is_finishing(context: Context, node: Node, final: set[Symbol], counted: set[Node]) -> bool:
    """Whether the node must wait until the blocks' results are combined."""
    kinds, sizes = [context.kinds[value] for value in node.inputs], _sizes(node)
    waits = any(kind is FINAL or isinstance(kind, Partial) for kind in kinds) or any(s.symbols & final for s in sizes)
    if not waits or _asserts_each_row(context, node):
        return False
    kinds = [_settled(context, value) for value in node.inputs if value not in counted]
    has_check = any(inner.op.is_check for inner in _within(node))
    if has_check or context.varies(*sizes) or any(isinstance(kind, Rows) for kind in kinds):
        raise Refusal(UNFINISHED, node.span)
    return True


def _asserts_each_row(context: Context, node: Node) -> bool:
    """`assert all(...)` and `assert not any(...)` hold just if they hold in every block."""
    if node.op is not assert_ or not node.args:
        return False
    cond = node.args[0]
    if cond.op is each.bitwise_invert:
        return context.kinds[cond.args[0]] == Partial(each.bitwise_or)
    return context.kinds[cond] == Partial(each.bitwise_and)


def _holds_alike(context: Context, cond: Cond) -> bool:
    """Whether a condition has one answer for every B, as `B * T >= 1` has."""
    if not context.varies(cond):
        return True
    from graphlang.dims.solver import refute

    cond = Substitution(context.positions, context.facts)(cond)
    first: Cond = Substitution({context.split: ONE, context.row: ZERO}, Facts())(cond)
    return refute((cond & first) | (~cond & ~first), context.facts) == "proved"


def _settled(context: Context, node: Node) -> Kind:
    if isinstance(kind := context.kinds[node], Refusal):
        raise kind
    return kind


def _try_layouts(attempt: Callable[[Dim], T], context: Context, node: Node) -> T:
    """The first attempt that is not refused, over the `outer` of each operand that has rows, and then 1."""
    kinds = [context.kinds[value] for value in node.inputs]
    *others, last = dict.fromkeys([*(kind.outer for kind in kinds if isinstance(kind, Rows)), ONE])
    for outer in others:
        try:
            return attempt(outer)
        except Refusal:
            continue
    return attempt(last)


def _visit(context: Context, node: Node, top: bool = False) -> Context:
    kinds = context.kinds
    try:
        if all(kinds[value] is SAME for value in node.inputs) and not context.varies(*_sizes(node)):
            kinds.update(dict.fromkeys([node, *node.results], SAME))
        elif node.op.is_check or node.op in (FOR, WHILE, IF):
            kinds[node] = Rows(0)
            results = _check(context, node) if node.op.is_check else _control(context, node, top)
            kinds.update(zip(node.results, results))
        elif node.op is int_:
            site = Probe(context, Findings())
            if (position := site.as_size(value := site.element(node, ()))) is None:
                site.steady(value)
                kinds[node] = SAME
            else:
                context = replace(context, positions=context.positions | {node.binds[0][0]: position})
                kinds[node] = Refusal(POSITION, node.span)
        else:
            kinds[node] = _value(context, node, top)
    except Refusal as refusal:
        earlier = (kind for value in node.inputs if isinstance(kind := kinds[value], Refusal))
        kinds[node] = blame = refusal if refusal.span and node.regions else next(earlier, refusal)
        if blame.span is None:
            kinds[node] = blame = Refusal(blame.message, node.span)
        if node.op.is_check or node.regions or node.binds:
            raise blame from None
    return context.assume(node.lesson)


def _check(context: Context, node: Node) -> list[Kind]:
    if node.op is check_range:
        if _settled(context, node.args[0]) is not SAME and (context.in_row or not _rows(context, node.args[0])):
            raise Refusal(ACROSS)
        if context.varies(node.operands["low"], node.operands["high"]):
            raise Refusal("this looks up its rows by index")
    elif node.args:
        if not _asserts_each_row(context, node):
            raise Refusal(UNFINISHED)
    elif not _holds_alike(context, node.operands["cond"]):
        raise Refusal(f"this requires {node.operands['cond']}")
    return []


def _rows(context: Context, node: Node) -> Rows | None:
    return kind if isinstance(kind := context.kinds[node], Rows) else None


def _value(context: Context, node: Node, top: bool) -> Kind:
    axis = context.split_axis(node)
    if axis is None:
        return _try_layouts(lambda outer: probe(context, node, None, outer if top else None), context, node)
    if node.op is dynamic_update_slice:
        return _update(context, node, axis)
    rows = _rows(context, node.args[-1]) if node.args else None
    if rows and node.op is reshape:  # in row-major order, as many elements must come before the split dim as did
        before = context.size(product(node.args[0].dims[: rows.axis])) * rows.outer
        outer, rest = before.split(context.size(product(node.dims[:axis])))
        if rest == 0 and context.inner(node.dims[axis], outer) is not None:
            return Rows(axis, outer)
    if rows and node.op in ALONG_AN_AXIS:
        if node.operands["axis"] in (rows.axis, axis):
            raise Refusal(ACROSS)
        return Rows(axis, rows.outer)
    if rows and node.op is searchsorted and context.kinds[node.args[0]] is SAME:
        return Rows(axis, rows.outer)
    return _try_layouts(lambda outer: probe(context, node, Rows(axis, outer)), context, node)


def _require(context: Context, node: Node, kind: Kind) -> None:
    """A filled tensor fits every layout, so one that was found to have another is probed again."""
    if _settled(context, node) != kind:
        if not isinstance(kind, Rows) or kind.base or context.split_axis(node) != kind.axis:
            raise Refusal(ACROSS)
        probe(context, node, kind)


def _update(context: Context, node: Node, axis: int) -> Rows:
    x, update, starts = (node.operands[name] for name in ("x", "update", "starts"))
    if (rows := _rows(context, x)) is None or context.varies(*starts[:axis], *starts[axis + 1 :]):
        raise Refusal(POSITION)
    if context.size(update.dims[axis]) == context.size(x.dims[axis]):
        _require(context, update, Rows(axis, rows.outer))
        return Rows(axis, rows.outer)
    _require(context, update, SAME)
    if not context.in_row or not context.is_own(starts[axis], update.dims[axis], x.dims[axis], rows.outer):
        raise Refusal("this writes to rows by their position")
    return rows


def _region(context: Context, region: Region, parameters: Iterable[Kind]) -> Context:
    context.kinds.update(zip(region.parameters, parameters))
    context = context.assume(region.assumes)
    for node in region.nodes:
        context = _visit(context, node)
    return context


def _control(context: Context, node: Node, top: bool) -> list[Kind]:
    if node.op is FOR and context.varies(node.operands["count"]):
        if context.in_row:
            raise Refusal(ACROSS)
        return _try_layouts(lambda outer: _over_rows(context, node, outer, top), context, node)
    if node.op is IF:
        if node.args:
            _require(context, node.args[0], SAME)
        elif not _holds_alike(context, node.operands["cond"]):
            raise Refusal(POSITION)
        ends = [_region(context, region, ()) for region in node.regions]
        kinds = [_settled(context, value) for value in node.regions[0].yields]
    else:  # by induction, from the kinds of the starts
        kinds = [_settled(context, value) for value in node.operands["initial"]]
        ends = [_region(context, node.regions[0], [SAME] * (node.op is FOR) + kinds)]
    for end, region in zip(ends, node.regions):
        carried = region.parameters[node.op is FOR :] or node.results
        for *holders, value, kind in zip(carried, node.results, region.yields, kinds):
            _require(end, value, kind)
            axis = kind.axis if isinstance(kind, Rows) else None
            if isinstance(kind, Partial) or any(context.split_axis(holder) != axis for holder in holders):
                raise Refusal(ACROSS)
    return kinds


def _over_rows(context: Context, loop: Node, outer: Dim, top: bool) -> list[Kind]:
    """Each trip belongs to one row. It may change that row of a carried value, or add to a total that nothing reads."""
    (body,) = loop.regions
    inside, position = context.place(loop.operands["count"], outer)
    inside = replace(inside, positions=context.positions | {body.parameters[0].binds[0][0]: position}, in_row=True)
    starts: list[Kind] = []
    results: list[Kind] = []
    for carried, initial, value in zip(loop.carried, loop.operands["initial"], body.yields):
        if carried.binds or (axis := inside.split_axis(carried)) != context.split_axis(initial):
            raise Refusal(ACROSS)
        if axis is not None:
            is_stack = context.size(carried.dims[axis]) == context.size(loop.operands["count"])
            rows = Rows(axis, outer) if is_stack else _rows(context, initial) or Rows(axis)
            _require(context, initial, rows)
            starts.append(rows._replace(base=carried))
            results.append(rows)
        elif top and (combine := _accumulates(body, carried, value)) and _is_neutral(initial, combine):
            _require(context, initial, SAME)
            starts.append(SAME)
            results.append(Partial(combine))
        else:
            raise Refusal("this loop carries a value from row to row")
    end = _region(inside, body, [Refusal(POSITION, loop.span), *starts])
    for value, kind in zip(body.yields, starts):
        _require(end, value, kind)
    return results


def _accumulates(body: Region, carried: Node, value: Node) -> each.Elementwise | None:
    """The op, if all that a trip does with `carried` is `carried = op(carried, v)`, in whole or in one window."""
    uses = Counter(leaves([[node.inputs if node.regions else node.args for node in body.nodes], body.yields]))
    old, new, expected = carried, value, {carried: 1, value: 1}
    if value.op is dynamic_update_slice and value.operands["x"] is carried:
        new, window = value.operands["update"], {"x": carried, "starts": value.operands["starts"]}
        reads = (arg for arg in new.args if arg.op is dynamic_slice and arg.operands == window | {"sizes": new.dims})
        old = next(reads, value)
        expected |= {carried: 2, old: 1, new: 1}
    fits = old in new.args and old.dims == new.dims and all(uses[node] == count for node, count in expected.items())
    return next((op for op in COMBINERS.values() if fits and new.op is op), None)


def _is_neutral(initial: Node, combine: each.Elementwise) -> bool:
    """Whether it does no harm that every block starts from it."""
    fill = constant_value(initial.args[0] if initial.op is broadcast_to else initial)
    is_identity = fill is not None and bool((fill == combine.ufunc.identity).all())
    return is_identity or combine not in (each.add, each.multiply)
