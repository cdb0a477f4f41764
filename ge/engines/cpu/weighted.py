"""The kernel for each product or convolution, and the layout of its weights."""

from __future__ import annotations

import numpy as np

from ge.engines import layouts
from ge.engines.base import Choice, Launch, Operand
from ge.engines.cpu.elementwise import activation_params, is_plain_float
from ge.engines.cpu.sparsity import may_skip_zeros
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.graph import Value
from ge.ir.types import FLOAT32, Array
from ge.ops.blocks import BlockMatMul
from ge.ops.integers import IntegerConv2D, IntegerMatMul
from ge.ops.joined import ExpandedDepthwiseConv2D
from ge.ops.products import FusedMatMul, WithEpilogue
from ge.ops.windows import FusedConv2D

MAX_COMPUTED_WEIGHTS = 1 << 19  # of a depthwise convolution
SMALL_GROUPS, MAX_GROUPED_CHANNELS, MAX_GROUPED_TAPS = (2, 4, 8), 1 << 16, 1024
MAX_FILTER_SUM = 1 << 18  # of the sizes of integer weights, for Winograd

# Winograd's transforms cost more than they save on narrow layers and on tiny images.
WINOGRAD_MIN_CHANNELS, WINOGRAD_MIN_PIXELS = 16, 64
# Transformed filters are four times as large. With more pairs of channels than this, reading them
# takes about as long as transforming them again.
WINOGRAD_MAX_STORED = 128 * 128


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


def takes_computed_weights(op: FusedConv2D, weights: Value) -> bool:
    depthwise = weights.shape[:2] == (op.groups, 1) and weights.dtype == FLOAT32
    return depthwise and isinstance(size := weights.type.size, int) and size <= MAX_COMPUTED_WEIGHTS


def select_conv(op: FusedConv2D, y: Value, *inputs: Value | None) -> Choice | None:
    weights = inputs[1]
    assert weights is not None
    size = op.window(weights.shape).size
    params = (*size, *op.strides, *op.dilations, op.pads[0], op.pads[2])
    if weights.const is None:
        fits = takes_computed_weights(op, weights)
        return Launch("depthwise_conv2d", (*_epilogue(op, inputs), *params)) if fits else None
    outputs, group_inputs = weights.const.shape[:2]
    if group_inputs == 1 and outputs == op.groups:
        return _product("depthwise_conv2d", op, inputs, [layouts.DepthwiseFilter()], params)
    small_groups = group_inputs in SMALL_GROUPS and outputs == op.groups * group_inputs
    fits = outputs <= MAX_GROUPED_CHANNELS and size[0] * size[1] <= MAX_GROUPED_TAPS
    if op.groups > 1 and small_groups and fits:
        return _product("grouped_conv2d", op, inputs, [layouts.FilterDiagonals()], params)
    panels = layouts.FilterPanels(op.groups)
    dense_3x3 = (*size, *op.strides, op.groups) == (3, 3, 1, 1, 1)
    tiny = dims.provably_le(dims.product(y.shape[:3]), WINOGRAD_MIN_PIXELS - 1)
    if dense_3x3 and min(outputs, group_inputs) >= WINOGRAD_MIN_CHANNELS and not tiny:
        stored: list[layouts.Layout] = [panels]
        if outputs * group_inputs <= WINOGRAD_MAX_STORED:
            stored.append(layouts.WinogradFilter())
        return _product("conv2d_winograd", op, inputs, stored, params)
    return _product("conv2d", op, inputs, [panels], params)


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
