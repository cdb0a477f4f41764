"""Rewrites respect the order of a product's factors, and that which control edges give."""

import numpy as np

import ge
from tests.onnx.support import assert_close, host_tasks, parse, weights


def test_a_product_after_a_change_of_layout():
    model = parse("""g (float[1, 4, 20, 20] x) => (y) <int64[3] axes = {1, 2, 3}> {
        t = MaxPool<kernel_shape = [1, 1]>(x)  y = ReduceProd(t, axes) }""")
    x = np.full((1, 4, 20, 20), 10, np.float32)
    x[0, 0], x[0, 0, -1, -1] = 1, 0
    assert ge.compile(model).run({"x": x})["y"].item() == 0


def test_many_groups_of_computed_weights_after_a_control_edge():
    feeds = {"x": weights(1, 8192, 3, 3), "w": weights(128, 128, 3, 3)}
    x, w = (
        ge.op.Data(shape=array.shape, dtype="float32", name=name, format="NCHW")
        for name, array in feeds.items()
    )
    attrs = {"strides": [1] * 4, "pads": [0] * 4, "groups": 64, "data_format": "NCHW"}
    model = ge.compile(ge.Graph({"y": ge.op.Conv2D(x, w, **attrs, control_inputs=[ge.op.Neg(x)])}))
    assert not host_tasks(model)
    wanted = feeds["w"].reshape(64, 2, -1) @ feeds["x"].reshape(64, -1, 1)
    assert_close(model.run(feeds), {"y": wanted.reshape(1, 128, 1, 1)})
