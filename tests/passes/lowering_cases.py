"""The cases of the rules that restate operators which have no kernel."""

import functools

import numpy as np

from ge.dtypes import DataType
from ge.ops import elementwise as ew
from ge.ops.activations import ClipByValueD, Gelu, Softplus
from ge.ops.movement import GatherElements, GatherV2D
from ge.ops.products import BatchMatMulV2
from ge.ops.reductions import ReduceMaxD, ReduceMeanD, ReduceProdD, ReduceSumD
from ge.ops.regions import ROIAlign
from ge.ops.windows import FusedConv2D
from tests.passes import patterns as p
from tests.passes.cases import F16, F64, I64, cube, declines, fires, rows


def picked(b, *shape):
    return b(GatherElements(dim=0), b.input(4, 6), b.input(*shape, dtype=I64))


def convolved(b, weights, outputs=2):
    return b(FusedConv2D(), b.input("n", 4, 5, 3), weights(outputs, 3, 2, 2))


fires("reduce_in_runs", "ReduceMeanD ReduceMeanD", lambda b: b(ReduceMeanD(axes=(0, 2)), cube(b)))
fires(
    "reduce_in_runs",
    "ReduceSumD ReduceSumD",
    lambda b: b(ReduceSumD(axes=(0, 2)), b.input("n", 3, 4, dtype=I64)),
)
declines(
    "reduce_in_runs",
    lambda b: b(ReduceMeanD(axes=(1, 2)), cube(b)),
    lambda b: b(ReduceMeanD(axes=(0, 2)), b.input(2, 3, 4, dtype=I64)),
)
fires(
    "multiply_in_one_run",
    "TransposeD ReduceProdD",
    lambda b: b(ReduceProdD(axes=(0, 2)), cube(b)),
)
declines("multiply_in_one_run", lambda b: b(ReduceProdD(axes=(1, 2)), cube(b)))
fires(
    "reduce_flags",
    "Cast ReduceMaxD Less",
    lambda b: b(ReduceMaxD(axes=(1,)), b.input("n", 3, dtype=bool)),
)
declines("reduce_flags", lambda b: b(ReduceMaxD(axes=(1,)), rows(b)))
fires("crop_to_indices", "StridedSliceD GatherElements", lambda b: picked(b, 2, 5))
declines("crop_to_indices", lambda b: picked(b, 2, 6))
fires(
    "convolve_by_computed_weights",
    "GatherV2D " * 2 + "TransposeD " * 4 + "Reshape " * 5 + "BatchMatMulV2",
    lambda b: convolved(b, b.input, outputs="s"),
)
declines(
    "convolve_by_computed_weights",
    lambda b: convolved(b, b.weights),
    lambda b: b(FusedConv2D(groups=3), b.input("n", 4, 5, 3), b.input(3, 1, 2, 2)),
)
fires(
    "integer_remainder",
    "FusedElementwise",
    lambda b: b(ew.Mod(), b.input(6, dtype=I64), b.const(-3, I64)),
)
declines("integer_remainder", lambda b: b(ew.Mod(), rows(b), b.number(0.5)))
fires("float_function", "FusedElementwise", lambda b: b(Softplus(), rows(b)))
declines("float_function", lambda b: b(Softplus(), b.input(6, dtype=F64)))
fires("rare_function", "FusedElementwise", lambda b: b(ew.Sinh(), rows(b)))
declines("rare_function", lambda b: b(ew.Sinh(), b.input(6, dtype=F64)))


def halves(b):
    return b.input(6, 6, dtype=F16)


fires("widen", "Cast ReduceMaxD Cast", lambda b: b(ReduceMaxD(axes=(1,)), halves(b)))
fires(
    "widen",
    "FusedElementwise",
    lambda b: b(ew.Sinh(), halves(b)),
    lambda b: p.batch_norm(b, halves(b)),
)
declines("widen", lambda b: b(ReduceMaxD(axes=(1,)), rows(b)))
fires(
    "widen_computed_weights",
    "Cast Cast BatchMatMulV2 Cast",
    lambda b: b(BatchMatMulV2(), halves(b), halves(b)),
)
declines("widen_computed_weights", lambda b: b(BatchMatMulV2(), b.input(6, 6), b.input(6, 6)))
fires("gelu_with_tail", "FusedElementwise", lambda b: b(Gelu(), halves(b)))
declines("gelu_with_tail", lambda b: b(Gelu(), rows(b)))
fires("drop_sign_of_zero", "FusedElementwise", lambda b: b(ew.Sign(), halves(b)))
declines(
    "drop_sign_of_zero",
    lambda b: b(ew.Sign(), rows(b)),
    lambda b: b(ClipByValueD(clip_value_min=-1.0, clip_value_max=1.0), halves(b)),
)


def interpolated(taps=2, weights=(5, 1), from_the_end=False, one_source=True):
    def case(b):
        x, gather = b.input("n", 4, 3), GatherV2D(axis=1, negative_index_support=from_the_end)
        terms = []
        for tap in range(taps):
            picked = b(gather, x, b.const((np.arange(5) + tap) % 4))
            terms.append(b(ew.Mul(), picked, b.input(*weights)))
            x = x if one_source else b.input("n", 4, 3)
        return functools.reduce(functools.partial(b, ew.Add()), terms)

    return case


fires("sum_gathers", "GatherSum", interpolated())
fires("sum_gathers", "GatherSum", interpolated(taps=4))
declines(
    "sum_gathers",
    *(interpolated(weights=(3,)), interpolated(weights=(5, 3))),
    *(interpolated(from_the_end=True), interpolated(one_source=False)),
)


def aligned(mode):
    op = ROIAlign(pooled_height=2, pooled_width=3, pool_mode=mode, spatial_scale=3)
    return lambda b: b(op, b.input(2, 5, "s", 6), b.input(3, 4), b.const([1, 0, 1], I64))


fires("align_channels_last", "TransposeD ChannelsLastROIAlign TransposeD", aligned("avg"))
declines("align_channels_last", aligned("max"))


def multiplied(multiplier, group_inputs=1, groups=3, **attrs):
    def case(b):
        weights = b.weights(groups * multiplier, group_inputs, 2, 3)
        x = b.input("n", 4, 5, groups * group_inputs)
        return b(FusedConv2D(groups=groups, **attrs), x, weights)

    return case


fires("repeat_channels", "Reshape BroadcastToD Reshape FusedConv2D", multiplied(2))
declines(
    "repeat_channels",
    multiplied(1),
    multiplied(16),
    multiplied(8, strides=(2, 1)),
    multiplied(2, group_inputs=2),
    multiplied(2, groups=16),
)
fires(
    "stack_group_inputs",
    "Reshape TransposeD Reshape FusedConv2D",
    multiplied(1, group_inputs=3, strides=(2, 1), pads=(1, 2, 0, 1)),
    multiplied(4, group_inputs=2, groups=16, dilations=(1, 2)),
)
declines(
    "stack_group_inputs",
    multiplied(2, group_inputs=2, groups=16),
    multiplied(2, group_inputs=3),
    multiplied(1, group_inputs=17),
    multiplied(1, group_inputs=3, dilations=(2, 1)),
)
fires(
    "pack_computed_weights",
    "Reshape PadV3D Reshape TransposeD Reshape PackedConv2D",
    lambda b: convolved(b, b.input),
)
declines("pack_computed_weights", lambda b: convolved(b, b.weights))


def tied(count=512, axis=0, last_weight=1):
    def case(b):
        table = np.random.default_rng(0).integers(-1, 2, (count, 128)).astype(np.float32)
        weights = table.T.copy()
        weights[-1, -1], table[-1, -1] = last_weight, 1
        ids = b(ew.Cast(dst_type=DataType.INT32), b.input(3, 2))
        found = b(GatherV2D(axis=axis, negative_index_support=True), b.const(table), ids)
        return p.matmul(b, b.input(2, 128), b.const(weights)), found

    return case


fires("gather_from_weights", "Cast GatherV2D TransposeD FusedMatMul", tied())
declines("gather_from_weights", tied(count=16), tied(axis=1), tied(last_weight=2))


def expanded(channels=16, taps=1, stride=1, dilation=1, inputs=3, width="s"):
    def case(b):
        first = FusedConv2D(strides=(stride, 1), activation="Relu")
        wide = b(first, b.input("n", 6, width, inputs), b.weights(channels, inputs, taps, taps))
        second = FusedConv2D(groups=channels, dilations=(dilation, 1), pads=(dilation, 20, 1, 1))
        return b(second, wide, b.weights(channels, 1, 3, 3), b.weights(channels))

    return case


fires("expand_in_cache", "ExpandedDepthwiseConv2D", expanded())
declines(
    "expand_in_cache",
    *(expanded(8), expanded(taps=2), expanded(stride=2), expanded(dilation=16)),
    *(expanded(inputs=513), expanded(width=1)),
)
