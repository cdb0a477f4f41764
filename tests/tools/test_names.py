"""Names from a model stay text, wherever a tool writes them. test_page.py covers the page."""

import csv
import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.tools.models import HOSTILE_NAMES, hostile


@pytest.fixture(autouse=True)
def files(command):
    onnx.save(hostile(), "net.onnx")
    np.savez("in.npz", **{HOSTILE_NAMES[0]: np.ones((2, 3), np.float32)})


@pytest.mark.parametrize(
    "arguments",
    [
        "inspect --all --tensors",
        "inspect --json",
        "profile --all --runs 1",
        "compare --all",
        "run -i in.npz --all-tensors",
    ],
)
def test_a_terminal_gets_no_control_characters(command, arguments):
    name, *options = arguments.split()
    text = command(name, "net.onnx", *options)
    assert text.replace("\n", "").isprintable()
    assert "]0;title" in text
    assert "\nfake line" not in text


def test_a_suggested_name_is_escaped(command):
    text = command("run", "net.onnx", "-i", "in.npz", "--tensor", HOSTILE_NAMES[2][1:], status=2)
    assert r'did you mean "\x1b]0;title' in text


def test_traces_keep_names_and_spreadsheets_get_no_formula(command):
    command("profile", "net.onnx", "--runs", 1, "--trace", "trace.json", "--csv", "ops.csv")
    events = json.loads(Path("trace.json").read_text("ascii"))["traceEvents"]
    assert {x["name"] for x in events if x.get("cat") == "op"} == set(HOSTILE_NAMES)
    with open("ops.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert {len(row) for row in rows} == {9}
    names = {row[0] for row in rows}
    assert {f"'{HOSTILE_NAMES[3]}", f"'{HOSTILE_NAMES[4]}", HOSTILE_NAMES[5]} <= names
    assert all(name.isprintable() for name in names)


def test_no_name_becomes_a_path(command):
    command("run", "net.onnx", "-i", "in.npz", "--all-tensors", "-o", "out.npz")
    command("inspect", "net.onnx", "--html", "page.html")
    assert list(np.load("out.npz")) == [*HOSTILE_NAMES[1:], "y"]
    assert {str(x) for x in Path().rglob("*")} == {"net.onnx", "in.npz", "out.npz", "page.html"}
    assert not Path("../../outside").exists()
    assert Path("page.html").read_text().count("</script") == 2
