"""A file's functions, with every op in one form whether it was written in the pretty or the generic one."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from graphlang.errors import CompileError
from graphlang.importers.stablehlo.attributes import Decoder
from graphlang.importers.stablehlo.literals import Type
from graphlang_grammar import ParseError, Source, Span
from graphlang_grammar.stablehlo import Entry, Statement, parse

RETURN = "return"
SAME_OPS = {
    "func.return": RETURN,
    "stablehlo.return": RETURN,
    "func.call": "call",
    "builtin.module": "module",
    "arith.constant": "stablehlo.constant",
    "chlo.constant": "stablehlo.constant",
}
# What the pretty form writes with no name, in order.
UNNAMED = {
    "call": ["callee"],
    "stablehlo.compare": ["comparison_direction", "compare_type"],
    "stablehlo.composite": ["name"],
    "stablehlo.constant": ["value"],
    "stablehlo.custom_call": ["call_target_name"],
    "stablehlo.slice": ["ranges"],
    "sdy.sharding_constraint": ["sharding"],
}


class Operation(NamedTuple):
    name: str
    results: list[str]
    operands: list[str]
    attributes: dict[str, Any]
    regions: list[Block]
    operand_types: list[Type]
    result_types: list[Type]
    span: Span


class Block(NamedTuple):
    """Its last operation is a `return`."""

    arguments: list[str]
    types: list[Type]
    operations: list[Operation]

    @property
    def yields(self) -> list[str]:
        return self.operations[-1].operands

    @property
    def yield_types(self) -> list[Type]:
        return self.operations[-1].operand_types

    def walk(self) -> Iterator[Operation]:
        for op in self.operations:
            yield op
            for region in op.regions:
                yield from region.walk()


class Function(NamedTuple):
    """`labels` has the name that each argument's location gives it, if any."""

    body: Block
    result_types: list[Type]
    labels: list[str | None]
    argument_attributes: list[dict[str, Any]]
    result_attributes: list[dict[str, Any]]
    span: Span


class Module:
    """`unsupported` lists the file's types that we lack, and its ops that are not among the `known`."""

    def __init__(self, source: Source, known: Container[str]) -> None:
        self.source, self.known = source, known
        self.unsupported: list[str] = []
        self.functions: dict[str, Function] = {}
        try:
            file = parse(source)
            self.decode = Decoder(file, self.unsupported)
            self.declare(file.statements)
        except ParseError as error:
            raise CompileError(error.message, error.span) from None
        except RecursionError:
            raise CompileError(f"{source.name} is nested too deeply") from None

    @contextmanager
    def at(self, statement: Statement) -> Iterator[Span]:
        span = Span(self.source, statement.start, statement.end)
        try:
            yield span
        except ValueError as error:
            raise CompileError(f"invalid {statement.name}: {error}", span) from None

    def declare(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            name = SAME_OPS.get(statement.name, statement.name)
            with self.at(statement) as span:
                if name == "module":
                    self.declare(inner for region in statement.regions for inner in region.statements)
                elif name == "func.func":
                    self.function(statement, span)
                elif name in self.known:
                    raise ValueError("it must be inside a function")
                elif name != "sdy.mesh":
                    self.unsupported.append(name)

    def function(self, statement: Statement, span: Span) -> None:
        if not statement.regions or not statement.regions[0].statements:  # only declared; a call to it is an error
            return
        arguments, returns = statement.regions[0].arguments, statement.returns or ()
        _, unnamed, attributes = self.decode.clauses(statement.clauses)
        body = self.block(statement.regions[0])
        if statement.is_generic:
            name, types = attributes.get("sym_name"), body.yield_types
            notes = [attributes.get(key) for key in ("arg_attrs", "res_attrs")]
        else:
            name, types = unnamed[0], [self.decode.type(result.type) for result in returns]
            notes = [[x.attributes and self.decode.word(x.attributes) for x in part] for part in (arguments, returns)]
        if not isinstance(name, str) or name in self.functions:
            raise ValueError("each function needs a name of its own")
        labels = [self.decode.label(argument.location) for argument in arguments]
        own, results = map(_dictionaries, notes, (len(arguments), len(types)))
        self.functions[name] = Function(body, types, labels, own, results, span)

    def block(self, written: Any, arguments: Iterable[tuple[str | None, str]] | None = None) -> Block:
        pairs = [argument[:2] for argument in written.arguments] if arguments is None else list(arguments)
        operations = []
        for statement in written.statements:
            with self.at(statement) as span:
                operations.append(self.operation(statement, span))
        if [op.name == RETURN for op in operations] != [False] * (len(operations) - 1) + [True]:
            raise ValueError("a region must have one return, at its end")
        return Block([str(name) for name, _ in pairs], [self.decode.type(type_) for _, type_ in pairs], operations)

    def operation(self, statement: Statement, span: Span) -> Operation:
        name, count = SAME_OPS.get(statement.name, statement.name), sum(count for _, count in statement.results)
        types = [self.decode.type(text) for text in statement.types]
        returns = [self.decode.type(result.type) for result in statement.returns or ()]
        if name not in (RETURN, "stablehlo.custom_call") and name not in self.known:
            self.unsupported.append(name)
            return Operation(name, [], [], {}, list(map(self.block, statement.regions)), [], [], span)
        clauses, carried = statement.clauses, None
        if name == "stablehlo.while" and not statement.is_generic:
            pairs = [entry for clause in clauses for word in clause.words for entry in getattr(word, "entries", ())]
            clauses = tuple(Entry(entry.value or (), None) for entry in pairs)
            carried = [(entry.words[0], type_) for entry, type_ in zip(pairs, statement.types)]
        operands, unnamed, attributes = self.decode.clauses(clauses)
        regions = [self.block(region, carried) for region in statement.regions]
        if statement.returns is None:
            types, returns = _spread(name, types, len(operands), count)
        if len(types) != len(operands) or len(returns) != count:
            raise ValueError(f"its signature must have {len(operands)} operands and {count} results")
        if name == "stablehlo.reduce":
            if not statement.is_generic:  # `(%x init: %a), (%y init: %b)`
                operands = operands[::2] + operands[1::2]
            if "applies" in unnamed[:-1]:
                regions = [self.applying(str(unnamed[unnamed.index("applies") + 1]), types[-1:], span)]
        elif len(unnamed) > len(keys := UNNAMED.get(name, [])):
            raise ValueError(f"unexpected {unnamed[len(keys)]}")
        else:
            attributes |= zip(keys, unnamed)
        if isinstance(literal := attributes.get("value"), str) and returns:
            attributes["value"] = self.decode.literal(literal, returns[0])
        if name == "stablehlo.custom_call":
            name = f"custom_call @{attributes.pop('call_target_name', '')}"
            self.unsupported += [name] * (name not in self.known)
        results = [value + f"#{k}" * (k > 0) for value, count in statement.results for k in range(count)]
        return Operation(name, results, operands, attributes, regions, types, returns, span)

    def applying(self, name: str, types: list[Type], span: Span) -> Block:
        """The region that `applies stablehlo.add` stands for."""
        self.unsupported += [name] * (name not in self.known)
        step = Operation(name, ["c"], ["a", "b"], {}, [], types * 2, types, span)
        return Block(["a", "b"], types * 2, [step, Operation(RETURN, [], ["c"], {}, [], types, [], span)])


def _dictionaries(given: Any, count: int) -> list[dict[str, Any]]:
    """The attributes of each argument or result. They are only notes, so any that are malformed are left out."""
    if not isinstance(given, list) or len(given) != count:
        return [{}] * count
    return [notes if isinstance(notes, dict) else {} for notes in given]


def _spread(name: str, types: list[Type], operands: int, results: int) -> tuple[list[Type], list[Type]]:
    """A signature with no arrow leaves out the types that follow from those that it has."""
    if name == "stablehlo.complex":
        return [Type(type_.dtype.real, type_.sizes) for type_ in types] * 2, types
    if name == "stablehlo.select" and len(types) == 2:
        return [*types, types[1]], types[1:]
    if len(types) == 1:
        return types * operands, types * min(results, 1)
    return types, types if results else []
