"""Writes ops.md from the op table: `python docs/make_ops.py`. A test checks that the page is current."""

import inspect
import re
from collections import defaultdict
from pathlib import Path

from graphlang.frontend.module import OPS, LibraryOp
from graphlang.ops.elementwise import Elementwise
from graphlang.ops.table import REQUIRED

PAGE = Path(__file__).with_name("ops.md")
INTRODUCTION = """# Ops

<!-- Written by docs/make_ops.py from the op table. Change an op's docstring, and run that again. -->

An op that has a NumPy name means what NumPy's does, apart from [these cases](language.md#where-it-differs-from-numpy).
Arguments go by position or by name. There is no `out`, `where`, `kind` or `return_*`. `x.f(a)` is `f(x, a)`.
"""
FAMILIES = {  # by the file in graphlang/ops that defines the op
    "elementwise": "Other elementwise ops",
    "values": "Conversion",
    "bits": "Bits",
    "creation": "Creation",
    "movement": "Movement",
    "assembly": "Cutting and piecing together",
    "reductions": "Reductions",
    "linear": "Products and bands",
    "ordering": "Sorting, searching and scans",
    "gathers": "Gathers",
    "slicing": "Slices",
    "weights": "Weights",
    "library": "Neural networks, statistics and others written in the language",
}
PRINTED = """require assert check_range int iota stride copy true_positions repeated_positions top_positions
index scatter put_windows raw_power integer_power checked_cast checked_counts"""
HELPERS = "widen round_like saturate is_widening progression_of"
INTERNAL = {
    "In rewritten graphs": ("Rewriting prints these, and they can be written by hand too.", PRINTED.split()),
    "Helpers": ("The library and the built-in rules are written with these.", HELPERS.split()),
}


def signature(op):
    if isinstance(op, LibraryOp):
        return re.match(r"graph (.*\)) \{", op.text)[1]

    def parameter(name, default):
        if default is REQUIRED:
            return name + "=" * (name in op.defaults)
        return f"{name}={list(default) if isinstance(default, tuple) else default!r}".replace("'", '"')

    return f"{op.name}({', '.join(parameter(*item) for item in op.parameters.items())})"


def meaning(op):
    if isinstance(op, LibraryOp):
        text = re.match(r".*\n((?:\s*#.*\n)*)", op.text)[1].replace("#", "")
    elif isinstance(op, Elementwise):
        text = f"NumPy's `{op.ufunc.__name__}`, with no check of its operands."
    else:
        text = inspect.getdoc(op.build) or ""
    assert text, f"{op.name} needs a docstring, or a comment on its first line"
    return " ".join(text.split())


def aliases(op):
    return [f"`{name}`" for name, other in OPS.items() if other is op and name != op.name]


def table(ops):
    def row(op):
        also = f" Also {' and '.join(aliases(op))}." if aliases(op) else ""
        return f"| `{signature(op)}` | {meaning(op)}{also} |\n"

    return "| Op | Meaning |\n|---|---|\n" + "".join(map(row, ops))


def ufuncs(ops):
    def entry(op):
        spellings = ", ".join([f"`{op.infix}`"] * bool(op.infix) + aliases(op)).replace("|", r"\|")
        return f"`{op.name}`" + f" ({spellings})" * bool(spellings)

    rows = defaultdict(list)
    for op in ops:
        rows[", ".join(op.parameters)].append(entry(op))
    return "| Form | Ops |\n|---|---|\n" + "".join(
        f"| `f({form})` | {', '.join(row)} |\n" for form, row in rows.items()
    )


def page():
    internal = {name for _, names in INTERNAL.values() for name in names}
    families = {name: [] for name in ("ufuncs", *FAMILIES)}
    for op in (op for name, op in OPS.items() if name == op.name and name not in internal):
        family = "library" if isinstance(op, LibraryOp) else op.build.__module__.rpartition(".")[2]
        families["ufuncs" if isinstance(op, Elementwise) else family].append(op)
    rows = ufuncs(families.pop("ufuncs"))
    sections = {"Elementwise": f"These are NumPy's, and `erf` is the error function. Operands broadcast.\n\n{rows}"}
    sections |= {FAMILIES[family]: table(ops) for family, ops in families.items() if ops}
    sections |= {title: f"{note}\n\n{table(map(OPS.get, names))}" for title, (note, names) in INTERNAL.items()}
    return INTRODUCTION + "".join(f"\n## {title}\n\n{text}" for title, text in sections.items())


if __name__ == "__main__":
    PAGE.write_text(page())
