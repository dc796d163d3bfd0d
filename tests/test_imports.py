"""Imports go one way: among the three packages, and among the parts of graphlang."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = [ROOT / "grammar/graphlang_grammar", ROOT / "runtime/graphlang_runtime", ROOT / "graphlang"]

# Lowest first. A part may import those in earlier rows, and not the others in its own.
LAYERS = [
    "graphlang_grammar graphlang_runtime",
    "errors target",
    "dims files inputs weights",
    "ir compiled",
    "ops",
    "frontend fuse reference",
    "importers rewriting",
    "api view",
    "__init__ examples profiling splitting",
    "verify",
    "cli",
    "__main__",
]
LEVELS = {part: level for level, row in enumerate(LAYERS) for part in row.split()}

# These go upwards, from inside a function that only some calls reach.
ON_DEMAND = {
    ("ir", "view"),  # a notebook draws a Graph
    ("api", "splitting"),  # a compiled function is given Dask arrays
}
CONFINED = {"sympy": {"dims"}, "z3": {"dims"}, "dask": {"splitting", "cli"}, "distributed": {"cli"}}


def part_of(module):
    package, name, *_ = *module.split("."), ""
    if package != "graphlang":
        return package
    return (
        name if (ROOT / package / f"{name}.py").exists() or (name and (ROOT / package / name).is_dir()) else "__init__"
    )


def imports(path):
    """The part that each import names, and the statement."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path}:{node.lineno} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((part_of(prefix + alias.name), node) for alias in node.names)


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
def test_imports_go_downwards(package):
    for path in package.rglob("*.py"):
        own = part_of(".".join(path.relative_to(package.parent).with_suffix("").parts))
        assert own in LEVELS, f"give {own} a place in LAYERS"
        for part, node in imports(path):
            is_lower = part == own or LEVELS.get(part, -1) < LEVELS[own]
            is_allowed = (is_lower or ((own, part) in ON_DEMAND and node.col_offset)) and own in CONFINED.get(
                part, {own}
            )
            assert is_allowed, f"{path.relative_to(ROOT)}:{node.lineno}: {own} may not import {part}"
