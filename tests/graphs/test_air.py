""".air files: ours, other tools', and damaged ones."""

from pathlib import Path

import numpy as np
import pytest

import ge
from ge import op
from ge.model import graph_files
from ge.model.om.schema import ModelDef
from tests.graphs.oracles import conv, hwcn
from tests.graphs.support import assert_close, data, floats, reloaded, rng, run

VERSION_1 = Path(__file__).with_name("version_1.air")
X = floats(2, 3)


def sample_graph():
    """What version_1.air was saved from."""
    x = op.Data(name="x", shape=("batch", 3))
    w = op.Variable(np.arange(6, dtype=np.float32).reshape(3, 2), name="w")
    y = op.LeakyRelu(op.MatMulV2(x, w), negative_slope=0.1, name="act", _stream_label="main")
    _, total = op.While(
        0, y, cond=lambda i, _: op.Less(i, 2), body=lambda i, t: (op.Add(i, 1), op.Add(t, y))
    )
    return ge.Graph({"y": y, "total": op.Cast(total, dst_type="float64")}, name="sample")


def test_a_version_1_file_still_gives_its_results():
    y = X @ np.arange(6).reshape(3, 2)
    y = np.where(y < 0, 0.1 * y, y)
    with ge.compile(VERSION_1) as model:
        assert model.inputs[0].shape == ("batch", 3)
        found = model.run({"x": X})
    assert list(found) == ["y", "total"]
    assert_close(list(found.values()), [y, 3 * y])


def test_saving_is_repeatable_and_follows_ge_conventions(tmp_path):
    for name in "ab":
        sample_graph().save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    root, _, body = ModelDef.FromString((tmp_path / "a").read_bytes()).graph
    ops = {node.type: node for node in root.op}
    assert ops["MatMulV2"].input == ["x:0", "w:0", "", ""]
    assert ops["Data"].output_desc[0].shape.dim == [-1, 3]
    assert ops["While"].subgraph_name[1] == body.name
    assert {entry.key: entry.value.i for entry in ops["Cast"].attr}["dst_type"] == 11


def test_odd_names_and_values_survive(tmp_path):
    x = data(X, name="a:b/\udc80")
    twins = [op.Adds(x, value=0.1, name="same") for _ in range(2)]
    outputs = {"é": op.Add(*twins), "empty": op.Const(np.zeros((0, 2), np.int8)), "x": x}
    graph = reloaded(ge.Graph(outputs, inputs=[data(X, name="unused"), x]), tmp_path)
    assert (list(graph.inputs), list(graph.outputs)) == (["unused", x.node.name], list(outputs))
    assert [n.attrs["value"] for n in graph.nodes if n.name == "same"] == [0.1, 0.1]
    assert_close(run(graph, 0 * X, X), [2 * X + 0.2, np.zeros((0, 2), np.int8), X])


def foreign_model(image, weights):
    """Unsorted, without a NetOutput or list types, and with the formats in descriptors."""

    def desc(array, layout):
        return {"dtype": 1, "shape": {"dim": array.shape}, "layout": layout}

    def attrs(**values):
        return [{"key": key, "value": value} for key, value in values.items()]

    descs = desc(image, "NCHW"), desc(weights, "HWCN")
    window = attrs(
        strides={"list": {"i": [1, 1, 2, 2]}},
        pads={"list": {"i": [0] * 4}},
        data_format={"s": b"NHWC"},
        framework_note={"g": {}},
    )
    value = attrs(value={"t": {"desc": descs[1], "data": weights.tobytes()}})
    ops = [
        {
            "name": "conv",
            "type": "Conv2D",
            "input": ["x:0", "w:0"],
            "attr": window,
            "input_desc": descs,
        },
        {"name": "w", "type": "Const", "attr": value, "output_desc": descs[1:]},
        {"name": "x", "type": "Data", "input": [""], "output_desc": descs[:1]},
    ]
    return ModelDef(graph=[{"name": "net", "op": ops, "output": ["conv:0"]}])


IMAGE, FILTER = floats(1, 2, 5, 5), floats(3, 2, 3, 3)


def test_a_file_of_another_tool_runs(tmp_path):
    (path := tmp_path / "net.air").write_bytes(
        foreign_model(IMAGE, hwcn(FILTER)).SerializeToString()
    )
    assert_close(run(ge.Graph.load(path), IMAGE), [conv(IMAGE, FILTER, (2, 2))])


@pytest.mark.parametrize(
    ("message", "spoil"),
    [
        (
            '"conv" .Odd.*"w" .Even',
            lambda ops: [setattr(ops[i], "type", t) for i, t in enumerate(("Odd", "Even"))],
        ),
        ("does not exist", lambda ops: ops[0].input.append("ghost:-1")),
        ("depends on its own result", lambda ops: ops[1].input.append("conv:-1")),
        ("has no output 3", lambda ops: ops[0].input.append("x:3")),
        ("repeat a name", lambda ops: setattr(ops[1], "name", "x")),
        ("has no data", lambda ops: ops[1].attr[0].value.t.ClearField("data")),
        ("damaged", lambda ops: setattr(ops[1].attr[0].value.t, "data", b"1234")),
    ],
)
def test_a_malformed_graph_is_refused(tmp_path, message, spoil):
    model = foreign_model(IMAGE, hwcn(FILTER))
    spoil(model.graph[0].op)
    (path := tmp_path / "net.air").write_bytes(model.SerializeToString())
    with pytest.raises(ge.GeError, match=message):
        ge.Graph.load(path)


def test_every_truncation_and_flipped_bit_is_noticed(tmp_path):
    whole, path = VERSION_1.read_bytes(), tmp_path / "bad.air"
    for position in [*range(40), *range(40, len(whole) - 26, 23)]:
        flipped = bytearray(whole)
        flipped[position] ^= 1 << position % 8
        for contents in (whole[:position], whole[: -position - 1], flipped):
            path.write_bytes(contents)
            with pytest.raises(ge.FileError):
                ge.Graph.load(path)


def test_a_file_that_another_tool_saved_again_loads_and_damage_to_it_is_an_error(tmp_path):
    message, path = ModelDef.FromString(VERSION_1.read_bytes()), tmp_path / "edited.air"
    message.graph[0].name = "edited"
    path.write_bytes(whole := message.SerializeToString())
    assert ge.Graph.load(path).name == "edited"
    refused = 0
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] = rng.integers(256)
        path.write_bytes(damaged)
        try:
            ge.Graph.load(path)
        except ge.GeError:
            refused += 1
    assert refused > 100


def test_files_that_are_not_graphs_or_are_too_new(tmp_path, monkeypatch):
    with ge.compile(sample_graph()) as model:
        model.save(tmp_path / "model.air")
    monkeypatch.setattr(graph_files, "FORMAT_VERSION", 2)
    sample_graph().save(tmp_path / "new.air")
    monkeypatch.undo()
    for name, message in (("model", "ge.load"), ("new", "version 2"), ("absent", "cannot read")):
        with pytest.raises(ge.GeError, match=message):
            ge.compile(tmp_path / f"{name}.air")
    with pytest.raises(ge.FileError, match="cannot write"):
        sample_graph().save(tmp_path)


def test_a_file_constant_moves_with_its_graph_or_is_copied_in(tmp_path):
    for name in ("home", "away"):
        (tmp_path / name).mkdir()
    X.tofile(raw := tmp_path / "home" / "x.bin")
    graph = ge.Graph(op.Neg(op.FileConstant(file_path=str(raw), shape=X.shape, dtype="float32")))
    for name in ("home", "away"):
        graph.save(tmp_path / name / "net.air")
    (tmp_path / "home").rename(tmp_path / "moved")
    for name, first in (("moved", "FileConstant"), ("away", "Const")):
        loaded = ge.Graph.load(tmp_path / name / "net.air")
        assert loaded.nodes[0].type == first
        assert_close(run(loaded), [-X])

    message = ModelDef.FromString((tmp_path / "moved" / "net.air").read_bytes())
    (path,) = (entry for entry in message.graph[0].op[0].attr if entry.key == "file_path")
    path.value.s = b"../moved/x.bin"
    (tmp_path / "away" / "net.air").write_bytes(message.SerializeToString())
    with pytest.raises(ge.FileError, match="cannot read"):
        ge.Graph.load(tmp_path / "away" / "net.air")
