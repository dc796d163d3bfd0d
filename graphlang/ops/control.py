"""Loops and branches. The caller gives each body as a function that builds it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from graphlang.dims import I64_MAX, MAX_DIM, TRUE, Cond, Dim, Facts, Symbol, equal
from graphlang.errors import CompileError
from graphlang.ir.builder import Builder
from graphlang.ir.node import FOR, IF, NO_VALUE, WHILE, Node, Op, Region
from graphlang.ir.types import TensorType, promote
from graphlang.ops.table import Value
from graphlang.ops.values import adopt, tensor, type_of
from graphlang_runtime.dtypes import I64

Values = dict[str, Value]


def _placeholder(b: Builder, name: str, type_: TensorType, varying: set[int]) -> Node:
    """A value of `type_`, with a new symbol for the size of each varying axis."""
    symbols = {axis: b.symbol(0, MAX_DIM) for axis in sorted(varying)}
    dims = tuple(symbols[axis].dim if axis in symbols else extent for axis, extent in enumerate(type_.dims))
    return b.parameter(replace(type_, dims=dims), name, [(symbol, axis) for axis, symbol in symbols.items()])


def _differing(facts: Facts, expected: Sequence[Dim], found: Sequence[Dim]) -> set[int]:
    return {axis for axis, pair in enumerate(zip(expected, found)) if not facts.proves(equal(*pair))}


def _meet(b: Builder, name: str, first: TensorType, second: TensorType, where: str) -> TensorType:
    """The type of a name that has either of two values. Only a weak one gives way."""
    dtype = promote([first, second])
    if len(first.dims) != len(second.dims) or any(not t.weak and t.dtype is not dtype for t in (first, second)):
        raise b.error(f"'{name}' is {first} {where.format(second)}; its dtype and rank must stay the same")
    return TensorType(dtype, first.dims, first.weak and second.weak)


def _loop(b: Builder, op: Op, initial: Values, body: Callable[..., Values], count: Dim | None, counter: str) -> Values:
    """Builds the body until the carried types settle: a weak start takes a dtype, and a changing size a symbol."""
    initial = {
        name: tensor(b, v, f"the carried '{name}'") if not type_of(b, v).weak else v for name, v in initial.items()
    }
    types = {name: type_of(b, value) for name, value in initial.items()}
    varying: dict[str, set[int]] = {name: set() for name in initial}
    span = b.span
    while True:
        carried = {name: _placeholder(b, name, types[name], varying[name]) for name in initial}
        counters, assumes = [], TRUE
        if count is not None:
            symbol = Symbol(counter, 0, max(0, min(count.interval[1], I64_MAX) - 1))
            counters = [b.parameter(TensorType(I64, ()), counter, [(symbol, None)])]
            assumes = (symbol.dim < count) & (count >= 1)
        with b.region([*counters, *carried.values()], assumes) as region:
            results = body(*(node.binds[0][0].dim for node in counters), carried)
            b.span, settled = span, True
            for name, value in carried.items():
                found = type_of(b, results[name])
                met = _meet(b, name, types[name], found, "before the loop and {} after its body")
                changing = varying[name] | _differing(b.facts, value.dims, found.dims)
                settled &= met == types[name] and changing == varying[name]
                types[name], varying[name] = met, changing
            if settled:
                region.yields = [adopt(b, results[name], types[name].dtype) for name in initial]
                break
    starts = tuple(adopt(b, value, types[name].dtype) for name, value in initial.items())
    finals = {name: _placeholder(b, name, types[name], varying[name]) for name in initial}
    with b.operation():
        node = b.make(op, NO_VALUE, initial=starts, **({} if count is None else {"count": count}))
        b.append(replace(node, regions=(region,), results=tuple(finals.values())))
    return dict(finals)


def for_loop(
    b: Builder, count: Dim, initial: Values, body: Callable[[Dim, Values], Values], counter: str = "i"
) -> Values:
    """Runs `body` for each of `0 <= counter < count`."""
    return _loop(b, FOR, initial, body, count, counter)


def while_loop(b: Builder, initial: Values, body: Callable[[Values], Values]) -> Values:
    """Runs `body` while the first carried value holds."""
    return _loop(b, WHILE, initial, body, None, "")


def branch(b: Builder, cond: Cond | Node, bodies: Sequence[Callable[[], Values]]) -> Values:
    """Gives the names that both bodies give. Where their types clash it gives the error, for a later use to raise."""
    span = b.span
    regions: list[Region] = []
    outcomes: list[tuple[Values, Facts]] = []
    for body, assumes in zip(bodies, (cond, ~cond) if isinstance(cond, Cond) else (TRUE, TRUE)):
        with b.region(assumes=assumes) as region:
            outcomes.append(({name: _as_tensor(b, value) for name, value in body().items()}, b.facts))
        regions.append(region)
    b.span = span
    local = {
        symbol
        for region in regions
        for node in region.nodes
        for own in (node, *node.results)
        for symbol, _ in own.binds
    }
    results: dict[str, Node] = {}
    clashes: Values = {}
    for name in (name for name in outcomes[0][0] if name in outcomes[1][0]):
        try:
            first, second = (type_of(b, values[name]) for values, _ in outcomes)
            met = _meet(b, name, first, second, "in one branch and {} in the other")
        except CompileError as error:
            clashes[name] = error
            continue
        dims, varying = list(first.dims), set()
        for axis, options in enumerate(zip(first.dims, second.dims)):
            fitting = [
                extent
                for extent in options
                if not extent.symbols & local
                and all(facts.proves(equal(extent, own)) for (_, facts), own in zip(outcomes, options))
            ]
            dims[axis] = fitting[0] if fitting else dims[axis]
            varying |= set() if fitting else {axis}
        results[name] = _placeholder(b, name, replace(met, dims=tuple(dims)), varying)
    for region, (values, _) in zip(regions, outcomes):
        with b.region(assumes=region.assumes) as ending:
            region.yields = [adopt(b, values[name], result.dtype) for name, result in results.items()]
        region.nodes += ending.nodes
    with b.operation():
        b.append(replace(b.make(IF, NO_VALUE, cond=cond), regions=tuple(regions), results=tuple(results.values())))
    return clashes | results


def _as_tensor(b: Builder, value: Value) -> Value:
    """A list must become a tensor inside the branch that made its items."""
    try:
        return tensor(b, value) if isinstance(value, list | tuple) else value
    except CompileError:
        return None
