"""Splits a Program's body into host code and launches: everything that touches a buffer runs on the device."""

from dataclasses import dataclass, replace
from functools import reduce

from graphlang_runtime import loops
from graphlang_runtime import program as p
from graphlang_runtime.cuda import scatters
from graphlang_runtime.cuda.schedule import BLOCK, ONE, TEAM, schedule, share_reductions
from graphlang_runtime.expr import Expr, const, reductions, substitute, var, walk
from graphlang_runtime.program import mentions, statements
from graphlang_runtime.scatters import find_scatter

PARTS = 1024  # of a reduction to one value
LEAST_PART = 1 << 12
BLOCK_WORK = 1 << 16  # a loop with no more than this in a trip is faster on one block than launched trip by trip


@dataclass
class Launch(p.Statement):
    """Every thread runs `body`. It is one kernel for many teams, or with `teams` None anything for a single block."""

    body: p.Block
    team: Expr
    teams: Expr | None = None


def assigned(block: p.Block) -> set[Expr]:
    return {statement.target for statement in statements(block) if isinstance(statement, p.Assign)}


class Splitter:
    def __init__(self, program: p.Program) -> None:
        self.mentions = mentions(program.body)
        self.scalar_inputs = {array.buffer for array in program.inputs if not array.shape}  # these are on the host
        self.code = p.Code()
        self.block(program.body)

    def needs_device(self, value: Expr) -> bool:
        return any(e.op == "library" or (e.op == "load" and e.args[0] not in self.scalar_inputs) for e in walk([value]))

    def on_host(self, value: Expr) -> Expr:
        if not self.needs_device(value):
            return value
        self.assign(known := var("known", value.dtype), value)
        return known

    def nested(self, block: p.Block) -> p.Block:
        with self.code.into(p.Block()) as split:
            self.block(block)
        return split

    def block(self, block: p.Block) -> None:
        for statement in block:
            match statement:
                case p.Kernel():
                    self.kernel(statement)
                case p.Assign(target, value) if self.needs_device(value):
                    self.assign(target, value)
                case p.If(cond, then, otherwise):
                    self.code.add(p.If(self.on_host(cond), self.nested(then), self.nested(otherwise)))
                case p.Fail(failure, values):
                    self.code.add(p.Fail(failure, tuple(map(self.on_host, values))))
                case p.While():
                    self.loop(statement)
                case _:
                    self.code.add(statement)

    def kernel(self, kernel: p.Kernel) -> None:
        scheduled, team = schedule(kernel)
        team = self.code.let("team", team)
        self.code.add(Launch(p.Block([scheduled]), team, *substitute([scheduled.extents[0]], {TEAM: team})))

    def assign(self, target: Expr, value: Expr) -> None:
        totals = {}
        for e in loops.long_reductions(value, LEAST_PART):
            partials = var("partials")
            self.code.add(p.Allocate(p.Array(partials, e.dtype, (const(PARTS),)), p.OUT_OF_MEMORY))
            kernel, totals[e] = loops.in_parts(e, partials, PARTS, LEAST_PART)
            self.kernel(kernel)
        self.on_one_block(p.Block([p.Assign(target, *substitute([value], totals))]))

    def on_one_block(self, block: p.Block) -> None:
        """A failure there ends the launch and sets a flag, which the host then acts on."""
        flag, checks = var("flag"), p.Block()

        def convert(block: p.Block) -> p.Block:
            converted = p.Block()
            for statement in block:
                match statement:
                    case p.Kernel():
                        converted.append(schedule(statement, one_team=True).kernel)
                    case p.Assign(target, value):
                        converted.append(p.Assign(target, share_reductions(value)))
                    case p.If(cond, then, otherwise):
                        converted.append(p.If(cond, convert(then), convert(otherwise)))
                    case p.While(cond, body):
                        converted.append(p.While(cond, convert(body)))
                    case p.Fail(failure, values):
                        kept = tuple(var("value") for _ in values)
                        checks.append(p.If(flag.eq(len(checks) + 1), p.Block([p.Fail(failure, kept)]), p.Block()))
                        converted += [*map(p.Assign, kept, values), p.Assign(flag, const(len(checks))), p.Leave()]
            return converted

        wide = any(
            (isinstance(s, p.Kernel) and (s.counters or reductions(s.store.value)))
            or (isinstance(s, p.Assign) and reductions(s.value))
            for s in statements(block)
        )
        body = convert(block)
        if checks:
            body = p.Block([p.Assign(flag, const(0)), p.Attempt(body)])
        self.code.add(Launch(body, const(BLOCK) if wide else ONE))
        self.code.block += checks

    def loop(self, loop: p.While) -> None:
        if (scatter := find_scatter(loop, self.mentions)) and (parallel := scatters.in_parallel(scatter)):
            return self.block(p.Block(parallel))
        work = self.work_in_a_trip(loop)
        if work is None:
            return self.code.add(p.While(loop.cond, self.nested(loop.body)))
        with self.code.into(p.Block()) as on_device:
            for statement in statements(loop.body):
                if isinstance(statement, p.Allocate):  # it may stand behind the check that its sizes are not negative
                    array = replace(statement.array, shape=tuple(size.max(0) for size in statement.array.shape))
                    self.code.add(replace(statement, array=array))
            self.on_one_block(p.Block([loop]))
        if (small := work <= BLOCK_WORK).value:
            self.code.block += on_device
        else:
            self.code.add(p.If(small, on_device, p.Block([p.While(loop.cond, self.nested(loop.body))])))

    def work_in_a_trip(self, loop: p.While) -> Expr | None:
        """None if the host must drive the loop, or has no need of the device for it."""
        inner, changing, costs = list(statements(loop.body)), assigned(loop.body), []
        for statement in inner:
            if isinstance(statement, p.Swap | p.Step | p.Release):
                return None
            if isinstance(statement, p.Allocate) and statement.variables & changing:
                return None
            if isinstance(statement, p.Kernel):
                costs.append(loops.work(statement))
            elif isinstance(statement, p.Assign | p.If):
                value = statement.value if isinstance(statement, p.Assign) else statement.cond
                costs += [loops.work(p.Kernel((), (), p.Store(ONE, ONE, value)))] * self.needs_device(value)
        return None if not costs or any(cost.free & changing for cost in costs) else reduce(Expr.__add__, costs)
