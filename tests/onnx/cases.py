"""One-node models for every converter, which ONNX Runtime can run too.

The dims n, h and w are dynamic. Each case runs with all of `SIZES` from one compile, and with the
first of them as static shapes.
"""

import itertools
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, numpy_helper

from tests.onnx.support import Input, weights

SIZES = [{"n": 2, "h": 7, "w": 6}, {"n": 1, "h": 5, "w": 9}, {"n": 3, "h": 12, "w": 5}]
EMPTY = {"n": 0, "h": 7, "w": 6}
END = 2**63 - 1


class Case(NamedTuple):
    op_type: str
    operands: tuple
    attrs: dict
    empty: bool  # the peer also accepts n = 0


CASES = []


def case(op_type, *operands, empty=True, **attrs):
    CASES.append(Case(op_type, operands, attrs, empty))


def ints(*shape, between=None, dtype=np.int64):
    return Input(*shape, dtype=dtype, between=between)


def positive(*shape):
    return Input(*shape, between=(0.1, 3))


X, IMAGE, VOLUME = Input("n", "h", 4), Input("n", 4, "h", "w"), Input("n", 2, "h", 5, "w")
SIGNAL, FLAGS, COUNTS = Input("n", 4, "h"), Input("n", "h", dtype=bool), ints("n", "h", 4)

# Elementwise

for op in """Abs Neg Sign Exp Erf Sin Cos Tan Atan Sinh Cosh Asinh Floor Ceil Round Sigmoid Tanh
    Relu HardSwish Softplus Softsign Mish Elu Selu Celu LeakyRelu HardSigmoid Gelu Identity
    ThresholdedRelu Shrink IsNaN IsInf""".split():  # noqa: SIM905
    case(op, X)
for op in ("Sqrt", "Log", "Reciprocal"):
    case(op, positive("n", "h"))
for op in ("Asin", "Acos", "Atanh"):
    case(op, Input("n", "h", between=(-0.9, 0.9)))
case("Acosh", Input("n", "h", between=(1, 9)))
case("Gelu", X, approximate="tanh")
case("Elu", X, alpha=0.3)
case("Selu", X, alpha=2.0, gamma=0.5)
case("LeakyRelu", X, alpha=-2.0)
case("HardSigmoid", X, alpha=0.7, beta=0.1)
case("Shrink", COUNTS, bias=2.0, lambd=1.5)
case("PRelu", IMAGE, weights(4, 1, 1))
case("PRelu", IMAGE, weights(1, 1, 1))
for op in "Add Sub Mul Max Min Equal Less LessOrEqual Greater GreaterOrEqual".split():  # noqa: SIM905
    case(op, X, Input("h", 1))
    case(op, COUNTS, ints("n", 1, 4))
for dtype in (np.float16, np.float64, np.int32):
    case("Add", Input("n", "h", dtype=dtype), Input(dtype=dtype))
case("Div", X, positive("h", 1))
case("Div", COUNTS, [-3, 2, 7, -1])
case("Mod", COUNTS, [-3, 2, 7, -1])
case("Mod", COUNTS, [-3, 2, 7, -1], fmod=1)
case("Mod", X, [-0.3, 0.7, 2.0, 1.0], fmod=1)
case("Pow", positive("n", "h"), Input("h"))
case("Pow", X, [2, 3, 0, 1])
case("Pow", COUNTS, [2, 3, 0, 1])
case("Pow", ints("n", "h", between=(0, 30)), 0.5)
for op in ("Sum", "Mean", "Max", "Min"):
    case(op, X)
    case(op, X, Input(4), Input("h", 1))
for op in ("Abs", "Neg", "Sign", "BitwiseNot"):
    case(op, COUNTS)
case("Relu", ints("n", "h", dtype=np.int32))
for op in ("And", "Or", "Xor", "Equal"):
    case(op, FLAGS, Input("h", dtype=bool))
case("Not", FLAGS)
for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
    case(op, COUNTS, ints(4))
for direction in ("LEFT", "RIGHT"):
    case("BitShift", ints("n", 3, dtype=np.uint8), np.uint8([0, 2, 7]), direction=direction)
case("Where", FLAGS, Input("h"), Input("n", 1))
case("Clip", X, opset=7, min=-0.5, max=0.25)
case("Clip", X, None, 0.3)
case("Clip", X, 0.5, -0.5)
case("Clip", X, Input(), Input())
case("Clip", COUNTS, -2, 5)
for source, target in itertools.product(
    (X, COUNTS, FLAGS), ("FLOAT", "FLOAT16", "DOUBLE", "INT8", "INT32", "INT64", "BOOL")
):
    case("Cast", source, to=getattr(TensorProto, target))
case("CastLike", X, ints(1))

# Movement

case("Shape", IMAGE)
case("Shape", IMAGE, start=-3, end=9)
case("Size", IMAGE)
case("ConstantOfShape", [2, 0, 3])
case("ConstantOfShape", [2, 3], value=numpy_helper.from_array(np.int32([7])))
case("Constant", value_floats=[1.5, 2.0])
case("Constant", value_int=3)
case("Range", 9, -4, -3)
case("Range", 0.5, 3.2, 0.3)
case("Range", 4, 1, 1)
case("Dropout", X, 0.5, False, outputs=2)
case("Dropout", X, opset=7)
case("Reshape", IMAGE, [0, 2, -1], empty=False)
case("Reshape", IMAGE, [-1, 2, 2])
case("Reshape", Input(0, 3), [3, 0], allowzero=1)
for axis in (0, 2, -1, 4):
    case("Flatten", IMAGE, axis=axis)
case("Squeeze", Input(1, "h", 1))
case("Squeeze", Input(1, "n", 1), [-1])
case("Squeeze", Input(1, "n", 1), opset=11, axes=[0])
case("Unsqueeze", X, [4, 0])
case("Unsqueeze", X, opset=11, axes=[-1, 1])
case("Transpose", IMAGE)
case("Transpose", VOLUME, perm=[4, 0, 2, 1, 3])
case("Expand", Input("n", 1, "h"), [2, 1, 3, 1])
case("Tile", X, [2, 1, 3])
case("Concat", X, Input("n", "w", 4), Input("n", 0, 4), axis=-2)
case("Split", X, outputs=2, opset=13, axis=2)
case("Split", X, [1, 0, 3], outputs=3, axis=-1)
case("Split", X, outputs=2, opset=11, axis=2, split=[3, 1])
case("Split", X, outputs=2, axis=1, num_outputs=2)
case("Slice", X, opset=9, starts=[1, -3], ends=[99, -1], axes=[1, 2])
for start, end, step in [
    *((1, END, 1), (-6, -1, 2), (6, 8, 1), (3, 1, 1), (0, 6, END)),
    *((-1, -END, -1), (99, 2, -3), (-99, -99, -1), (-6, 0, -1)),
]:
    case("Slice", X, [start], [end], [1], [step])
for mode in ("constant", "reflect", "edge", "wrap"):
    case("Pad", IMAGE, [0, 0, 2, 0, 0, 1, 3, 4], mode=mode, empty=False)
    case("Pad", Input("n", 2, "w"), [0, 0, 2, 0, 1, 3], mode=mode, empty=False)
    case("Pad", Input("n", "w"), [0, 0, 0, 2], mode=mode, empty=False)
    case("Pad", IMAGE, [-1, 2, 2, -1], None, [2, -1], mode=mode, empty=False)
case("Pad", COUNTS, [1, 0, 0, 0, 2, 1], ints())
case("Pad", X, opset=10, pads=[0, 1, 0, 0, 0, 2], value=1.5)
case("CenterCropPad", IMAGE, [8, 6], axes=[2, 3], empty=False)
for mode in ("DCR", "CRD"):
    case("DepthToSpace", Input("n", 12, "h", "w"), blocksize=2, mode=mode)
case("SpaceToDepth", Input("n", 3, 4, 6), blocksize=2)

# Indexing

case("Gather", X, ints(2, "w", between=(-5, 5)), axis=1)
case("Gather", X, -1, axis=-1)
case("Gather", COUNTS, ints(0, dtype=np.int32), axis=1)
case("GatherElements", X, ints("n", "w", 3, between=(-5, 5)), axis=1)
case("GatherElements", COUNTS, ints("n", 2, 9, between=(-4, 4), dtype=np.int32), axis=-1)
case("GatherND", Input("h", "w", 3), ints("n", 2, 2, between=(-5, 5)))
case("GatherND", IMAGE, ints("n", 3, 2, between=(-4, 4)), batch_dims=1, empty=False)
case("Compress", X, Input(3, dtype=bool), axis=2)
case("Compress", X, [False, True, True], axis=2)
case("Compress", X, Input("n", dtype=bool))
case("NonZero", ints("n", 3, "h", between=(0, 2)))
case("NonZero", Input("h", dtype=bool))
case("NonZero", [[0.0, 2.0], [3.0, 0.0]])
for order in (0, 1):
    case("Unique", ints("n", "h"), sorted=order, outputs=4, empty=False)
    case("Unique", ints(2, "h", between=(0, 2)), axis=-1, sorted=order, outputs=4)
for center in (0, 1):
    _boxes = Input("n", 300, 4, between=(0, 1)), Input("n", 3, 300)
    case("NonMaxSuppression", *_boxes, [70], [0.6], [-0.5], center_point_box=center, empty=False)
    case("NonMaxSuppression", *_boxes, [END], center_point_box=center, empty=False)
case("Scatter", Input(3, "w"), [[1, -1], [0, 1]], Input(2, 2), opset=10)
case("ScatterElements", Input(2, "w"), [[1, -1], [0, 2]], Input(2, 2), axis=1)
case("ScatterND", Input("h", "w", 3), [[1, -1], [0, 2]], Input(2, 3))
for reduction in ("add", "mul", "max", "min"):
    rows = ints("n", "w", 4, between=(-3, 3))
    case("ScatterElements", X, rows, Input("n", "w", 4), axis=1, reduction=reduction)
    rows = ints("w", 1, between=(-3, 3))
    case("ScatterND", Input("h", 2), rows, Input("w", 2), reduction=reduction)
    for dtype in (np.int32, np.int64):
        x, updates = (ints(rows, 19, between=(-3, 4), dtype=dtype) for rows in "hw")
        case("ScatterND", x, rows, updates, reduction=reduction)
case(
    "TensorScatter", Input("n", 2, "h", 3), Input("n", 2, 2, 3), ints("n", between=(0, 3)), opset=24
)
case("TopK", X, outputs=2, opset=9, k=2)
for source, largest in itertools.product((X, COUNTS), (0, 1)):
    case("TopK", source, [3], outputs=2, axis=1, largest=largest, empty=False)
case("TopK", Input("n", 300), [100], outputs=2, empty=False)
case("TopK", X, [4], outputs=2, largest=0, empty=False)
for axis in (-1, 0, 1):
    case("OneHot", ints("n", "h", between=(-7, 7)), 5, [2.0, 5.0], axis=axis, empty=False)
case("ReverseSequence", Input("h", "n", 2), ints("n", between=(1, 6)))
case("ReverseSequence", X, ints("n", between=(1, 6)), batch_axis=0, time_axis=1)
case("Trilu", IMAGE)
case("Trilu", IMAGE, ints(between=(-2, 3)), upper=0)
case("EyeLike", Input("h", "w"), k=1, dtype=TensorProto.INT64)

# Reductions and norms

for op in "Sum Mean Max Min Prod SumSquare L1 L2 LogSum LogSumExp".split():  # noqa: SIM905
    source = positive("n", 4, "h", "w") if op == "LogSum" else IMAGE
    case(f"Reduce{op}", source, [1, -1], keepdims=0)
    case(f"Reduce{op}", source, opset=11, axes=[2])
    case(f"Reduce{op}", source, empty=op in ("Sum", "Max", "Min", "L1", "L2"))
    if op not in ("LogSum", "LogSumExp"):
        case(f"Reduce{op}", COUNTS, [2])
case("ReduceSum", COUNTS, [0, 2], keepdims=0)
for op in ("ReduceMax", "ReduceMin"):
    case(op, FLAGS, [1])
case("ReduceSum", X, None, noop_with_empty_axes=1)
for op, last in itertools.product(("ArgMax", "ArgMin"), (0, 1)):
    case(op, ints("n", "h", 4, dtype=np.int32), axis=1, select_last_index=last, empty=False)
    case(op, X, axis=-1, keepdims=0, select_last_index=last, empty=False)
for op, opset in itertools.product(("Softmax", "LogSoftmax", "Hardmax"), (11, 13)):
    case(op, IMAGE, opset=opset)
    case(op, IMAGE, opset=opset, axis=-2)
for exclusive, reverse in itertools.product((0, 1), repeat=2):
    case("CumSum", X, 1, exclusive=exclusive, reverse=reverse)
    case("CumSum", COUNTS, -1, exclusive=exclusive, reverse=reverse)
for op in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"):
    case(op, VOLUME)
for p in (1, 2):
    case("LpNormalization", X, axis=1, p=p)
STATISTICS = weights(4), weights(4) + 1, weights(4) * 2, np.abs(weights(4))
case("BatchNormalization", IMAGE, *STATISTICS, epsilon=0.01)
case("BatchNormalization", SIGNAL, *STATISTICS, opset=7)
case("BatchNormalization", IMAGE, *STATISTICS, outputs=3, training_mode=1, empty=False)
case("InstanceNormalization", IMAGE, weights(4), Input(4))
case("GroupNormalization", IMAGE, weights(4), Input(4), num_groups=2, empty=False)
case("GroupNormalization", IMAGE, weights(2), Input(2), num_groups=2, opset=18, empty=False)
case("LayerNormalization", X, weights(4), weights(4) + 1, outputs=3)
case("LayerNormalization", X, Input("h", 4), axis=1, epsilon=0.1)
case("RMSNormalization", X, weights(4), opset=23)
case("LRN", IMAGE, size=3, alpha=0.5, beta=0.6, bias=2.0, empty=False)
case("MeanVarianceNormalization", IMAGE, empty=False)
for reduction in ("none", "mean", "sum"):
    labels = ints("n", "h", between=(0, 4))
    for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
        case(op, SIGNAL, labels, positive(4), reduction=reduction, ignore_index=1, empty=False)

# Products and windows

case("MatMul", X, weights(4, 19))
case("MatMul", IMAGE, Input(4, "w", 3))
case("MatMul", X, Input(4))
case("MatMul", Input("h"), X)
case("MatMul", Input("n"), Input("n"))
case("MatMul", COUNTS, ints(4, 2))
case("Gemm", Input("n", 4), weights(5, 4), weights(5), transB=1, alpha=0.5, beta=2.0)
case("Gemm", Input("h", "n"), Input("h", "w"), Input("n", 1), transA=1)
case("Det", Input("n", 3, 3))
for equation, *shapes in [
    ("bij,bjk->bik", "nhw", "nwh"),
    ("...ij,...kj", "n1hw", "1hhw"),
    ("ij->", "hw"),
    ("bii->ib", "nhh"),
    ("Bi,ja->aiB", "hw", "wh"),
    ("ab,bc,cd->da", "hw", "wn", "nh"),
    ("bhqd, bhkd -> bqhk", "n2hw", "n2ww"),
    ("i,i,i->", "h", "h", "h"),
]:
    operands = (Input(*(int(d) if d.isdigit() else d for d in shape)) for shape in shapes)
    case("Einsum", *operands, equation=equation, empty=False)
for source in (SIGNAL, IMAGE, VOLUME):
    rank, channels = len(source.shape) - 2, source.shape[1]
    size, twos = [3, 2, 2][:rank], [2] * rank
    for window in [
        {},
        {"strides": twos, "pads": [1, 0, 1, 1, 1, 0][: 2 * rank]},
        {"dilations": twos, "pads": [1] * 2 * rank},
        {"strides": [3, 2, 1][:rank], "auto_pad": "SAME_UPPER"},
        {"strides": twos, "auto_pad": "SAME_LOWER"},
        {"strides": twos, "auto_pad": "VALID"},
    ]:
        case("Conv", source, weights(6, channels, *size), weights(6), **window)
        case("Conv", source, weights(6, channels // 2, *size), group=2, **window)
        case("ConvTranspose", source, weights(channels, 3, *size), weights(6), group=2, **window)
        for ceil_mode in (0, 1):
            pool = {"kernel_shape": size, "ceil_mode": ceil_mode, **window}
            case("MaxPool", source, **pool)
            case("MaxPool", source, outputs=2, storage_order=ceil_mode, **pool)
            case("LpPool", source, p=2 + ceil_mode, **pool)
            case("AveragePool", source, **pool)
            case("AveragePool", source, count_include_pad=1, **pool)
case("Conv", IMAGE, Input(3, 4, 2, 2), Input(3))
case("Conv", IMAGE, weights(4, 1, 3, 3), group=4, pads=[1] * 4)
case("Conv", Input("n", 16, "h", "w"), weights(20, 16, 3, 3), pads=[1] * 4)
case("ConvTranspose", IMAGE, weights(4, 3, 4, 4), strides=[2, 2], pads=[1] * 4)
case("ConvTranspose", IMAGE, Input(4, 3, 1, 2), strides=[3, 2], output_padding=[2, 1])
case("ConvTranspose", IMAGE, weights(4, 1, 3, 3), strides=[2, 3], dilations=[3, 2], group=4)
for size, strides in [([5], [3]), ([3, 3], [2, 2]), ([2, 5], [1, 2]), ([3, 2, 3], [2, 2, 2])]:
    source, filters = Input("n", 32, *("h", "w", 3)[: len(size)]), weights(32, 3, *size)
    case("ConvTranspose", source, filters, weights(3), strides=strides, pads=[1, 0] * len(size))
for size in (2, 4, 8):
    source, filters = Input("n", 5 * size, "h", "w"), weights(5 * size, size, 3, 2)
    case("Conv", source, filters, weights(5 * size), group=5, pads=[1, 0, 1, 1], strides=[1, 2])
case("Conv", IMAGE, Input(4, 1, 2, 3), Input(4), group=4, pads=[1, 0, 0, 2])
for shape in ([8, 9], [10, 7]):
    case(
        "ConvTranspose",
        Input("n", 4, 4, 4),
        weights(4, 2, 3, 3),
        strides=[2, 2],
        output_shape=shape,
    )
case(
    "MaxPool", ints("n", 2, "h", "w", dtype=np.uint8), outputs=2, kernel_shape=[2, 2], pads=[1] * 4
)
case("MaxUnpool", Input(1, 1, 1, 2), [[[[5, 2]]]], kernel_shape=[2, 2], strides=[2, 2])
case("Col2Im", Input("n", 12, 12), [5, 6], [2, 3], strides=[2, 1], pads=[1, 0, 0, 0], empty=False)
case(
    "DeformConv",
    *(
        Input("n", 4, 4, 5),
        weights(6, 2, 2, 2),
        Input("n", 16, 3, 4),
        weights(6),
        Input("n", 8, 3, 4),
    ),
    group=2,
    offset_group=2,
)

# Resampling

for mode, coordinates in itertools.product(
    ("nearest", "linear", "cubic"),
    ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"),
):
    how = {"mode": mode, "coordinate_transformation_mode": coordinates, "empty": False}
    case("Resize", IMAGE, None, [1, 1, 2, 0.7], **how)
    case("Resize", IMAGE, None, None, [11, 1], axes=[3, 2], **how)
for rounding in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"):
    case("Resize", IMAGE, None, [1, 1, 0.5, 3], nearest_mode=rounding, empty=False)
for mode, exclude in itertools.product(("linear", "cubic"), (0, 1)):
    how = {"mode": mode, "exclude_outside": exclude, "empty": False}
    case("Resize", IMAGE, None, [1, 1, 0.4, 1.5], antialias=1, **how)
    case("Resize", IMAGE, None, None, [3, 7], axes=[2, 3], antialias=1, **how)
case("Resize", IMAGE, None, [1, 1, 2.0, 2], mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1)
case("Resize", VOLUME, None, [1, 1, 2, 1.5, 0.5], mode="linear", empty=False)
case("Resize", ints("n", 2, "h", dtype=np.uint8), None, [1, 2, 2.5], empty=False)
case(
    "Resize",
    *(Input(2, 4, "h", "w"), [0, 0, 0.1, -0.2, 1, 1, 0.8, 1.3], None, [2, 4, 4, 8]),
    mode="linear",
    coordinate_transformation_mode="tf_crop_and_resize",
    extrapolation_value=9.0,
    empty=False,
)
for policy in ("not_larger", "not_smaller"):
    shape = {"axes": [2, 3], "keep_aspect_ratio_policy": policy, "empty": False}
    case("Resize", Input("n", 1, 5, 7), None, None, [9, 9], mode="linear", **shape)
for mode in ("nearest", "linear"):
    case("Resize", IMAGE, [1, 1, 0.6, 2.5], opset=10, mode=mode, empty=False)
    case("Upsample", IMAGE, [1, 1, 2, 1.5], opset=9, mode=mode, empty=False)
    case("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 3.0, 2.0], mode=mode, empty=False)
for mode, padding, corners in itertools.product(
    ("nearest", "linear", "cubic"), ("zeros", "border", "reflection"), (0, 1)
):
    how = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    case("GridSample", IMAGE, Input("n", 3, "h", 2), **how)
case("GridSample", IMAGE, Input("n", 3, 2, 2), opset=16, mode="bilinear")
case("GridSample", VOLUME, Input("n", 2, 3, 2, 3))
for corners in (0, 1):
    case("AffineGrid", Input(2, 2, 3), [2, 1, 4, 5], align_corners=corners)
    case("AffineGrid", Input(2, 3, 4), [2, 1, 3, 4, 2], align_corners=corners)
BOXES = [[0.3, 0.8, 7.7, 9.1], [2.0, 1.0, 2.4, 30.0], [-4.0, -1.0, 3.0, 3.0]]
for opset, mode, ratio in itertools.product((10, 16), ("avg", "max"), (0, 2)):
    how = {"opset": opset, "mode": mode, "sampling_ratio": ratio, "spatial_scale": 0.5}
    case("RoiAlign", IMAGE, BOXES, [0, 0, 0], output_height=2, output_width=3, empty=False, **how)
case("MaxRoiPool", IMAGE, [[0, *box] for box in BOXES], pooled_shape=[2, 3], empty=False)

# Sequences and signals

for (op, gates), direction in itertools.product(
    (("RNN", 1), ("GRU", 3), ("LSTM", 4)), ("forward", "reverse", "bidirectional")
):
    ways = 1 + (direction == "bidirectional")
    layer = Input("h", "n", 3), weights(ways, gates * 5, 3), weights(ways, gates * 5, 5)
    optional = (
        weights(ways, gates * 10),
        ints("n", between=(0, 6), dtype=np.int32),
        Input(ways, "n", 5),
    )
    how = {"outputs": 2 + (op == "LSTM"), "hidden_size": 5, "direction": direction, "empty": False}
    case(op, *layer, **how)
    case(op, *layer, *optional, **how)
    if direction == "bidirectional":
        names = {"RNN": ["Relu"], "GRU": ["HardSigmoid", "LeakyRelu"]}
        first = names.get(op, ["HardSigmoid", "Relu", "Sigmoid"])
        values = {"activation_alpha": [0.3, 0.1] * 2, "activation_beta": [0.4] * 2}
        case(op, *layer, *optional, activations=first * 2, **values, **how)
    if op == "GRU":
        case(op, *layer, *optional, linear_before_reset=1, **how)
        functions = {"activations": ["HardSigmoid", "LeakyRelu"] * ways}
        values = {"activation_alpha": [0.3, 0.1] * ways, "activation_beta": [0.4] * ways}
        case(op, *layer, clip=0.7, **functions, **values, **how)
    if op == "LSTM":
        case(op, *layer, *optional, Input(ways, "n", 5), weights(ways, 15), **how)
        case(op, *layer, input_forget=1, clip=0.9, **how)
for op, gates in (("GRU", 3), ("LSTM", 4)):  # wider than a panel, and more sequences than a group
    layer = Input("h", 101, 3), weights(1, gates * 37, 3), weights(1, gates * 37, 37) / 4
    case(op, *layer, weights(1, gates * 74), outputs=2, hidden_size=37)
for causal, groups in itertools.product((0, 1), (4, 2, 1)):
    how = {"opset": 23, "is_causal": causal, "empty": False}
    keys = Input("n", groups, "w", 8), Input("n", groups, "w", 6)
    case("Attention", Input("n", 4, "h", 8), *keys, **how)
    case("Attention", Input("n", 4, "h", 8), *keys, Input("n", 1, "h", "w"), scale=0.2, **how)
    past = Input("n", groups, 3, 8), Input("n", groups, 3, 8)
    tokens = Input("n", "h", 32), Input("n", "h", 8 * groups), Input("n", "h", 8 * groups)
    case("Attention", *tokens, None, *past, outputs=3, q_num_heads=4, kv_num_heads=groups, **how)
for interleaved in (0, 1):
    tables = weights(20, 2), weights(20, 2) + 1, ints("n", "h", between=(0, 20))
    how = {"opset": 23, "interleaved": interleaved, "empty": False}
    case("RotaryEmbedding", Input("n", 3, "h", 4), *tables, **how)
    case(
        "RotaryEmbedding", Input("n", "h", 12), *tables, num_heads=2, rotary_embedding_dim=4, **how
    )
case("DFT", Input("n", "h", 1), onesided=1, empty=False)
case("DFT", Input("n", "h", 3, 2), 8, opset=17, inverse=1, empty=False)
case("DFT", Input("n", "h", "w", 1), 5, 1, inverse=1, empty=False)
case("DFT", Input("n", "h", 2), inverse=1, onesided=1, empty=False)
case("DFT", Input("n", "h", 2, dtype=np.float64), 16, empty=False)
case("STFT", Input("n", "h", 1), 2, weights(4), empty=False)
case("STFT", Input("n", "h", 1), 1, None, 3, onesided=0, empty=False)
case("STFT", Input("n", 40, 1), 3, Input("w"), empty=False)
case("MelWeightMatrix", 8, 64, 8000, 20.0, 3800.0)
for op in ("HannWindow", "HammingWindow", "BlackmanWindow"):
    case(op, 9, periodic=0)

# Quantisation

for dtype in (np.uint8, np.int8):
    full = np.iinfo(dtype).min, np.iinfo(dtype).max + 1
    levels, zeros = ints("n", 4, "h", between=full, dtype=dtype), dtype([3, 0, 100, 7])
    for op, source in (("QuantizeLinear", SIGNAL), ("DequantizeLinear", levels)):
        case(op, source, 0.01, dtype(5))
        case(op, source, [0.01, 0.02, 0.5, 0.001], zeros)
    deep = ints("n", 700, between=full, dtype=dtype)
    matrix = np.random.default_rng(0).integers(*full, (700, 4)).astype(dtype)
    case("MatMulInteger", deep, matrix, dtype(1), zeros)
    case("QLinearMatMul", deep, 0.5, dtype(100), matrix, 0.25, dtype(9), 2048.0, dtype(60))
    picture = ints("n", 4, "h", "w", between=full, dtype=dtype)
    filters, window = matrix[:9].reshape(2, 2, 3, 3), {"group": 2, "pads": [1, 0, 1, 2]}
    case("ConvInteger", picture, filters, dtype(9), dtype(3), empty=False, **window)
    operands = picture, 0.5, dtype(9), filters, [0.25, 0.5], dtype(0), 256.0, dtype(7)
    case("QLinearConv", *operands, np.int32([900, -77]), empty=False, **window)
    case("ConvInteger", levels, matrix[:9].reshape(3, 4, 3), dtype(9), empty=False, pads=[2, 1])
case("QuantizeLinear", Input(2, 5), np.abs(weights(2, 3)), block_size=2)
case("DynamicQuantizeLinear", X, outputs=3, empty=False)
