"""Calls, branches, loops and assertions."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from graphlang.dims import FALSE, Cond, Dim, Facts, every
from graphlang.importers.stablehlo.elementwise import UNARY, apply, meaning_of
from graphlang.importers.stablehlo.forms import Block, Operation
from graphlang.importers.stablehlo.interface import SHAPE_ASSERTION
from graphlang.importers.stablehlo.regions import named
from graphlang.importers.stablehlo.table import handles, run
from graphlang.importers.stablehlo.translator import Body, Translator
from graphlang.ir.node import Node
from graphlang.ops.control import Values, branch, for_loop, while_loop
from graphlang.ops.sizes import condition
from graphlang.ops.values import constant_value
from graphlang_runtime.dtypes import BOOL, I32


@handles()
def call(t: Translator, *args: Node, callee: str) -> list[Node]:
    return t.call(callee, args)


@handles()
def composite(t: Translator, *args: Node, name: str, decomposition: str) -> Node | list[Node]:
    """One that names an op of ours is that op, which is shorter and more exact than its decomposition."""
    if name.startswith("chlo.") and name in UNARY and len(args) == 1 and meaning_of(name, args[0].dtype):
        return apply(t, name, *args)
    return t.call(decomposition, args)


def _truth(t: Translator, x: Node) -> Cond | Node:
    if x.dtype is not BOOL or x.rank:
        raise ValueError(f"a condition must be one bool, not {x.type}")
    return condition(t.b, x)


@handles(SHAPE_ASSERTION)
def shape_assertion(t: Translator, holds: Node, *shown: Node, error_message: str = "a shape assertion failed") -> None:
    """What the entry asserts of the inputs' dims is its where clause."""
    b, known = t.b, t.shapes.of(holds)
    cond = _truth(t, holds)
    cond = known.elements.item() if known else cond
    message = re.sub(r"\{[0-9]+\}", "?", error_message.partition(" Using the following")[0].strip())
    if not isinstance(cond, Cond):
        run(b, "assert", cond, message)
    elif b.current is t.top and cond.symbols <= t.shapes.dims and b.facts.decide(cond) != FALSE:
        earlier, own = t.top.assumes.parts if t.top.assumes.kind == "and" else [t.top.assumes], Facts().assume(cond)
        t.top.assumes = every([*(part for part in earlier if not own.proves(part)), b.given.decide(cond)])
        b.facts, b.given = b.facts.assume(cond), b.given.assume(cond)
    else:
        t.require(cond, message)


def _choose(t: Translator, conds: Sequence[Cond | Node], bodies: Sequence[Body]) -> Values:
    """Runs the first body whose condition holds, or else the last."""
    if not conds:
        return named(t.run(bodies[0], []))
    options = [lambda: _choose(t, [], bodies), lambda: _choose(t, conds[1:], bodies[1:])]
    if isinstance(conds[0], Cond) and (known := t.b.facts.decide(conds[0]).constant) is not None:
        return options[not known]()
    return branch(t.b, conds[0], options)


def _branches(t: Translator, conds: Sequence[Cond | Node], bodies: Sequence[Body]) -> list[Node]:
    returned = {tuple((x.dtype, len(x.sizes)) for x in body.block.operations[-1].operand_types) for body in bodies}
    if len(bodies) != len(conds) + 1 or len(returned) > 1:
        raise ValueError("it needs a region for each case, and all must give the same types")
    return list(_choose(t, conds, bodies).values())


@handles()
def if_(t: Translator, cond: Node, *, regions: list[Body]) -> list[Node]:
    return _branches(t, [_truth(t, cond)], regions)


@handles()
def case(t: Translator, index: Node, *, regions: list[Body]) -> list[Node]:
    if index.dtype is not I32 or index.rank:
        raise ValueError(f"its index must be one i32, not {index.type}")
    return _branches(t, [_truth(t, run(t.b, "equal", index, k)) for k in range(len(regions) - 1)], regions)


class Counter(NamedTuple):
    """The carried value at `position` goes up by one while it is below `bound`."""

    position: int
    bound: Node


def _maker(block: Block, name: str) -> Operation | None:
    return next((op for op in block.operations if op.results == [name]), None)


def _counter(t: Translator, test: Body, step: Body, initial: Sequence[Node], varying: list[int]) -> Counter | None:
    changing = {test.block.arguments[k]: k for k in varying}
    compare = _maker(test.block, test.block.yields[0])
    if not compare or compare.name != "stablehlo.compare" or compare.attributes["comparison_direction"] != "LT":
        return None
    uses = [name for op in test.block.walk() for name in op.operands if name in changing or name in compare.results]
    if uses != [compare.operands[0], *compare.results]:
        return None
    position = changing[uses[0]]
    dtype, add = initial[position].dtype, _maker(step.block, step.block.yields[position])
    if (
        dtype.kind != "i"
        or not add
        or add.name != "stablehlo.add"
        or add.operands[:1] != [step.block.arguments[position]]
    ):
        return None
    if (made := _maker(step.block, add.operands[-1])) and made.name == "stablehlo.constant":
        increment = getattr(made.attributes.get("value"), "values", None)
    else:
        outer = None if add.operands[-1] in step.block.arguments or made else step.scope.get(add.operands[-1])
        increment = outer and constant_value(outer)
    if increment is None or increment.tolist() != 1:
        return None
    ending = test.block.operations[-1]._replace(operands=compare.operands[1:], operand_types=compare.operand_types[1:])
    (bound,) = t.run(
        test._replace(block=test.block._replace(operations=[*test.block.operations[:-1], ending])), initial
    )
    return Counter(position, bound)


@handles()
def while_(t: Translator, *initial: Node, regions: list[Body]) -> list[Node]:
    """A loop that counts becomes a `for`, whose counter is a size. Values that the body hands on are not carried."""
    b, (test, step) = t.b, regions
    types = [(x.dtype, x.rank) for x in initial]
    for written in (test.block.types, step.block.types, step.block.operations[-1].operand_types):
        if [(type_.dtype, len(type_.sizes)) for type_ in written] != types:
            raise ValueError("its regions must take the types of its operands, and its body must give them")
    varying = [k for k, name in enumerate(step.block.yields) if name != step.block.arguments[k]]

    def carried(values: Sequence[Node]) -> Values:
        return {f"v{k}": values[k] for k in varying}

    def state(values: Values) -> list[Node]:
        return [values.get(f"v{k}", x) for k, x in enumerate(initial)]

    def tested(values: Sequence[Node]) -> Values:
        (running,) = t.run(test, values)
        _truth(t, running)
        return {"running": running} | carried(values)

    start = tested(initial)
    if (counter := _counter(t, test, step, initial, varying)) is None:
        return state(while_loop(b, start, lambda values: tested(t.run(step, state(values)))))
    varying.remove(counter.position)
    key, dtype = f"v{counter.position}", counter.bound.dtype
    (first,), (bound,) = t.shapes.sizes(initial[counter.position]), t.shapes.sizes(counter.bound)

    def trip(i: Dim, values: Values) -> Values:
        with t.shapes.bounded(bound, dtype):
            return carried(t.run(step, state(values | {key: t.shapes.literal(first + i, dtype)})))

    finals = for_loop(b, bound - first, carried(initial), trip)
    return state(finals | {key: t.shapes.literal(b.facts.max(first, bound), dtype)})
