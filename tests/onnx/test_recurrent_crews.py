"""Cores that share each step of a recurrent layer give what one core does."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ge
from tests.onnx.support import Input, assert_close, one_node, peer, weights

LAYERS = {
    "LSTM": ("LSTM", 4, 150, {}),
    "GRU": ("GRU", 3, 181, {}),
    "linear GRU": ("GRU", 3, 181, {"linear_before_reset": 1}),
    "RNN": ("RNN", 1, 333, {}),
}


def layer(op_type, gates, size, attrs):
    matrices = [weights(2, gates * size, depth) / size**0.5 for depth in (5, size)]
    operands = [Input("t", "n", 5), *matrices, weights(2, 2 * gates * size), Input("n", dtype="i4")]
    how = {"hidden_size": size, "direction": "bidirectional", **attrs}
    return one_node(op_type, operands, outputs=2, **how)[0]


def feeds_of(steps, *lengths):
    return {"x0": weights(steps, len(lengths), 5), "x4": np.int32(lengths)}


@pytest.mark.parametrize("name", LAYERS)
def test_shared_steps_change_no_bit(name):
    model = layer(*LAYERS[name])
    with ge.compile(model, threads=1) as alone, ge.compile(model, threads=2) as shared:
        for feeds in feeds_of(1, 1), feeds_of(40, 40), feeds_of(9, 9, 1, 4), feeds_of(3, *[3] * 5):
            wanted = alone.run(feeds)
            assert_close(wanted, peer(model)(feeds))
            for _ in range(5):
                assert shared.run(feeds)["y0"].tobytes() == wanted["y0"].tobytes()


def test_models_that_run_at_once_keep_their_helpers_apart():
    def repeat(name):
        with ge.compile(layer(*LAYERS[name]), threads=2) as model:
            return {model.run(feeds_of(20, 20))["y0"].tobytes() for _ in range(30)}

    with ThreadPoolExecutor(len(LAYERS)) as pool:
        assert [*map(len, pool.map(repeat, LAYERS))] == [1] * len(LAYERS)


def test_a_bad_length_leaves_no_helper_waiting():
    with ge.compile(layer(*LAYERS["LSTM"]), threads=2) as model:
        wanted = model.run(feeds_of(6, 6))
        with pytest.raises(ge.DeviceError, match="must lie between 0 and 6"):
            model.run(feeds_of(6, 7))
        assert_close(model.run(feeds_of(6, 6)), wanted, 0)
