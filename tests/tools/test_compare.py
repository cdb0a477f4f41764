"""ge.compare and `ge compare`."""

import math

import ml_dtypes
import numpy as np
import onnx
import pytest

import ge
from ge.model import om
from ge.ops.activations import Tanh
from ge.ops.products import WithEpilogue
from ge.tools.comparing import measure
from tests.onnx.support import parse
from tests.segments.models import everything, feeds
from tests.tools import models


@pytest.fixture
def faulty_fusion(monkeypatch):
    fuse = WithEpilogue.with_activation
    monkeypatch.setattr(WithEpilogue, "with_activation", lambda self, op: fuse(self, Tanh()))


@pytest.mark.parametrize("loaded", [False, True])
def test_a_model_in_segments_is_left_as_it_was(loaded, tmp_path):
    before, after = tmp_path / "before.om", tmp_path / "after.om"
    model = ge.compile(everything())
    model.save(before)
    model = ge.load(before) if loaded else model
    assert ge.compare(model, None, feeds()).first is None
    model.save(after)
    assert after.read_bytes() == before.read_bytes()


@pytest.mark.parametrize(
    ("source", "inputs"), [(models.cnn, models.images()), (everything, feeds())]
)
def test_a_sound_model_agrees_with_its_source_and_its_stored_graph(source, inputs):
    model = ge.compile(source())
    for reference in source(), None:
        comparison = ge.compare(model, reference, inputs)
        assert (comparison.first, comparison.pass_name) == (None, None)
        assert len(comparison.tensors) > len(model.outputs)
        assert all(x.relative_error < 1e-5 and x.cosine > 0.9999 for x in comparison.tensors)


def test_a_faulty_built_in_pass_is_named(faulty_fusion):
    comparison = ge.compare(ge.compile(models.cnn()), models.cnn(), models.images())
    assert (comparison.first.name, comparison.pass_name) == ("active", "fuse_epilogues")
    assert comparison.first.cosine < 0.9
    assert comparison.first.relative_error > 0.1


def test_a_users_faulty_pass_is_named():
    def negate_pool(graph):
        for node in graph.nodes:
            if node.type == "MaxPoolV3":
                twin = graph.add(node.type, graph.add("Neg", node.inputs[0]), **node.attrs)
                graph.replace(node.outputs[0], twin)

    ge.register_pass(negate_pool)
    try:
        comparison = ge.compare(ge.compile(models.cnn()), models.cnn(), models.images())
    finally:
        ge.unregister_pass("negate_pool")
    assert (comparison.first.name, comparison.pass_name) == ("pooled", "negate_pool")


def test_a_faulty_kernel_is_not_blamed_on_a_pass(tmp_path):
    ge.compile(models.cnn()).save(path := tmp_path / "cnn.om")
    stored = om.load(path)
    (pool,) = (op for op in stored.graphs[0].ops if op.type == "MaxPoolV3")
    pool.attrs["_kernel_params"][0] = 1  # the mean, in place of the maximum
    om.save(stored, path)
    for reference in models.cnn(), None:
        comparison = ge.compare(ge.load(path), reference, models.images())
        assert (comparison.first.name, comparison.pass_name) == ("pooled", None)
        assert 'with the kernel "pool2d"\n  no pass causes it' in str(comparison)


def test_a_pass_that_did_not_run_is_not_blamed(faulty_fusion, tmp_path):
    ge.compile(models.cnn(), disabled_passes=["fuse_epilogues"]).save(path := tmp_path / "cnn.om")
    stored = om.load(path)
    (pool,) = (op for op in stored.graphs[0].ops if op.type == "MaxPoolV3")
    pool.attrs["_kernel_params"][0] = 1  # the mean, in place of the maximum
    om.save(stored, path)
    comparison = ge.compare(ge.load(path), models.cnn(), models.images())
    assert (comparison.first.name, comparison.pass_name) == ("pooled", None)


@pytest.mark.parametrize("has_source", [True, False])
def test_a_random_op_is_not_blamed_on_a_pass_or_a_kernel(has_source):
    source = parse("g (float[99] x) => (float[99] y) { y = RandomNormalLike(x) }")
    reference = source if has_source else None
    comparison = ge.compare(ge.compile(source), reference, {"x": np.zeros(99, np.float32)})
    assert (comparison.first.name, comparison.pass_name) == ("y", None)
    assert "it is random" in str(comparison)


@pytest.mark.parametrize(
    ("found", "wanted", "cosine", "error", "departs"),
    [
        ([3.0, 4.0], [3.0, 0.0], 0.6, 4 / 3, True),
        ([3e300, 4e300], [3e300, 0.0], 0.6, 4 / 3, True),
        ([math.nan, -math.inf, 1.0], [math.nan, -math.inf, 1.0], 1, 0, False),
        ([math.nan, 1.0], [2.0, 1.0], 1, math.inf, True),
        ([0.0, 0.0], [0.0, 0.0], 1, 0, False),
        ([1e-9], [0.0], 0, 1e-9, False),
        ([], [], 1, 0, False),
        ([2**62 + 1], [2**62], 1, 0, True),
        (*[np.array([math.nan, 1], ml_dtypes.float8_e4m3fn)] * 2, 1, 0, False),
        ([1j], [1.0], 0, math.sqrt(2), True),
        ([1.0], [[1.0]], math.nan, math.inf, True),
        ([1.0], ["a"], math.nan, math.inf, True),
    ],
)
def test_measures(found, wanted, cosine, error, departs):
    result = measure("x", np.array(found), np.array(wanted), None)
    assert (result.cosine, result.relative_error) == pytest.approx((cosine, error), nan_ok=True)
    assert result.departs == departs


def test_the_command_against_each_kind_of_reference(command):
    onnx.save(models.cnn(), "cnn.onnx")
    np.savez("in.npz", **models.images())
    command("compile", "cnn.onnx", "-o", "cnn.om")
    command("run", "cnn.om", "-i", "in.npz", "--all-tensors", "-o", "saved.npz")
    for arguments in (
        "cnn.onnx",
        "cnn.om",
        "cnn.om --against cnn.onnx",
        "cnn.onnx --against cnn.om",
        "cnn.onnx --against saved.npz",
        "cnn.onnx --against-device cpu",
    ):
        text = command("compare", *arguments.split(), "-i", "in.npz")
        assert "10 tensors compared, none departing" in text
    half = "compare", "cnn.onnx", "--against-weight-dtype", "float16", "--tolerance"
    assert "none departing" in command(*half, 0.05)
    assert 'first: "active"' in command(*half, 1e-6, status=1)
    np.savez("other.npz", z=np.zeros(1))
    assert "has none of" in command("compare", "cnn.om", "--against", "other.npz", status=2)
    assert "tolerance" in command("compare", "cnn.om", "--tolerance", "nan", status=2)


def test_the_command_reports_the_pass(command, faulty_fusion):
    onnx.save(models.cnn(), "cnn.onnx")
    text = command("compare", "cnn.onnx", "--all", status=1)
    assert 'the pass "fuse_epilogues" causes it' in text
    assert text.count("departs") > 1
