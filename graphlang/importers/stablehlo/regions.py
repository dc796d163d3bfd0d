"""The regions of reduce, scatter and sort, which are written for scalars: recognising them, and applying them.

A region is recognised by building it on scalar placeholders beside what it might be. The builder shares equal nodes,
so the two are the same computation if they are the same node.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from graphlang.dims import Dim
from graphlang.importers.building import named
from graphlang.importers.stablehlo.forms import RETURN, Block
from graphlang.importers.stablehlo.table import HANDLERS, Axes, handles
from graphlang.importers.stablehlo.translator import Body, Translator
from graphlang.ir.builder import Builder
from graphlang.ir.node import Node
from graphlang.ir.types import TensorType
from graphlang.ops.control import for_loop
from graphlang.ops.creation import zeros
from graphlang.ops.movement import broadcast_to, ravel, reshape
from graphlang.ops.slicing import dynamic_slice, dynamic_update_slice

COMBINERS = ("add", "multiply", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor")


def repeat(
    b: Builder, count: Dim, initial: Sequence[Node], trip: Callable[[Dim, list[Node]], list[Node]]
) -> list[Node]:
    """A `for` that carries a list."""
    return list(for_loop(b, count, named(initial), lambda i, carried: named(trip(i, list(carried.values())))).values())


def row(b: Builder, x: Node, i: Dim) -> Node:
    """`x[i]`, for an i that is known to be in range."""
    shape = x.dims[1:]
    return reshape(b, dynamic_slice(b, x, [i, *[0] * len(shape)], [1, *shape]), shape)


def is_elementwise(t: Translator, block: Block, callers: tuple[str, ...] = ()) -> bool:
    for op in block.operations:
        callee = str(op.attributes.get("callee") or op.attributes.get("decomposition"))
        if callee in t.functions and callee not in callers:
            fits = is_elementwise(t, t.functions[callee].body, (*callers, callee))
        else:
            fits = op.name == RETURN or HANDLERS[op.name].is_elementwise
        if not fits or any(type_.sizes for type_ in (*op.operand_types, *op.result_types)):
            return False
    return True


@contextmanager
def placeholders(t: Translator, body: Body, sets: int = 1) -> Iterator[list[Node]]:
    """Scalars for the region's arguments. Nothing that is built inside is kept."""
    scalars = [t.b.parameter(TensorType(type_.dtype, ()), None) for type_ in body.block.types * sets]
    with t.b.region(scalars):
        yield scalars


def combiners(t: Translator, body: Body) -> list[str] | None:
    """For a region of two lists of values, the commutative op that it applies to each pair, if that is all it does."""
    with placeholders(t, body) as args:
        results = t.run(body, args)
        pairs = zip(results, args, args[len(results) :])
        fits = [result.op.name in COMBINERS and set(result.args) == {x, y} for result, x, y in pairs]
        return [result.op.name for result in results] if all(fits) else None


def require_combiner(body: Body, count: int) -> None:
    types, returned = body.block.types, body.block.yield_types
    if len(returned) != count or types != returned * 2 or any(type_.sizes for type_ in types):
        raise ValueError(f"its region must take two scalars and give one for each of its {count} inputs")


def lift(t: Translator, body: Body, args: Sequence[Node]) -> list[Node]:
    """An elementwise region's results, which may lack axes that they do not vary along."""
    outer, t.lifted = t.lifted, True
    results = t.run(body, args)
    t.lifted = outer
    return results


def apply_region(t: Translator, body: Body, args: Sequence[Node], dims: Sequence[Dim]) -> list[Node]:
    """The region at each position of `dims`, to which the arguments broadcast."""
    b = t.b
    if is_elementwise(t, body.block):
        return [broadcast_to(b, result, dims) for result in lift(t, body, args)]
    flat = [ravel(b, broadcast_to(b, x, dims)) for x in args]

    def trip(i: Dim, filled: list[Node]) -> list[Node]:
        results = t.run(body, [row(b, x, i) for x in flat])
        return [dynamic_update_slice(b, x, reshape(b, result, [1]), [i]) for x, result in zip(filled, results)]

    empty = [zeros(b, flat[0].dims, type_.dtype) for type_ in body.block.yield_types]
    return [reshape(b, x, dims) for x in repeat(b, flat[0].dims[0], empty, trip)]


@handles()
def map_(t: Translator, first: Node, *rest: Node, regions: list[Body], dims: Axes = ()) -> list[Node]:
    (body,), args = regions, t.alike([first, *rest])
    return apply_region(t, body, args, args[0].dims)
