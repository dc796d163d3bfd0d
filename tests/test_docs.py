"""The examples in the manual work, and the ops that it lists exist."""

import re
from pathlib import Path

import pytest

import graphlang as gl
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


def test_listed_ops_exist():
    rows = [line.split("|") for line in (ROOT / "docs/ops.md").read_text().splitlines() if line.startswith("|")]
    names = {
        name for _, first, second, _ in rows for name in re.findall(r"`(\w+)[`(]", first if "`" in first else second)
    }
    assert len(names) > 100 and names <= OPS.keys()
