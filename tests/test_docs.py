"""The examples in the manual work, and the ops that it lists exist."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

import graphlang as gl
from graphlang.cli import main
from graphlang.examples import random_inputs
from graphlang.frontend.module import OPS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    found = ((page, re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)) for page in PAGES)
    return [pytest.param(text, id=f"{page.stem}-{k}") for page, texts in found for k, text in enumerate(texts)]


@pytest.mark.parametrize("source", blocks("graph"))
def test_graph_example(source):
    graph = gl.parse(source)
    results = gl.compile(graph)(**random_inputs(graph, {}, {}, 0))
    assert [r.ndim for r in (results if isinstance(results, tuple) else [results])] == [o.rank for o in graph.outputs]


@pytest.mark.parametrize("script", blocks("python"))
def test_python_example(script, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert "assert " in script
    exec(script, {})


def test_the_tutorial_on_rules(tmp_path, monkeypatch):
    """Each command runs, and its output starts as shown."""
    text = (ROOT / "docs/rules.md").read_text()
    monkeypatch.chdir(tmp_path)
    for name, content in re.findall(r"as `([\w.]+)`:\n\n```\w+\n(.*?)```", text, re.DOTALL):
        Path(name).write_text(content)
    commands = re.findall(r"^\$ graphlang (.*)\n((?:[^$`\n].*\n)*)", text, re.MULTILINE)
    assert len(commands) == 4
    for command, shown in commands:
        result = CliRunner().invoke(main, command.split())
        assert result.stdout.startswith(shown) and result.exit_code == ("FAILED" in shown)
    assert "look_up_first" in Path("lookup.html").read_text()


@pytest.mark.parametrize("source", blocks("rules"))
def test_rules_example(source):
    assert gl.parse(source + "graph main(x: f32) { return x }").rules


def test_listed_ops_exist():
    rows = [line.split("|") for line in (ROOT / "docs/ops.md").read_text().splitlines() if line.startswith("|")]
    names = {
        name for _, first, second, _ in rows for name in re.findall(r"`(\w+)[`(]", first if "`" in first else second)
    }
    assert len(names) > 100 and names <= OPS.keys()
