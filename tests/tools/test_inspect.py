"""`ge inspect` as JSON and as text."""

import json
import re
from itertools import combinations
from pathlib import Path

import onnx
import pytest

import ge
from ge.model import om
from ge.model.tasks import TaskDef, TaskType
from ge.tools.inspection.sizing import Sized
from ge.tools.inspection.timeline import find_buffers, lay_out
from tests.onnx.support import parse
from tests.segments.models import everything
from tests.tools import models
from tests.vendor.support import DUMP, REAL, small_file

RELEASED = Path(__file__).parents[1] / "released/v1"
INDEX = (REAL / "INDEX.md").read_text() if REAL.exists() else ""
VENDOR_FILES = re.findall(r"^## (\S+\.(?:om|txt))$", INDEX, re.MULTILINE)


def ports(facts):
    return [(port["name"], port["dtype"], port["shape"]) for port in facts]


def test_onnx_is_counted_as_written_and_then_as_compiled(inspect):
    onnx.save(models.cnn(), "cnn.onnx")
    facts = inspect("cnn.onnx")
    assert (facts["kind"], facts["nodes"], facts["op_types"]["Conv"]) == ("onnx", 11, 2)
    assert ports(facts["inputs"]) == [("x", "float32", ["n", 3, "h", 8])]
    assert ports(facts["outputs"]) == [("y", "float32", ["n", 5]), ("volume", "float32", ["n"])]
    compiled = facts["compiled"]
    fused = {"name": "conv_node", "type": "FusedConv2D", "sources": ["conv_node", "active_node"]}
    assert compiled["fused"] == [fused]
    assert compiled["ai_cpu"] == [{"name": "volume_node", "type": "MatrixDeterminant"}]
    assert compiled["tensors"]["removed"] == ["conv"]
    assert "compiled" not in inspect("cnn.onnx", "--no-compile")


def test_a_saved_model_has_the_facts_of_its_compile(inspect, command):
    onnx.save(models.cnn(), "cnn.onnx")
    command("compile", "cnn.onnx", "-o", "cnn.om")
    assert inspect("cnn.om") == {"file": "cnn.om", "kind": "om", **inspect("cnn.onnx")["compiled"]}
    text = command("inspect", "cnn.om", "--tensors")
    assert 'fused    "conv_node" (FusedConv2D) from "conv_node", "active_node"\n' in text
    assert 'AI_CPU   "volume_node" (MatrixDeterminant)\n' in text
    assert 'removed  "conv"\n' in text


def test_dynamic_memory_is_given_at_the_shapes_asked_for(inspect, command):
    ge.compile(models.cnn()).save("cnn.om")
    small, large = (inspect("cnn.om", "--input-shapes", f"x:{n},3,64,8") for n in (1, 100))
    assert large["dims"] == {"n": 100, "h": 64}
    assert large["memory_size"] > 100 * 64 * 8 * (3 + 6) * 4 > 10 * small["memory_size"]
    assert "must be 3" in command("inspect", "cnn.om", "--input-shapes", "x:1,4,8,8", status=2)


def test_segments_are_listed_and_summed(inspect):
    ge.compile(everything()).save("split.om")
    facts = inspect("split.om")
    assert len(facts["segments"]) == facts["op_types"]["Segment"] > 1
    assert facts["memory_size"] == sum(part["memory_size"] for part in facts["segments"])
    assert {"name": "kept", "type": "NonZero"} in facts["host_ops"]


def test_a_model_that_does_not_compile_is_still_shown(inspect, command):
    onnx.save(parse("g (string[2] x) => (string[2] y) { y = StringNormalizer(x) }"), "text.onnx")
    facts = inspect("text.onnx")
    assert ports(facts["inputs"]) == [("x", "string", [2])]
    assert "not supported" in facts["compile_error"]
    assert "it does not compile" in command("inspect", "text.onnx")


def test_air(inspect):
    x = ge.op.Data(shape=("batch", 3), dtype="float32", name="x")
    ge.Graph(outputs={"y": ge.op.Relu(ge.op.Neg(x))}).save("net.air")
    facts = inspect("net.air")
    assert facts["op_types"] == {"Data": 1, "Neg": 1, "Relu": 1, "NetOutput": 1}
    assert ports(facts["inputs"] + facts["outputs"]) == [(n, "float32", [None, 3]) for n in "xy"]
    assert facts["compiled"]["tasks"] == {"KERNEL": 1}


def test_small_foreign_files(inspect):
    Path("dump.txt").write_text(DUMP)
    Path("vendor.om").write_bytes(small_file("C"))
    dump, vendor = inspect("dump.txt", "--html", "a.html"), inspect("vendor.om", "--html", "b.html")
    assert (dump["kind"], vendor["kind"]) == ("text dump", "vendor om")
    assert dump["nodes"] == DUMP.count(" op {")
    assert vendor["tasks"]["KERNEL"] == 1


def test_released_files(inspect):
    files = sorted(RELEASED.glob("*.om"))
    assert files
    for path in files:
        assert inspect(path, "--html", "page.html")["tasks"]


@pytest.mark.parametrize("content", [b"", b"IMOD", b"\x08\x07", b"graph {", bytes(range(256))])
@pytest.mark.parametrize("name", ["bad.onnx", "bad.om", "bad.air", "bad.txt"])
def test_a_bad_file_is_refused(command, name, content):
    Path(name).write_bytes(content)
    assert name in command("inspect", name, status=2)


def test_the_page_does_not_replace_the_model(command):
    onnx.save(models.cnn(), "cnn.onnx")
    assert "overwrite" in command("inspect", "cnn.onnx", "--html", "./cnn.onnx", status=2)


@pytest.mark.skipif(not INDEX, reason="the vendor's sample files are not here")
def test_the_index_of_vendor_files_is_read_whole():
    assert len(VENDOR_FILES) == 13


@pytest.mark.parametrize("name", VENDOR_FILES)
def test_vendor_files_agree_with_their_index(inspect, name):
    facts = inspect(REAL / name, "--html", "page.html")
    row = re.search(rf"^\| {re.escape(name)} \|(.*)\|$", INDEX, re.MULTILINE)[1].split("|")
    keys = "atc_version", "soc_version", "nodes", "streams", "events", "memory_size"
    assert [str(facts.get(key, "-")) for key in keys] == [cell.strip() for cell in row[2:]]

    section = INDEX.split(f"## {name}\n")[1].split("\n## ")[0]
    lines = dict(re.findall(r"^- (\w+): (.*)$", section, re.MULTILINE))
    for key, title in ("op_types", "Operators"), ("tasks", "Tasks"):
        counts = re.findall(r"(\w+) (\d+)", lines.get(title, ""))
        assert facts.get(key, {}) == {type: int(count) for type, count in counts}
    for key in "inputs", "outputs":
        described = (
            f"`{x['name']}` {x['data_type']} {json.dumps(x['shape'])} {x['format']}"
            for x in facts[key]
        )
        assert "; ".join(described) == lines[key.title()]


def test_a_wait_comes_after_its_record_wherever_the_list_has_it():
    kinds = (TaskType.EVENT_WAIT, 0), (0, 0), (0, 1), (0, 1), (TaskType.EVENT_RECORD, 1)
    assert lay_out([TaskDef(*kind) for kind in kinds]) == ([3, 4, 0, 1, 2], [(4, 0)])
    assert lay_out([TaskDef(*kind) for kind in kinds[:2]]) == ([0, 1], [])  # a deadlock


def test_buffers_share_bytes_only_one_after_the_other(inspect):
    model, _ = models.braid(streams=3, rounds=6)
    om.save(model, "braid.om")
    steps, links = lay_out(model.tasks)
    assert len(links) == inspect("braid.om")["events"] > 0
    buffers = find_buffers(Sized(model), steps)
    assert len(buffers) == 3 + sum(task.type == TaskType.KERNEL for task in model.tasks)
    assert all(buffer.readers or buffer.role == "output" for buffer in buffers)
    sharing = [
        (a, b)
        for a, b in combinations(buffers, 2)
        if a.offset < b.offset + b.size and b.offset < a.offset + a.size
    ]
    assert sharing
    assert all(a.last < b.first or b.writer in a.readers for a, b in sharing)


def test_an_air_file_is_known_without_its_suffix(inspect):
    ge.Graph({"y": ge.op.Relu(ge.op.Data(shape=(2,)))}).save("net")
    assert (inspect("net")["kind"], inspect("net")["compiled"]["tasks"]) == ("air", {"KERNEL": 1})


def test_an_unknown_rank_is_not_a_dim(inspect):
    ge.Graph({"y": ge.op.Relu(ge.op.Data(name="x"))}).save("net.air")
    assert inspect("net.air")["inputs"][0]["shape"] is None


def test_long_lines_are_shortened(command):
    y = ge.op.Data(shape=(2,))
    for index in range(6):
        y = ge.op.Sin(y, name=f"sin{index}")
    ge.Graph({"y": y}).save("net.air")
    assert '"sin3" and 2 more\n' in command("inspect", "net.air")
    assert '"sin4", "sin5"\n' in command("inspect", "net.air", "--all")
    ge.compile(everything()).save("split.om")
    assert "of 1 from the data" in command("inspect", "split.om")


def test_a_saved_model_is_shown_for_the_device_that_is_named(command):
    ge.compile(models.cnn()).save("cnn.om")
    assert "bogus" in command("inspect", "cnn.om", "--device", "bogus", status=2)
