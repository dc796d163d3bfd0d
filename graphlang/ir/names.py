"""Turns the names in other tools' models, which may be any text, into names of the language."""

import re

from graphlang_runtime.dtypes import DTYPES

KEYWORDS = "and assert else for if in not or return while True False None inf nan"
UNUSABLE = frozenset([*KEYWORDS.split(), *DTYPES])


def identifier(text: str) -> str:
    """`text` itself, if it is a valid name."""
    name = text if text.isidentifier() else "_".join(re.findall(r"\w+", text))
    return name if name and not re.match(r"\d", name) and name not in UNUSABLE else f"_{name}"


def distinct(name: str, taken: set[str]) -> str:
    """`name`, with a number if it is taken. The result is taken from then on."""
    result, number = name, 1
    while result in taken:
        number += 1
        result = f"{name}_{number}"
    taken.add(result)
    return result
