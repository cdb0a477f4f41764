"""Small networks in the forms that exporters write."""

import numpy as np

from ge.dtypes import DataType
from ge.ops.activations import Gelu, Relu
from ge.ops.elementwise import Add, Cast, Mul
from ge.ops.movement import GatherV2D
from ge.ops.products import BatchMatMulV2
from ge.ops.reductions import FusedLayerNorm, ReduceMeanD, SoftmaxV2
from ge.ops.windows import Conv2D, MaxPoolV3


def residual_network(b, batch):
    def conv(x, width, size, stride=1):
        op = Conv2D(strides=(1, 1, stride, stride), pads=(size // 2,) * 4, data_format="NCHW")
        weights = b.weights(width, x.shape[1], size, size, scale=(x.shape[1] * size**2) ** -0.5)
        return b(op, x, weights, b.weights(width))

    x = b(Relu(), conv(b.input(batch, 3, 13, 12), 16, 7, 2))
    x = b(MaxPoolV3(ksize=(1, 1, 3, 3), strides=(1, 1, 2, 2), pads=(1,) * 4), x)
    branch = conv(b(Relu(), conv(x, 8, 3)), 24, 3)
    x = b(Relu(), b(Add(), branch, b(Relu(), conv(x, 24, 3))))
    return b(BatchMatMulV2(), b(ReduceMeanD(axes=(2, 3)), x), b.weights(24, 10))


def encoder(b, batch, length="s", width=32, heads=2):
    def dense(x, outputs):
        y = b(BatchMatMulV2(), x, b.weights(x.shape[-1], outputs, scale=0.2))
        return b(Add(), y, b.weights(outputs))

    def norm(x):
        op = FusedLayerNorm(begin_norm_axis=-1, epsilon=1e-5)
        return b(op, x, b.weights(width), b.weights(width))

    def split(x, order):
        return b.transpose(b.reshape(x, (*x.shape[:2], heads, width // heads)), order)

    ids, hidden = (b.input(batch, length, dtype=np.int64) for _ in range(2))
    x = norm(b(GatherV2D(axis=0), b.weights(5, width), ids))
    mask = b(Mul(), b(Cast(dst_type=DataType.FLOAT), hidden), b.number(np.finfo(np.float32).min))
    q, k = split(dense(x, width), (0, 2, 1, 3)), split(dense(x, width), (0, 2, 3, 1))
    scores = b(Add(), b(BatchMatMulV2(), q, k), b.reshape(mask, (x.shape[0], 1, 1, x.shape[1])))
    y = b(BatchMatMulV2(), b(SoftmaxV2(), scores), split(dense(x, width), (0, 2, 1, 3)))
    x = norm(b(Add(), dense(b.reshape(b.transpose(y, (0, 2, 1, 3)), x.shape), width), x))
    return norm(b(Add(), dense(b(Gelu(), dense(x, 2 * width)), width), x))


def faint_blocks(b, rows):
    """Two residual blocks whose branches end in a layer scale of 1e-6."""

    def dense(x, width):
        return b(Add(), b(BatchMatMulV2(), x, b.weights(x.shape[-1], width)), b.weights(width))

    x = dense(b.input(rows, 8), 16)
    for _ in range(2):
        branch = dense(b(Relu(), dense(x, 64)), 16)
        x = b(Add(), x, b(Mul(), branch, b.weights(16, scale=1e-6)))
    return x
