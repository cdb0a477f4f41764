"""An operator and its inputs for each path through the kernels, at ragged sizes."""

import numpy as np

from ge.dtypes import DataType
from ge.ops import activations as act
from ge.ops import elementwise as ew
from ge.ops import movement as mv
from ge.ops import reductions as rd
from ge.ops.elementwise import FusedElementwise, Step
from ge.ops.indexing import ArgTopKD, ScatterRows
from ge.ops.joined import GroupMoments
from ge.ops.linear_attention import LinearAttentionScan
from ge.ops.products import (
    BatchMatMulV2,
    FusedAttention,
    FusedGroupedAttention,
    FusedMatMul,
    FusedSelectiveAttention,
)
from ge.ops.recurrent import GRUScan, LSTMScan, RNNScan
from ge.ops.strided import StridedElementwise
from ge.ops.structure import Const, DimValues, Identity
from ge.ops.variables import ApplyGradientDescent, Assign
from ge.ops.windows import AvgPoolV2, FusedConv2D, MaxPoolV3
from tests.cuda.kernels.bench import numbers as n

F16, F32, F64, I32, I64 = np.float16, np.float32, np.float64, np.int32, np.int64


def spoilt(x, *values):
    x.flat[:: max(x.size // len(values), 1)][: len(values)] = values
    x.flat[3 : 3 + len(values)] = values
    return x


def attention(dtype, batch, heads, queries, keys, size, value_size, mask=None, **attrs):
    """On queries, keys and values that each lie as [batch, length, heads, size]."""
    shapes = (queries, size), (keys, size), (keys, value_size)
    views = [(0, length * heads * width, width, heads * width) for length, width in shapes]
    op = FusedAttention(
        batch=batch,
        heads=heads,
        q_length=queries,
        kv_length=keys,
        head_size=size,
        value_size=value_size,
        scale=size**-0.5,
        **dict(zip(("q_view", "k_view", "v_view"), views, strict=True)),
        **attrs,
    )
    return op, *(n(batch, length, heads, width, dtype=dtype) for length, width in shapes), mask


def grouped_attention(dtype, group, *sizes):
    """Its keys and values lie as before, but only their first heads are read."""
    op, *operands = attention(dtype, *sizes)
    return FusedGroupedAttention(**op.attrs, group=group), *operands


def selective_attention(dtype, shape, *sizes):
    """The last key is hidden and spoilt, and the first row of the mask shows nothing."""
    op, q, k, v, _ = attention(dtype, *sizes)
    shown = n(*shape) > 0
    shown[0] = shown[..., -1] = False
    k[:, -1] = np.nan
    return FusedSelectiveAttention(**op.attrs, group=1), q, k, v, F32(~shown * -1e4), shown


def linear_attention(*sizes, decays=0):
    """With a decay, it has a rate too."""
    *tokens, group, depth, width = sizes
    operands = n(*tokens, group, depth), n(*tokens, depth) / 3, n(*tokens, width)
    gates = (np.cos(n(*tokens, decays)), np.cos(n(*tokens))) if decays else (None, None)
    return LinearAttentionScan(), *operands, n(*tokens[::2], depth, width), *gates


def masked_rows(queries, keys):
    """Causal, with one row that is masked whole in each of the two usual ways."""
    mask = np.triu(np.full((queries, keys), -np.inf, F32), keys - queries + 1)
    mask[1], mask[2], mask[3, :-1] = -np.inf, np.finfo(F32).min, -np.inf
    mask[3, -1] = 0
    return mask


def conv(dtype, image, weights, bias=True, residual=None, **attrs):
    addends = n(weights[0], dtype=dtype) if bias else None, residual and n(*residual, dtype=dtype)
    return FusedConv2D(**attrs), n(*image, dtype=dtype), n(*weights, dtype=dtype), *addends


def pool(cls, x, size, stride, **attrs):
    shapes = {"ksize": (1, *size, 1), "strides": (1, *stride, 1), "data_format": "NHWC"}
    return cls(**shapes, **attrs), x


def scatter(reduction, x, count):
    """With rows that are named several times, and rows that are not."""
    indices = np.abs(n(count, dtype=I64) * n(count, dtype=I64)) % len(x)
    return ScatterRows(reduction=reduction), x, indices, n(count, *x.shape[1:], dtype=x.dtype.type)


def scan(cls, steps, batch, hidden, activations, lengths=None, extra=False, dtype=F32, **attrs):
    alphas, betas = (0.7,) * cls.functions, (0.3,) * cls.functions
    op = cls(activations=activations, activation_alpha=alphas, activation_beta=betas, **attrs)
    width = cls.gates * hidden
    weights = n(hidden, width, dtype=dtype) / dtype(hidden**0.5)
    vectors = n(cls.extra_rows, hidden, dtype=dtype) if extra else None
    x, state = n(steps, batch, width, dtype=dtype), n(cls.states, batch, hidden, dtype=dtype)
    return op, x, weights, state, lengths and I32(lengths), vectors


_GRU, _LSTM, _LENGTHS = ("Sigmoid", "Tanh"), ("Sigmoid", "Tanh", "Tanh"), [4, 0, 2, 1, 3]
_CHAIN = FusedElementwise(
    steps=(
        Step(ew.Cast(dst_type=DataType.FLOAT), (0,)),
        Step(Const(value=np.array(-np.inf, F32)), ()),
        Step(ew.Mul(), (3, 1)),
        Step(ew.SelectV2(), (2, 5, 4)),
        Step(act.Sigmoid(), (6,)),
        Step(ew.Cast(dst_type=DataType.FLOAT16), (7,)),
    )
)
_FLIP = mv.StridedSliceD(begin=(0, 0, 1, 0), end=(3, 5, -1, 8), strides=(1, 1, -1, 1))
_ROTATION = StridedElementwise(
    steps=(
        Step(mv.TransposeD(perm=(1, 0, 2)), (0,)),
        Step(mv.Reshape(shape=(3, 5, 2, 8)), (2,)),
        Step(_FLIP, (3,)),
        Step(ew.Mul(), (4, 1)),
        Step(ew.Add(), (5, 3)),
    )
)
_CROP = Step(mv.StridedSliceD(begin=(0, 1), end=(35, 1002), strides=(1, 1)), (0,))

OTHERS = {
    "rotation": (_ROTATION, n(5, 3, 16, dtype=F16), n(5, 2, 8, dtype=F16)),
    "ragged rows": (
        StridedElementwise(steps=(_CROP, Step(ew.Cast(dst_type=DataType.FLOAT), (1,)))),
        n(35, 1008, dtype=F16),
    ),
    "transposed crop": (
        StridedElementwise(steps=(_CROP, Step(mv.TransposeD(perm=(1, 0)), (1,)))),
        n(35, 1008),
    ),
    "group moments": (GroupMoments(groups=4), 1000 + n(2, 700, 44)),
    "half moments": (GroupMoments(groups=10, widens=True), n(3, 9, 10, dtype=F16)),
    "narrow norms": (rd.FusedLayerNorm(begin_norm_axis=1, epsilon=0.1), n(531, 24), n(24), None),
    "short softmax": (rd.SoftmaxV2(), spoilt(30 * n(5, 49), -np.inf, np.nan)),
    "short log softmax": (rd.LogSoftmaxV2(), n(5, 40, dtype=F16).round()),
    "lstm in a cluster": scan(LSTMScan, 3, 2, 70, _LSTM, [3, 1], extra=True),
    "decoding in parts": grouped_attention(F32, 2, 1, 2, 1, 300, 64, 40, n(1, 2, 1, 300)),
    "decoding shared heads": grouped_attention(F16, 2, 67, 4, 1, 3, 8, 8),
    "decoding wide heads": attention(F32, 1, 1, 1, 9, 160, 300),
    "decoding no keys": attention(F32, 1, 2, 1, 0, 20, 36),
    "selective decoding": selective_attention(F32, (2, 1, 1, 40), 2, 2, 1, 40, 20, 36),
    "half odd mask": attention(F16, 1, 1, 9, 75, 24, 40, n(9, 75, dtype=F16)),
    "chain": (_CHAIN, n(3, 5, 24, dtype=F16), n(24), n(3, 1, 1, dtype=bool) | n(5, 1, dtype=bool)),
    "odd broadcast": (ew.Sub(), n(7, 1, 3, dtype=I64), n(5, 1, dtype=I64)),
    "scalars": (ew.Add(), n(), n()),
    "empty": (ew.Add(), n(0, 3), n(3)),
    "wrapping cast": (ew.Cast(dst_type=DataType.UINT8), n(40, dtype=I32) * 100),
    "assign": (Assign(), n(3, 4), n(3, 4)),
    "descend": (ApplyGradientDescent(), n(3, 4), n(), n(3, 4)),
    "identity": (Identity(), n(300, dtype=I32)),
    "transpose": (mv.TransposeD(perm=(0, 2, 3, 1)), n(2, 3, 9, 11, dtype=F16)),
    "tiled transpose": (mv.TransposeD(perm=(0, 2, 3, 1)), n(2, 35, 7, 10, dtype=F16)),
    "far transpose": (mv.TransposeD(perm=(3, 1, 0, 2)), n(2, 3, 17, 40, dtype=I64)),
    "matrix transpose": (mv.TransposeD(perm=(1, 0)), n(33, 64, dtype=bool)),
    "transpose rows": (mv.TransposeD(perm=(1, 0, 2)), n(5, 7, 8)),
    "slice": (mv.StridedSliceD(begin=(4, 2), end=(-1, 10), strides=(-2, 1)), n(5, 12)),
    "broadcast": (mv.BroadcastToD(shape=(2, 5, 6)), n(5, 1, dtype=bool)),
    "concat": (mv.ConcatD(concat_dim=1), n(3, 2, 4), n(3, 0, 4), n(3, 70, 4)),
    "long concat": (mv.ConcatD(concat_dim=-1), *(n(2, 1 + i % 3, dtype=I64) for i in range(67))),
    "pad": (mv.PadV3D(paddings=(1, -1, 0, 2, 2, 3)), n(4, 5, 3, dtype=F16), F16([7])),
    "gather": (mv.GatherV2D(axis=1, negative_index_support=True), n(2, 10, 8), n(3, 4, dtype=I64)),
    "gather elements": (mv.GatherElements(dim=1), n(3, 10, 4), n(3, 6, 4, dtype=I32)),
    "range": (mv.RangeD(start=5, limit=-900, delta=-3, dtype=DataType.INT32),),
    "dims": (DimValues(values=(3, -1, 2**40), shape=(3,), dtype=DataType.INT64),),
    "row sums": (rd.ReduceSumD(axes=(1,)), n(9, 1500)),
    "empty sums": (rd.ReduceSumD(axes=(1,)), n(9, 0)),
    "pixel means": (rd.ReduceMeanD(axes=(1, 2)), n(2, 7, 7, 40, dtype=F16)),
    "maxima": (rd.ReduceMaxD(axes=(0,)), spoilt(n(50, 5), np.nan)),
    "minima": (rd.ReduceMinD(axes=(0, 1), keep_dims=True), n(5, 70, dtype=I64)),
    "argmax": (rd.ArgMaxD(dimension=1), spoilt(n(6, 90, 3).round(), np.nan, np.nan)),
    "argmin": (rd.ArgMinD(dimension=-1), n(6, 90, dtype=I32)),
    "cumsum": (rd.CumsumD(axis=1), n(3, 133, dtype=I64)),
    "reverse cumsum": (rd.CumsumD(axis=0, exclusive=True, reverse=True), n(41, 3, dtype=I64)),
    "wrapping cumsum": (rd.CumsumD(axis=0), n(30, dtype=I32) << 28),
    "wrapping products": (rd.ReduceProdD(axes=(1,)), n(2, 60, dtype=I64) | 1),
    "cumprod": (rd.CumprodD(axis=1, exclusive=True), 1 + n(2, 45) / 9),
    "top k": (ArgTopKD(k=5), spoilt(n(2, 9000).round(1), np.nan, np.inf, np.nan)),
    "rising top k": (ArgTopKD(k=1000), np.arange(5000, dtype=F32)),
    "whole sort": (ArgTopKD(k=1100), spoilt(n(1100).round(1), -np.inf, np.nan, -0.0)),
    "bottom k": (ArgTopKD(k=6, dim=1, largest=False), spoilt(n(2, 7, 3, dtype=F16), np.nan)),
    "top of one": (ArgTopKD(k=1), n(3, 1, dtype=I64)),
    "scatter": scatter("none", n(50, 3, 4), 90),
    "scatter nothing": scatter("none", n(50, 3, 4), 0),
    "scatter sums": scatter("add", n(20, 35, dtype=F16), 270),
    "scatter maxima": scatter("max", n(9, dtype=I64), 30),
    "rnn": scan(RNNScan, 3, 1, 70, ("Tanh",)),
    "gru": scan(GRUScan, 4, 5, 11, _GRU, _LENGTHS, extra=True),
    "linear gru": scan(GRUScan, 4, 1, 9, _GRU, extra=True, linear_before_reset=True, reverse=True),
    "lstm": scan(LSTMScan, 4, 5, 35, _LSTM, _LENGTHS, reverse=True),
    "lstm of no steps": scan(LSTMScan, 0, 5, 35, _LSTM),
    "peephole lstm": scan(LSTMScan, 3, 2, 9, _LSTM, None, True, F64, clip=0.8, input_forget=True),
    "gated delta": linear_attention(2, 4, 3, 2, 9, 50, decays=9),
    "decay by head": linear_attention(1, 3, 2, 1, 5, 7, decays=1),
    "linear attention": linear_attention(1, 3, 2, 1, 5, 7),
    "linear attention of no steps": linear_attention(2, 0, 2, 1, 5, 7, decays=5),
    "softmax": (rd.SoftmaxV2(), spoilt(30 * n(5, 333), -np.inf, np.nan)),
    "log softmax": (rd.LogSoftmaxV2(axes=(1,)), n(2, 19, 35, dtype=F64)),
    "layer norm": (
        rd.FusedLayerNorm(begin_norm_axis=-1, epsilon=1e-5),
        *(n(*shape, dtype=F16) for shape in ((5, 384), (384,), (384,))),
    ),
    "rms norm": (
        rd.FusedLayerNorm(begin_norm_axis=1, epsilon=0.1, rms=True),
        n(3, 5, 7),
        n(35),
        None,
    ),
    "norm in parts": (
        rd.FusedLayerNorm(begin_norm_axis=1, epsilon=0.1),
        9 + n(2, 27000),
        None,
        n(27000),
    ),
    "softmax in parts": (rd.SoftmaxV2(axes=(0,)), spoilt(9 * n(555, 33), -np.inf, np.nan)),
    "log softmax in parts": (rd.LogSoftmaxV2(axes=(1,)), n(1, 555, 35, dtype=F64).round()),
    "means in parts": (rd.ReduceMeanD(axes=(1, 2)), n(2, 23, 25, 40, dtype=F16)),
    "maxima in parts": (rd.ReduceMaxD(axes=(0,)), spoilt(n(4300, 5), np.nan)),
    "first maximum in parts": (rd.ArgMaxD(dimension=0), n(555, 33).round()),
    "long norm": (rd.FusedLayerNorm(begin_norm_axis=1, epsilon=0.1), 9 + n(3, 1300), None, n(1300)),
    "max pool": pool(MaxPoolV3, n(2, 9, 8, 16, dtype=F16), (3, 3), (2, 2), pads=(1, 1, 1, 1)),
    "mean pool": pool(AvgPoolV2, n(1, 8, 9, 3), (3, 2), (2, 2), pads=(1, 0, 0, 1), ceil_mode=True),
    "padded mean": pool(
        AvgPoolV2, n(1, 8, 9, 3), (3, 2), (2, 2), pads=(1, 1, 1, 1), ceil_mode=True, exclusive=False
    ),
    "batches": (BatchMatMulV2(), n(3, 33, 40), n(3, 40, 35)),
    "transposed batches": (BatchMatMulV2(adj_x1=True, adj_x2=True), n(3, 40, 33), n(35, 40)),
    "half batches": (BatchMatMulV2(adj_x2=True), n(5, 16, dtype=F16), n(2, 8, 16, dtype=F16)),
    "broadcast batches": (BatchMatMulV2(), n(2, 1, 3, 4, dtype=I32), n(5, 4, 6, dtype=I32)),
    "wrapping batches": (BatchMatMulV2(), n(3, 4, dtype=I32) << 28, n(4, 6, dtype=I32)),
    "nothing to sum": (BatchMatMulV2(), n(3, 0), n(0, 4)),
    "attention": attention(F32, 2, 2, 7, 170, 20, 36, n(2, 1, 1, 170)),
    "masked rows": attention(F32, 1, 1, 6, 40, 20, 36, masked_rows(6, 40)),
    "odd heads": attention(F32, 1, 2, 7, 70, 5, 3, n(7, 70)),
    "many heads": attention(F32, 70, 2, 35, 3, 4, 4),
    "no keys": attention(F32, 1, 2, 6, 0, 20, 36),
    "decoding": attention(F16, 1, 3, 1, 50, 6, 6, n(50, dtype=F16)),
    "half attention": attention(F16, 2, 2, 70, 150, 24, 40),
    "half wide heads": attention(F16, 1, 2, 5, 40, 512, 136),
    "grouped": grouped_attention(F32, 3, 2, 6, 5, 40, 20, 36),
    "half grouped": grouped_attention(F16, 2, 1, 4, 9, 80, 24, 40),
    "selective": selective_attention(F32, (2, 1, 1, 40), 2, 2, 5, 40, 20, 36),
    "half selective": selective_attention(F16, (9, 80), 1, 2, 9, 80, 24, 40),
    "half masked": attention(F16, 1, 1, 9, 80, 24, 40, masked_rows(9, 80), zero_nan_rows=True),
}


def matmul(dtype, m, k, width, bias=True, residual=False, **attrs):
    shapes = (m, k), (k, width), (width,) if bias else None, (m, width) if residual else None
    return FusedMatMul(**attrs), *(shape and n(*shape, dtype=dtype) for shape in shapes)


PRODUCTS = {
    "half": matmul(F16, 70, 1096, 72, residual=True, activation="Relu"),
    "half gelu": matmul(F16, 5, 64, 40, activation="Gelu"),
    "float": matmul(F32, 37, 580, 35, bias=False, residual=True),
    "float swish": matmul(F32, 9, 12, 8, activation="Swish", activation_args=(1.5,)),
    "odd depth": matmul(F32, 9, 7, 8),
    "double": matmul(F64, 9, 6, 8, residual=True),
    "half conv": conv(
        F16, (2, 7, 6, 24), (40, 24, 3, 3), True, (2, 7, 6, 40), pads=(1,) * 4, activation="Relu"
    ),
    "float conv": conv(
        F32, (1, 13, 9, 8), (12, 8, 3, 2), strides=(2, 1), dilations=(1, 2), pads=(0, 1, 2, 0)
    ),
    "strided pixels": conv(F32, (2, 7, 7, 16), (8, 16, 1, 1), False, strides=(2, 2)),
    "half groups": conv(F16, (2, 6, 5, 16), (24, 8, 3, 1), True, (2, 4, 5, 24), groups=2),
    "odd groups": conv(F32, (2, 6, 5, 6), (4, 3, 2, 2), groups=2),
    "one row": matmul(F32, 1, 2500, 19, residual=True),
    "depthwise": conv(
        F16, (2, 9, 8, 24), (24, 1, 3, 2), groups=24, dilations=(2, 1), activation="HardSwish"
    ),
    "long depthwise": conv(
        F32,
        (1, 2, 47, 6),
        (6, 1, 1, 11),
        True,
        (1, 2, 17, 6),
        groups=6,
        strides=(1, 2),
        dilations=(1, 2),
        pads=(0, 0, 4, 3),
    ),
    "far depthwise": conv(
        F32, (1, 9, 19, 4), (4, 1, 2, 3), groups=4, dilations=(5, 6), pads=(2,) * 4
    ),
    "groups": conv(F32, (2, 6, 5, 12), (9, 4, 3, 3), groups=3, pads=(1,) * 4, activation="Tanh"),
}
