"""The native kernel for each operator. Where one declines, the node runs on AI_CPU."""

from __future__ import annotations

import math
from functools import lru_cache, singledispatch

from ge.dtypes import DataType, from_numpy
from ge.engines import layouts
from ge.engines.base import Choice, Launch, Operand, Reference, View, select_custom
from ge.engines.cpu import weighted
from ge.engines.cpu.elementwise import (
    MAX_RANK,
    Program,
    activation_params,
    is_plain_float,
    program_of,
)
from ge.engines.cpu.tied_weights import feeds_block_product, feeds_product
from ge.engines.cpu.variables import select_update
from ge.ir import dims
from ge.ir.dims import Dim, Shape
from ge.ir.graph import Node, Operator, Value
from ge.ir.types import BOOL, FLOAT32, FLOAT64, INT32, INT64, strides_of
from ge.ops import bits, indexing, movement, products, recurrent, reductions, structure, windows
from ge.ops.activations import Relu
from ge.ops.algebra import DFTD, STFTD
from ge.ops.base import Op
from ge.ops.blocks import BlockMatMul
from ge.ops.checks import axis_span
from ge.ops.custom import CustomOp
from ge.ops.elementwise import Elementwise, FusedElementwise
from ge.ops.integers import IntegerMatMul
from ge.ops.joined import (
    ChannelsLastROIAlign,
    ExpandedDepthwiseConv2D,
    GatherSum,
    GroupMoments,
    PackedConv2D,
)
from ge.ops.linear_attention import LinearAttentionScan
from ge.ops.sampling import BilinearSample
from ge.ops.variables import Update
from ge_native.kernels import Activation, ElementOp, Reduction

MAX_CONCAT_INPUTS = MAX_STORED_INTS = 256
MAX_HIDDEN_SIZE, MAX_STATE_ROWS = 1 << 16, 1 << 15
_NUMBERS = (FLOAT32, INT32, INT64)
_COMBINATIONS = "none", "add", "mul", "min", "max"  # in the order of the scatter kernel's numbers
_PAD_MODES = "constant", "edge", "reflect", "wrap"  # likewise for the pad kernel
_GATE_FUNCTIONS = {
    "Sigmoid": Activation.SIGMOID,
    "Tanh": Activation.TANH,
    "LeakyRelu": Activation.LEAKY_RELU,
    "HardSigmoid": Activation.HARD_SIGMOID,
}
_SIGNALS = (FLOAT32, FLOAT64)


def select(node: Node) -> Choice:
    op = node.op
    return _selector(op.__class__)(op, node.outputs[0], *node.inputs) or Reference()


@singledispatch
def _select(op: Operator, y: Value, *inputs: Value | None) -> Choice | None:
    return None


_select.register(CustomOp, select_custom)
_select.register(Update, select_update)
_select.register(products.FusedMatMul, weighted.select_matmul)
_select.register(windows.FusedConv2D, weighted.select_conv)
_select.register(PackedConv2D, weighted.select_packed_conv)
_select.register(IntegerMatMul, weighted.select_integer_product)
_select.register(BlockMatMul, weighted.select_block_product)
_select.register(ExpandedDepthwiseConv2D, weighted.select_expanded_conv)
_selector = lru_cache(maxsize=1024)(_select.dispatch)  # which is slow for every node


@_select.register
def _reshape(op: movement.Reshape, y: Value, x: Value) -> Choice:
    return View()


@_select.register
def _bitcast(op: bits.Bitcast, y: Value, x: Value) -> Choice | None:
    return None if y.dtype == BOOL else View()


@_select.register
def _elementwise(op: Elementwise | FusedElementwise, y: Value, *inputs: Value) -> Choice | None:
    program = program_of(op, *[x.type for x in inputs])
    return Launch("elementwise", program.params, in_place=range(len(inputs))) if program else None


@_select.register
def _range(op: movement.RangeD, y: Value) -> Choice | None:
    if y.dtype not in (INT32, INT64):
        return None
    program, wide = Program(), DataType.INT64
    index, delta = program.add(ElementOp.INDEX, wide), program.add(ElementOp.CONST, wide, op.delta)
    steps = program.add(ElementOp.MUL, wide, index, delta)
    total = program.add(ElementOp.ADD, wide, steps, program.add(ElementOp.CONST, wide, op.start))
    program.add(ElementOp.CAST, from_numpy(y.dtype), total)
    return Launch("elementwise", program.params)


@_select.register
def _dim_values(op: structure.DimValues, y: Value) -> Choice | None:
    if y.dtype == BOOL and len(op.values) == 1:
        program = Program()
        number = program.add(ElementOp.CONST, DataType.INT64, op.values[0])
        program.add(ElementOp.CAST, DataType.BOOL, number)
        return Launch("elementwise", program.params)
    fits = y.dtype in (INT32, INT64) and len(op.values) <= MAX_STORED_INTS
    return Launch("store_ints", op.values) if fits else None


def _copy(y: Value, offset: Dim, strides: Shape) -> Choice | None:
    return Launch("copy", (offset, *strides)) if y.rank <= MAX_RANK else None


@_select.register
def _identity(op: structure.Identity, y: Value, x: Value) -> Choice | None:
    return _copy(y, 0, strides_of(x.shape))


@_select.register
def _transpose(op: movement.TransposeD, y: Value, x: Value) -> Choice | None:
    strides = strides_of(x.shape)
    return _copy(y, 0, tuple(strides[axis] for axis in op.perm))


@_select.register
def _slice(op: movement.StridedSliceD, y: Value, x: Value) -> Choice | None:
    axes = list(zip(op.begin, op.strides, y.shape, strides_of(x.shape), strict=True))
    offset = sum(begin * stride for begin, _, _, stride in axes)
    # A step may be as large as an int64 where it is never taken.
    steps = (0 if dims.provably_le(n, 1) else stride * step for _, step, n, stride in axes)
    return _copy(y, offset, tuple(steps))


@_select.register
def _broadcast(op: movement.BroadcastToD, y: Value, x: Value) -> Choice | None:
    shape = (1,) * (y.rank - x.rank) + x.shape
    # A dynamic dim may turn out to be 1, and its stride is then 0.
    moves = (dims.maximum(dims.minimum(dim - 1, 1), 0) for dim in shape)
    return _copy(
        y, 0, tuple(m * stride for m, stride in zip(moves, strides_of(shape), strict=True))
    )


@_select.register
def _concat(op: movement.ConcatD, y: Value, *parts: Value) -> Choice | None:
    fits = len(parts) <= MAX_CONCAT_INPUTS and y.rank <= MAX_RANK
    return Launch("concat", (op.concat_dim % y.rank,)) if fits else None


@_select.register
def _pad(op: movement.PadV3D, y: Value, x: Value, fill: Value) -> Choice | None:
    mode = () if op.mode == "constant" else (_PAD_MODES.index(op.mode),)
    return Launch("pad", (*op.paddings[::2], *mode)) if y.rank <= MAX_RANK else None


@_select.register
def _gather(op: movement.GatherV2D, y: Value, x: Value, indices: Value) -> Choice | None:
    if feeds_product(x) and op.axis % x.rank == 1:
        operands = [Operand(x, layouts.MatrixPanels()), Operand(indices)]
        return Launch("gather_panels", (x.shape[1], op.negative_index_support), operands)
    if feeds_block_product(x) and op.axis % x.rank == 0:
        operands = [Operand(x, layouts.WordPanels()), Operand(indices)]
        return Launch("gather_words", (x.shape[0], op.negative_index_support), operands)
    fits = max(x.rank, y.rank) <= MAX_RANK
    return Launch("gather", (op.axis % x.rank, op.negative_index_support)) if fits else None


@_select.register
def _gather_sum(op: GatherSum, y: Value, x: Value, *taps: Value) -> Choice:
    return Launch("gather_sum", (op.axis,))


@_select.register
def _bilinear_sample(op: BilinearSample, y: Value, *inputs: Value) -> Choice | None:
    return Launch("bilinear_sample") if y.dtype == FLOAT32 else None


@_select.register
def _roi_align(op: ChannelsLastROIAlign, y: Value, *inputs: Value) -> Choice:
    return Launch("roi_align", (op.spatial_scale, op.sample_num, op.half_pixel))


@_select.register
def _gather_elements(op: movement.GatherElements, y: Value, x: Value, _: Value) -> Choice | None:
    axis = op.dim % x.rank
    alike = all(x.shape[other] == y.shape[other] for other in range(x.rank) if other != axis)
    return Launch("gather_elements", (axis,)) if alike else None


@_select.register
def _scatter(op: indexing.ScatterRows, y: Value, *inputs: Value) -> Choice | None:
    if op.reduction not in _COMBINATIONS or not (op.reduction == "none" or y.dtype in _NUMBERS):
        return None
    params = (_COMBINATIONS.index(op.reduction),)
    return Launch("scatter_rows", params, in_place=[0], copies_first=True)


@_select.register
def _top_k(op: indexing.ArgTopKD, y: Value, x: Value) -> Choice | None:
    params = op.dim % x.rank, op.k, op.largest, op.largest
    return Launch("top_k", params) if x.dtype in _NUMBERS else None


@_select.register
def _arg_extreme(op: reductions.ArgExtreme, y: Value, x: Value) -> Choice | None:
    params = op.dimension % x.rank, 1, isinstance(op, reductions.ArgMaxD), True
    return Launch("top_k", params) if x.dtype in _NUMBERS else None


@_select.register
def _cumsum(op: reductions.CumsumD, y: Value, x: Value) -> Choice | None:
    params = op.axis % x.rank, op.exclusive, op.reverse
    return Launch("cumsum", params) if x.dtype in _NUMBERS else None


@_select.register
def _dft(op: DFTD, y: Value, x: Value) -> Choice | None:
    params = op.axis % x.rank, op.length, op.inverse, op.onesided
    return Launch("dft", params) if x.dtype in _SIGNALS else None


@_select.register
def _stft(op: STFTD, y: Value, x: Value, window: Value | None) -> Choice | None:
    params = window is not None, op.step, op.length, op.onesided
    return Launch("stft", params) if x.dtype in _SIGNALS else None


_REDUCTIONS: dict[type[Op], Reduction] = {
    reductions.ReduceSumD: Reduction.SUM,
    reductions.ReduceMeanD: Reduction.MEAN,
    reductions.ReduceMaxD: Reduction.MAX,
    reductions.ReduceMinD: Reduction.MIN,
    reductions.ReduceProdD: Reduction.PROD,
}


@_select.register
def _reduce(op: reductions.Reduction, y: Value, x: Value) -> Choice | None:
    is_integer = x.dtype in (INT32, INT64) and not isinstance(op, reductions.ReduceMeanD)
    fits = type(op) in _REDUCTIONS and (is_integer or is_plain_float(x))
    if fits and (span := axis_span(op.axes, x.rank)):
        return Launch("reduce", (_REDUCTIONS[type(op)], *span))
    return None


@_select.register
def _softmax(op: reductions.Softmax, y: Value, x: Value) -> Choice | None:
    if is_plain_float(x) and (span := axis_span(op.axes, x.rank)):
        return Launch("softmax", (*span, isinstance(op, reductions.LogSoftmaxV2)), in_place=[0])
    return None


@_select.register
def _layer_norm(
    op: reductions.FusedLayerNorm, y: Value, x: Value, gamma: Value | None, beta: Value | None
) -> Choice | None:
    params = op.begin_norm_axis % x.rank, gamma is not None, beta is not None, op.epsilon, op.rms
    return Launch("layer_norm", params, in_place=[0]) if is_plain_float(x) else None


@_select.register
def _group_moments(op: GroupMoments, y: Value, x: Value) -> Choice:
    return Launch("group_moments", (op.groups,))


@_select.register
def _matmul(op: products.BatchMatMulV2, y: Value, a: Value, b: Value) -> Choice | None:
    return Launch("matmul", (op.adj_x1, op.adj_x2)) if is_plain_float(y) else None


@_select.register
def _attention(op: products.FusedAttention, y: Value, *inputs: Value | None) -> Choice | None:
    batch_stride, row_stride, head_stride, _ = strides_of(y.shape)
    params = (
        *(op.batch, op.heads, op.heads // op.heads_per_key),
        *(op.q_length, op.kv_length, op.head_size, op.value_size),
        *(op.scale, inputs[3] is not None, op.zero_nan_rows),
        *(*op.q_view, *op.k_view, *op.v_view),
        *(0, batch_stride, head_stride, row_stride),
    )
    return Launch("attention", params) if is_plain_float(y) else None


@_select.register
def _pool(op: windows.Pool, y: Value, x: Value) -> Choice | None:
    if op.data_format != "NHWC" or not is_plain_float(x):
        return None
    mode = (1 if op.exclusive else 2) if isinstance(op, windows.AvgPoolV2) else 0
    size, strides, dilations, (top, bottom, left, right), _ = op.window
    return Launch("pool2d", (mode, *size, *strides, *dilations, top, left, bottom, right))


def _cell(op: recurrent.RecurrentScan, extra: Value | None) -> int | None:
    """The recurrent kernel's number for a layer that has the usual gates."""
    match op:
        case recurrent.RNNScan() if extra is None:
            return 0
        case recurrent.GRUScan(linear_before_reset=linear):
            return 2 if linear else 1
        case recurrent.LSTMScan(input_forget=False) if extra is None:
            return 3
    return None


def _gate_functions(op: recurrent.RecurrentScan) -> list[float] | None:
    """The params for those of the gates, the candidate and the cell. The usual ones need none."""
    if tuple(op.activations) in (("Tanh",), ("Sigmoid", "Tanh"), ("Sigmoid", "Tanh", "Tanh")):
        return []
    params: list[float] = []
    for role in range(3):
        index = min(role, op.functions - 1)
        name = op.activations[index]
        if name == "Relu":
            params += activation_params(Relu())
        elif name in _GATE_FUNCTIONS:
            params += _GATE_FUNCTIONS[name], op.activation_alpha[index], op.activation_beta[index]
        elif (name, op.activation_alpha[index], op.activation_beta[index]) == ("Affine", 1, 0):
            params += activation_params(None)
        else:
            return None
    return params


@_select.register
def _recurrent(
    op: recurrent.RecurrentScan, y: Value, x: Value, weights: Value, *rest: Value | None
) -> Choice | None:
    is_integer = isinstance(op, recurrent.IntegerLSTMScan)
    lengths, extra = rest[1], None if is_integer else rest[2]
    cell, functions, matrix = _cell(op, extra), _gate_functions(op), weights.const
    if cell is None or functions is None or op.clip != math.inf or y.dtype != FLOAT32:
        return None
    if matrix is None or not 0 < len(matrix) <= MAX_HIDDEN_SIZE:
        return None
    stored = Operand(weights, layouts.QuadPanels() if is_integer else layouts.MatrixPanels())
    operands = [Operand(x), stored, *(Operand(v) if v else None for v in rest)]
    params = cell, op.reverse, lengths is not None, rest[-1] is not None, *functions
    return Launch("integer_recurrent" if is_integer else "recurrent", params, operands)


@_select.register
def _linear_attention(
    op: LinearAttentionScan, y: Value, q: Value, *others: Value | None
) -> Choice | None:
    if y.dtype != FLOAT32 or not dims.provably_le(q.shape[4], MAX_STATE_ROWS):
        return None
    return Launch("linear_attention", [x is not None for x in others[3:]])
