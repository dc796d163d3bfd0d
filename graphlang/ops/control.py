"""Loops and branches. The caller gives each body as a function that builds it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from graphlang.dims import I64_MAX, MAX_DIM, TRUE, ZERO, Cond, Dim, Facts, Substitution, Symbol, equal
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


def _meet(b: Builder, name: str, first: TensorType, second: TensorType, where: str) -> TensorType:
    """The type of a name that has either of two values. Only a weak one gives way."""
    dtype = promote([first, second])
    if len(first.dims) != len(second.dims) or any(not t.weak and t.dtype is not dtype for t in (first, second)):
        raise b.error(f"'{name}' is {first} {where.format(second)}; its dtype and rank must stay the same")
    return TensorType(dtype, first.dims, first.weak and second.weak)


@dataclass
class _Carried:
    """What is believed of a carried value. A size stays, or else grows by a fixed amount each trip, or else varies."""

    name: str
    type: TensorType
    growth: dict[int, Dim] = field(default_factory=dict)
    varying: set[int] = field(default_factory=set)

    def dims(self, trips: Dim) -> tuple[Dim, ...]:
        return tuple(extent + trips * self.growth.get(axis, 0) for axis, extent in enumerate(self.type.dims))

    def after(self, b: Builder, trips: Dim) -> Node:
        return _placeholder(b, self.name, replace(self.type, dims=self.dims(trips)), self.varying)

    def revise(self, b: Builder, found: TensorType, counter: Symbol | None) -> bool:
        """Whether the body's result bears the belief out, which proves it by induction. If not, believes less."""
        before = self.type, dict(self.growth), set(self.varying)
        self.type = _meet(b, self.name, self.type, found, "before the loop and {} after its body")
        local = b.current.bound_symbols()
        for axis, (have, want) in enumerate(zip(found.dims, self.dims(counter.dim + 1 if counter else ZERO))):
            if axis in self.varying or have == want or b.facts.proves(Substitution({}, b.facts)(equal(have, want))):
                continue
            if counter and axis not in self.growth and have.symbols & local <= {counter}:
                self.growth[axis] = Substitution({counter: ZERO}, b.facts)(have - self.type.dims[axis])
            else:
                self.varying.add(axis)
        return before == (self.type, self.growth, self.varying)


def _loop(b: Builder, op: Op, initial: Values, body: Callable[..., Values], count: Dim | None, name: str) -> Values:
    """Builds the body until the carried types settle."""
    initial = {key: v if type_of(b, v).weak else tensor(b, v, f"the carried '{key}'") for key, v in initial.items()}
    beliefs = [_Carried(key, type_of(b, value)) for key, value in initial.items()]
    span, settled = b.span, False
    while not settled:
        counter, counters, assumes = None, [], TRUE
        if count is not None:
            counter = Symbol(name, 0, max(0, min(count.interval[1], I64_MAX) - 1))
            counters = [b.parameter(TensorType(I64, ()), name, [(counter, None)])]
            assumes = (counter.dim < count) & (count >= 1)
        carried = {belief.name: belief.after(b, counter.dim if counter else ZERO) for belief in beliefs}
        with b.region([*counters, *carried.values()], assumes) as region:
            results = body(counter.dim, carried) if counter else body(carried)
            b.span = span
            for key in carried:
                if isinstance(problem := results[key], CompileError):  # the body left the name with no value
                    raise b.error(problem.message)
            verdicts = [belief.revise(b, type_of(b, results[belief.name]), counter) for belief in beliefs]
            if settled := all(verdicts):
                region.yields = [adopt(b, results[belief.name], belief.type.dtype) for belief in beliefs]
    starts = tuple(adopt(b, initial[belief.name], belief.type.dtype) for belief in beliefs)
    finals = {belief.name: belief.after(b, b.facts.max(count or ZERO, 0)) for belief in beliefs}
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
    local = set().union(*map(Region.bound_symbols, regions))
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
            if not fitting and isinstance(cond, Cond) and not any(extent.symbols & local for extent in options):
                fitting = [b.facts.where(cond, *options)]
            if fitting:
                dims[axis] = fitting[0]
            else:
                varying.add(axis)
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
