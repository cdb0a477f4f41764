"""ge.intermediates, against ONNX Runtime with every tensor made an output."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import ge
from ge.model import om
from tests.onnx.random_graphs.checking import TOLERANCE, grow
from tests.onnx.support import assert_close, parse, peer
from tests.segments.models import ALL_FEEDS, everything
from tests.tools import models

KEPT = {"active", "same", "pooled", "mixed", "mean", "flat", "logits", "y", "matrix", "volume"}


def assert_peer_agrees(source, found, feeds, tolerance=1e-5):
    """For the tensors of the root graph."""
    opened = onnx.ModelProto()
    opened.CopyFrom(source)
    names = [name for node in source.graph.node for name in node.output if name in found]
    assert names
    del opened.graph.output[:]
    opened.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    assert_close({name: found[name] for name in names}, peer(opened)(feeds), tolerance)


@pytest.mark.parametrize("route", ["compiled", "loaded", "lowered again"])
def test_tensors_come_in_the_layout_of_the_source(route, tmp_path):
    model, path = ge.compile(models.cnn()), tmp_path / "cnn.om"
    model.save(path)
    if route == "lowered again":
        stored = om.load(path)
        stored.attrs["_kernel_version"] = -1
        om.save(stored, path)
    model = model if route == "compiled" else ge.load(path)
    for feeds in models.images(2, 6), models.images(3, 11):
        found = ge.intermediates(model, feeds)
        assert set(found) == KEPT
        assert_peer_agrees(models.cnn(), found, feeds)
        np.testing.assert_array_equal(found["y"], model.run(feeds)["y"])
        for name in KEPT:
            np.testing.assert_array_equal(ge.intermediates(model, feeds, name)[name], found[name])
    with pytest.raises(ge.UnsupportedError, match=r'fusion removed it: .* node "conv_node"'):
        ge.intermediates(model, feeds, ["conv"])


def test_asking_neither_compiles_nor_changes_the_model(tmp_path, monkeypatch):
    model = ge.compile(models.cnn())
    model.save(tmp_path / "before.om")
    monkeypatch.setattr("ge.session.building.compile_graph", None)
    assert list(ge.intermediates(model, models.images(), ["pooled", "x"])) == ["pooled", "x"]
    model.save(tmp_path / "after.om")
    assert (tmp_path / "before.om").read_bytes() == (tmp_path / "after.om").read_bytes()


@pytest.mark.parametrize(
    ("names", "error", "text"),
    [
        (["poled"], ge.ArgumentError, 'did you mean "pooled"'),
        (["w1"], ge.UnsupportedError, "constant"),
        ([3], ge.ArgumentError, "list of tensor names"),
    ],
)
def test_a_name_that_cannot_be_given_says_why(names, error, text):
    with pytest.raises(error, match=text):
        ge.intermediates(ge.compile(models.cnn()), models.images(), names)


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed):
    source, runs = grow(seed).finish()
    with ge.compile(source) as model:
        for feeds, _ in runs:
            assert_peer_agrees(source, ge.intermediates(model, feeds), feeds, TOLERANCE)


def test_views_and_overwritten_tensors():
    source = parse("""
        g (float[4, 4] x) => (float[2, 4] y) <int64[1] one = {1}, int64[1] five = {5},
                                              int64[1] seven = {7}, int64[1] two = {2}> {
            a = Softmax(x)
            b = LogSoftmax(a)
            joined = Concat<axis = 0>(a, b)
            part = Slice(joined, one, seven)
            inner = Slice(part, two, five)
            rows = Slice(inner, one, five)
            y = Softmax(rows)
        }""")
    feeds = {"x": np.arange(16, dtype=np.float32).reshape(4, 4) ** 0.5}
    found = ge.intermediates(ge.compile(source), feeds, ["joined", "a", "rows"])
    assert_peer_agrees(source, found, feeds)


def test_segments_and_host_ops():
    model = ge.compile(everything())
    for feeds in ALL_FEEDS:
        found = ge.intermediates(model, feeds)
        assert {"h", "kept", "signs", "more", "item"} <= set(found)
        assert_peer_agrees(everything(), found, feeds)


def test_branches_and_loops_on_the_device():
    model = ge.compile(
        parse("""
        g (float[2] x, bool flag, int64 turns) => (float[2] y) {
            chosen = If(flag) <then_branch = g1 () => (r) { r = Neg(x) },
                               else_branch = g2 () => (q) { q = Abs(x) }>
            last = Loop(turns, "", chosen) <body = b (int64 i, bool c, s) => (bool d, t) {
                t = Add(s, s)
                d = Identity(c)
            }>
            y = Softmax(last)
        }""")
    )
    feeds = {"x": np.float32([1, -2]), "flag": np.array(True), "turns": np.array(3)}
    found = ge.intermediates(model, feeds, ["r", "chosen", "t", "last"])
    assert [x.tolist() for x in found.values()] == [[-1, 2], [-1, 2], [-8, 16], [-8, 16]]
    with pytest.raises(ge.UnsupportedError, match="did not compute it"):
        ge.intermediates(model, feeds, ["q"])


def test_the_tensors_of_a_built_graph_go_by_their_nodes():
    x = ge.op.Data(shape=(1, 2), dtype="float32", name="x")
    graph = ge.Graph(outputs={"y": ge.op.Neg(ge.op.SoftmaxV2(x, name="shares"))})
    found = ge.intermediates(ge.compile(graph), {"x": [[3, 3]]}, ["shares"])
    assert found["shares"].tolist() == [[0.5, 0.5]]


def test_a_file_from_before_the_table_of_names():
    model = ge.load(Path(__file__).parents[1] / "segments/version_1.om")
    found = ge.intermediates(model, ALL_FEEDS[0], ["h", "kept"])
    assert_peer_agrees(everything(), found, ALL_FEEDS[0])


@pytest.mark.parametrize(
    "table",
    [b"{", 7, b"[[],[]]", b'[[["a",0,9,[]]],{}]', b'[[["a",0,0,[["Reshape",[[9999]]]]]],{}]'],
)
def test_a_damaged_table_of_names_spoils_only_the_names(table, tmp_path):
    ge.compile(models.cnn()).save(path := tmp_path / "cnn.om")
    stored = om.load(path)
    stored.attrs["_source_tensors"] = table
    om.save(stored, path)
    model = ge.load(path)
    assert model.run(models.images())["y"].shape == (2, 5)
    with pytest.raises(ge.GeError):
        ge.intermediates(model, models.images(), ["a"])


def test_ge_run(command):
    ge.compile(models.cnn()).save("cnn.om")
    np.savez("in.npz", **models.images())
    command("run", "cnn.om", "-i", "in.npz", "--tensor", "active", "-o", "some.npz")
    command("run", "cnn.om", "-i", "in.npz", "--all-tensors", "-o", "all.npz")
    assert list(np.load("some.npz")) == ["y", "volume", "active"]
    assert set(np.load("all.npz")) == KEPT
    assert "fusion removed" in command("run", "cnn.om", "-i", "in.npz", "--tensor=conv", status=2)
