"""Whole models on CUDA, against the references, the simulator and ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import ge
from ge.compiler import compile_graph
from ge.cuda import products, tiles
from ge.engines.cuda import ENGINE, HALF_ENGINE, channels
from ge.loader import PreparedModel
from ge.ops.movement import PadV3D
from ge.session.model import Model
from ge_native.cuda.pieces import statistics
from tests.cuda.kernels.cases import OTHERS
from tests.cuda.networks import encoder, faint_blocks, residual_network
from tests.onnx.contributed import decoder, test_experts
from tests.onnx.contributed.support import contributed, draw
from tests.onnx.random_graphs import checking
from tests.onnx.support import assert_close, host_tasks, peer
from tests.support.graphs import GraphBuilder, assert_same, interpret

DEMO = Path(ge.__file__).parent / "tools" / "demo_data" / "digits.onnx"
IMAGES = np.random.default_rng(0).random((5, 1, 8, 8), np.float32)


@pytest.fixture(autouse=True)
def few_tiles(kernels, monkeypatch):
    if kernels.is_mock:
        monkeypatch.setattr(tiles, "TILES", tiles.TILES[:1])


def loaded(cuda, graph, engine=ENGINE):
    return Model(PreparedModel(compile_graph(graph, engine), cuda.driver), None)


@pytest.mark.parametrize("network", [residual_network, encoder, faint_blocks])
@pytest.mark.parametrize(("engine", "tolerance"), [(ENGINE, 1e-5), (HALF_ENGINE, 1e-2)])
def test_one_compile_serves_every_shape(cuda, network, engine, tolerance):
    b = GraphBuilder()
    graph = b.finish(network(b, "n"))
    feeds = [b.feeds(n=n, s=s) for n, s in ((2, 5), (2, 5), (1, 9), (2, 5), (0, 3), (2, 5))]
    wanted = [interpret(graph, feed) for feed in feeds]
    with loaded(cuda, graph, engine) as model:
        for feed, outputs in zip(feeds, wanted, strict=True):
            assert_same(model.run(feed), outputs, tolerance)


@pytest.mark.parametrize("network", [residual_network, encoder])
@pytest.mark.parametrize(("engine", "tolerance"), [(ENGINE, 1e-5), (HALF_ENGINE, 1e-2)])
def test_the_libraries_are_captured_too(cuda, libraries, monkeypatch, network, engine, tolerance):
    monkeypatch.setattr(products, "_SMALL", 0)
    b, before = GraphBuilder(), statistics()
    graph = b.finish(network(b, "n"))
    feeds = [b.feeds(n=2, s=5) for _ in range(3)]
    wanted = [interpret(graph, feed) for feed in feeds]
    with loaded(cuda, graph, engine) as model:
        for feed, outputs in zip(feeds, wanted, strict=True):
            assert_same(model.run(feed), outputs, tolerance)
    assert statistics()["replayed"] == before["replayed"] + 2
    assert not libraries or sum(library.products for library in libraries) >= 8


@pytest.mark.parametrize(
    ("name", "port", "cause"),
    [
        ("scatter", 1, "ScatterRows.*index 77 is out of range"),
        ("scatter maxima", 1, "ScatterRows.*index 77 is out of range"),
        ("lstm", 3, "LSTMScan.*the length 77 does not lie between"),
    ],
)
def test_bad_data_names_its_op(cuda, name, port, cause):
    b, (op, *arrays) = GraphBuilder(), OTHERS[name]
    graph = b.finish(b(op, *(x if x is None else b.input(*x.shape, dtype=x.dtype) for x in arrays)))
    feeds = b.feeds()
    feeds[f"x{port}"][2] = 77
    with loaded(cuda, graph) as model, pytest.raises(ge.GeError, match=f"(?s){cause}"):
        model.run(feeds)


def test_a_bad_index_names_its_op_and_the_model_goes_on(cuda):
    b = GraphBuilder()
    graph, feeds = b.finish(encoder(b, "n")), b.feeds(n=2, s=5)
    wanted = interpret(graph, feeds)
    with loaded(cuda, graph) as model:
        for _ in range(3):
            with pytest.raises(ge.GeError, match=r"(?s)GatherV2D.*index 77 is out of range"):
                model.run(feeds | {"x0": np.full((2, 5), 77)})
            assert_same(model.run(feeds), wanted)


@pytest.mark.parametrize(
    ("saved_on", "precision", "loaded_on"),
    [("cpu", "fp32", "cuda"), ("cuda", "fp32", "cuda"), ("cuda", "fp16", "cpu")],
)
def test_a_saved_model_loads_on_either_device(tmp_path, saved_on, precision, loaded_on):
    with ge.compile(DEMO) as model:
        wanted = model.run({"images": IMAGES})
    with ge.compile(DEMO, device=saved_on, precision=precision) as model:
        model.save(tmp_path / "model.om")
    with ge.load(tmp_path / "model.om", device=loaded_on) as model:
        assert_same(model.run({"images": IMAGES}), wanted, 1e-4 if precision == "fp32" else 2e-2)


def test_a_comparison_blames_a_pass_that_only_cuda_has(monkeypatch):
    with ge.compile(DEMO, device="cuda") as model:
        assert ge.compare(model, DEMO, {"images": IMAGES}).first is None
        assert ge.compare(model, None, {"images": IMAGES}).first is None

    def zeros_first(paddings):
        return PadV3D(paddings=(*paddings[:6], paddings[7], 0))

    monkeypatch.setattr(channels, "PadV3D", zeros_first)
    with ge.compile(DEMO, device="cuda") as model:
        assert ge.compare(model, DEMO, {"images": IMAGES}).pass_name == "align_channels"


def test_the_onnx_backend(cuda):
    before = statistics()["eager"]
    node = onnx.helper.make_node("Neg", ["x"], ["y"])
    assert ge.onnx_backend.supports_device("CUDA")
    np.testing.assert_array_equal(ge.onnx_backend.run_node(node, [IMAGES], "CUDA:0"), [-IMAGES])
    assert statistics()["eager"] == before + 1


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(cuda, seed):
    if cuda.is_mock and seed >= 3:
        pytest.skip("emulated kernels take long to compile")
    source, runs = checking.grow(seed).finish()
    with ge.compile(source, device="cuda") as model:
        for feeds, wanted in runs * 3:  # one by one, captured, and replayed
            assert_close(model.run(feeds), wanted, checking.TOLERANCE)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 2e-2)])
def test_a_language_model_with_weights_in_blocks(cuda, precision, tolerance):
    """Its inputs are not rounded to int8, though the model allows that."""
    with ge.compile(decoder.decoder(accuracy_level=4), device="cuda", precision=precision) as model:
        assert not host_tasks(model)
        for feeds in decoder.feeds(5, 0), decoder.feeds(1, 5):
            assert_close(model.run(feeds), peer(decoder.decoder())(feeds), tolerance)


def test_a_mixture_of_experts(cuda):
    attrs = test_experts.LIMITED | {"k": 2}
    source, inputs = contributed("MoE", test_experts.float_operands(attrs), **attrs)
    with ge.compile(source, device="cuda") as model:
        for feeds in (draw(inputs, {"n": n}) for n in (1, 6)):
            assert_close(model.run(feeds), peer(source)(feeds))
