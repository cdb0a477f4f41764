"""Seeded convolutions against ONNX Runtime. Groups and weights decide which way each takes."""

import numpy as np
import pytest

import ge
from ge_native import kernels
from tests.onnx.support import Input, assert_close, host_tasks, one_node, peer, weights


def draw(rng, transposed):
    """The operands and the attributes of a node, and the least size of its image."""
    rank = rng.choice([1, 2, 2, 3])
    groups = int(rng.choice([1, 1, 2, 3, 8, 17]))
    inputs, outputs = rng.choice([1, 1, 1, 2, 3, 18], 2).tolist()
    size, strides = rng.integers(1, 6 if rank < 3 else 3, rank), rng.choice([1, 2, 2, 3], rank)
    dilations, pads = rng.choice([1, 1, 1, 2], rank), rng.choice([0, 0, 1, 1, 2, 4], 2 * rank)
    attrs = {"group": groups, "strides": strides, "dilations": dilations, "pads": pads}
    reach, padding = (size - 1) * dilations + 1, pads[:rank] + pads[rank:]
    if transposed:
        attrs["output_padding"] = rng.integers(strides)
        shape, least = (groups * inputs, outputs), np.maximum(padding - reach, 0) // strides + 2
    else:
        shape, least = (groups * outputs, inputs), np.maximum(reach - padding, 1)
    kind = Input if rng.integers(2) else weights
    x = Input("n", groups * inputs, *"abc"[:rank])
    operands = [x, kind(*shape, *size.tolist()), weights(groups * outputs)]
    return operands, {name: np.asarray(value).tolist() for name, value in attrs.items()}, least


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
def test_random_convolution(op_type, seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    operands, attrs, least = draw(rng, op_type == "ConvTranspose")
    model, inputs = one_node(op_type, operands, **attrs)
    with ge.compile(model) as compiled:
        assert not host_tasks(compiled)
        compiled.save(tmp_path / "model.om")
    if seed % 2:  # so it is lowered again
        monkeypatch.setattr(kernels, "VERSION", -1)
    with ge.load(tmp_path / "model.om") as loaded:
        for batch, image in (1, least), (2, least + rng.integers(9, size=len(least))):
            sizes = {"n": batch} | dict(zip("abc", image.tolist(), strict=False))
            feeds = {name: x.draw(rng, sizes) for name, x in inputs.items()}
            assert_close(loaded.run(feeds), peer(model)(feeds))


@pytest.mark.parametrize("computed", [False, True])
def test_integer_sums_in_groups_stay_exact_where_floats_take_winograd(computed):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(256, size=n, dtype=np.uint8) for n in [(1, 48, 18, 18), (48, 24, 3, 3)])
    filters = Input(*w.shape, dtype=np.uint8) if computed else w
    model, inputs = one_node("ConvInteger", [Input(*x.shape, dtype=np.uint8), filters], group=2)
    windows = np.lib.stride_tricks.sliding_window_view(np.int64(x), (3, 3), (2, 3))
    sums = np.einsum(
        "gchwij,gocij->gohw", windows.reshape(2, 24, 16, 16, 3, 3), w.reshape(2, 24, 24, 3, 3)
    )
    (y,) = ge.compile(model).run(dict(zip(inputs, (x, w), strict=False))).values()
    np.testing.assert_array_equal(y, sums.reshape(1, 48, 16, 16))


@pytest.mark.parametrize(("groups", "stride"), [(8, 2), (1, 2), (1, 1)])
def test_a_transposed_convolution_of_an_empty_signal_is_empty(groups, stride):
    operands = [Input(1, 8, "n"), weights(8, 8 // groups, 2 + stride), weights(8)]
    model, inputs = one_node("ConvTranspose", operands, group=groups, strides=[stride], pads=[1, 1])
    with ge.compile(model) as compiled:
        (y,) = compiled.run(dict.fromkeys(inputs, np.zeros((1, 8, 0), np.float32))).values()
    assert y.shape == (1, 8, 0)
