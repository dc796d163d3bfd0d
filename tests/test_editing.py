"""The TextMate grammar, and shell completion."""

import json
import re
from pathlib import Path

import pytest
from click.shell_completion import ShellComplete

from graphlang.cli import main
from graphlang_runtime.dtypes import DTYPES

ROOT = Path(__file__).parent.parent
EXTENSION = ROOT / "editors/vscode"
(GRAMMAR,) = json.loads((EXTENSION / "package.json").read_text())["contributes"]["grammars"]
PATTERNS = json.loads((EXTENSION / GRAMMAR["path"]).read_text())["patterns"]


def colours(line):
    """As TextMate does it: the leftmost match wins, and then the first pattern. They use no syntax that `re` lacks."""
    position = 0
    while found := [(match, p) for p in PATTERNS if (match := re.compile(p["match"]).search(line, position))]:
        match, pattern = min(found, key=lambda pair: pair[0].start())
        for group, scope in pattern.get("captures", {"0": pattern}).items():
            yield match[int(group)], scope["name"].removesuffix(".graphlang")
        position = match.end()


@pytest.mark.parametrize(
    ("line", "text", "scope"),
    [
        ("graph main(x: f32[N]) -> f32 where N >= 1 {", "graph", "storage.type.function"),
        ("graph main(x: f32[N]) -> f32 where N >= 1 {", "main", "entity.name.function"),
        ("graph main(x: f32[N]) -> f32 where N >= 1 {", "where", "keyword.other.where"),
        ("graph main(x: f32[N]) -> f32 where N >= 1 {", "N", "variable.other.constant"),
        ("rule whole(x: any[...]) { x[:] => x }", "any", "support.type"),
        ("rule whole(x: any[...]) { x[:] => x }", "=>", "keyword.operator.arrow"),
        ("  return where(any(x), x2, 1e-5)", "where", "support.function"),
        ("  return where(any(x), x2, 1e-5)", "any", "support.function"),
        ("  return where(any(x), x2, 1e-5)", "1e-5", "constant.numeric"),
        ("  return where(any(x), x2, 1e-5)", "2", None),
        ("  graph = sum(format, axis=-1)", "graph", None),
        ("  graph = sum(format, axis=-1)", "for", None),
        ("  graph = sum(format, axis=-1)", "axis", "variable.parameter"),
        ('  assert c, "a # b"  # if "c"', '"a # b"', "string.quoted.double"),
        ('  assert c, "a # b"  # if "c"', '# if "c"', "comment.line.number-sign"),
        *((f"x: {name}[2]", name, "support.type") for name in DTYPES),
    ],
)
def test_colour(line, text, scope):
    assert dict(colours(line)).get(text) == scope


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("ru", ["run"]),
        ("run ", ["a.graph", "m.onnx", "rules/"]),
        ("check ru", ["rules/c.graph"]),
        ("run a.graph --rules ru", ["rules/b.rules", "rules/c.graph"]),
        ("verify rules/b", ["rules/b.rules"]),
        ("import ", ["m.onnx", "rules/"]),
        ("run a.graph --inputs x", ["x.npz"]),
        ("rewrite a.graph --until l", ["lower"]),
        ("view a.graph --until s", ["source", "simplify"]),
    ],
)
def test_completion(line, offered, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rules").mkdir()
    for name in ("a.graph", "m.onnx", "x.npz", "notes.txt", "rules/b.rules", "rules/c.graph"):
        Path(name).touch()
    *words, start = line.split(" ")
    assert [item.value for item in ShellComplete(main, {}, "graphlang", "").get_completions(words, start)] == offered
