"""The cases of the rules for quantised models."""

import numpy as np

from ge.dtypes import DataType
from ge.ops.activations import RoundClipD
from ge.ops.elementwise import Add, Cast, Div, Mul
from ge.ops.integers import IntegerConv2D, IntegerMatMul
from ge.ops.windows import MaxPoolV3
from tests.passes.cases import I32, declines, fires


def bytes_of(b, *shape):
    return b.const(np.random.default_rng(0).integers(-128, 128, shape), np.int8)


def offsets(b):
    return b.const([500, -7, 0], I32)


def sums(b, bias=None, scale=None):
    x, zeros = b.input("n", 6), b.const([3, 0, -128], I32)
    return b(IntegerMatMul(), x, bytes_of(b, 6, 3), bias, None, scale, b.number(1), zeros)


def scaled(b, bias=None):
    return sums(b, bias, b.weights(3))


def convolved(b, bias=None, scale=None):
    op = IntegerConv2D(size=(2, 3), strides=(2, 1), dilations=(1, 2), pads=(1, 0, 2, 1))
    return b(op, b.input("n", 5, "s", 4), bytes_of(b, 24, 3), bias, None, scale, b.number(2))


def cast(b, x, dtype=DataType.FLOAT):
    return b(Cast(dst_type=dtype), x)


def quantised_layer(b):
    y = b(Mul(), cast(b, b(Add(), convolved(b), offsets(b))), b.number(1 / 64))
    return b(RoundClipD(low=-3, high=4), y)


def dynamic_layer(b):
    y = b(Add(), b(Mul(), cast(b, sums(b)), b.input(1)), b.weights(3))
    return b(Add(), y, b.input("n", 3))


fires("integer_bias", "IntegerConv2D", quantised_layer)
declines(
    "integer_bias",
    lambda b: b(Add(), sums(b, offsets(b)), offsets(b)),
    lambda b: b(Add(), sums(b), b.input(3, dtype=I32)),
)
fires("integer_sums_as_floats", "IntegerMatMul", lambda b: cast(b, sums(b)))
declines("integer_sums_as_floats", lambda b: cast(b, sums(b), DataType.INT64))
fires("integer_scale", "Mul IntegerMatMul", dynamic_layer)
fires("integer_scale", "IntegerMatMul", lambda b: b(Div(), scaled(b, b.weights(3)), b.number(4)))
declines(
    "integer_scale",
    lambda b: b(Mul(), scaled(b), b.input("n", 1)),
    lambda b: b(Mul(), scaled(b, b.weights(3)), b.input(3)),
    lambda b: b(Div(), b.number(2), b(Add(), scaled(b), b.number(9999))),
)
declines("channel_arithmetic", lambda b: b(Add(), scaled(b, offsets(b)), b.weights(3)))


def pooled(b, dtype):
    pool = MaxPoolV3(data_format="NHWC", ksize=(1, 2, 2, 1), strides=(1,) * 4, pads=(2, 0, 0, 1))
    return b(pool, b.input("n", 3, 4, 2, dtype=dtype))


fires("pool_bytes", "Cast MaxPoolV3 FusedElementwise", lambda b: pooled(b, np.int8))
declines("pool_bytes", lambda b: pooled(b, np.float32))
