"""ge.profile and `ge profile`."""

import csv
import json
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import ge
from tests.onnx.support import parse
from tests.segments.models import everything, feeds
from tests.support.graphs import load_model
from tests.tools import models


def read_trace(path):
    """All events, and the slices of each lane by its name."""
    events = json.loads(Path(path).read_text())["traceEvents"]
    names = {x["tid"]: x["args"]["name"] for x in events if x["name"] == "thread_name"}
    lanes = defaultdict(list)
    for event in sorted((x for x in events if x["ph"] == "X"), key=lambda x: (x["ts"], x["dur"])):
        lanes[names[event["tid"]]].append(event)
    for slices in lanes.values():  # a viewer drops slices that overlap without nesting
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in pairwise(slices))
    return events, lanes


def test_work_is_counted_at_the_shapes_of_the_run():
    profile = ge.profile(ge.compile(models.cnn()), models.images(n=2, h=6), runs=3)
    conv = next(op for op in profile.ops if op.type == "FusedConv2D" and op.name == "conv_node")
    assert conv.flops == 2 * (2 * 6 * 6 * 8) * (3 * 3 * 3)
    assert conv.bytes == 4 * (2 * 3 * 6 * 8 + 6 * 3 * 3 * 3 + 2 * 6 * 6 * 8)
    assert conv.gflop_per_s == pytest.approx(conv.flops / conv.seconds / 1e9)
    types = {op.type: op for op in profile.op_types}
    assert (types["FusedMatMul"].flops, types["FusedConv2D"].calls) == (2 * 2 * 4 * 5, 2)
    assert types["MatrixDeterminant"].kernel == "AI_CPU"
    seconds = [op.seconds for op in profile.ops]
    assert seconds == sorted(seconds, reverse=True)
    assert min(seconds) > 0


def test_each_turn_of_a_loop_counts():
    source = """
        g (float[8] x, int64 turns) => (float[8] y) {
            y = Loop(turns, "", x) <body = b (int64 i, bool c, s) => (bool d, t) {
                t = Softmax(s)
                d = Identity(c)
            }>
        }"""
    profile = ge.profile(ge.compile(parse(source)), {"x": np.ones(8, "f"), "turns": 50}, runs=1)
    (softmax,) = (op for op in profile.ops if op.type == "SoftmaxV2")
    assert (softmax.calls, softmax.bytes) == (50, 50 * 2 * 8 * 4)


def test_the_trace_has_a_lane_for_each_stream_and_an_arrow_for_each_event(tmp_path):
    stored, inputs = models.braid(streams=3, rounds=4)
    ge.profile(load_model(stored), inputs, runs=2).save_trace(tmp_path / "trace.json")
    events, lanes = read_trace(tmp_path / "trace.json")
    assert set(lanes) == {f"stream {task.stream_id}" for task in stored.tasks}
    assert sum(map(len, lanes.values())) == len(stored.tasks)
    starts, ends = ({x["id"]: x for x in events if x["ph"] == phase} for phase in "sf")
    assert len(starts) == len(ends) == stored.attrs["event_num"] > 0
    assert all(starts[i]["ts"] <= x["ts"] and starts[i]["tid"] != x["tid"] for i, x in ends.items())


def test_segments_and_host_ops(tmp_path):
    profile = ge.profile(ge.compile(everything()), feeds(turns=3), runs=1)
    ops = {op.name: op for op in profile.ops}
    assert (ops["row"].calls, ops["best"].kernel) == (3, "host")
    profile.save_trace(tmp_path / "trace.json")
    assert {"host", "segment 1, stream 0"} <= set(read_trace(tmp_path / "trace.json")[1])


@pytest.mark.parametrize("runs", [0, -1, 1.5, None])
def test_bad_counts_of_runs(runs):
    with pytest.raises(ge.ArgumentError, match="runs"):
        ge.profile(ge.compile(models.cnn()), models.images(), runs=runs)


def test_a_bad_count_of_rows():
    with pytest.raises(ge.ArgumentError, match="top must be an integer"):
        ge.profile(ge.compile(models.cnn()), models.images(), runs=1).report(1.5)


def test_the_command(command):
    ge.compile(models.cnn()).save("cnn.om")
    files = "--trace", "trace.json", "--csv", "ops.csv"
    text = command("profile", "cnn.om", "--input-shapes", "x:4,3,10,8", "--runs", 2, *files)
    assert 'random input "x" float32[4, 3, 10, 8]' in text
    assert "GFLOP/s" in text
    with open("ops.csv", encoding="utf-8-sig", newline="") as file:
        rows = {row["type"]: row for row in csv.DictReader(file)}
    assert int(rows["FusedMatMul"]["flops"]) == 2 * 4 * 4 * 5
    assert "logits_node" in [x["name"] for x in read_trace("trace.json")[0]]
    assert "overwrite" in command("profile", "cnn.om", "--trace", "cnn.om", status=2)
    assert "two results" in command("profile", "cnn.om", "--trace=a", "--csv=./a", status=2)
