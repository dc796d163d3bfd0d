"""The examples in the manual work, and its list of ops is current."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import graphlang as gl
from graphlang.cli import main
from graphlang.examples import random_inputs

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


def follow(page):
    """Saves the files that a page shows, and runs its commands. Each one's output must start as shown."""
    text = (ROOT / "docs" / page).read_text()
    for name, content in re.findall(r"as `([\w.]+)`:\n\n```\w+\n(.*?)```", text, re.DOTALL):
        Path(name).write_text(content)
    commands = re.findall(r"^\$ graphlang (.*)\n((?:(?![$`]).*\n)*)", text, re.MULTILINE)
    for command, shown in commands:
        result = CliRunner().invoke(main, shlex.split(command))
        is_error = shown.startswith("error:")
        assert (result.stderr if is_error else result.stdout).startswith(shown.rstrip("\n"))
        assert result.exit_code == (is_error or "FAILED" in shown)
    return len(commands)


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert follow("tutorial.md") == 6


def test_the_tutorial_on_rules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert follow("rules.md") == 4
    assert "look_up_first" in Path("lookup.html").read_text()


def test_the_refusal_to_split(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert follow("dask.md") == 1


@pytest.mark.parametrize("source", blocks("rules"))
def test_rules_example(source):
    assert gl.parse(source + "graph main(x: f32) { return x }").rules


def test_the_list_of_ops_is_current():
    page = runpy.run_path(str(ROOT / "docs/make_ops.py"))["page"]()
    assert (ROOT / "docs/ops.md").read_text() == page, "run python docs/make_ops.py"
