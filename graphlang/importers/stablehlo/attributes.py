"""The words of a statement as Python values: its operands, attributes and types."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from graphlang.importers.stablehlo.literals import Dense, Type, dense, tensor_type
from graphlang_grammar.stablehlo import Entry, File, Word
from graphlang_runtime.dtypes import BOOL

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
ESCAPES = {b"n": b"\n", b"t": b"\t"}


class Decoder:
    """A fault is a ValueError. A type that we lack is added to `unsupported`, and gets a stand-in."""

    def __init__(self, file: File, unsupported: list[str]) -> None:
        self.aliases, self.resources, self.unsupported = file.aliases, dict(_resources(file.resources)), unsupported
        self.types: dict[str, Type | str] = {}

    def type(self, text: str) -> Type:
        if text not in self.types:
            self.types[text] = tensor_type(text)
        if isinstance(found := self.types[text], str):
            self.unsupported.append(found)
            return Type(BOOL, ())
        return found

    def label(self, location: Word) -> str | None:
        first = _first_word(location)
        if first is not None and first.type == "ALIAS":
            first = _first_word(self.aliases.get(first))
        return self.word(first) if first is not None and first.type == "STRING" else None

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
    return bytes.fromhex(match[1].decode()) if len(match[1]) == 2 else ESCAPES.get(match[1], match[1])


def _first_word(group: Word) -> Word:
    entries = getattr(group, "entries", ())
    return entries[0].words[0] if entries else None


def _resources(entries: Iterable[Entry]) -> Iterator[tuple[str, str]]:
    for entry in entries:
        name, value = entry.words[0], entry.words[-1]
        if value.type == "{":
            yield from _resources(value.entries)
        elif value.type == "STRING":
            yield str(name), value[1:-1]
