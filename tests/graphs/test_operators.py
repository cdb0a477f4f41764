"""Every op type against NumPy: as built, and after a trip through an .air file."""

import math

import numpy as np
import pytest

import ge
from ge import op
from tests.graphs import oracles
from tests.graphs.oracles import conv, deconv, hwcn, nhwc, pool, resize, softmax
from tests.graphs.support import assert_close, data, floats, reloaded, rng, run

A, B, C = floats(3, 4), floats(3, 4), floats(4, 5)
P = np.abs(A) + 0.5
T = floats(2, 3, 4)
X, W = floats(2, 4, 7, 6), floats(6, 4, 3, 3)
V3, V4, V5, V6 = floats(3), floats(4), floats(5), floats(6)
G4, M4, S4 = floats(4), floats(4), np.abs(floats(4)) + 0.5
INTS = rng.integers(-9, 9, (3, 4), np.int32)
BYTES = rng.integers(-128, 128, (1, 4, 5, 5), np.int8), rng.integers(-128, 128, W.shape, np.int8)
MASK = A > 0
ONES, ZEROS = (1, 1, 1, 1), (0, 0, 0, 0)
CASES = []


def case(op_type, inputs, wanted, **attributes):
    """Arrays become inputs of the graph. Anything else is passed as it is."""
    CASES.append(pytest.param(op_type, inputs, wanted, attributes, id=op_type))


def by_channel(v):
    return v.reshape(-1, 1, 1)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


erf = np.vectorize(math.erf)
for name, result in {
    "Identity": A,
    "Summary": A,
    "Relu": np.maximum(A, 0),
    "Sigmoid": sigmoid(A),
    "Tanh": np.tanh(A),
    "HardSwish": A * np.clip(A / 6 + 0.5, 0, 1),
    "HardSigmoid": np.clip(A / 6 + 0.5, 0, 1),
    "Erf": erf(A),
    "Gelu": A * (1 + erf(A / 2**0.5)) / 2,
    "FastGelu": A * sigmoid(1.702 * A),
    "Swish": A * sigmoid(A),
    "Softplus": np.log1p(np.exp(A)),
    "LeakyRelu": np.maximum(A, 0),
    "Abs": abs(A),
    "Neg": -A,
    "Square": A * A,
    "Sign": np.sign(A),
    "Sin": np.sin(A),
    "Cos": np.cos(A),
    "Floor": np.floor(A),
    "Ceil": np.ceil(A),
    "Round": np.round(A),
    "Reciprocal": 1 / A,
    "Exp": np.exp(A),
    "SoftmaxV2": softmax(A),
    "LogSoftmaxV2": np.log(softmax(A)),
}.items():
    case(name, [A], result)
for name, result in {
    "Add": A + V4,
    "Sub": A - V4,
    "Mul": A * V4,
    "Div": A / V4,
    "RealDiv": A / V4,
    "FloorMod": A % V4,
    "Maximum": np.maximum(A, V4),
    "Minimum": np.minimum(A, V4),
    "BiasAdd": A + V4,
}.items():
    case(name, [A, V4], result)
for name, compare in {
    "Equal": np.equal,
    "NotEqual": np.not_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
}.items():
    case(name, [INTS, int(INTS[0, 0])], compare(INTS, INTS[0, 0]))
case("LogicalAnd", [MASK, B > 0], MASK & (B > 0))
case("LogicalOr", [MASK, B > 0], MASK | (B > 0))
case("LogicalNot", [MASK], ~MASK)
case("Relu", [INTS], np.maximum(INTS, 0))
case("Relu6", [A * 9], np.clip(A * 9, 0, 6))
case("Sqrt", [P], P**0.5)
case("Rsqrt", [P], P**-0.5)
case("Pow", [P, B], P**B)
case("Swish", [A], A * sigmoid(2 * A), scale=2)
case("LeakyRelu", [A], np.where(A < 0, 0.1 * A, A), negative_slope=0.1)
case("PRelu", [X, V4], np.where(X < 0, X * by_channel(V4), X))
case("PRelu", [A, [0.5]], np.where(A < 0, A / 2, A))
case("Exp", [A], 2 ** (0.5 * A + 1), base=2, scale=0.5, shift=1)
case("Log", [P], np.log10(2 * P + 1), base=10, scale=2, shift=1)
case("Adds", [A], A + 2, value=2)
case("Muls", [INTS], INTS * 3, value=3)
case("AddN", [A, B, P], A + B + P)
case("Eltwise", [A, B], A * B, mode=0)
case("Eltwise", [A, B], 2 * A - B, coeff=[2, -1])
case("Eltwise", [A, B], np.maximum(A, B), mode=2)
case("ClipByValue", [A, -0.5, 0.25], np.clip(A, -0.5, 0.25))
case("ClipByValue", [A, -P, P / 4], np.clip(A, -P, P / 4))
case("Select", [V3 > 0, A, B], np.where((V3 > 0)[:, None], A, B))
case("SelectV2", [V4 > 0, A, 0], np.where(V4 > 0, A, 0))
case("MaskedFill", [A, MASK, -1], np.where(MASK, -1, A))
case("Cast", [A * 9], (A * 9).astype(np.int32), dst_type=3)
case("Cast", [INTS], INTS.astype(np.float16), dst_type="float16")
case(
    "AscendQuant", [A], np.clip(np.rint(A * 90 + 3), -128, 127).astype(np.int8), scale=90, offset=3
)
case("AscendDequant", [INTS, V4], np.maximum(INTS * V4, 0), relu_flag=True)

for name, reduce in {"Sum": np.sum, "Max": np.max, "Min": np.min, "Prod": np.prod}.items():
    case(f"Reduce{name}", [T, [0, -1]], reduce(T, (0, 2)))
    case(f"Reduce{name}D", [T], reduce(T, 1, keepdims=True), axes=[1], keep_dims=True)
case("ReduceMean", [T, 1], T.mean(1))
case("ReduceMean", [T, []], T)
case("ReduceMeanD", [T], T.mean(), axes=[])
case("ArgMaxV2", [T, -1], T.argmax(-1))
case("ArgMaxD", [T], T.argmax(1), dimension=1, dtype="int32")
case("SoftmaxV2", [T], softmax(T, (0, 2)), axes=[0, 2])

case("MatMul", [A, C, V5], A @ C + V5)
case("MatMul", [A, B], A.T @ B, transpose_x1=True)
case("MatMul", [BYTES[0][0, 0], BYTES[0][0, 1]], BYTES[0][0, 0].astype(int) @ BYTES[0][0, 1])
case("MatMulV2", [A, B, V3], A @ B.T + V3, transpose_x2=True)
case("BatchMatMul", [T, T], T @ T.mT, adj_x2=True)
case("BatchMatMulV2", [T, C, V5], T @ C + V5)
case("FullyConnection", [T, (w := floats(5, 12)), V5], T.reshape(2, 12) @ w.T + V5, num_output=5)
case("FullyConnection", [T, C], T @ C, num_output=5, transpose=True, axis=2)
case("GEMM", [A, C, V5, 2, 3], 2 * A @ C + 3 * V5)
case("BiasAdd", [X, V4], X + by_channel(V4), data_format="NCHW")

case(
    "Conv2D",
    [nhwc(X), hwcn(W), V6],
    nhwc(conv(X, W, (2, 1), (1, 0, 2, 1)) + by_channel(V6)),
    strides=(1, 2, 1, 1),
    pads=(1, 0, 2, 1),
)
case(
    "Conv2D",
    [X, W[:, :2].tolist()],
    conv(X, W[:, :2], dilations=(2, 1), groups=2),
    strides=ONES,
    pads=ZEROS,
    dilations=(1, 1, 2, 1),
    groups=2,
    data_format="NCHW",
)
case(
    "Conv2D",
    [nhwc(X), hwcn(W)],
    nhwc(conv(X, W, (2, 2), (1, 1, 0, 1))),
    strides=(1, 2, 2, 1),
    padding="SAME",
)
case("Conv2D", BYTES, conv(*BYTES).astype(int), strides=ONES, pads=ZEROS, data_format="NCHW")
case(
    "DepthwiseConv2D",
    [nhwc(X), (w := floats(3, 3, 4, 2))],
    nhwc(conv(X, w.reshape(3, 3, 1, 8).transpose(3, 2, 0, 1), groups=4)),
    strides=ONES,
    pads=ZEROS,
)
WT, UP = floats(4, 3, 3, 3), {"strides": (1, 1, 2, 2), "pads": ONES, "data_format": "NCHW"}
GROWN = deconv(X, WT, (14, 11), 2, 1, 1)
case("Conv2DTranspose", [[2, 3, 14, 11], X, WT, V3], GROWN + by_channel(V3), **UP)
case("Conv2DTransposeD", [X, WT], GROWN, input_size=ZEROS, output_padding=(0, 0, 1, 0), **UP)
case("Conv2DBackpropInput", [[2, 3, 14, 11], WT, X], GROWN, **UP)
case(
    "Conv2DBackpropInputD",
    [hwcn(WT), nhwc(X)],
    nhwc(deconv(X, WT, (14, 12), 2, 0, 0)),
    input_size=(2, 14, 12, 3),
    strides=(1, 2, 2, 1),
    padding="SAME",
)

LAST = {"ksize": (1, 2, 2, 1), "strides": (1, 2, 2, 1)}
FIRST = {"ksize": (1, 1, 3, 3), "strides": (1, 1, 2, 2), "pads": ONES}
case("MaxPool", [nhwc(X)], nhwc(pool(X, np.max, 2, 2, 0, (3, 3))), padding="VALID", **LAST)
case("AvgPool", [nhwc(X)], nhwc(pool(X, np.mean, 2, 2, 0, (4, 3))), padding="SAME", **LAST)
case("MaxPoolV3", [X], pool(X, np.max, 3, 2, 1, (4, 4)), ceil_mode=True, **FIRST)
case("MaxPoolV3", [X], X.max((2, 3), keepdims=True), global_pooling=True, **FIRST)
case("AvgPoolV2", [X], pool(X, np.mean, 3, 2, 1, (4, 3)), **FIRST)
case("AvgPoolV2", [X], pool(X, np.sum, 3, 2, 1, (4, 3)) / 9, exclusive=False, **FIRST)
case(
    "AvgPoolV2", [X], pool(X, np.sum, 3, 2, 1, (4, 4)) / 5, divisor_override=5, ceil_mode=1, **FIRST
)
case("Pooling", [X], pool(X, np.max, 3, 2, 0, (3, 3)), window=(3, 3), stride=(2, 2))
case("Pooling", [X], pool(X, np.max, 3, 2, 0, (3, 2)), window=(3, 3), stride=(2, 2), ceil_mode=1)
case("Pooling", [X], X.mean((2, 3), keepdims=True), mode=1, global_pooling=True)

L = nhwc(X)
mean, variance = L.mean((0, 1, 2)), L.var((0, 1, 2))
case(
    "BatchNorm",
    [L, G4, V4],
    [(L - mean) / (variance + 1e-4) ** 0.5 * G4 + V4, mean, L.var((0, 1, 2), ddof=1)],
)
NORMAL = (L - M4) / (S4 + 1e-4) ** 0.5 * G4 + V4
case("BatchNorm", [L, G4, V4, M4, S4], [NORMAL, M4, S4], is_training=False)
case("BNInfer", [X, G4, V4, M4, S4], NORMAL.transpose(0, 3, 1, 2), epsilon=1e-4)
case("BNInferenceD", [X, M4, S4], (X + by_channel(M4)) * by_channel(S4))
case("Scale", [X, G4, V4], X * by_channel(G4) + by_channel(V4))
case("Scale", [T, A], T * A, num_axes=-1)
mean, variance = T.mean(-1, keepdims=True), T.var(-1, keepdims=True)
rstd, INNER = (variance + 1e-5) ** -0.5, {"begin_norm_axis": -1, "begin_params_axis": -1}
case("LayerNorm", [T, G4, V4], [(T - mean) / variance**0.5 * G4 + V4, mean, variance], **INNER)
case("LayerNorm", [T, G4, V4], [(T - T.mean()) / T.std() * G4 + V4], begin_params_axis=-1)
case("LayerNormV3", [T, G4, V4], [(T - mean) * rstd * G4 + V4, mean, rstd], **INNER)
case("LayerNormV4", [T, [4], G4], [(T - mean) * rstd * G4, mean, rstd])
rstd = ((T * T).mean(-1, keepdims=True) + 1e-6) ** -0.5
case("RmsNorm", [T, G4], [T * rstd * G4, rstd])

Q, K, V = floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 8)
SHARED = Q, K.repeat(2, 1), V.repeat(2, 1)
HEADS, HIDDEN = {"num_heads": 4, "num_key_value_heads": 2}, np.triu(np.ones((3, 5), bool), 3)


def bsh(x):
    return x.transpose(0, 2, 1, 3).reshape(2, x.shape[2], -1)


case("PromptFlashAttention", [*map(bsh, (Q, K, V))], bsh(oracles.attention(*SHARED)), **HEADS)
for extra, mode in (([None, HIDDEN], 0), ([], 3)):
    case(
        "PromptFlashAttention",
        [Q, K, V, *extra],
        oracles.attention(*SHARED, 0.3, HIDDEN),
        **{"input_layout": "BNSD", "scale_value": 0.3, "sparse_mode": mode, **HEADS},
    )
case(
    "PromptFlashAttention",
    [Q, K, V, None, None, [3, 2], [4, 5]],
    oracles.attention(*SHARED, 1, np.arange(5) >= np.reshape([4, 5], (2, 1, 1, 1)))
    * (np.arange(3)[:, None] < np.reshape([3, 2], (2, 1, 1, 1))),
    **{"input_layout": "BNSD", **HEADS},
)

case("Reshape", [T, [0, -1]], T.reshape(2, 12))
case("Reshape", [T, [2, 2]], T.reshape(2, 3, 2, 2), axis=2, num_axes=1)
case("Flatten", [T], T.reshape(2, 12))
case("FlattenV2", [X], X.reshape(2, 28, 6), end_axis=2)
case("Squeeze", [T[:1, :, :1]], T[0, :, 0])
case("Squeeze", [T[:1, :, :1]], T[:1, :, 0], axis=[-1])
case("Unsqueeze", [A], A[None, :, :, None], axes=[0, -1])
case("ExpandDims", [A, 1], A[:, None])
case("Shape", [T], [np.int32([2, 3, 4])])
case("Transpose", [T, [2, 0, 1]], T.transpose(2, 0, 1))
case("TransposeD", [T], T.transpose(0, 2, 1), perm=[0, -1, 1])
case("Concat", [1, A, B], np.hstack([A, B]))
case("ConcatV2", [A, B, 0], np.vstack([A, B]))
case("ConcatD", [A, B, A], np.hstack([A, B, A]), concat_dim=-1)
case("ConcatV2D", [A, B], np.vstack([A, B]), concat_dim=0, N=2)
case("Pack", [A, B], np.stack([A, B], -1), axis=-1)
case("Split", [1, A], np.split(A, 2, 1), num_split=2)
case("SplitD", [A], np.split(A, 3), split_dim=0, num_split=3)
case("SplitV", [A, [1, -1], 1], np.split(A, [1], 1), num_split=2)
case("SplitVD", [A], np.split(A, [2]), size_splits=[2, 1], split_dim=0, num_split=2)
case("Slice", [T, [1, 0, 1], [1, -1, 2]], T[1:, :, 1:3])
case("StridedSlice", [T, [-1, 9], [-9, 0], [-1, -2]], T[::-1, 9:0:-2])
case(
    "StridedSliceD",
    [X],
    X[1, None, ..., :4:2],
    begin=[1, 0, 0, 3],
    end=[0, 0, 0, 4],
    strides=[1, 1, 1, 2],
    shrink_axis_mask=1,
    new_axis_mask=2,
    ellipsis_mask=4,
    begin_mask=8,
)
case("StridedSliceV2", [T, [1, 0], [3, 1], [2, 0]], T[:, :, 1:3], end_mask=2)
INDEX = np.int32([[2, 0], [1, 1]])
case("GatherV2", [T, INDEX, 2], T[:, :, INDEX])
case("GatherV2", [T, -INDEX, 1], T[:, -INDEX], negative_index_support=True)
case("GatherV2", [T, INDEX, 2], np.stack([T[i][:, INDEX[i]] for i in (0, 1)]), batch_dims=1)
case("GatherV2D", [T, INDEX], T[:, INDEX], axis=1)
case("Gather", [A, INDEX], A[INDEX])
case("Gather", [T, INDEX], np.stack([T[i][INDEX[i]] for i in (0, 1)]), batch_dims=1)
case("GatherElements", [A[:2], INDEX], np.take_along_axis(A[:2], INDEX, 1), dim=1)
case("BroadcastTo", [V4, [2, 4]], np.stack([V4, V4]))
case("Tile", [A, [2, 3]], np.tile(A, (2, 3)))
case("Fill", [[2, 3], np.array(1.5, np.float32)], np.full((2, 3), 1.5))
case("Range", [2, 9, 3], np.arange(2, 9, 3))
case("Range", [0, 1, 0.3], np.arange(0, 1, 0.3))
case("OneHot", [INDEX, 3, 5.0, 0], 5 * np.eye(3)[INDEX])
case("OneHot", [INDEX, 3, 1, 0], np.eye(3, dtype=int)[INDEX].transpose(2, 0, 1), axis=0)
PADS = [[1, 2], [0, 3]]
case("Pad", [A, PADS], np.pad(A, PADS))
case("PadV3", [A, [1, 0, 2, 3], 7], np.pad(A, PADS, constant_values=7), paddings_contiguous=False)
case("PadV3", [A, PADS], np.pad(A, PADS, "edge"), mode="edge")
case("MirrorPad", [A, PADS], np.pad(A, PADS, "reflect"), mode="REFLECT")
case("MirrorPad", [A, PADS], np.pad(A, PADS, "symmetric"), mode="SYMMETRIC")
case("TransData", [X], nhwc(X), src_format="NCHW", dst_format="NHWC")
TILED = np.pad(nhwc(X), [(0, 0)] * 3 + [(0, 12)])[:, None]
case("TransData", [X], TILED, src_format="NCHW", dst_format="NC1HWC0")
case("TransData", [TILED], X, src_format="NC1HWC0", dst_format="NCHW", origin_shape=X.shape)

for flags, source, shift in (
    ({}, lambda i, old, new: i * old / new, 0),
    ({"align_corners": True}, lambda i, old, new: i * (old - 1) / (new - 1), 0.5),
    ({"half_pixel_centers": True}, lambda i, old, new: (i + 0.5) * old / new - 0.5, 0.5),
):
    case("ResizeBilinearV2", [L, [11, 4]], resize(L, (11, 4), source), **flags)
    case("ResizeBilinearV2D", [L], resize(L, (3, 9), source), size=(3, 9), **flags)
    nearest = resize(L, (14, 4), source, lambda places, shift=shift: np.floor(places + shift))
    case("ResizeNearestNeighborV2", [L, [14, 4]], nearest, **flags)

WORLD = {"group": "hccl_world_group"}
case("HcomAllReduce", [A], A, reduction="sum", **WORLD)
case("HcomAllGather", [A], A, rank_size=1, **WORLD)
case("HcomReduceScatter", [A], A, reduction="max", rank_size=1, **WORLD)
case("HcomBroadcast", [A, INTS], [A, INTS], root_rank=0, **WORLD)


# The ops that programs commonly run alone.
for name, result in {
    **{
        name: getattr(np, name.lower())(A / 4) for name in ("Tan", "Sinh", "Cosh", "Expm1", "Log1p")
    },
    **{
        f"A{name}": getattr(np, f"arc{name}")(A / 4)
        for name in ("sin", "cos", "tan", "sinh", "tanh")
    },
}.items():
    case(name, [A / 4], result)
for name, result in {
    "Rint": np.rint(A * 3),
    "Trunc": np.trunc(A * 3),
    "Inv": 1 / (A * 3),
    "Softsign": A * 3 / (1 + abs(A * 3)),
    "Mish": A * 3 * np.tanh(np.log1p(np.exp(A * 3))),
    "Selu": 1.050701 * np.where(A > 0, A * 3, 1.673263 * np.expm1(A * 3)),
    "Softmax": np.exp(A * 3) / np.exp(A * 3).sum(1, keepdims=True),
}.items():
    case(name, [A * 3], result)
ODD = np.float32([1, np.inf, -np.inf, np.nan])
for name in "IsNan", "IsInf", "IsFinite":
    case(name, [ODD], getattr(np, name.lower())(ODD))
case("IsInf", [INTS], np.isinf(INTS))
case("IsFinite", [INTS], np.isfinite(INTS))
DIVISORS, SHIFTS = np.int32([2, -3, 4, -1]), np.int32([0, 1, 2, 3])
for name, function in {
    "AddV2": np.add,
    "Mod": np.fmod,
    "FloorDiv": np.floor_divide,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
}.items():
    case(name, [INTS, DIVISORS], function(INTS, DIVISORS))
case("FloorDiv", [A, P], A // P)
case("LeftShift", [INTS, SHIFTS], INTS << SHIFTS)
case("RightShift", [INTS, SHIFTS], INTS >> SHIFTS)
case("Invert", [INTS], ~INTS)
case("Acosh", [P + 1], np.arccosh(P + 1))
case("ZerosLike", [ODD], np.zeros(4))
case("OnesLike", [INTS], np.ones_like(INTS))
case("Fills", [ODD], np.full(4, 2.5), value=2.5)
case("SquaredDifference", [A, V4], (A - V4) ** 2)
case("DivNoNan", [A, P * MASK], A / P * MASK)
case("Elu", [A], 2 * np.where(A > 0, A, 0.5 * np.expm1(3 * A)), alpha=0.5, scale=2, input_scale=3)
case("Power", [A], (2 * A - 1) ** 3, power=3, scale=2, shift=-1)
case("Muls", [np.uint8([3, 200])], np.uint8([1, 100]), value=0.5)
case("Adds", [np.uint8([3, 200])], np.uint8([1, 198]), value=-2)
case("Softmax", [A], np.exp(A) / np.exp(A).sum(0), axis=0)
case("ReduceAll", [A > -1, [0]], (A > -1).all(0))
case("ReduceAny", [A > 1, [1]], (A > 1).any(1, keepdims=True), keep_dims=True)
case("Cumsum", [A, 1], A.cumsum(1) - A, exclusive=True)
case("CumsumD", [A], A[::-1].cumsum(0)[::-1], axis=0, reverse=True)
case("Cumprod", [A, -1], A.cumprod(1))
case("CumprodD", [A], A.cumprod(0), axis=0)

case("TopK", [A, 2], [-np.sort(-A)[:, :2], np.argsort(-A)[:, :2]])
case("TopKV2", [A, [2]], [np.sort(A, 0)[:2], np.argsort(A, 0)[:2]], dim=0, largest=False)
case("Sort", [INTS], [np.sort(INTS), np.argsort(INTS, kind="stable")])
case("Sort", [A], [-np.sort(-A, 0), np.argsort(-A, 0)], axis=0, descending=True)
case("ArgMin", [A, 1], A.argmin(1))
case("ArgMaxWithValue", [A], [A.argmax(0), A.max(0)], dimension=0)
case(
    "ArgMinWithValue", [A], [A.argmin(1)[:, None], A.min(1)[:, None]], dimension=-1, keep_dims=True
)

case("Permute", [T], T.transpose(2, 0, 1), order=[2])
case("ReverseV2", [T, [0, -1]], T[::-1, :, ::-1])
case("ReverseV2D", [T], T[:, ::-1], axis=[1])
case("Unpack", [T], [T[:, 0], T[:, 1], T[:, 2]], num=3, axis=-2)
case("BroadcastToD", [V4], np.tile(V4, (2, 1)), shape=[2, 4])
case("FillD", [V4[:1]], np.full((2, 3), V4[0]), dims=[2, 3])
case("TileD", [A], np.tile(A, (2, 1)), multiples=[2, 1])
case("PadV2", [V3, [[1, 2]], V4[:1]], np.pad(V3, (1, 2), constant_values=V4[0]))
case("SliceD", [A], A[1:, 2:3], offsets=[1, 2], size=[-1, 1])
case("Crop", [X, floats(1, 1, 2, 3)], X[:, :, 1:3, 1:4], offsets=[1])
case("Crop", [X, floats(1, 2, 2, 6)], X[:, 1:3, 4:6], axis=1, offsets=[1, 4, 0])
case("Tril", [T], np.tril(T, 1), diagonal=1)
case("Triu", [T], np.triu(T))
EVEN = np.ascontiguousarray(X[:, :, :4])
BLOCKS = [EVEN[:, :, row::2, column::2] for row in (0, 1) for column in (0, 1)]
DEEP = np.concatenate(BLOCKS, 1)
case("SpaceToDepth", [EVEN], DEEP, block_size=2, data_format="NCHW")
case("DepthToSpace", [nhwc(DEEP)], nhwc(EVEN), block_size=2)
case(
    "DepthToSpace",
    [nhwc(np.stack(BLOCKS, 2).reshape(DEEP.shape))],
    nhwc(EVEN),
    block_size=2,
    mode="CRD",
)
FINE = nhwc(X).repeat(2, 1).repeat(2, 2)
case("ResizeArea", [nhwc(X), [2, 4]], FINE.reshape(2, 2, 7, 4, 3, 4).mean((2, 4)))
# Halfway between pixels the cubic's weights are -1, 9, 9 and -1, and those outside are left out.
CUBIC = np.array([[9, 9, -1, 0, 0, 0], [0, -1, 9, 9, -1, 0], [0, 0, 0, -1, 9, 9]])
case("ResizeBicubic", [nhwc(X), [7, 3]], nhwc(X @ CUBIC.T / CUBIC.sum(1)), half_pixel_centers=True)

PLACES, ROWS = np.int32([[2, 1], [0, 3]]), np.int32([2, 0])
COMBINED = {
    "Update": lambda old, new: new,
    "Add": np.add,
    "Sub": np.subtract,
    "Max": np.maximum,
    "Min": np.minimum,
}


def scattered(x, where, updates, kind):
    y = x.copy()
    y[where] = COMBINED[kind](x[where], updates)
    return y


for kind in COMBINED:
    case(f"TensorScatter{kind}", [A, PLACES, V4[:2]], scattered(A, (*PLACES.T,), V4[:2], kind))
case("ScatterNd", [np.int32([[1], [1], [3]]), V3, [4]], np.float32([0, V3[0] + V3[1], 0, V3[2]]))
case(
    "ScatterElements", [A, ROWS[None], B[:1, :2]], scattered(A, (ROWS, [0, 1]), B[0, :2], "Update")
)
case("GatherNd", [T, PLACES[:, :1] // 2], T[[1, 0]])
case("GatherD", [A, 1, PLACES[:1].repeat(3, 0)], A[:, [2, 1]])
case("UnsortedSegmentSum", [A, np.int32([1, -1, 1]), 2], np.stack([0 * V4, A[0] + A[2]]))


def build(op_type, inputs, attributes, declare):
    arrays = [x for x in inputs if isinstance(x, np.ndarray)]
    arguments = [declare(x) if isinstance(x, np.ndarray) else x for x in inputs]
    found = getattr(op, op_type)(*arguments, **attributes)
    return list(found) if isinstance(found, tuple) else [found], arrays


@pytest.mark.parametrize(("op_type", "inputs", "wanted", "attributes"), CASES)
def test_an_op_gives_what_numpy_does(op_type, inputs, wanted, attributes, tmp_path):
    wanted = wanted if isinstance(wanted, list) else [wanted]
    outputs, arrays = build(op_type, inputs, attributes, data)
    graph = ge.Graph(outputs)
    found = run(graph, *arrays)
    assert_close(found[: len(wanted)], wanted)
    assert [(y.dtype, y.shape) for y in outputs] == [(y.dtype, y.shape) for y in found]

    # Without shapes, every check and every number's dtype waits for the compile.
    outputs, _ = build(op_type, inputs, attributes, lambda x: op.Data(dtype=x.dtype))
    graph = reloaded(ge.Graph(outputs), tmp_path)
    shapes = {name: x.shape for name, x in zip(graph.inputs, arrays, strict=True)}
    assert_close(run(graph, *arrays, input_shapes=shapes), found)


def test_every_op_type_has_a_case():
    elsewhere = """Data RefData Const Constant FileConstant Variable Assign AssignAdd NoOp Aipp
        ApplyGradientDescent If Case While PartitionedCall Switch Merge Enter Exit NextIteration
        LoopCond Unique UniqueWithCounts Where MaskedSelect"""
    in_place = {f"Scatter{nd}{kind}" for nd in ("", "Nd") for kind in COMBINED}
    assert {case.values[0] for case in CASES} | set(elsewhere.split()) | in_place == set(dir(op))


@pytest.mark.parametrize("kind", COMBINED)
def test_a_scatter_writes_its_variable(kind):
    by_rows = getattr(op, f"Scatter{kind}")(op.Variable(A, name="v"), ROWS, data(B[:2]))
    graph = ge.Graph(getattr(op, f"ScatterNd{kind}")(by_rows, PLACES, V4[:2]))
    wanted = A
    with ge.Session() as session:
        session.add_graph(0, graph)
        for _ in range(2):
            wanted = scattered(scattered(wanted, ROWS, B[:2], kind), (*PLACES.T,), V4[:2], kind)
            assert_close(session.run_graph(0, [B[:2]]), [wanted])


def test_results_whose_size_depends_on_the_data(tmp_path):
    numbers = np.int32([7, 0, 7, -2])
    x = data(numbers)
    found = [*op.Unique(x), *op.UniqueWithCounts(x, out_idx="int64"), op.Where(x)]
    found.append(op.Neg(op.MaskedSelect(x, op.Greater(x, 0))))
    assert [y.shape for y in found[:2]] == [(None,), (4,)]
    firsts = [[7, 0, -2], [0, 1, 0, 2]]
    wanted = [*firsts, *firsts, [2, 1, 1], [[0], [2], [3]], [-7, -7]]
    assert_close(run(reloaded(ge.Graph(found), tmp_path), numbers), wanted)
    with ge.Session() as session:
        session.add_graph(0, ge.Graph(found))
        with pytest.raises(ge.UnsupportedError, match=r"with ge\.compile"):
            session.run_graph(0, [numbers])


def test_a_branch_cannot_search_the_data():
    with pytest.raises(ge.UnsupportedError, match="depends on the data"):
        op.If(data(np.int32(1)), data(V4), then_branch=op.Where, else_branch=op.Where)


def test_an_input_may_have_64_dims():
    x = A.reshape(3, *[1] * 62, 4)
    assert_close(run(ge.Graph(op.Neg(data(x))), x), [-x])
    with pytest.raises(ge.ArgumentError, match="at most 64 dims"):
        op.Data(shape=(1,) * 65)


@pytest.mark.parametrize("batch_dims", [0, 1])
def test_a_negative_index_needs_permission(batch_dims):
    x, indices = floats(2, 3), np.int32([[-1], [0]])

    def gather(**attributes):
        y = op.GatherV2(x, data(indices), 1, batch_dims=batch_dims, **attributes)
        return run(ge.Graph(y), indices)[0]

    assert gather(negative_index_support=True).flat[0] == x[0, -1]
    with pytest.raises(ge.GeError, match="index -1 is out of range"):
        gather()


def test_formats_of_tensors_decide_the_axes(tmp_path):
    x = data(X, format="NCHW")
    y = op.Conv2D(x, op.Const(hwcn(W), format="HWCN"), strides=(1, 1, 2, 2), pads=ZEROS)
    y = op.ResizeNearestNeighborV2(op.Relu(y), [6, 4])
    wanted = np.maximum(conv(X, W, (2, 2)), 0).repeat(2, 2).repeat(2, 3)
    assert_close(run(reloaded(ge.Graph(y), tmp_path), X), [wanted])


@pytest.mark.parametrize(
    "same",
    [
        lambda x: op.Mul(1, x),
        lambda x: op.Add(op.Const(np.zeros(1, np.float32), format="NHWC"), x),
        lambda x: op.SplitD(op.ConcatD(x, x, concat_dim=1), split_dim=1, num_split=2)[1],
        lambda x: op.Merge(*op.Switch(x, True))[0],
        lambda x: op.Switch(x, True)[1],
        lambda x: op.If(True, then_branch=lambda: x, else_branch=lambda: op.Neg(x)),
        lambda x: op.While(False, x, cond=lambda go, x: go, body=lambda go, x: (go, x))[1],
    ],
)
def test_a_format_passes_through_any_port(same):
    y = op.ResizeNearestNeighborV2(same(data(X, format="NCHW")), [9, 8])
    assert y.shape == (*X.shape[:2], 9, 8)


def test_a_factor_does_not_give_an_image_its_format():
    scaled = op.Mul(data(X), op.Const(np.ones((1, 1, 1, 1), np.float32), format="NCHW"))
    assert op.ResizeNearestNeighborV2(scaled, [9, 8]).shape == (X.shape[0], 9, 8, X.shape[3])


@pytest.mark.parametrize("mode", ["", "align_corners", "half_pixel_centers"])
def test_nearest_neighbours_on_the_border_of_two_pixels_are_tensorflows(mode):
    def picks(old, new):
        shrink, centre = mode == "align_corners", np.float32(mode == "half_pixel_centers") / 2
        step = np.float32(old - shrink) / np.float32(new - shrink)
        return np.floor((np.arange(new, dtype=np.float32) + centre) * step + shrink / 2)

    def resized(x, size):
        return op.ResizeNearestNeighborV2(x, size, **({mode: True} if mode else {}))

    def row(length):
        return np.arange(length, dtype=np.float32).reshape(1, 1, length, 1)

    fixed = ge.Graph(resized(data(row(14)), [1, 4]))
    assert run(fixed, row(14))[0].ravel().tolist() == picks(14, 4).tolist()
    x, like = op.Data(shape=(1, 1, "old", 1), name="x"), op.Data(shape=(1, "new"), name="like")
    with ge.compile(ge.Graph({"y": resized(x, op.Shape(like))})) as model:
        for old in range(1, 48):
            for new in range(2, 48):
                y = model.run({"x": row(old), "like": np.zeros((1, new), np.float32)})["y"]
                assert y.ravel().tolist() == picks(old, new).tolist()


@pytest.mark.parametrize(
    ("row", "align_corners", "wanted"),
    [([1, 3, 5, np.inf, 7, np.nan], False, [2, np.inf, np.nan]), ([4], True, [4, 4, 4])],
)
def test_an_area_sees_only_its_own_pixels(row, align_corners, wanted):
    x = op.Data(shape=(1, 1, None, 1), name="x")
    graph = ge.Graph(op.ResizeArea(x, [1, 3], align_corners=align_corners))
    (y,) = run(graph, np.float32(row).reshape(1, 1, -1, 1))
    np.testing.assert_allclose(y.ravel(), wanted, 1e-6)


@pytest.mark.parametrize("is_global", [False, True])
def test_a_sum_of_halves_is_divided_before_it_can_overflow(is_global):
    x = op.Data(shape=(1, 1, None, None), dtype="float16", name="x")
    window = {"ksize": (1, 1, 2, 2), "strides": (1, 1, 2, 2), "global_pooling": is_global}
    graph = ge.Graph(op.AvgPoolV2(x, divisor_override=8, **window))
    (y,) = run(graph, np.full((1, 1, 2, 2), 30000, np.float16))
    np.testing.assert_array_equal(y.ravel(), np.float16([15000]), strict=True)


def test_trans_data_finds_the_padding_of_an_earlier_one():
    tiled = op.Relu(op.TransData(data(X), src_format="NCHW", dst_format="NC1HWC0"))
    y = op.TransData(tiled, src_format="NC1HWC0", dst_format="NHWC")
    assert y.shape == L.shape
    assert_close(run(ge.Graph(y), X), [np.maximum(L, 0)])


@pytest.mark.parametrize(
    ("tiled", "first", "second"),
    [
        ("NC1HWC0", ("n", 2, 2, 5), ("m", 2, 2, 5)),
        ("NC1HWC0", (3, 1, 2, None), (1, 2, 1, None)),
        ("FRACTAL_NZ", (3, 1, None, 5), (2, None, 5)),
    ],
)
def test_trans_data_finds_the_padding_through_a_broadcast(tiled, first, second):
    plain = "NHWC" if tiled == "NC1HWC0" else "ND"
    inputs = (op.Data(shape=shape) for shape in (first, second))
    total = op.Add(*(op.TransData(x, src_format=plain, dst_format=tiled) for x in inputs))
    y = op.TransData(op.Neg(total), src_format=tiled, dst_format=plain)
    a, b = (floats(*(n if isinstance(n, int) else 3 for n in shape)) for shape in (first, second))
    assert_close(run(ge.Graph(y), a, b), [-(a + b)])


def test_a_collective_of_several_ranks_is_built_but_not_compiled_alone(tmp_path):
    y = op.HcomAllGather(data(A), rank_size=2, **WORLD)
    assert y.shape == (6, 4)
    with pytest.raises(ge.UnsupportedError, match="needs 2 ranks"):
        ge.compile(reloaded(ge.Graph(y), tmp_path))


def test_aipp_swaps_crops_normalises_and_pads(tmp_path):
    (config := tmp_path / "aipp.cfg").write_text(
        """aipp_op {  # comment
        aipp_mode: static input_format : RGB888_U8 rbuv_swap_switch: true
        crop: true load_start_pos_h: 1 load_start_pos_w: 2 crop_size_h: 2 crop_size_w: 3
        mean_chn_0: 10 min_chn_1: 2.5 var_reci_chn_2: 0.5
        padding: true left_padding_size: 1 padding_value: 9 }"""
    )
    image = rng.integers(0, 256, (2, 4, 6, 3), np.uint8)
    wanted = (image[:, 1:3, 2:5, ::-1] - [10, 2.5, 0]) * [1, 1, 0.5]
    wanted = np.pad(wanted, ((0, 0), (0, 0), (1, 0), (0, 0)), constant_values=9)
    graph = ge.Graph(op.Aipp(data(image), aipp_config_path=str(config)))
    assert_close(run(graph, image), [wanted.transpose(0, 3, 1, 2)])


@pytest.mark.parametrize("field", ["var_reci_chn_0", "min_chn_2", "padding_value"])
def test_aipp_refuses_a_number_beyond_float32(tmp_path, field):
    config = tmp_path / "aipp.cfg"
    config.write_text(f"aipp_op {{ input_format: RGB888_U8 padding: true {field}: -1e39 }}")
    with pytest.raises(ge.ModelError, match=f"{field[:7]}.*float32 cannot hold"):
        op.Aipp(np.zeros((1, 2, 2, 3), np.uint8), aipp_config_path=str(config))


@pytest.mark.parametrize("has_matrix", [True, False])
def test_aipp_converts_nv12(tmp_path, has_matrix):
    matrix = np.array([[256, 0, 359], [256, -88, -183], [256, 454, 0]])
    entries = " ".join(f"matrix_r{r}c{c}: {n}" for (r, c), n in np.ndenumerate(matrix))
    if not has_matrix:
        matrix, entries = np.array([[298, 516, 0], [298, -100, -208], [298, 0, 409]]), ""
    (config := tmp_path / "aipp.cfg").write_text(
        f"aipp_op {{ input_format: YUV420SP_U8 csc_switch: true {entries} "
        "input_bias_0: 16 input_bias_1: 128 input_bias_2: 128 output_bias_1: 128 }"
    )
    image = rng.integers(0, 256, (1, 6, 4, 1), np.uint8)
    chroma = image[0, 4:].reshape(2, 2, 2).repeat(2, 0).repeat(2, 1)
    yuv = np.concatenate([image[0, :4], chroma], 2) - np.array([16, 128, 128])
    wanted = np.clip(yuv @ matrix.T // 256, 0, 255).astype(float).transpose(2, 0, 1)[None]
    assert_close(run(ge.Graph(op.Aipp(data(image), aipp_config_path=str(config))), image), [wanted])
