"""Two custom ops in one ONNX model: one written in Python, and one in C.

cc -O2 -shared -fPIC examples/custom_op.c $(ge config --cflags) -o libscale_shift.so
python examples/custom_op.py libscale_shift.so
"""

import sys

import numpy as np
import onnx.parser
from numpy.typing import NDArray

import ge

if len(sys.argv) != 2:
    sys.exit(__doc__)


def largest(x: NDArray[np.float32], *, count: int) -> NDArray[np.float32]:
    return -np.sort(-x)[..., :count]


ge.register_op(
    "Largest",
    largest,
    infer=lambda x, *, count: (x.dtype, (*x.shape[:-1], count)),
    attributes={"count": int},
)
ge.register_op(
    "ScaleShift",
    library=sys.argv[1],
    kernel="scale_shift",
    attributes={"scale": 1.0, "shift": 0.0},
)

MODEL = """
<ir_version: 8, opset_import: ["": 17, "example": 1]>
top_two (float[batch, 4] x) => (float[batch, 2] y) {
    scaled = example.ScaleShift <scale = 2.0, shift = 1.0> (x)
    y = example.Largest <count = 2> (scaled)
}
"""

with ge.compile(onnx.parser.parse_model(MODEL)) as model:
    print(model.run({"x": np.array([[3, 1, 4, 1], [5, 9, 2, 6]], np.float32)})["y"])
