"""Models for the tests of the tools."""

from itertools import pairwise

import numpy as np
import onnx
from onnx import numpy_helper

from ge.compiler import compile_graph
from ge.compiler.options import CompileOptions
from ge.engines.cpu import ENGINE
from ge.ops.activations import Relu
from ge.ops.elementwise import Add
from ge.ops.reductions import SoftmaxV2
from tests.onnx.support import parse
from tests.support.graphs import GraphBuilder

HOSTILE_NAMES = [
    "</script><script>window.hacked = 1</script><!--<script>",
    '"><img src=x onerror="window.hacked = 1">',
    "\x1b]0;title\x07\x1b[2J\x9b\r\nfake line\u202e",
    '=HYPERLINK("x","y"), "z"',
    " @SUM(1)",
    "../../outside/$data ${script} \u540d\u524d",
]


def with_weights(source, **shapes):
    model, rng = parse(source), np.random.default_rng(0)
    for name, shape in shapes.items():
        array = rng.standard_normal(shape).astype(np.float32) / 3
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    for node in model.graph.node:
        node.name = f"{node.output[0]}_node"
    return model


def cnn():
    """Its images become channels-last, a Relu fuses into a Conv, and Det has no kernel."""
    source = """
        cnn (float[n, 3, h, 8] x) => (float[n, 5] y, float[n] volume)
            <int64[3] square = {0, 2, 2}> {
            conv = Conv<pads = [1, 1, 1, 1]>(x, w1)
            active = Relu(conv)
            same = Identity(active)
            pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(same)
            mixed = Conv(pooled, w2)
            mean = GlobalAveragePool(mixed)
            flat = Flatten(mean)
            logits = MatMul(flat, w3)
            y = Softmax(logits)
            matrix = Reshape(flat, square)
            volume = Det(matrix)
        }"""
    return with_weights(source, w1=(6, 3, 3, 3), w2=(4, 6, 1, 1), w3=(4, 5))


def images(n=2, h=6):
    return {"x": np.random.default_rng(n).standard_normal((n, 3, h, 8)).astype(np.float32)}


def hostile():
    """A chain whose nodes, tensors, graph and dynamic dim all have hostile names."""
    names = [*HOSTILE_NAMES, "y"]
    nodes = [
        onnx.helper.make_node("Softmax", [before], [after], name=before, axis=index % 2)
        for index, (before, after) in enumerate(pairwise(names))
    ]
    ends = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [names[2], 3])]
        for name in (names[0], "y")
    )
    graph = onnx.helper.make_graph(nodes, names[1], *ends)
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)])


def braid(streams, rounds):
    """A GeModel whose labelled streams each read a neighbour's result in every round."""
    b = GraphBuilder()
    strands = [b.input(4, 64) for _ in range(streams)]
    for turn in range(rounds):
        earlier = list(strands)
        for lane in range(streams):
            b.name = f"round_{turn}/lane_{lane}"
            b.added.clear()
            mixed = b(Add(), b(Relu(), earlier[lane]), earlier[lane - 1])
            strands[lane] = b(SoftmaxV2(axes=(1,)), mixed)
            for node in b.added:
                node.attrs["_stream_label"] = str(lane)
    feeds = b.feeds()
    return compile_graph(b.finish(*strands), ENGINE, CompileOptions(cores=streams)), feeds
