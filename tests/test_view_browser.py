"""The page in headless Chromium. Every test also fails on a console message, a script error or a request."""

import re
import shutil

import pytest

import graphlang as gl
from graphlang.view.page import as_html

playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
expect = playwright.expect
BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="there is no chromium or google-chrome on PATH")

MARKUP = "😀</script><img src=x onerror=alert(1)>"
SOURCES = {
    "small": f"""rule twice(x) {{ sin(cos(x)) => tan(x) }}
rule whole_prefix(x: any[N, D], k) where k >= N {{ x[:k] => x }}
graph main(table: f32[V, D], ids: i64[B], k: i64) {{
  assert all(table < 9), "{MARKUP}"; rows = table[ids]
  return softmax(sin(cos(rows)))[:k]
}}""",
    "large": "graph main(x: f32[N]) {\n" + "  x = softmax(x) + 1.5\n" * 160 + "  last = tanh(x)\n  return last\n}",
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    paths = {name: tmp_path_factory.mktemp("pages") / f"{name}.html" for name in SOURCES}
    for name, path in paths.items():
        path.write_text(as_html(gl.parse(SOURCES[name]), MARKUP), "utf-8")
    return {name: path.as_uri() for name, path in paths.items()}


@pytest.fixture(scope="module")
def tab():
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=BROWSER)
        yield browser.new_page(viewport={"width": 1440, "height": 900})
        browser.close()


@pytest.fixture
def visit(tab, files):
    faults = []
    listeners = {
        "console": lambda message: faults.append(message.text),
        "pageerror": lambda error: faults.append(error.message),
        "dialog": lambda dialog: (faults.append(dialog.message), dialog.dismiss()),
        "request": lambda request: request.url.split("#")[0] in files.values() or faults.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_page(name, address=""):
        tab.goto("about:blank")
        tab.goto(files[name] + address)
        return tab

    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults


def node(page, title):
    return page.locator(f".node:has(.title:text-is('{title}'))").first


def view_of(page):
    """The first picture's x, y and scale."""
    return [float(n) for n in re.findall(r"-?[\d.]+", page.locator(".scene").first.get_attribute("transform"))]


def test_opens_on_source_and_result_and_clicks_lead_to_text(visit):
    page = visit("small")
    left, right = page.locator(".canvas").all()
    expect(page.locator(".canvas h2")).to_have_text([re.compile("^Source"), re.compile("^Result")])
    assert left.bounding_box()["x"] < right.bounding_box()["x"]
    node(left, "take").click()
    expect(page.locator("#source .current")).to_have_attribute("data-gutter", "4")
    assert "".join(page.locator("#source mark").all_text_contents()) == "table[ids]"
    assert "dynamic_slice" in right.locator(".selected .title").all_text_contents()
    page.keyboard.press("0")
    right.locator(".group.kernel:has-text('kernel')").first.locator("text").click()
    assert "parallel for" in "".join(page.locator("#listing .current").all_text_contents())
    page.locator("#source .line[data-gutter='5']").click()
    assert "softmax" in left.locator(".selected .title").all_text_contents()


def test_the_keys_reach_every_entry_and_the_url_follows(visit):
    page = visit("small")
    for address in page.locator("#list a").evaluate_all("links => links.map(link => link.hash)")[1:]:
        page.keyboard.press("ArrowDown")
        assert page.evaluate("[location.hash, document.querySelector('[aria-current]').hash]") == [address] * 2
    expect(page.locator("#about")).to_contain_text("its guard k >= N was not proved")
    for key, address in ("ArrowLeft", "#kernels"), ("ArrowLeft", "#simplify"), ("ArrowRight", "#kernels"):
        page.keyboard.press(key)
        assert page.evaluate("location.hash") == address


def test_a_step_from_its_url(visit):
    page = visit("small", "#step-1")
    expect(page.locator("#rule")).to_contain_text("twice")
    expect(page.locator("#about .rule")).to_contain_text("sin(cos(x)) => tan(x)")
    expect(page.locator("#bindings div > *")).to_have_text(["x", "rows"])
    expect(page.locator("#diff .removed")).to_contain_text(["cos(rows)", "sin("])
    expect(page.locator(".node.removed .title")).to_have_text(["cos", "sin"])
    expect(page.locator(".node.added .title")).to_have_text(["tan"])


def test_the_filter(visit):
    page = visit("small", "#no-such-step")
    page.keyboard.press("f")
    page.keyboard.type("to_loop")
    expect(page.locator("#list .step")).to_contain_text(["gather_to_loop"])
    expect(page.locator("#list .step")).to_have_count(1)
    page.keyboard.press("ArrowDown")
    expect(page.locator(".group.loop.added")).to_have_text("for i in range(B)")


def test_pan_zoom_and_theme(visit):
    page = visit("small", "#source")
    x, y, scale = view_of(page)
    page.mouse.move(300, 300)
    page.mouse.down()
    page.mouse.move(340, 330)
    page.mouse.up()
    assert view_of(page) == pytest.approx([x + 40, y + 30, scale])
    page.get_by_label("Zoom in").click()
    assert view_of(page)[2] > scale
    colours = [page.evaluate("getComputedStyle(document.body).backgroundColor")]
    page.locator("#theme").click()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") not in colours


def test_strings_stay_text(visit):
    page = visit("small", "#source")
    for place in "h1", "#source", "#listing":
        expect(page.locator(place)).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)


def test_a_large_graph_is_searched_across_its_parts(visit):
    page = visit("large", "#source")
    expect(node(page, "tanh")).to_have_count(0)
    page.locator("#search").fill("tanh")
    expect(page.locator("#matches")).to_have_text("1 of 1")
    expect(page.locator(".node.selected.match")).to_be_in_viewport()
    expect(page.locator("#source .current")).to_contain_text("last = tanh(x)")
    expect(page.locator("#listing .current")).to_be_in_viewport()
    chooser = page.locator("select")
    chooser.select_option(index=1)
    page.locator(".node.context").click()  # it stands for a node of the part before
    assert chooser.input_value().startswith("Part 1 of")


def test_a_long_run_unfolds(visit):
    page = visit("large")
    expect(page.locator("#list .step")).to_have_count(0)
    page.locator("#list summary").click()
    page.locator("a[href='#step-150']").click()
    expect(page.locator("#source .current")).to_have_attribute("data-gutter", "151")
