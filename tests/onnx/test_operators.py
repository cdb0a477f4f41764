"""Each converter against ONNX Runtime."""

import numpy as np
import pytest

import ge
from tests.onnx.cases import CASES, EMPTY, SIZES
from tests.onnx.support import assert_close, one_node, peer


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.op_type + "-")
def test_operator(case, tmp_path):
    model, inputs = one_node(case.op_type, case.operands, **case.attrs)
    expected, rng = peer(model), np.random.default_rng(0)
    all_sizes = [*SIZES, EMPTY] if case.empty else SIZES
    all_feeds = [{name: x.draw(rng, sizes) for name, x in inputs.items()} for sizes in all_sizes]
    with ge.compile(model) as dynamic:
        dynamic.save(tmp_path / "model.om")
    with ge.load(tmp_path / "model.om") as dynamic:
        for feeds in all_feeds:
            assert_close(dynamic.run(feeds), expected(feeds))
    feeds = all_feeds[0]
    with ge.compile(model, input_shapes={name: x.shape for name, x in feeds.items()}) as static:
        assert_close(static.run(feeds), expected(feeds))
