"""Random graphs, cut into segments at random places."""

import random

import numpy as np
import onnx
import pytest
from onnx import helper

import ge
from tests.onnx.random_graphs.checking import TOLERANCE, grow
from tests.onnx.support import assert_close


def cut(model, rng):
    """Make the first dim of some results a size that the run reads, with the value that it had."""
    graph = model.graph
    graph.input.append(helper.make_tensor_value_info("zero", onnx.TensorProto.INT64, [1]))
    infos = onnx.shape_inference.infer_shapes(model).graph.value_info
    shapes = {i.name: i.type.tensor_type for i in infos if i.type.tensor_type.shape.dim}
    floats = [name for name, type in shapes.items() if type.elem_type == onnx.TensorProto.FLOAT]
    computed = [n for n in graph.node if n.output[0] in floats and n.op_type != "Constant"]
    for node in rng.sample(computed, min(len(computed), 3)):
        y = node.output[0]
        node.output[0] = x = f"{y}/whole"
        graph.node.extend(
            [
                helper.make_node("Constant", [], [f"{y}/axes"], value_ints=[0]),
                helper.make_node("Shape", [x], [f"{y}/shape"]),
                helper.make_node("Gather", [f"{y}/shape", "zero"], [f"{y}/end"]),
                helper.make_node("Slice", [x, f"{y}/axes", f"{y}/end", f"{y}/axes"], [y]),
            ]
        )


@pytest.mark.parametrize("seed", range(20))
def test_random_graph(seed):
    model, runs = grow(seed).finish()
    cut(model, random.Random(seed))
    with ge.compile(model) as compiled:
        for feeds, wanted in runs:
            assert_close(compiled.run(feeds | {"zero": np.array([0])}), wanted, TOLERANCE)
