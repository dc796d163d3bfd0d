"""If, Loop and Scan. A subgraph comes as a function from its inputs to its outputs."""

from collections.abc import Callable, Sequence

from graphlang.dims import FALSE, MAX_DIM, ONE, TRUE, ZERO, Cond, Dim, Symbol, dim, equal, every
from graphlang.importers.building import choose, named, need
from graphlang.importers.onnx.table import op
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ops import OPS
from graphlang.ops import elementwise as each
from graphlang.ops.control import Values, branch, for_loop, while_loop
from graphlang.ops.creation import zeros
from graphlang.ops.indexing import get_item
from graphlang.ops.movement import concat, expand_dims, moveaxis, reshape, with_dim
from graphlang.ops.sizes import condition, int_
from graphlang.ops.slicing import dynamic_update_slice, set_dimension_size
from graphlang.ops.values import astype
from graphlang_runtime.dtypes import BOOL, I64

Subgraph = Callable[..., list[Node]]
# From the trip's number and the carried values: whether to go on, the next carried values, and the rows to stack.
Trip = Callable[[Dim, list[Node]], tuple[Cond | Node, list[Node], list[Node]]]


def _select(stem: str, values: Values) -> list[Node]:
    return [node for name, node in values.items() if name.startswith(stem)]


@op("If")
def if_(b: Builder, cond: Node, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Node, ...]:
    results = choose(
        b, condition(b, cond), lambda: named(then_branch(), "result"), lambda: named(else_branch(), "result")
    )
    return tuple(results.values())


@op("Loop")
def loop(b: Builder, limit: Node | None, cond: Node | None = None, *initial: Node, body: Subgraph) -> tuple[Node, ...]:
    def trip(i: Dim, carried: list[Node]) -> tuple[Cond | Node, list[Node], list[Node]]:
        results = body(astype(b, i, I64), astype(b, True, BOOL), *carried)
        if len(results) <= len(carried):
            raise b.error("the body must give a condition and each carried value")
        going = TRUE if cond is None else condition(b, results[0])
        return going, results[1 : len(carried) + 1], results[len(carried) + 1 :]

    if limit is None and cond is None:
        raise b.error("this Loop has no trip count and no condition, so it never ends")
    count = None if limit is None else b.facts.clamp(dim(int_(b, limit)), 0, MAX_DIM)
    return _repeat(b, count, TRUE if cond is None else condition(b, cond), initial, trip)


@op("Scan", since=9)
def scan(
    b: Builder,
    *inputs: Node,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Node, ...]:
    def for_each(nodes: Sequence[Node], *lists: Sequence[int]) -> list[tuple[Node, int, int]]:
        if any(given and len(given) != len(nodes) for given in lists):
            raise b.error("Scan needs an axis and a direction for each of its sequences")
        return list(zip(nodes, *(given or [0] * len(nodes) for given in lists)))

    def facing(x: Node, backwards: int) -> Node:
        return OPS["flip"](b, x, 0) if backwards else x

    def trip(i: Dim, carried: list[Node]) -> tuple[Cond | Node, list[Node], list[Node]]:
        with b.trusting():
            rows = [get_item(b, x, [i]) for x in sequences]
        if len(results := body(*carried, *rows)) < states:
            raise b.error("the body must give each state")
        return TRUE, results[:states], results[states:]

    if not 1 <= num_scan_inputs <= len(inputs):
        raise b.error(f"Scan has {len(inputs)} inputs, and cannot scan {num_scan_inputs}")
    states = len(inputs) - num_scan_inputs
    scanned = for_each(inputs[states:], scan_input_axes, scan_input_directions)
    sequences = [facing(moveaxis(b, x, axis, 0), backwards) for x, axis, backwards in scanned]
    count = sequences[0].dims[0]
    need(b, every(equal(x.dims[0], count) for x in sequences), "the sequences of a Scan must be equally long")
    results = _repeat(b, count, TRUE, inputs[:states], trip)
    stacked = for_each(results[states:], scan_output_axes, scan_output_directions)
    return *results[:states], *(moveaxis(b, facing(y, backwards), 0, axis) for y, axis, backwards in stacked)


def _repeat(b: Builder, limit: Dim | None, start: Cond | Node, initial: Sequence[Node], trip: Trip) -> tuple[Node, ...]:
    """The last carried values, and then the stacked rows. A loop that nothing ends early is a `for`."""
    going, rows = _rehearse(b, initial, trip)

    def step(i: Dim, values: Values) -> Values:
        going, carried, rows = trip(i, _select("carried", values))
        stacks = [_append(b, stack, i, row) for stack, row in zip(_select("stack", values), rows)]
        return {"going": astype(b, going, BOOL), **named(carried, "carried"), **named(stacks, "stack")}

    def starts(capacity: Dim) -> Values:
        stacks = [
            zeros(b, [0] * (row.rank + 1) if varies else [capacity, *row.dims], row.dtype) for row, varies in rows
        ]
        return named(initial, "carried") | named(stacks, "stack")

    def step_and_count(values: Values) -> Values:
        i = dim(int_(b, values["trips"], ZERO, dim(MAX_DIM - 1)))
        values = step(i, values) | {"trips": astype(b, i + 1, I64)}
        return values | {"going": each.logical_and(b, values["going"], TRUE if limit is None else i + 1 < limit)}

    if limit is not None and going == TRUE:
        runs = start if isinstance(start, Cond) else dim(int_(b, start, ZERO, ONE)) > 0
        count = b.facts.where(runs, limit, ZERO)
        results = for_loop(b, count, starts(count), step)
    else:
        first = astype(b, each.logical_and(b, start, TRUE if limit is None else limit > 0), BOOL)
        results = while_loop(b, {"going": first, "trips": astype(b, 0, I64)} | starts(ZERO), step_and_count)
        count = dim(int_(b, results["trips"], ZERO, dim(MAX_DIM)))
    with b.trusting():
        return *_select("carried", results), *(set_dimension_size(b, y, count, 0) for y in _select("stack", results))


def _rehearse(b: Builder, initial: Sequence[Node], trip: Trip) -> tuple[Cond, list[tuple[Node, bool]]]:
    """Builds the loop once and drops it. Gives TRUE if it always goes on, and each row with whether its dims vary."""
    first_local, seen = Symbol("").order, []

    def step(i: Dim, values: Values) -> Values:
        going, carried, rows = trip(i, list(values.values()))
        seen.append((b.facts.decide(going) if isinstance(going, Cond) else FALSE, rows))
        return named(carried, "carried")

    with b.region():
        for_loop(b, dim(MAX_DIM), named(initial, "carried"), step)
    going, rows = seen[-1]
    return going, [(row, any(s.order > first_local for size in row.dims for s in size.symbols)) for row in rows]


def _append(b: Builder, stack: Node, i: Dim, row: Node) -> Node:
    """Writes row i. A full stack doubles, and an empty one takes the dims of its first row."""
    problem = "the rows that a loop stacks must all have one shape"

    def grown() -> Values:
        held = stack.dims[0]
        return {"stack": concat(b, [reshape(b, stack, [held, *row.dims]), zeros(b, [held + 1, *row.dims], row.dtype)])}

    need(b, equal(i, 0) | every(map(equal, stack.dims[1:], row.dims)), problem)
    with b.trusting():
        if not b.facts.proves(i < stack.dims[0]):
            stack = branch(b, i >= stack.dims[0], [grown, lambda: {"stack": stack}])["stack"]
        for axis, size in enumerate(row.dims, 1):
            stack = with_dim(b, stack, axis, size, problem)
        return dynamic_update_slice(b, stack, expand_dims(b, row), [i] + [ZERO] * row.rank)
