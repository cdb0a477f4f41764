"""One case of each kind of fault that the fuzzers have found."""

import pytest

import ge
from ge.dtypes import DataType
from ge.model import om
from ge.model.shapes import Reg
from ge.verifier import verify
from ge_native import kernels
from tests.support.released import saved_again


def load_changed(model, tmp_path):
    om.save(model, tmp_path / "changed.om")
    return ge.load(tmp_path / "changed.om")


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [("dtype", DataType.QUINT16, "NumPy has no dtype"), ("shape", (Reg(999),), "program lacks")],
)
def test_an_output_that_cannot_be_described(tmp_path, field, value, cause):
    model = om.load(saved_again("text", tmp_path)[0])
    setattr(model.output_ops()[0].input_descs[0], field, value)
    with pytest.raises(ge.GeError, match=cause):
        load_changed(model, tmp_path)


@pytest.mark.parametrize(
    "change", [lambda ops: ops.pop(), lambda ops: ops[-1].attrs.update(names=None)]
)
def test_a_stored_graph_that_fails_late_in_a_new_lowering(tmp_path, monkeypatch, change):
    model = om.load(saved_again("text", tmp_path)[0])
    change(model.graphs[0].ops)
    monkeypatch.setattr(kernels, "VERSION", -1)
    with pytest.raises(ge.ModelError, match="stored graph is damaged"):
        load_changed(model, tmp_path)


def test_results_of_a_subgraph_with_more_descriptors_than_edges(tmp_path):
    model = om.load(saved_again("control", tmp_path)[0])
    for part in (model, *model.segments):
        for op in (op for graph in part.graphs[1:] for op in graph.ops if op.type == "NetOutput"):
            op.input_descs.append(op.input_descs[0])
    assert all(finding.kind != "race" for finding in verify(model).findings)


def test_a_stream_label_that_is_a_list():
    with pytest.raises(ge.ArgumentError, match="_stream_label"):
        ge.op.Relu(ge.op.Data(shape=(1,)), _stream_label=["a"])
