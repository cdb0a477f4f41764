"""The page of `ge inspect --html`, used as a person would in a browser."""

from pathlib import Path

import onnx
import pytest

import ge
from ge.model import om
from tests.onnx.support import parse
from tests.segments.models import everything
from tests.tools import models
from tests.tools.browser import CHROMIUM, Browser
from tests.vendor.support import DUMP

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def visit(browser, command):
    """Opens a model's page. By the end, it must have raised nothing and fetched nothing."""

    def open_page(model):
        command("inspect", model, "--html", "page.html")
        browser.open(Path("page.html"))
        return browser

    yield open_page
    assert browser.complaints() == []
    urls = {event["request"]["url"] for event in browser.heard("Network.requestWillBeSent")}
    assert urls - {"data:,"} == {Path("page.html").resolve().as_uri()}


def colours(page, canvas):
    return page.value(f"""(() => {{
        const canvas = document.getElementById("{canvas}");
        const image = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return new Set(new Uint32Array(image.data.buffer)).size;
    }})()""")


def test_the_keyboard_alone_reaches_tasks_events_and_buffers(visit):
    onnx.save(models.cnn(), "cnn.onnx")
    page = visit("cnn.onnx")
    page.press("/", *"active", "Enter")
    assert page.text("#details h2") == "conv_node"
    assert "Fused from\nconv_node\nactive_node" in page.text("#details")
    assert page.text("#matches").startswith("1 match")
    page.press(*["Tab"] * 4)
    assert page.value("document.activeElement.id") == "lanes"
    page.press("ArrowRight")
    assert page.text("#details h2") == "pooled_node"
    page.press("Tab", "ArrowRight")
    assert page.text("#details h2") == "pooled"
    assert "Read by\nmixed_node" in page.text("#details")


@pytest.mark.unverified
def test_five_thousand_tasks(visit):
    model, _ = models.braid(streams=4, rounds=290)
    assert len(model.tasks) > 5000
    om.save(model, "braid.om")
    page = visit("braid.om")
    assert f"Tasks\n{len(model.tasks):,}" in page.text("#figures")
    assert page.value("document.querySelectorAll('*').length") < 1500
    assert min(colours(page, "lanes"), colours(page, "arena")) > 3

    page.press("/", *"round_200/lane_2", "Enter")
    assert page.text("#details h2") == "round_200/lane_2"
    assert page.value("view.to - view.from") < 100
    page.value("document.getElementById('lanes').focus()")
    page.press("ArrowLeft")
    wait = page.text("#details h2")
    page.press("e")
    assert (wait[:11], page.text("#details h2")) == ("EVENT_WAIT ", f"EVENT_RECORD {wait[11:]}")
    page.press("0")
    page.click("#lanes", 0.999, 0.9)
    assert int(page.value("view.task.index")) > 5000


def test_names_stay_text(visit):
    onnx.save(models.hostile(), "<b>&amp;.onnx")
    page = visit("<b>&amp;.onnx")
    assert page.text("h1") == "<b>&amp;.onnx"
    rows = page.text("#rows")
    assert all(name.strip() in rows for name in models.HOSTILE_NAMES if name.isprintable())
    assert r"\u{1b}]0;title" in rows
    assert r"\u{202e}" in rows
    page.value("document.querySelectorAll('button.link').forEach((link) => link.click())")
    assert page.value("[window.hacked, document.images.length, document.scripts.length]") == [
        *(None, 0, 2)
    ]


def test_each_segment_has_its_own_charts(visit):
    ge.compile(everything()).save("split.om")
    page = visit("split.om")
    page.value("document.getElementById('part').focus()")
    notes = set()
    for _ in om.load("split.om").segments:
        notes.add(page.text("#arena-note"))
        page.press("ArrowDown")
    assert len(notes) > 2
    assert "NonZero" in page.text("#rows")
    assert page.value("document.getElementById('charts').hidden")


def test_a_graph_without_tasks_lists_its_ops(visit):
    Path("dump.txt").write_text(DUMP)
    page = visit("dump.txt")
    assert page.value("document.querySelectorAll('#rows tr').length") == DUMP.count(" op {")


def test_a_model_that_does_not_compile_says_why_on_a_phone(visit):
    onnx.save(parse("g (string[2] x) => (string[2] y) { y = StringNormalizer(x) }"), "text.onnx")
    page = visit("text.onnx")
    page.resize(390, 800)
    assert "not supported" in page.text("#problem")
    assert "StringNormalizer" in page.text("#types")
    assert page.value("document.documentElement.scrollWidth") <= 390
    page.resize(1440, 1000)
