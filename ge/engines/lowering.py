"""Restates operators that have no kernel in terms of those that have one."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from ge.ir.graph import Value
from ge.ir.types import BOOL, FLOAT32, INT32, INT64
from ge.ops import elementwise as ew
from ge.ops.activations import Softplus
from ge.ops.checks import axis_span, normalize_axes
from ge.ops.compose.terms import Term
from ge.ops.compose.windows import Slide, convolve_patches
from ge.ops.movement import GatherElements
from ge.ops.products import WithEpilogue
from ge.ops.reductions import (
    ReduceMaxD,
    ReduceMeanD,
    ReduceMinD,
    ReduceProdD,
    ReduceSumD,
    Reduction,
)
from ge.ops.windows import TO_NCHW, TO_NHWC, FusedConv2D, MaxPoolV3
from ge.passes.rewrite import Rewriter, Rules

rules = Rules()


@rules.on(ReduceSumD, ReduceMeanD, ReduceMaxD, ReduceMinD)
def reduce_in_runs(b: Rewriter, op: Reduction, x: Value) -> Value | None:
    """The kernel takes one run of adjacent axes. The last goes first, so no axis moves."""
    axes = normalize_axes(op.axes, x.rank)
    gaps = [i for i in range(1, len(axes)) if axes[i] != axes[i - 1] + 1]
    is_exact = x.dtype in (INT32, INT64) and not isinstance(op, ReduceMeanD)
    if not gaps or not (x.dtype == FLOAT32 or is_exact):
        return None
    return b(op.replace(axes=axes[: gaps[-1]]), b(op.replace(axes=axes[gaps[-1] :]), x))


@rules.on(ReduceProdD)
def multiply_in_one_run(b: Rewriter, op: ReduceProdD, x: Value) -> Value | None:
    """A product might overflow between runs, so its axes move together instead."""
    axes = normalize_axes(op.axes, x.rank)
    if not axes or axis_span(axes, x.rank) or x.dtype not in (FLOAT32, INT32, INT64):
        return None
    moved = Term(b, x).transpose(*axes, *(axis for axis in range(x.rank) if axis not in axes))
    return moved.reduce(ReduceProdD, range(len(axes))).reshape(*b.root.output.shape).value


@rules.on(ReduceMaxD, ReduceMinD)
def reduce_flags(b: Rewriter, op: Reduction, x: Value) -> Value | None:
    return (Term(b, x).cast(FLOAT32).apply(op) > 0).value if x.dtype == BOOL else None


@rules.on(MaxPoolV3)
def pool_bytes(b: Rewriter, op: MaxPoolV3, x: Value) -> Value | None:
    if x.dtype not in (np.int8, np.uint8):
        return None
    maxima = Term(b, x).cast(FLOAT32).apply(op)
    return maxima.maximum(np.iinfo(x.dtype).min).cast(x.dtype).value  # a window may be all padding


@rules.on(GatherElements)
def crop_to_indices(b: Rewriter, op: GatherElements, x: Value, indices: Value) -> Value | None:
    data = Term(b, x)
    for axis, size in enumerate(indices.shape):
        if axis != op.dim % x.rank:
            data = data.slice(axis, 0, size)
    return None if data.value is x else b(op, data.value, indices)


def add_epilogue(op: WithEpilogue, y: Term, addends: Iterable[Term | None]) -> Value:
    """These addends and the op's activation, as nodes of their own after a bare product."""
    y = sum(filter(None, addends), y)
    return (y.apply(op.activation_op) if op.activation_op else y).value


def computed_weight_rules(
    has_kernel: Callable[[FusedConv2D, Value], bool] = lambda op, weights: False,
) -> Rules:
    """Most convolution kernels only read weights that were packed at compile time."""
    made = Rules()

    @made.on(FusedConv2D, ordered=True)
    def convolve_by_computed_weights(
        b: Rewriter, op: FusedConv2D, x: Value, weights: Value, *addends: Value | None
    ) -> Value | None:
        if weights.const is not None or x.dtype != FLOAT32 or has_kernel(op, weights):
            return None
        size = op.window(weights.shape).size
        slides = [*map(Slide, size, op.strides, op.dilations, op.pads[::2], op.pads[1::2])]
        image = Term(b, x).transpose(*TO_NCHW)
        y = convolve_patches(image, Term(b, weights), slides, op.groups, Term.__matmul__)
        y = y.transpose(*TO_NHWC).reshape(*b.root.output.shape)
        return add_epilogue(op, y, (Term(b, addend) for addend in addends if addend))

    return made


@rules.on(ew.Mod, ew.FloorMod)
def integer_remainder(b: Rewriter, op: ew.Mod | ew.FloorMod, *inputs: Value) -> Value | None:
    x, y = (Term(b, value) for value in inputs)
    if x.dtype not in (INT32, INT64):
        return None
    y = y.like(1).where(y.equals(0), y)  # both leave a remainder of 0
    rest = x - x / y * y
    if isinstance(op, ew.FloorMod):
        rest = (rest + y).where(((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0)), rest)
    return rest.value


def log1p(x: Term) -> Term:
    """The factor undoes the rounding of 1 + x, which would otherwise swamp a small x."""
    total = x + 1
    unchanged = total.equals(1) | x.equals(np.inf)
    return x.where(unchanged, total.apply(ew.Log()) * (x / (total - 1)))


@rules.on(ew.Log1p, Softplus, ew.Tan)
def float_function(b: Rewriter, op: ew.FloatFunction, value: Value) -> Value | None:
    x = Term(b, value)
    if x.dtype != FLOAT32:
        return None
    if isinstance(op, ew.Tan):
        return (x.apply(ew.Sin()) / x.apply(ew.Cos())).value
    if isinstance(op, Softplus):
        return (x.maximum(0) + log1p((-abs(x)).apply(ew.Exp()))).value
    return log1p(x).value
