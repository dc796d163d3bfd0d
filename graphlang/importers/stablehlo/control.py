"""Calls, branches, loops and assertions."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from graphlang.dims import FALSE, Cond, Dim, Facts, every
from graphlang.importers.building import choose, named
from graphlang.importers.stablehlo.elementwise import UNARY, apply, meaning_of
from graphlang.importers.stablehlo.forms import Block, Operation
from graphlang.importers.stablehlo.interface import SHAPE_ASSERTION
from graphlang.importers.stablehlo.table import handles, run
from graphlang.importers.stablehlo.translator import Body, Translator, same_dtype
from graphlang.ir.node import Node
from graphlang.ops.control import Values, for_loop, while_loop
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


def _expectation(name: str, test: str) -> None:
    @handles(f"custom_call @check.{name}")
    def check(t: Translator, x: Node, y: Node) -> None:
        same_dtype(x, y)
        x, y = t.alike([x, y])
        for part in ("real", "imag") if x.dtype.kind == "c" else ("real",):
            holds = run(t.b, test if x.dtype.kind in "fc" else "same", run(t.b, part, x), run(t.b, part, y))
            run(t.b, "assert", run(t.b, "all", holds), f"check.{name} failed")


for _name, _test in (("expect_eq", "same"), ("expect_close", "within_3_ulp"), ("expect_almost_eq", "almost_same")):
    _expectation(_name, _test)


def _choose(t: Translator, conds: Sequence[Cond | Node], bodies: Sequence[Body]) -> Values:
    """Runs the first body whose condition holds, or else the last."""
    if not conds:
        return named(t.run(bodies[0], []))
    return choose(t.b, conds[0], lambda: _choose(t, [], bodies), lambda: _choose(t, conds[1:], bodies[1:]))


def _branches(t: Translator, conds: Sequence[Cond | Node], bodies: Sequence[Body]) -> list[Node]:
    returned = {tuple((x.dtype, len(x.sizes)) for x in body.block.yield_types) for body in bodies}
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


def _adds_one(step: Body, position: int) -> bool:
    """Whether a loop's body yields its argument at this position, plus 1."""
    block = step.block
    add = _maker(block, block.yields[position])
    if not add or add.name != "stablehlo.add" or add.operands[:1] != [block.arguments[position]]:
        return False
    name, increment = add.operands[-1], None
    if made := _maker(block, name):
        increment = getattr(made.attributes.get("value"), "values", None) if made.name == "stablehlo.constant" else None
    elif name not in block.arguments and name in step.scope:
        increment = constant_value(step.scope[name])
    return increment is not None and increment.tolist() == 1


def _counter(t: Translator, test: Body, step: Body, initial: Sequence[Node], varying: list[int]) -> Counter | None:
    """The test must be `counter < bound`, and read nothing else that changes."""
    changing = {test.block.arguments[k]: k for k in varying}
    compare = _maker(test.block, test.block.yields[0])
    if not compare or compare.name != "stablehlo.compare" or compare.attributes["comparison_direction"] != "LT":
        return None
    uses = [name for op in test.block.walk() for name in op.operands if name in changing or name in compare.results]
    if uses != [compare.operands[0], *compare.results]:
        return None
    position = changing[uses[0]]
    if initial[position].dtype.kind != "i" or not _adds_one(step, position):
        return None
    *before, ending = test.block.operations
    ending = ending._replace(operands=compare.operands[1:], operand_types=compare.operand_types[1:])
    (bound,) = t.run(Body(test.block._replace(operations=[*before, ending]), test.scope), initial)
    return Counter(position, bound)


@handles()
def while_(t: Translator, *initial: Node, regions: list[Body]) -> list[Node]:
    """A loop that counts becomes a `for`, whose counter is a size. Values that the body hands on are not carried."""
    b, (test, step) = t.b, regions
    types = [(x.dtype, x.rank) for x in initial]
    for written in (test.block.types, step.block.types, step.block.yield_types):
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
