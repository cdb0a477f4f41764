"""How much arithmetic and memory traffic one run of an op stands for, by its definition."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from ge.dtypes import item_bits
from ge.engines.layouts import WinogradFilter
from ge.model.descs import OpDesc, TensorDesc
from ge.model.shapes import Size
from ge.ops import joined, movement
from ge.ops.base import registered
from ge.ops.elementwise import Cast, Elementwise
from ge.ops.products import FusedAttention
from ge.ops.recurrent import RecurrentScan
from ge.ops.reductions import ArgExtreme, Cumulative, FusedLayerNorm, Reduction, Softmax
from ge.ops.strided import MOVES
from ge.ops.windows import Pool

_READ_WHAT_THEY_WRITE = (
    movement.GatherV2D,
    movement.GatherElements,
    movement.StridedSliceD,
    joined.GatherSum,
)
_FLOPS_PER_ELEMENT = (
    (Cast, 0),
    ((Elementwise, Reduction, ArgExtreme, Cumulative), 1),
    (joined.GroupMoments, 4),
    (Softmax, 5),
    (FusedLayerNorm, 7),
)


class Work(NamedTuple):
    flops: int = 0
    bytes: int = 0


def work_of(op: OpDesc, size: Callable[[Size], int]) -> Work:
    """A multiply-add counts as two. Weights count once, however many layouts hold them."""

    def shape(desc: TensorDesc) -> list[int]:
        return [*map(size, desc.origin_shape or desc.shape)]

    def nbytes(desc: TensorDesc) -> int:
        return math.prod(shape(desc)) * item_bits(desc.dtype) // 8

    operands = zip(op.inputs, op.input_descs, strict=False)
    read = {edge: desc for edge, desc in operands if desc.format != WinogradFilter.name}
    reads, written = [*map(nbytes, read.values())], sum(map(nbytes, op.output_descs))
    if reads and registered(op.type) in _READ_WHAT_THEY_WRITE:
        reads[0] = written
    try:
        flops = _flops(op, [*map(shape, op.input_descs)], shape(op.output_descs[0]), size)
    except (LookupError, TypeError):  # a file's op need not be what its type says
        flops = 0
    return Work(flops, sum(reads) + written)


def _flops(
    op: OpDesc, inputs: list[list[int]], output: list[int], size: Callable[[Size], int]
) -> int:
    written, attrs = math.prod(output), op.attrs
    match op.type:
        case "FusedMatMul" | "BlockMatMul":
            return 2 * written * inputs[0][-1]
        case "IntegerMatMul" | "IntegerConv2D":
            return 2 * written * inputs[1][0]
        case "BatchMatMulV2":
            return 2 * written * inputs[0][-2 if attrs["adj_x1"] else -1]
        case "FusedConv2D" | "Conv2D":
            return 2 * written * math.prod(inputs[1][1:])
        case "PackedConv2D":
            return 2 * written * inputs[1][2]
        case "ExpandedDepthwiseConv2D":
            taps = math.prod([shape for shape in inputs if len(shape) == 4][2][2:])
            return 2 * (math.prod(inputs[0]) * output[-1] + written * taps)
        case "BilinearSample":
            return 8 * written
        case "GatherSum":
            return written * (len(inputs) - 1)
        case "LinearAttentionScan":
            return 2 * math.prod(inputs[1]) * output[-1] * (2 + inputs[0][3])
        case "FusedElementwise" | "StridedElementwise":
            steps = (step for step in attrs["steps"] if registered(step["_type"]) not in MOVES)
            return written * sum(bool(step["_args"]) for step in steps)
    cls = registered(op.type) or object
    if issubclass(cls, FusedAttention):
        scores = math.prod(size(attrs[x]) for x in ("batch", "heads", "q_length", "kv_length"))
        return 2 * scores * (size(attrs["head_size"]) + size(attrs["value_size"]))
    if issubclass(cls, RecurrentScan):
        return 2 * math.prod(inputs[0]) * output[-1]
    if issubclass(cls, Pool):
        return written * math.prod(map(size, attrs["ksize"]))
    each = next((count for kinds, count in _FLOPS_PER_ELEMENT if issubclass(cls, kinds)), 0)
    return each and each * max(written, math.prod(inputs[0]))
