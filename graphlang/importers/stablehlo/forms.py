"""A file's functions, with every op in one form whether it was written in the pretty or the generic one."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from graphlang.errors import CompileError
from graphlang.frontend.module import remember_tables
from graphlang.importers.stablehlo.literals import Dense, Type, dense, tensor_type
from graphlang_grammar import ParseError, Source, Span
from graphlang_grammar.stablehlo import Entry, Statement, Word, parse
from graphlang_runtime.dtypes import BOOL

RETURN = "return"
SAME_OPS = {
    "func.return": RETURN,
    "stablehlo.return": RETURN,
    "func.call": "call",
    "builtin.module": "module",
    "arith.constant": "stablehlo.constant",
    "chlo.constant": "stablehlo.constant",
}
# The generic form's attributes by the names that the pretty form gives them.
SHORT_NAMES = {
    **dict.fromkeys(["broadcast_dimensions", "permutation", "dimensions"], "dims"),
    **dict.fromkeys(["dimension", "iota_dimension"], "dim"),
    "slice_sizes": "sizes",
    "edge_padding_low": "low",
    "edge_padding_high": "high",
    "interior_padding": "interior",
    "precision_config": "precision",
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
    argument_attributes: list[Any]
    result_attributes: list[Any]
    span: Span


class Module:
    """`unsupported` lists the file's types that we lack, and its ops that are not among the `known`."""

    def __init__(self, source: Source, known: Container[str]) -> None:
        self.source, self.known = source, known
        self.unsupported: list[str] = []
        self.functions: dict[str, Function] = {}
        self.types: dict[str, Type | str] = {}
        try:
            file = parse(source, remember_tables)
            self.aliases, self.resources = file.aliases, dict(_resources(file.resources))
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
        _, unnamed, attributes = self.clauses(statement.clauses)
        body = self.block(statement.regions[0])
        if statement.is_generic:
            name, types = attributes.get("sym_name"), body.operations[-1].operand_types
            notes = [attributes.get(key) for key in ("arg_attrs", "res_attrs")]
        else:
            name, types = unnamed[0], [self.type(result.type) for result in returns]
            notes = [[item.attributes and self.word(item.attributes) for item in part] for part in (arguments, returns)]
        if not isinstance(name, str) or name in self.functions:
            raise ValueError("each function needs a name of its own")
        labels = [self.label(argument.location) for argument in arguments]
        own, results = (
            [note if isinstance(note, dict) else {} for note in given]
            if isinstance(given, list) and len(given) == count
            else [{}] * count
            for given, count in zip(notes, (len(arguments), len(types)))
        )
        self.functions[name] = Function(body, types, labels, own, results, span)

    def label(self, location: Word) -> str | None:
        first = _first_word(location)
        if first is not None and first.type == "ALIAS":
            first = _first_word(self.aliases.get(first))
        return self.word(first) if first is not None and first.type == "STRING" else None

    def type(self, text: str) -> Type:
        if text not in self.types:
            self.types[text] = tensor_type(text)
        if isinstance(found := self.types[text], str):
            self.unsupported.append(found)
            return Type(BOOL, ())
        return found

    def block(self, written: Any, arguments: Iterable[tuple[str | None, str]] | None = None) -> Block:
        pairs = [argument[:2] for argument in written.arguments] if arguments is None else list(arguments)
        operations = []
        for statement in written.statements:
            with self.at(statement) as span:
                operations.append(self.operation(statement, span))
        if [op.name == RETURN for op in operations] != [False] * (len(operations) - 1) + [True]:
            raise ValueError("a region must have one return, at its end")
        return Block([str(name) for name, _ in pairs], [self.type(type_) for _, type_ in pairs], operations)

    def operation(self, statement: Statement, span: Span) -> Operation:
        name, count = SAME_OPS.get(statement.name, statement.name), sum(count for _, count in statement.results)
        types = [self.type(text) for text in statement.types]
        returns = [self.type(result.type) for result in statement.returns or ()]
        if name not in (RETURN, "stablehlo.custom_call") and name not in self.known:
            self.unsupported.append(name)
            return Operation(name, [], [], {}, list(map(self.block, statement.regions)), [], [], span)
        clauses, carried = statement.clauses, None
        if name == "stablehlo.while" and not statement.is_generic:
            pairs = [entry for clause in clauses for word in clause.words for entry in getattr(word, "entries", ())]
            clauses = tuple(Entry(entry.value or (), None) for entry in pairs)
            carried = [(entry.words[0], type_) for entry, type_ in zip(pairs, statement.types)]
        operands, unnamed, attributes = self.clauses(clauses)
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
            attributes["value"] = self.literal(literal, returns[0])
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

    def literal(self, text: str, type_: Type) -> Dense | None:
        """Nothing once the file is to be refused, since the type may then be a stand-in."""
        if not re.match(r"dense\w*<", text):
            raise ValueError(f"'{text}' is not a dense literal")
        return None if self.unsupported else Dense(dense(text, type_, self.resources), type_)

    def clauses(self, entries: Iterable[Entry]) -> tuple[list[str], list[Any], dict[str, Any]]:
        """The operands, the attributes with no name, and those with one."""
        operands: list[str] = []
        unnamed: list[Any] = []
        named: list[tuple[str, Any]] = []
        for words, value in entries:
            if value is not None:
                end = len(value) - (len(value) > 1 and value[-1].type == "{")
                named.append((str(self.word(words[-1])), self.phrase(value[:end])))
                words = words[:-1] + value[end:]
            for word in words:
                if word.type == "VALUE":
                    operands.append(word.removesuffix("#0"))
                elif word.type == "(":
                    inner = self.clauses(word.entries)
                    operands, unnamed, named = operands + inner[0], unnamed + inner[1], [*named, *inner[2].items()]
                elif word.type == "{":
                    named += self.word(word).items()
                else:
                    unnamed.append(self.word(word))
        flat: list[tuple[str, Any]] = []
        for key, given in named:  # gather, scatter and dot_general keep their lists of axes in one attribute
            nested = key.endswith("dimension_numbers") and (isinstance(given, dict) or given == [])
            flat += dict(given).items() if nested else [(SHORT_NAMES.get(key, key), given)]
        return operands, unnamed, _dictionary(flat)

    def phrase(self, words: tuple[Word, ...]) -> Any:
        """An attribute as a Python value. What has no simpler meaning is a tuple of its words."""
        kinds = [word.type for word in words]
        if kinds == ["DENSE", "COLON", "TENSOR"]:
            return self.literal(words[0], self.type(words[2]))
        if kinds == ["NUMBER", "COLON", "NAME"] or len(words) == 1:
            return self.word(words[0])
        if kinds == ["NAME", "<"] and words[0] == "array" and words[1].entries:  # array<i64: 1, 2>
            first, *rest = (entry.words for entry in words[1].entries)
            if first[1:2] == (":",) or (len(first) == 1 and not rest):
                return [self.phrase(item) for item in (first[2:], *rest) if item]
        if kinds == ["ALIAS", "<"]:  # #stablehlo.gather<offset_dims = [1]>, or #stablehlo<comparison_type SIGNED>
            inside = self.word(words[1])
            return inside[0][-1] if isinstance(inside, list) and inside and isinstance(inside[0], tuple) else inside
        return tuple(map(self.word, words))

    def word(self, word: Word) -> Any:
        match word.type:
            case "NUMBER":
                return float(word) if "." in word else int(word, 16 if "x" in word else 10)
            case "STRING" | "SYMBOL":
                text = word.removeprefix("@").removeprefix('"').removesuffix('"')
                return re.sub(rb"\\([0-9a-fA-F]{2}|.)", _unescape, text.encode()).decode(errors="replace")
            case "(" | "[" | "{" | "<":
                if word.type == "{" or any(entry.value for entry in word.entries):
                    pairs = [(self.phrase(key), self.phrase(value) if value else True) for key, value in word.entries]
                    return _dictionary(pairs)
                return [self.phrase(entry.words) for entry in word.entries]
        return str(word)


def _dictionary(pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
    if not all(isinstance(key, str) for key, _ in pairs) or len(dict(pairs)) < len(pairs):
        raise ValueError("each attribute needs one name of its own")
    return dict(pairs)


def _unescape(match: re.Match[bytes]) -> bytes:
    return (
        bytes.fromhex(match[1].decode()) if len(match[1]) == 2 else {b"n": b"\n", b"t": b"\t"}.get(match[1], match[1])
    )


def _first_word(group: Word) -> Word:
    entries = getattr(group, "entries", ())
    return entries[0].words[0] if entries else None


def _spread(name: str, types: list[Type], operands: int, results: int) -> tuple[list[Type], list[Type]]:
    """A signature with no arrow leaves out the types that follow from those that it has."""
    if name == "stablehlo.complex":
        return [Type(type_.dtype.real, type_.sizes) for type_ in types] * 2, types
    if name == "stablehlo.select" and len(types) == 2:
        return [*types, types[1]], types[1:]
    if len(types) == 1:
        return types * operands, types * min(results, 1)
    return types, types if results else []


def _resources(entries: Iterable[Entry]) -> Iterator[tuple[str, str]]:
    for entry in entries:
        name, value = entry.words[0], entry.words[-1]
        if value.type == "{":
            yield from _resources(value.entries)
        elif value.type == "STRING":
            yield str(name), value[1:-1]
