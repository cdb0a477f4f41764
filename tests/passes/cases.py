"""For every rule, graphs on which it must fire and graphs on which it must decline.

A case takes a builder and returns the outputs. Each that fires lists the nodes that remain.
"""

from itertools import pairwise

import numpy as np

from ge.ir import dims
from ge.ops.activations import HardSigmoid, Softplus, Tanh
from ge.ops.collectives import HcomAllReduce
from ge.ops.elementwise import Add, Less, SelectV2
from ge.ops.formats import trans_data
from ge.ops.movement import BroadcastToD, GatherV2D, RangeD
from ge.ops.products import FusedMatMul
from ge.ops.reductions import FusedLayerNorm, ReduceSumD, SoftmaxV2
from ge.ops.structure import Identity
from ge.ops.windows import MaxPoolV3
from tests.passes import patterns as p
from tests.passes.support import Storage

FIRES, DECLINES = [], []
F16, F64, I32, I64 = np.float16, np.float64, np.int32, np.int64


def fires(rule, remaining, *cases):
    FIRES.extend((rule, remaining.split(), case) for case in cases)


def declines(rule, *cases):
    DECLINES.extend((rule, case) for case in cases)


def rows(b):
    return b.input("n", 6)


def cube(b):
    return b.input("n", 3, 4)


def turned(b):
    return p.transpose(b, cube(b), 2, 0, 1)


def image(b):
    return b.input("n", 3, 4, 5)


def shared(make, use):
    """A case in which the intermediate is also an output of the graph."""
    return lambda b: (y := make(b), use(b, y))


def converted(b, x, *formats):
    for src, dst in pairwise(formats):
        x = trans_data(b, x, src, dst)
    return x


# Clean-up

fires(
    "fold_constants",
    "Mul",
    lambda b: p.mul(b, rows(b), p.neg(b, b.node(Identity(), [b.weights(6)]).output)),
)
declines(
    "fold_constants",
    lambda b: p.add(b, rows(b), 1),
    lambda b: b(RangeD(start=0, limit=rows(b).shape[0], delta=1, dtype=3)),
)


def to_rows(b, *shape):
    return b(BroadcastToD(shape=rows(b).shape), b.input(*shape))


fires("skip_broadcast", "Div", lambda b: p.div(b, rows(b), to_rows(b, 6)))
declines(
    "skip_broadcast",
    lambda b: p.div(b, b.input(6), to_rows(b, 6)),
    lambda b: p.div(b, rows(b), to_rows(b, "n", 1)),
)
fires(
    "drop_unchanged_type",
    "",
    lambda b: b(Identity(), rows(b)),
    lambda b: p.cast(b, rows(b), np.float32),
    lambda b: p.reshape(b, x := rows(b), *x.shape),
    lambda b: b(BroadcastToD(shape=(x := rows(b)).shape), x),
)
declines(
    "drop_unchanged_type",
    lambda b: p.cast(b, rows(b), F16),
    lambda b: b(BroadcastToD(shape=(3, 6)), b.input("one", 6)),
)
fires("drop_whole_slice", "", lambda b: p.cut(b, x := rows(b), (0, 0), x.shape))
declines(
    "drop_whole_slice",
    lambda b: p.cut(b, b.input(6), (5,), (-1,), (-1,)),
    lambda b: p.cut(b, rows(b), (0, 0), (1, 6)),
)
fires("drop_zero_pads", "", lambda b: p.pad(b, rows(b), 0, 0, 0, 0))
declines("drop_zero_pads", lambda b: p.pad(b, rows(b), 0, 0, 1, -1))
fires("drop_cropped_padding", "", lambda b: p.cut(b, p.pad(b, b.input(6), 1, 2), (1,), (7,)))
declines(
    "drop_cropped_padding",
    lambda b: p.cut(b, p.pad(b, b.input(6), 1, 2), (0,), (6,)),
    lambda b: p.cut(b, p.pad(b, b.input(6), 0, 6), (0,), (12,), (2,)),
    lambda b: p.cut(b, p.pad(b, b.input(6), 1, 2), (1,), (8,)),
)
fires("drop_empty_parts", "", lambda b: p.concat(b, -1, b.input("n", 0), rows(b)))
declines("drop_empty_parts", lambda b: p.concat(b, 0, b.input("s", 6), rows(b)))
fires("drop_factor_of_one", "", lambda b: p.mul(b, 1, rows(b)), lambda b: p.div(b, rows(b), [1]))
declines(
    "drop_factor_of_one",
    lambda b: p.div(b, 1, rows(b)),
    lambda b: p.mul(b, rows(b), [[[1]]]),
    lambda b: p.mul(b, rows(b), np.nan),
)
fires("multiply_small_powers", "Mul", lambda b: p.power(b, rows(b), 2))
fires("multiply_small_powers", "Mul Mul", lambda b: p.power(b, rows(b), 3))
declines(
    "multiply_small_powers",
    lambda b: p.power(b, rows(b), 0.5),
    lambda b: p.power(b, rows(b), [[[2]]]),
    lambda b: p.power(b, 2, rows(b)),
)
fires(
    "merge_casts",
    "",
    lambda b: p.cast(b, b.input(6, dtype=F16), np.float32, F16),
    lambda b: p.cast(b, b.input(6, dtype=I32), F64, I32),
    lambda b: p.cast(b, b.input(6, dtype=bool), np.uint8, I64, bool),
)
fires("merge_casts", "Cast", lambda b: p.cast(b, b.input(6, dtype=I32), I64, np.float32))
declines(
    "merge_casts",
    *(lambda b, t=t: p.cast(b, rows(b), t, np.float32) for t in (F16, I32, bool)),
    *(lambda b, t=t: p.cast(b, b.input(6, dtype=I64), t, I64) for t in (F64, I32, np.uint64)),
    lambda b: p.cast(b, b.input(6, dtype=I32), np.float32, I32),
    lambda b: p.cast(b, b.input(6, dtype=I32), F64, np.int8),
)
fires("merge_reshapes", "Reshape", lambda b: p.reshape(b, p.reshape(b, b.input(6), 2, 3), 3, 2))
declines("merge_reshapes", lambda b: p.reshape(b, p.neg(b, p.reshape(b, b.input(6), 2, 3)), 6))
fires("merge_transposes", "", lambda b: p.transpose(b, turned(b), 1, 2, 0))
fires("merge_transposes", "TransposeD", lambda b: p.transpose(b, turned(b), 1, 0, 2))
declines("merge_transposes", lambda b: p.transpose(b, b.input(3, 3), 1, 0))

# TransData

fires(
    "merge_conversions",
    "TransposeD",
    lambda b: converted(b, image(b), "NCHW", "NC1HWC0", "NHWC"),
    lambda b: converted(b, image(b), "NCHW", "FRACTAL_Z", "FRACTAL_NZ", "HWCN"),
)
declines(
    "merge_conversions",
    lambda b: trans_data(
        b, converted(b, image(b), "NCHW", "NC1HWC0"), "NC1HWC0", "NCHW", (2, 7, 4, 5)
    ),
    lambda b: converted(b, converted(b, b.input(3, 3, 3, 3), "NCHW", "NHWC"), "HWCN", "NCHW"),
)
fires("drop_conversion_to_itself", "", lambda b: converted(b, image(b), "NHWC", "NHWC"))
declines(
    "drop_conversion_to_itself",
    lambda b: trans_data(b, b.input(1, 1, 2, 2, 16), "NC1HWC0", "NC1HWC0", (1, 3, 2, 2)),
)


def reduced_while_tiled(b, back_to):
    x = image(b)
    total = b(HcomAllReduce(group="all", reduction="sum"), converted(b, x, "NCHW", "NC1HWC0"))
    return trans_data(b, total, "NC1HWC0", back_to, x.shape if back_to == "NCHW" else (2, 4, 5, 3))


fires("reduce_unconverted", "HcomAllReduce", lambda b: reduced_while_tiled(b, "NCHW"))
declines("reduce_unconverted", lambda b: reduced_while_tiled(b, "NHWC"))


def cast_while_tiled(b, dtype):
    x = b.input(1, 64, 2, 2)
    y = p.cast(b, converted(b, x, "NCHW", "NC1HWC0"), dtype)
    return trans_data(b, y, "NC1HWC0", "NCHW", x.shape)


def tile_each_cast(b):
    x = image(b)
    return tuple(converted(b, p.cast(b, x, dtype), "NCHW", "NHWC") for dtype in (F16, F64))


fires("convert_before_cast", "TransposeD Cast Cast", tile_each_cast)
fires("convert_before_cast", "Cast", lambda b: cast_while_tiled(b, F16))
declines(
    "convert_before_cast",
    lambda b: converted(
        b, p.cast(b, converted(b, image(b), "NCHW", "NHWC"), np.int8), "NHWC", "NC1HWC0"
    ),
    lambda b: converted(b, p.cast(b, image(b), F16), "NCHW", "NHWC"),
)
fires(
    "expand_conversion",
    "PadV3D Reshape TransposeD",
    lambda b: converted(b, b.input("n", 19, 4, 5), "NCHW", "NC1HWC0"),
)
declines("expand_conversion", lambda b: converted(b, b(Storage(), image(b)), "NCHW", "NHWC"))

# Formulas

fires("gated_activation", "Gelu", lambda b: p.gelu(b, rows(b)))
fires("gated_activation", "GeluTanh", lambda b: p.gelu_tanh(b, rows(b)))
fires("gated_activation", "Swish", lambda b: p.mul(b, p.sigmoid(b, p.mul(b, x := rows(b), 1.7)), x))
fires(
    "gated_activation",
    "HardSwish",
    lambda b: p.hard_swish(b, rows(b)),
    lambda b: p.mul(b, x := rows(b), b(HardSigmoid(alpha=0.2), x)),
)
declines(
    "gated_activation",
    *(lambda b, c=c: p.gelu(b, rows(b), half=c) for c in (0.501, 0, np.inf, np.nan, [[[0.5]]])),
    *(lambda b, c=c: p.gelu(b, rows(b), root=c) for c in (1.41, 0, np.inf)),
    lambda b: p.gelu_tanh(b, rows(b), cubic=0.0447),
    lambda b: p.hard_swish(b, rows(b), top=5),
    lambda b: p.mul(b, rows(b), p.sigmoid(b, rows(b))),
    lambda b: p.div(b, x := rows(b), p.sigmoid(b, x)),
)
fires(
    "layer_norm",
    "FusedLayerNorm",
    lambda b: p.norm(b, cube(b)),
    lambda b: p.norm(b, b.input("n", "s", 4), axes=(1, 2)),
    lambda b: p.norm(b, cube(b), centred=False),
)
fires("layer_norm", "ReduceMeanD Sub FusedLayerNorm", lambda b: p.norm(b, cube(b), mean_axes=(1,)))
declines(
    "layer_norm",
    lambda b: p.norm(b, cube(b), axes=(1,)),
    lambda b: p.norm(b, cube(b), axes=(0, 2)),
    lambda b: p.norm(b, rows(b), exponent=b.number([[[2]]])),
)
fires(
    "layer_norm_parameters",
    "FusedLayerNorm",
    lambda b: p.add(b, b.weights(1, 4), p.mul(b, p.norm(b, cube(b)), b.weights(4))),
)
fires(
    "layer_norm_parameters",
    "FusedLayerNorm Mul",
    lambda b: p.mul(b, p.add(b, p.norm(b, cube(b)), b.weights(4)), b.weights(4)),
)
declines(
    "layer_norm_parameters",
    *(
        lambda b, s=s: p.mul(b, p.norm(b, cube(b)), b.weights(*s))
        for s in ((3, 4), (3, 1), (1, 1, 1, 4))
    ),
    shared(lambda b: p.norm(b, cube(b)), lambda b, y: p.mul(b, y, b.weights(4))),
)
fires("softmax", "SoftmaxV2", lambda b: p.softmax(b, cube(b), (1,)))
fires("softmax", "LogSoftmaxV2", lambda b: p.softmax(b, cube(b), (1, 2), log=True))
declines(
    "softmax",
    lambda b: p.softmax(b, cube(b), peak_axes=(1,)),
    lambda b: p.div(b, cube(b), p.softmax(b, cube(b)).producer.inputs[1]),
)
fires("mish_gate", "Minimum Exp Add Mul Add Div", lambda b: b(Tanh(), b(Softplus(), cube(b))))
declines("mish_gate", lambda b: b(Tanh(), cube(b)))
CONV = "TransposeD FusedConv2D TransposeD"
fires("padded_convolution", CONV, lambda b: p.conv(b, p.pad(b, image(b), 0, 0, 0, 0, 1, 0, 2, 1)))
declines(
    "padded_convolution",
    lambda b: p.conv(b, p.pad(b, image(b), 0, 0, 0, 0, 1, 1, 1, 1, fill=1)),
    lambda b: p.conv(b, p.pad(b, image(b), 0, 0, 0, 0, 1, 1, 1, 1, mode="edge")),
    lambda b: p.conv(b, p.pad(b, image(b), 0, 0, 0, 0, -1, 1, 1, 1)),
    lambda b: p.conv(b, p.pad(b, image(b), 0, 0, 1, 0, 1, 1, 1, 1)),
)

# Layouts

fires("convolve_channels_last", CONV, lambda b: p.conv(b, image(b)))
declines("convolve_channels_last", lambda b: p.conv(b, b(Storage(), image(b))))
fires("pool_channels_last", f"{CONV} MaxPoolV3", lambda b: p.pool(b, p.conv(b, image(b))))
declines(
    "pool_channels_last",
    lambda b: b(MaxPoolV3(ksize=(1, 2, 2, 1), strides=(1, 1, 1, 1), data_format="NHWC"), image(b)),
)
fires("expand_batch_norm", CONV, lambda b: p.batch_norm(b, p.conv(b, image(b))))
declines("expand_batch_norm", lambda b: p.batch_norm(b, b.input(2, 3, dtype=F64)))


def back(b, y):
    return p.transpose(b, y, 1, 2, 0)


fires("sink_below_join", "Neg", lambda b: back(b, p.neg(b, turned(b))))
fires(
    "sink_below_join",
    "Add",
    lambda b: back(b, p.add(b, turned(b), turned(b))),
    lambda b: back(b, p.add(b, turned(b), b.weights(4, 1, 3))),
)
fires("sink_below_join", "Reshape Add", lambda b: back(b, p.add(b, turned(b), b.input(3))))
fires("sink_below_join", "ConcatD", lambda b: back(b, p.concat(b, -1, turned(b), turned(b))))
fires(  # each transpose could sink in turn, for ever
    "sink_below_join",
    "TransposeD Add TransposeD",
    lambda b: p.add(b, p.transpose(b, cube(b), 0, 2, 1), b.input("n", 4, 3)),
)
declines(
    "sink_below_join",
    lambda b: p.add(b, turned(b), b.input(4, "n", 3)),
    lambda b: p.add(b, turned(b), b.weights(2, 1, 1, 1)),
    shared(turned, p.neg),
    lambda b: p.dense(b, p.add(b, p.transpose(b, cube(b), 0, 2, 1), b.input("n", 4, 3))),
)
fires(
    "sink_below_slice",
    "StridedSliceD",
    lambda b: back(b, p.cut(b, y := turned(b), (3, 0, 1), (-1, y.shape[1], 3), (-2, 1, 1))),
)
declines("sink_below_slice", shared(turned, lambda b, y: p.cut(b, y, (1, 0, 0), (3, 1, 3))))
fires("sink_below_pad", "PadV3D", lambda b: back(b, p.pad(b, turned(b), 1, 2, 0, 1, -1, 0, fill=2)))
declines("sink_below_pad", shared(turned, lambda b, y: p.pad(b, y, 1, 2, 0, 1, 0, 0)))
fires(
    "sink_below_gather",
    "GatherV2D",
    lambda b: back(b, b(GatherV2D(axis=-3), turned(b), b.const([3, 0, 0]))),
)
declines("sink_below_gather", lambda b: b(GatherV2D(axis=0), turned(b), b.const([[3, 0]])))
fires("sink_below_reduction", "ReduceSumD", lambda b: b(ReduceSumD(axes=(0,)), turned(b)))
fires("sink_below_reduction", "SoftmaxV2", lambda b: back(b, b(SoftmaxV2(axes=(0, -1)), turned(b))))
declines(
    "sink_below_reduction",
    lambda b: b(ReduceSumD(axes=(0, 1)), turned(b)),
    shared(turned, lambda b, y: b(ReduceSumD(axes=(0,)), y)),
)
fires(
    "sink_below_reshape",
    "Reshape",
    lambda b: p.transpose(b, p.reshape(b, y := turned(b), 4, y.shape[1] * 3), 1, 0),
)
declines(
    "sink_below_reshape",
    lambda b: p.reshape(b, y := turned(b), y.shape[1] * 4, 3),
    lambda b: p.reshape(b, y := turned(b), 2, y.shape[1] * 6),
)


def regrouped(b, x, perm, shape, then):
    return p.transpose(b, p.reshape(b, p.transpose(b, x, *perm), *shape), *then)


fires(
    "merge_across_reshape",
    "Reshape TransposeD Reshape",
    lambda b: regrouped(b, x := b.input("n", 6, 4), (2, 1, 0), (8, 3 * x.shape[0]), (1, 0)),
)
fires(
    "merge_across_reshape",
    "TransposeD Reshape",
    lambda b: regrouped(b, b.input(2, 3, 4, 5), (3, 1, 0, 2), (15, 8), (1, 0)),
)
declines(
    "merge_across_reshape",
    lambda b: regrouped(b, b.input(2, 3), (1, 0), (2, 3), (1, 0)),
    lambda b: regrouped(b, b.input(2, 0, 3), (2, 1, 0), (0, 6), (1, 0)),
    lambda b: regrouped(b, b.input(2, 8, 9), (1, 0, 2), (16, 9), (1, 0)),
    shared(lambda b: p.reshape(b, p.transpose(b, b.input(2, 3, 4), 2, 1, 0), 12, 2), p.neg),
)


def shuffled(b, x):
    batch, channels, *pixels = x.shape
    halves = p.reshape(b, x, batch, 2, channels // 2, *pixels)
    return p.reshape(b, p.transpose(b, halves, 0, 2, 1, 3, 4), *x.shape)


fires(
    "shuffle_channels_last",
    f"{CONV} Neg Reshape TransposeD Reshape Neg FusedConv2D",
    lambda b: p.conv(b, p.neg(b, shuffled(b, p.neg(b, p.conv(b, image(b), 6))))),
)
declines("shuffle_channels_last", lambda b: shuffled(b, b.input("n", 6, 4, 5)))


def spread(b, y):
    """A pixel shuffle."""
    batch, channels, height, width = y.shape
    parts = p.reshape(b, y, batch, channels // 4, 2, 2, height, width)
    parts = p.transpose(b, parts, 0, 1, 4, 2, 5, 3)
    return p.reshape(b, parts, batch, channels // 4, 2 * height, 2 * width)


fires(
    "shuffle_filters",
    f"{CONV} Reshape TransposeD Reshape FusedConv2D",
    lambda b: p.conv(b, spread(b, p.relu(b, p.conv(b, image(b), 32)))),
)
fires("shuffle_filters", CONV, lambda b: shuffled(b, p.conv(b, image(b), 16)))
declines(
    "shuffle_filters",
    shared(lambda b: p.conv(b, image(b), 32), lambda b, y: p.conv(b, spread(b, y))),
    lambda b: p.conv(b, spread(b, p.add(b, p.conv(b, x := image(b), 32), p.conv(b, x, 32)))),
)


def group_norm(b, x, groups, **attrs):
    rows = p.reshape(b, x, x.shape[0], groups, dims.product(x.shape[1:]) // groups)
    return p.reshape(b, b(FusedLayerNorm(begin_norm_axis=2, epsilon=1e-5, **attrs), rows), *x.shape)


for groups in 1, 4, 8:
    fires(
        "normalize_channels_last",
        f"{CONV} Reshape GroupMoments {'StridedSliceD Reshape ' * 3} FusedElementwise"
        " FusedElementwise FusedConv2D",
        lambda b, groups=groups: p.conv(b, group_norm(b, p.conv(b, image(b), 8), groups)),
    )
declines(
    "normalize_channels_last",
    lambda b: group_norm(b, b.input("n", 8, 4, 5), 4),
    lambda b: group_norm(b, p.conv(b, image(b), 4), 2),
    lambda b: group_norm(b, p.conv(b, image(b), 8), 4, rms=True),
    lambda b: group_norm(b, p.conv(b, b.input("n", 3, 4, 4), 12), 8),
)
fires("reshape_trivial_transpose", "Reshape", lambda b: p.transpose(b, b.input("n", 1, 4), 1, 0, 2))
declines("reshape_trivial_transpose", lambda b: p.transpose(b, b.input("one", 4), 1, 0))

# Epilogues

fires(
    "constant_weights",
    "FusedMatMul",
    lambda b: p.dense(b, cube(b)),
    lambda b: p.matmul(b, rows(b), b.weights(5, 6), adj_x2=True),
)
fires(
    "constant_weights",
    "TransposeD FusedMatMul",
    lambda b: p.matmul(b, cube(b), b.weights(3, 2), adj_x1=True),
)
declines(
    "constant_weights",
    lambda b: p.matmul(b, cube(b), b.weights(2, 4, 5)),
    lambda b: p.matmul(b, cube(b), b.input(4, 5)),
    lambda b: p.matmul(b, b.input(2, 2, dtype=I32), b.const(np.eye(2), I32)),
)
fires(
    "transposed_operands",
    "BatchMatMulV2",
    lambda b: p.matmul(b, p.transpose(b, cube(b), 0, 2, 1), p.transpose(b, b.input(5, 3), 1, 0)),
)
declines("transposed_operands", lambda b: p.matmul(b, turned(b), b.input(3, 2)))


def product(b):
    return p.dense(b, rows(b))


fires(
    "channel_arithmetic",
    "FusedMatMul",
    lambda b: p.mul(b, b.weights(4), p.add(b, product(b), b.weights(1, 4))),
    lambda b: p.div(b, p.sub(b, product(b), 2), [1, 2, 3, 4]),
    *(lambda b, c=c: p.mul(b, product(b), c) for c in (0, [1, 1e-44, 0, 2])),
)
declines(
    "channel_arithmetic",
    *(lambda b, c=c: p.mul(b, product(b), c) for c in (np.inf, np.nan, [[2], [3]], [[[2]]])),
    lambda b: p.div(b, product(b), [1, 0, 1, 1]),
    lambda b: p.div(b, 2, product(b)),
    lambda b: p.sub(b, 2, product(b)),
    lambda b: p.add(b, p.dense(b, rows(b), 1), b.weights(4)),
    lambda b: p.add(b, p.relu(b, product(b)), 2),
    lambda b: p.mul(b, p.add(b, product(b), b.input("n", 4)), 2),
    lambda b: p.mul(b, b(FusedMatMul(), rows(b), b.weights(6, 1), b.number([1e30])), 1e30),
    lambda b: p.mul(b, b(FusedMatMul(), rows(b), b.number([[1e-20]] * 6)), 1e-26),
    shared(product, lambda b, y: p.add(b, y, 2)),
)
fires("residual_sum", "FusedMatMul", lambda b: p.add(b, x := rows(b), p.dense(b, x, 6)))
declines(
    "residual_sum",
    lambda b: p.add(b, product(b), b.input("one", 4)),
    lambda b: p.add(b, y := product(b), y),
    lambda b: p.add(b, p.relu(b, product(b)), b.input("n", 4)),
    shared(product, lambda b, y: p.add(b, y, b.input("n", 4))),
)
fires("activation", "FusedMatMul", lambda b: p.gelu(b, p.add(b, product(b), b.weights(4))))
fires("activation", "FusedMatMul Tanh", lambda b: p.tanh(b, p.relu(b, product(b))))
fires(
    "activation",
    "FusedMatMul Reshape",
    lambda b: p.relu(b, p.reshape(b, p.dense(b, b.input(2, 6)), 8)),
)
declines("activation", shared(product, p.relu))
fires(
    "reshape_rows_first",
    "Reshape FusedMatMul",
    lambda b: p.add(b, p.reshape(b, p.dense(b, b.input(6, 5)), 2, 3, 4), b.input(2, 3, 4)),
)
declines(
    "reshape_rows_first",
    lambda b: p.reshape(b, p.dense(b, b.input(6, 5)), 4, 6),
    shared(lambda b: p.dense(b, b.input(6, 5)), lambda b, y: p.reshape(b, y, 2, 3, 4)),
)

# Elementwise chains

fires(
    "fuse_chain",
    "FusedElementwise",
    lambda b: p.sub(b, p.tanh(b, y := p.mul(b, rows(b), 3)), p.neg(b, y)),
    lambda b: b(SelectV2(), b(Less(), x := rows(b), b.number(0)), b.number(-np.inf), x),
    lambda b: p.neg(b, p.add(b, rows(b), [[[np.nan]]])),
    lambda b: p.cast(b, b(Add(), b.input(6, dtype=I64), b.const(2**62, I64)), I32),
)
declines(
    "fuse_chain",
    lambda b: p.add(b, p.tanh(b, b.input(6)), rows(b)),
    lambda b: p.add(b, p.tanh(b, b.input("one", 6)), rows(b)),
    lambda b: p.neg(b, p.neg(b, b.input(6, dtype=np.complex64))),
    shared(lambda b: p.neg(b, rows(b)), p.tanh),
)
