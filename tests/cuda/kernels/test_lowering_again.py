"""Models that were compiled for other kernels run on CUDA."""

from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

import ge
from ge.compiler import compile_graph
from ge.engines.cuda import ENGINE
from ge.frontend.stored import restore_graph
from ge.loader import PreparedModel
from ge.session.model import Model
from tests.onnx.support import assert_close, draw_feeds, parse
from tests.released.test_promises import OF_CUDA, check_file_of_cuda


def test_a_quantised_model_is_lowered_again(kernels):
    model = parse("""g (float[n, 64] x) => (y, sums)
            <float step = {0.03125}, float coarse = {0.25}, uint8 zero = {70}> {
        q = QuantizeLinear(x, step, zero)
        d = DequantizeLinear(q, step, zero)
        v = DequantizeLinear(w, step)
        p = MatMul(d, v)
        y = QuantizeLinear(p, coarse, zero)
        sums = MatMulInteger(q, w, zero)
    }""")
    weights = np.random.default_rng(0).integers(-128, 128, (64, 5), np.int8)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    feeds = draw_feeds(model, {"n": 3})
    with ge.compile(model) as simulated:
        wanted, graph = simulated.run(feeds), restore_graph(simulated._open().ge_model)
    lowered = compile_graph(graph, ENGINE)
    assert not [task for task in lowered.tasks if task.kernel and task.kernel.so_name]
    with Model(PreparedModel(lowered, kernels.driver), None) as loaded:
        assert_close(loaded.run(feeds), wanted)


def test_joined_operators_are_split(kernels):
    path = Path(__file__).parents[2] / "released/v1_sampling/sampling.om"
    with ge.load(path) as simulated:
        lowered = compile_graph(restore_graph(simulated._open().ge_model), ENGINE)
    with (
        Model(PreparedModel(lowered, kernels.driver), None) as loaded,
        np.load(path.with_suffix(".npz")) as arrays,
    ):
        found = loaded.run({info.name: arrays[info.name] for info in loaded.inputs})
        assert_close(found, {name: arrays[name] for name in found})


@pytest.mark.parametrize("lowered_again", [False, True])
@pytest.mark.parametrize("name", OF_CUDA)
def test_a_released_file_gives_its_results(kernels, name, lowered_again, monkeypatch):
    if lowered_again:
        monkeypatch.setattr("ge.cuda.VERSION", -1)
    check_file_of_cuda(name, "cuda")
