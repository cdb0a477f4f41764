"""Small ONNX models for the tests of the public API."""

import numpy as np
import onnx.parser
from onnx import numpy_helper

WEIGHTS = np.random.default_rng(0).standard_normal((4, 3)).astype(np.float32)


def parse(graph, **initializers):
    header = '<ir_version: 8, opset_import: ["": 17, "example": 1]>'
    model = onnx.parser.parse_model(header + graph)
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in initializers.items())
    return model


def dense():
    """y = relu(x @ WEIGHTS + bias), with a dynamic batch."""
    return parse(
        """dense (float[batch, 4] x, float[batch, 3] bias) => (float[batch, 3] y) {
            product = MatMul(x, w)
            sum = Add(product, bias)
            y = Relu(sum)
        }""",
        w=WEIGHTS,
    )


def dense_case(batch, seed=0):
    rng = np.random.default_rng(seed)
    x, bias = (rng.standard_normal((batch, n)).astype(np.float32) for n in (4, 3))
    return {"x": x, "bias": bias}, np.maximum(x @ WEIGHTS + bias, 0)


def lookup():
    model = parse(
        "lookup (int64[n] ids) => (float[n, 3] y) { y = Gather(table, ids) }", table=WEIGHTS
    )
    model.graph.node[0].name = "embed/lookup"
    return model
