"""The kernel for each product or convolution, and the layout of its weights."""

from __future__ import annotations

import math

import numpy as np

from ge.engines import layouts
from ge.engines.base import Choice, Launch, Operand
from ge.engines.cpu.elementwise import activation_params, is_plain_float
from ge.engines.cpu.sparsity import may_skip_zeros
from ge.ir import dims
from ge.ir.dims import Dim, Shape
from ge.ir.graph import Value
from ge.ir.types import FLOAT32, Array
from ge.ops.base import Ints
from ge.ops.blocks import BlockMatMul
from ge.ops.integers import IntegerConv2D, IntegerMatMul
from ge.ops.joined import ExpandedDepthwiseConv2D, PackedConv2D
from ge.ops.products import PANEL, FusedMatMul, WithEpilogue
from ge.ops.windows import FusedConv2D

# The limits of depthwise.c, for weights that were not stored for it.
MAX_PLAIN_WEIGHTS, MAX_MULTIPLIER, MAX_MULTIPLIED = 1 << 19, 15, 1 << 14
SMALL_GROUPS, MAX_GROUPED_CHANNELS, MAX_GROUPED_TAPS = (2, 4, 8), 1 << 16, 1024
MAX_FILTER_SUM = 1 << 18  # of the sizes of integer weights, for Winograd

# Winograd's transforms cost more than they save on narrow layers and on tiny images.
WINOGRAD_MIN_CHANNELS, WINOGRAD_MIN_PIXELS = 16, 64
# Transformed filters are four times as large. With more pairs of channels than this, reading them
# takes about as long as transforming them again.
WINOGRAD_MAX_STORED = 128 * 128
WINOGRAD_MAX_GROUPED = 64 * 64  # networks have more such layers, and each gains less


def _epilogue(op: WithEpilogue, inputs: tuple[Value | None, ...]) -> tuple[float, ...]:
    bias, residual = inputs[2:4]
    return bias is not None, residual is not None, *activation_params(op.activation_op)


def _product(
    kernel: str,
    op: WithEpilogue,
    inputs: tuple[Value | None, ...],
    stored: list[layouts.Layout],
    params: tuple[Dim, ...] = (),
) -> Choice | None:
    x, weights, bias, residual = inputs
    assert x is not None
    assert weights is not None
    if weights.const is None or not is_plain_float(x):
        return None
    if kernel not in ("depthwise_conv2d", "grouped_conv2d") and may_skip_zeros(x, weights.const):
        params = *params, True
    operands = [Operand(x), *[Operand(weights, layout) for layout in stored]]
    addends = [Operand(bias) if bias else None, Operand(residual) if residual else None]
    return Launch(kernel, (*_epilogue(op, inputs), *params), [*operands, *addends])


def select_matmul(op: FusedMatMul, y: Value, *inputs: Value | None) -> Choice | None:
    return _product("matmul_packed", op, inputs, [layouts.MatrixPanels()])


def filter_shape(weights: Value) -> Ints | None:
    """That of float32 weights, unless it is dynamic or empty."""
    shape = tuple(dim for dim in weights.shape if isinstance(dim, int) and dim)
    return shape if len(shape) == 4 and weights.dtype == FLOAT32 else None


def is_depthwise(groups: int, shape: Ints) -> bool:
    """Whether the depthwise kernel takes such weights as they lie."""
    outputs, inputs = shape[:2]
    if inputs != 1 or math.prod(shape) > MAX_PLAIN_WEIGHTS:
        return False
    fills_vectors = groups % PANEL == 0 or groups > 4 * PANEL
    fits = outputs <= min(MAX_MULTIPLIER * groups, MAX_MULTIPLIED)
    return outputs == groups or (fills_vectors and fits)


def takes_computed_weights(op: FusedConv2D, weights: Value) -> bool:
    shape = filter_shape(weights)
    return shape is not None and is_depthwise(op.groups, shape)


def _window(op: FusedConv2D, shape: Shape) -> tuple[Dim, ...]:
    return *shape[2:], *op.strides, *op.dilations, op.pads[0], op.pads[2]


def _may_be_integers(op: FusedConv2D, weights: Value) -> bool:
    """A quantised convolution in groups arrives in floats, and its sums must stay exact."""
    array = weights.const
    return op.groups > 1 and (array is None or np.array_equal(array, array.round()))


def _suits_winograd(op: FusedConv2D, shape: Ints, y: Value) -> bool:
    narrow = min(shape[0] // op.groups, shape[1]) < WINOGRAD_MIN_CHANNELS
    tiny = dims.provably_le(dims.product(y.shape[:3]), WINOGRAD_MIN_PIXELS - 1)
    return (*shape[2:], *op.strides) == (3, 3, 1, 1) and not (narrow or tiny)


def has_diagonals(groups: int, shape: Ints) -> bool:
    outputs, inputs, height, width = shape
    fits = outputs <= MAX_GROUPED_CHANNELS and height * width <= MAX_GROUPED_TAPS
    return groups > 1 and inputs in SMALL_GROUPS and outputs == groups * inputs and fits


def select_conv(op: FusedConv2D, y: Value, *inputs: Value | None) -> Choice | None:
    weights = inputs[1]
    assert weights is not None
    params = _window(op, weights.shape)
    if weights.const is not None and weights.shape[:2] == (op.groups, 1):
        return _product("depthwise_conv2d", op, inputs, [layouts.DepthwiseFilter()], params)
    if takes_computed_weights(op, weights):
        return Launch("depthwise_conv2d", (*_epilogue(op, inputs), *params))
    if weights.const is None:
        return None
    shape = weights.const.shape
    if has_diagonals(op.groups, shape):
        return _product("grouped_conv2d", op, inputs, [layouts.FilterDiagonals()], params)
    stored: list[layouts.Layout] = [layouts.FilterPanels(op.groups)]
    if not _suits_winograd(op, shape, y) or _may_be_integers(op, weights):
        return _product("conv2d", op, inputs, stored, params)
    if shape[0] * shape[1] <= (WINOGRAD_MAX_STORED if op.groups == 1 else WINOGRAD_MAX_GROUPED):
        stored.append(layouts.WinogradFilter(op.groups))
    return _product("conv2d_winograd", op, inputs, stored, params)


def select_packed_conv(op: PackedConv2D, y: Value, *inputs: Value | None) -> Choice | None:
    conv, shape, panels = op.plain, op.filter_shape, inputs[1]
    assert panels is not None
    transforms = _suits_winograd(conv, shape, y) and not _may_be_integers(conv, panels)
    kernel = "conv2d_winograd" if transforms else "conv2d"
    return Launch(kernel, (*_epilogue(conv, inputs), *_window(conv, shape)))


def _are_small(filters: Array, zeros: Value | None) -> bool:
    """Whether Winograd's method in integers is exact for them, whatever the image."""
    offsets = np.int32(0) if zeros is None else zeros.const
    if offsets is None or np.any((offsets < -128) | (offsets > 127)):
        return False
    sizes = np.abs(filters - offsets.astype(np.int16))
    return bool(np.all(sizes.sum(0, np.int32) < MAX_FILTER_SUM))


def select_integer_product(op: IntegerMatMul, y: Value, *inputs: Value | None) -> Choice | None:
    _, weights, _, _, scale, _, weight_zeros = inputs
    if weights is None or weights.const is None:
        return None
    operands = [Operand(x) if x else None for x in inputs]
    operands[1] = Operand(weights, layouts.QuadPanels())
    params = *_epilogue(op, inputs), scale is not None, weight_zeros is not None
    if not isinstance(op, IntegerConv2D):
        return Launch("integer_matmul", params, operands)
    window = *op.size, *op.strides, *op.dilations, op.pads[0], op.pads[2]
    if window[:6] == (3, 3, 1, 1, 1, 1) and _are_small(weights.const, weight_zeros):
        window = *window, True
    return Launch("integer_conv2d", (*params, *window), operands)


def fits_half(array: Array) -> bool:
    with np.errstate(all="ignore"):
        return all(np.array_equal(x.astype(np.float16), x) for x in (array[:1], array))


def select_block_product(op: BlockMatMul, y: Value, *inputs: Value | None) -> Choice | None:
    _, weights, _, _, scales, zeros = inputs
    constants = [x.const for x in (weights, scales, zeros) if x]
    if any(array is None for array in constants) or not is_plain_float(y):
        return None
    half = all(array is not None and fits_half(array) for array in constants[1:])
    grid, plain = layouts.HalfMatrixPanels() if half else layouts.MatrixPanels(), layouts.PLAIN
    pairs = zip(inputs, (plain, layouts.WordPanels(), plain, plain, grid, grid), strict=True)
    operands = [Operand(x, layout) if x else None for x, layout in pairs]
    params = op.bits, op.block_size, zeros is not None, op.byte_inputs
    return Launch("block_matmul", (*_epilogue(op, inputs), *params), operands)


def select_expanded_conv(
    op: ExpandedDepthwiseConv2D, y: Value, *inputs: Value | None
) -> Choice | None:
    _, _, expansion_bias, weights, bias = inputs
    assert weights is not None
    first, second = op.parts
    params = (
        *(bias is not None, False, *activation_params(second.activation_op)),
        *(*weights.shape[2:], *op.strides, *op.dilations, op.pads[0], op.pads[2]),
        *(expansion_bias is not None, *activation_params(first.activation_op)),
    )
    plain = layouts.PLAIN
    stored = plain, layouts.FilterPanels(), plain, layouts.DepthwiseFilter(), plain
    pairs = zip(inputs, stored, strict=True)
    operands = [Operand(x, layout) if x else None for x, layout in pairs]
    return Launch("expanded_depthwise_conv2d", params, operands)
