"""Pictures, and what the page holds. test_view_browser.py uses the page."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pygraphviz
import pytest
from click.testing import CliRunner

import graphlang as gl
from graphlang import api
from graphlang.cli import main
from graphlang.rewriting.driver import Trace
from graphlang.rewriting.passes import PASSES, run_passes
from graphlang.rewriting.trace import show_steps
from graphlang.view.page import as_html
from graphlang.view.parts import MAX_WHOLE, PART, split
from graphlang.view.stages import picture_at
from graphlang.view.steps import MAX_SIDE, StepRecorder, sketch_step
from random_programs.generate import generate

SAMPLES = Path(__file__).parent.parent / "samples"
EMBED = SAMPLES / "embed.graph"
FLOW = """graph main(x: f32[N, D]) {
  s = zeros(D, f32)
  for i in range(N) {
    if sum(x[i]) > 0 { s += exp(x[i]) } else { s = tanh(s) }
  }
  return s
}"""
TWICE = "rule twice(x) { sin(cos(x)) => tan(x) }\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def view(file, *args, status=0):
    result = CliRunner().invoke(main, ["view", str(file), *args], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def data_of(page):
    return json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', page)[1])


def texts_of(svg):
    return [element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def steps_of(source):
    """Each step's diff and picture, by the name of its rule."""
    graph, trace = gl.parse(source), Trace()
    run_passes(graph, trace=trace)
    printer = StepRecorder(graph, trace)
    diffs = ((step, printer.diff(step)) for step in trace.steps)
    return {step.rule.name: (diff, sketch_step(printer, step, diff)) for step, diff in diffs}


def titles(picture, change):
    return [box.title for box in picture.boxes if box.change == change]


def chain(length):
    lines = "".join(f"  x = sin(x) * {'first' if k % 50 == 49 else k + 0.5}\n" for k in range(length // 2))
    return f"  x = exp(x); first = x\n{lines}"


def test_the_page_is_the_default():
    result = view(EMBED)
    assert (result.stdout, result.stderr) == ("", "wrote embed.html\n")
    page = Path("embed.html").read_text("utf-8")
    assert [stage["name"] for stage in data_of(page)["stages"]] == ["source", *PASSES, "kernels"]
    assert "gather_to_loop" in page and not re.search(r"https?://|\bsrc=", page)


@pytest.mark.parametrize("until", ["source", "expand"])
def test_the_page_stops_at_a_stage(until):
    view(EMBED, "--until", until)
    page = Path("embed.html").read_text("utf-8")
    assert data_of(page)["stages"][-1]["name"] == until and "gather_to_loop" not in page


@pytest.mark.parametrize(
    ("until", "shown", "gone"),
    [("source", "take", "gather"), ("expand", "gather", "take"), ("lower", "for i in range(B * T)", "kernel 1")],
)
def test_a_picture_of_each_stage(until, shown, gone):
    view(EMBED, "-o", "out.svg", "--until", until)
    texts = texts_of(Path("out.svg").read_text("utf-8"))
    assert shown in texts and gone not in texts


def test_png():
    view(EMBED, "-o", "out.PNG")
    assert Path("out.PNG").read_bytes().startswith(b"\x89PNG")


def test_wrong_usage_and_faults():
    assert ".html, .svg, .png, .dot" in view(EMBED, "-o", "out.pdf", status=2).stderr
    assert "source, rules" in view(EMBED, "--until", "nowhere", status=2).stderr
    assert "cannot write" in view(EMBED, "-o", "missing/out.dot", status=1).stderr
    assert "cannot read" in view("missing.graph", status=1).stderr
    assert not list(Path().iterdir())


def test_edges_carry_shapes_and_regions_nest():
    Path("flow.graph").write_text(FLOW)
    view("flow.graph", "-o", "out.dot", "--until", "source")
    drawn = pygraphviz.AGraph("out.dot")
    assert {"f32[N, D]", "s: f32[D]"} <= {edge.attr["label"].strip() for edge in drawn.edges()}
    (loop,) = drawn.subgraphs()
    (branch,) = loop.subgraphs()
    arms = {arm.graph_attr["label"]: "".join(node.attr["label"] for node in arm) for arm in branch.subgraphs()}
    assert loop.graph_attr["label"] == "for i in range(N)" and "exp" in arms["then"] and "tanh" in arms["else"]


def test_a_lowered_gather_is_inside_its_kernel():
    picture = picture_at(gl.load(EMBED), "kernels")
    groups = {box.title: [group.title for group in box.groups] for box in picture.boxes}
    assert groups["dynamic_slice"] == ["for i in range(B * T)", "kernel 1"]
    assert (groups["sqrt"], groups["check_range"], groups["table"]) == (["kernel 1"], ["check"], [])
    listing, start, stop = next(group.excerpt for group in picture.groups if group.title == "kernel 1")
    assert "parallel for" in listing[start + 1] and "table[" in listing[stop - 1]


def test_kernels_are_inside_a_loop_that_is_not_a_map():
    boxes = picture_at(gl.parse(FLOW), "kernels").boxes
    kinds = [group.kind for box in boxes if box.title == "tanh" for group in box.groups]
    assert kinds == ["kernel", "arm", "branch", "loop"]


def test_kernels_that_compute_no_node():
    loop = 'for i in range(N) { assert i % 7 != K, "hit"; y[i] = x[i] }'
    graph = gl.parse(f"graph main(x: f32[N], z: f32[K]) {{ y = zeros(N, f32); {loop}; return y, z }}")
    assert {"every trip", "copy"} <= set(titles(picture_at(graph, "kernels"), ""))


def test_the_fuser_names_every_kernel():
    fused = api.lower(gl.parse("graph main(x: f32[N], w: f32[N, N]) { return tanh(exp(x) @ w), sum(x) }"))
    work = {f"{type(item.statement).__name__}:{node.op}" for item in fused.work for node in item.nodes}
    assert {"Kernel:exp", "Kernel:tanh", "Assign:sum"} <= work
    assert all(any(item.statement is statement for statement in fused.program.body) for item in fused.work)


def test_a_notebook_shows_a_graph():
    assert "mean" in texts_of(gl.load(EMBED)._repr_svg_())
    texts = texts_of(gl.parse(f"graph main(x: f32[N]) {{\n{chain(400)}return x }}")._repr_svg_())
    assert texts.count("sin") <= PART and any(text.startswith("part 1 of") for text in texts)


@pytest.mark.parametrize("text", ['"]; a -> b [x="', "<b>&amp;</b>", "\\N\\G\\l\\", "</script><!--", "{{data}}", "é😀"])
def test_strings_stay_text(text):
    literal = json.dumps(text, ensure_ascii=False)
    graph = gl.parse(f"graph main(c: bool) {{ assert c, {literal}; return c, ~c }}")
    graph.output_names[0] = text
    assert {f"c, {literal}", text} <= set(texts_of(graph._repr_svg_()))
    page = as_html(graph, text)
    assert text in data_of(page)["strings"] and page.count("</script>") == 2 and "<b>&amp;" not in page


def test_long_names_keep_their_ends_and_numbers_their_starts():
    body = "encoder_layer_0_query = exp(x); return encoder_layer_0_query * 0.7978845608028654"
    texts = texts_of(gl.parse(f"graph main(x: f64[N]) {{ {body} }}")._repr_svg_())
    assert any(text.startswith("…layer_0_query * 0.79788") for text in texts)


def test_control_characters_and_missing_spans():
    graph = gl.parse("graph main(x: f32[N], ids: i64[K]) { return x[ids], x }")
    for node in (*graph.inputs, *graph.body.walk()):
        node.span = None
    graph.output_names[0] = "a\nb\x00"
    assert "a\\nb\\x00" in texts_of(graph._repr_svg_())
    assert data_of(as_html(graph, ""))["steps"][0]["span"] is None


def test_a_step_shows_its_neighbourhood_only():
    diff, picture = steps_of(TWICE + "graph main(v: f32[N]) { return log(sin(cos(exp(exp(v))))) }")["twice"]
    assert [line[0] for line in diff.lines] == ["-", "-", "+"] and list(diff.bindings) == ["x"]
    changed = {change: titles(picture, change) for change in ("removed", "added", "context")}
    assert changed == {"removed": ["cos", "sin"], "added": ["tan"], "context": ["exp"]}


def test_a_matched_node_with_another_user_stays():
    diff, picture = steps_of(TWICE + "graph main(v: f32[N]) { return sin(cos(v)), cos(v) }")["twice"]
    assert [line[0] for line in diff.lines] == [" ", "-", "+"]
    assert titles(picture, "removed") == ["sin"] and "cos" in titles(picture, "context")


def test_the_terminal_shows_bindings_and_keeps_names_apart():
    graph = gl.parse("rule undo(x) { log(exp(x)) => x }\ngraph main(v: f32[N]) { y = log(exp(v)); return y * y }")
    run_passes(graph, trace=(trace := Trace()))
    assert list(show_steps(graph, trace))[1:5] == [
        "  with x = v",
        "- t1: f32[N] = exp(v)",
        "- y: f32[N] = log(t1)",
        "+ y = v",
    ]


def test_a_long_step_is_collapsed():
    source = "graph main(x: f32[N]) {\n if mean(array([1.5, 2])) > 0 {\n" + chain(200) + "}\n return x }"
    diff, picture = steps_of(source)["known_branch"]
    assert len(diff.lines) > 400 and len(picture.boxes) < 2 * MAX_SIDE
    assert {box for link in picture.links for box in link[:2]} <= set(picture.boxes)


def test_parts_keep_every_box_and_link():
    body = f"for i in range(N) {{\n{chain(3 * MAX_WHOLE)}}}"
    whole = picture_at(gl.parse(f"graph main(x: f32[N]) {{\n{body}\nreturn x }}"), "source")
    parts = split(whole)
    own = [[box for box in part.boxes if box.original is None] for part in parts]
    assert max(map(len, own)) <= PART and sorted(map(id, whole.boxes)) == sorted(id(b) for boxes in own for b in boxes)
    links = {(s.original or s, t) for part in parts for s, t, _ in part.links if t.kind != "more"}
    assert links == {link[:2] for link in whole.links}
    assert all(box.original in parts[box.part].boxes for part in parts for box in part.boxes if box.original)


def test_equal_steps_share_a_layout():
    data = data_of(as_html(gl.parse("graph main(x: f32[N]) {\n" + "x = softmax(x)\n" * 40 + "return x }"), ""))
    assert len(data["steps"]) == 40 and len({step["picture"]["layout"] for step in data["steps"]}) < 8


@pytest.mark.parametrize("case", ["gather", "moe", "nms", "viterbi", *range(6)])
def test_every_link_is_laid_out(case):
    try:
        graph = gl.load(SAMPLES / f"{case}.graph") if isinstance(case, str) else gl.parse(str(generate(case)))
    except gl.CompileError:
        return
    data = data_of(as_html(graph, ""))
    pictures = [part for stage in data["stages"] for part in stage.get("parts", ())]
    for picture in pictures + [step["picture"] for step in data["steps"]]:
        layout = data["layouts"][picture["layout"]]
        assert len(layout["frames"]) == len(picture["boxes"]) and all(len(link) >= 10 for link in layout["links"])
