"""Where each scalar lives, and the device functions.

A variable that a launch sets stays in a slot of device memory, unless the host needs it for a size, a condition or an
error. Only then is it read back. The host's variables reach a launch as its parameters.
"""

from dataclasses import dataclass, replace
from typing import Any

from graphlang_runtime import program as p
from graphlang_runtime.cuda.device import PARAMETERS
from graphlang_runtime.cuda.launches import Launch, assigned
from graphlang_runtime.cuda.schedule import ONE, TEAM
from graphlang_runtime.dtypes import BOOL, C128, DTYPES, F64, I64
from graphlang_runtime.expr import Expr, const, load, var, walk
from graphlang_runtime.numerics.convert import imag, make_complex, real
from graphlang_runtime.numerics.elementary import expand, expanded
from graphlang_runtime.program import mentions, statements

SLOT = 16  # bytes, enough for any dtype
SLOTS = var("slots")  # the address of the first


@dataclass
class Start(p.Statement):
    """Runs a device function, and then reads `results` back from the first slots."""

    function: int
    teams: Expr
    team: Expr
    arguments: tuple[Expr, ...]
    results: tuple[Expr, ...]


@dataclass
class DeviceFunction(p.Function):
    one_block: bool


def _to_words(value: Expr) -> list[Expr]:
    if value.dtype is C128:
        return [real(value).bits_as(I64), imag(value).bits_as(I64)]
    return [(value if value.dtype is BOOL else value.bits_as(DTYPES[f"i{value.dtype.bits}"])).to(I64)]


def _from_words(like: Expr, words: list[Expr]) -> Expr:
    if like.dtype is C128:
        return make_complex(words[0].bits_as(F64), words[1].bits_as(F64), C128)
    return words[0].to(BOOL) if like.dtype is BOOL else words[0].to(DTYPES[f"i{like.dtype.bits}"]).bits_as(like.dtype)


def _host_statements(block: p.Block) -> list[p.Statement]:
    found = []
    for statement in block:
        found.append(statement)
        for inner in () if isinstance(statement, Launch) else statement.blocks:
            found += _host_statements(inner)
    return found


def _ordered(variables: set[Expr]) -> list[Expr]:
    return sorted(variables, key=lambda variable: variable.serial)


class Placement:
    def __init__(self, body: p.Block, outputs: list[p.Array]) -> None:
        self.functions: list[DeviceFunction] = []
        host = _host_statements(body)
        launches = [statement for statement in host if isinstance(statement, Launch)]
        assignments = [statement for statement in host if isinstance(statement, p.Assign)]
        needed = {variable for array in outputs for size in array.shape for variable in size.free}
        for statement in host:
            if isinstance(statement, Launch):
                needed |= statement.team.free | (statement.teams or ONE).free
            elif not isinstance(statement, p.Assign):
                needed |= statement.cond.free if isinstance(statement, p.If | p.While) else statement.variables
        needed = _closure(needed, [(s.target, variable) for s in assignments for variable in s.value.free])
        self.mentions = mentions(body)
        self.mentions.update(needed)
        set_on_device = set().union(*(self.shared(launch) & assigned(launch.body) for launch in launches))
        feeds = [(variable, s.target) for s in assignments for variable in s.value.free]
        resident = _ordered(_closure(set_on_device - needed, feeds))
        self.first_resident = max((len(self.shared(s) & assigned(s.body) & needed) for s in launches), default=0)
        self.resident = {variable: self.first_resident + k for k, variable in enumerate(resident)}
        self.body = self.block(body)

    def shared(self, launch: Launch) -> set[Expr]:
        """The variables whose values come from outside the launch or go there."""
        inside, own = mentions(launch.body), assigned(launch.body)
        counters = {counter for s in statements(launch.body) if isinstance(s, p.Kernel) for counter in s.counters}
        return {v for v in inside if v not in own or self.mentions[v] > inside[v]} - counters - {TEAM}

    def block(self, block: p.Block) -> p.Block:
        placed, waiting = p.Block(), p.Block()
        for statement in [*block, None]:
            if isinstance(statement, p.Assign) and statement.target in self.resident:
                waiting.append(statement)  # a run of these makes one launch
                continue
            if waiting:
                placed.append(self.start(Launch(waiting, ONE)))
                waiting = p.Block()
            match statement:
                case Launch():
                    placed.append(self.start(statement))
                case p.If(cond, then, otherwise):
                    placed.append(p.If(cond, self.block(then), self.block(otherwise)))
                case p.While(cond, body):
                    placed.append(p.While(cond, self.block(body)))
                case p.Statement():
                    placed.append(statement)
        return placed

    def start(self, launch: Launch) -> Start:
        code, shared = p.Code(), _ordered(self.shared(launch))
        arguments, parameters = [launch.team, SLOTS], [TEAM, SLOTS]
        for variable in shared:
            if variable in self.resident:
                code.set(variable, load(variable.dtype, SLOTS + SLOT * self.resident[variable]))
            else:
                arguments += (words := _to_words(variable))
                parameters += (received := [var("word") for _ in words])
                code.set(variable, _from_words(variable, received))
        if extra := parameters[PARAMETERS:]:
            parameters[PARAMETERS:] = [rest := var("rest")]
            code.block[:0] = [p.Assign(word, load(I64, rest, k)) for k, word in enumerate(extra)]
        code.block += _expanded(launch.body)
        written = [variable for variable in shared if variable in assigned(launch.body)]
        results = [variable for variable in written if variable not in self.resident]
        for variable in written:
            code.store(
                SLOTS + SLOT * (results.index(variable) if variable in results else self.resident[variable]),
                0,
                variable,
            )
        self.functions.append(
            DeviceFunction(f"kernel_{len(self.functions)}", parameters, code.block, launch.teams is None)
        )
        return Start(len(self.functions) - 1, launch.teams or const(1), launch.team, tuple(arguments), tuple(results))


def _closure(found: set[Expr], edges: list[tuple[Expr, Expr]]) -> set[Expr]:
    following: dict[Expr, list[Expr]] = {}
    for source, target in edges:
        following.setdefault(source, []).append(target)
    return set(walk(found, lambda variable: following.get(variable, ())))


def _expanded(block: p.Block) -> p.Block:
    """With our own elementary functions in place of the library's."""
    result = p.Block()
    for statement in block:
        changes: dict[str, Any] = {
            name: _expanded(inner) for name, inner in vars(statement).items() if isinstance(inner, p.Block)
        }
        if isinstance(statement, p.Assign):
            (changes["value"],) = expand([statement.value])
        elif isinstance(statement, p.Kernel):
            statement = expanded(statement)
        result.append(replace(statement, **changes))
    return result
