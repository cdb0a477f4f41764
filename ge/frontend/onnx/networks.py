"""Converters of matrix products, convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence

from ge.errors import ModelError, ShapeError, quote
from ge.frontend.onnx import run_time
from ge.frontend.onnx.blocks import multiply_blocks
from ge.frontend.onnx.converter import (
    Ints,
    OnnxBuilder,
    composes,
    converts,
    known_ints,
    static,
)
from ge.frontend.onnx.integers import convolve_dequantized, multiply_dequantized
from ge.frontend.onnx.reductions import lp_norm
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.graph import Value
from ge.ir.types import FLOAT64, strides_of
from ge.ops.algebra import MatrixDeterminant
from ge.ops.checks import require_rank
from ge.ops.compose import windows
from ge.ops.compose.einsum import einsum
from ge.ops.compose.indexing import scatter_rows
from ge.ops.compose.sampling import convolve_deformed
from ge.ops.compose.terms import Term, positions, total
from ge.ops.compose.transposed import convolve_transposed
from ge.ops.compose.windows import Slide
from ge.ops.products import BatchMatMulV2


def _multiply_quantized(b: OnnxBuilder, x: Term, y: Term, transposed: bool = False) -> Term | None:
    return multiply_dequantized(b, x, y, transposed) or multiply_blocks(b, x, y, transposed)


@composes("MatMul")
def matmul(b: OnnxBuilder, x: Term, y: Term) -> Term:
    if x.rank > 1 and y.rank > 1:
        return _multiply_quantized(b, x, y) or x @ y
    left = x.unsqueeze(0) if x.rank == 1 else x
    product = left @ (y.unsqueeze(1) if y.rank == 1 else y)
    *batch, rows, columns = product.shape
    return product.reshape(*batch, *[rows][: x.rank - 1], *[columns][: y.rank - 1])


@composes("Gemm")
def gemm(
    b: OnnxBuilder,
    x: Term,
    y: Term,
    addend: Term | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Term:
    if b.opset < 29:
        require_rank(x.value.type, 2, "A")
    require_rank(y.value.type, 2, "B")
    op = BatchMatMulV2(adj_x1=bool(transA) and x.rank > 1, adj_x2=bool(transB))
    result = None if op.adj_x1 else _multiply_quantized(b, x, y, op.adj_x2)
    result = result or (x.unsqueeze(0) if x.rank == 1 else x).apply(op, y)
    shape = result.shape[-x.rank :]
    result = result.reshape(*shape)
    if x.dtype.kind in "iu" and not (alpha.is_integer() and beta.is_integer()):
        result = result.cast(FLOAT64)
    if alpha != 1:
        result = result * alpha
    if addend is not None and beta != 0:
        addend = addend.cast(result.dtype) if addend.dtype == x.dtype else addend
        result = result + (addend if beta == 1 else addend * beta)
        b.checks.equal_shapes(
            result.shape, shape, "the shapes of the product and of its sum with C"
        )
    return result.cast(x.dtype)


@composes("Einsum")
def einstein_sum(b: OnnxBuilder, *operands: Term, equation: str) -> Term:
    return einsum(equation, operands)


@converts("Det")
def determinant(b: OnnxBuilder, x: Value) -> Value:
    return b(MatrixDeterminant(), x)


def slides_for(
    image: Sequence[Dim], size: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str = ""
) -> list[Slide]:
    """A window over these spatial dims, from ONNX's attributes."""
    rank = len(image)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads if pads and auto_pad in ("", "NOTSET") else [0] * 2 * rank
    if not rank or not len(size) == len(strides) == len(dilations) == len(pads) / 2 == rank:
        raise ShapeError(f"its window attributes do not fit {rank} spatial axes")
    if min(*size, *strides, *dilations) < 1:
        raise ShapeError("window sizes, strides and dilations must be positive")
    if min(pads) < 0:
        raise ShapeError("pads must not be negative")
    if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ModelError(f"auto_pad {quote(auto_pad)} is not known")
    slides = [*map(Slide, size, strides, dilations, pads[:rank], pads[rank:])]
    if auto_pad.startswith("SAME"):
        for axis, (length, slide) in enumerate(zip(image, slides, strict=True)):
            end = (dims.ceil_div(length, slide.stride) - 1) * slide.stride + slide.reach
            slides[axis] = _centered(slide, dims.maximum(end - length, 0), auto_pad)
    return slides


def _centered(slide: Slide, padding: Dim, auto_pad: str) -> Slide:
    before = padding // 2 if auto_pad == "SAME_UPPER" else padding - padding // 2
    return slide._replace(before=before, after=padding - before)


def filter_size(weights: Term, kernel_shape: Ints) -> Ints:
    size = [static(dim, "the filter's size") for dim in weights.shape[2:]]
    if kernel_shape and list(kernel_shape) != size:
        raise ShapeError(f"kernel_shape is {kernel_shape}, but the filter is {weights.value.type}")
    return size


@composes("Conv")
def conv(
    b: OnnxBuilder,
    x: Term,
    weights: Term,
    bias: Term | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Term:
    size = filter_size(weights, kernel_shape)
    slides = slides_for(x.shape[2:], size, strides, dilations, pads, auto_pad)
    y = convolve_dequantized(b, x, weights, bias, slides, group)
    return y or windows.convolve(x, weights, bias, slides, group)


@composes("ConvTranspose")
def conv_transpose(
    b: OnnxBuilder,
    x: Term,
    weights: Term,
    bias: Term | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Term:
    image, size = x.shape[2:], filter_size(weights, kernel_shape)
    slides = slides_for(image, size, strides, dilations, pads, auto_pad)
    extras = output_padding or [0] * len(image)
    for axis, (length, slide, extra) in enumerate(zip(image, slides, extras, strict=True)):
        spanned = (length - 1) * slide.stride + slide.reach + extra
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - len(image)] if output_shape else length * slide.stride
            slide = _centered(slide, dims.maximum(spanned - wanted, 0), auto_pad)
            slide = slide._replace(after=spanned - wanted - slide.before)
        slides[axis] = slide._replace(after=slide.after - extra)
    return convolve_transposed(x, weights, bias, slides, group)


@composes("DeformConv")
def deform_conv(
    b: OnnxBuilder,
    x: Term,
    weights: Term,
    offsets: Term,
    bias: Term | None = None,
    mask: Term | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Term:
    slides = slides_for(x.shape[2:], filter_size(weights, kernel_shape), strides, dilations, pads)
    wide = x.widened(), weights.widened(), offsets.widened(), mask and mask.widened()
    y = convolve_deformed(*wide, slides, group, offset_group)
    return (y if bias is None else y + bias.widened().along(1, y.rank)).cast(x.dtype)


@composes("Col2Im")
def col2im(
    b: OnnxBuilder,
    columns: Term,
    image_shape: Term,
    block_shape: Term,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Term:
    image = run_time.sizes(b, image_shape, "the image's shape")
    size = known_ints(block_shape, "the block's shape")
    return windows.fold_patches(columns, image, slides_for(image, size, strides, dilations, pads))


def rounds_up(ceil_mode: int, auto_pad: str) -> bool:
    return bool(ceil_mode) and not auto_pad.startswith("SAME")


@composes("MaxPool")
def max_pool(
    b: OnnxBuilder,
    x: Term,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> list[Term]:
    image = x.shape[2:]
    slides = slides_for(image, kernel_shape, strides, dilations, pads, auto_pad)
    y = windows.max_pool(x, slides, rounds_up(ceil_mode, auto_pad))
    if not any(b.wanted[1:]):
        return [y]
    offset = row_major = windows.max_pool_offsets(x, y, slides)
    if storage_order:
        offset = total(
            row_major / stride % image[axis] * dims.product(image[:axis])
            for axis, stride in enumerate(strides_of(image))
        )
    first = positions(b, x.shape[0] * x.shape[1]) * dims.product(image)
    return [y, offset + first.reshape(*x.shape[:2], *[1] * len(image))]


@composes("AveragePool")
def average_pool(
    b: OnnxBuilder,
    x: Term,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Term:
    slides = slides_for(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    up = rounds_up(ceil_mode, auto_pad)
    if count_include_pad and any(slide.dilation > 1 for slide in slides):
        # ONNX's own cases divide a dilated window by its full size, even where it overhangs the
        # padding. For other windows they follow PyTorch, which does not.
        slides, up = windows.whole_windows(x, slides, up), False
    return windows.average_pool(x, slides, up, bool(count_include_pad))


@composes("LpPool")
def lp_pool(
    b: OnnxBuilder,
    x: Term,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Term:
    slides = slides_for(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    up = rounds_up(ceil_mode, auto_pad)
    return lp_norm(x, p, lambda powers: windows.sum_pool(powers, slides, up)).cast(x.dtype)


@composes("MaxUnpool")
def max_unpool(
    b: OnnxBuilder,
    x: Term,
    indices: Term,
    output_shape: Term | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Term:
    if output_shape is None:
        pairs = zip(
            x.shape[2:], slides_for(x.shape[2:], kernel_shape, strides, (), pads), strict=True
        )
        shape = [
            *x.shape[:2],
            *((n - 1) * s.stride + s.size - s.before - s.after for n, s in pairs),
        ]
    else:
        shape = run_time.sizes(b, output_shape, "the output's shape")
    return scatter_rows(x.like(0).broadcast(dims.product(shape)), indices, x).reshape(*shape)
