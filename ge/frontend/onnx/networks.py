"""Converters of matrix products, convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ge.errors import ModelError, ShapeError, UnsupportedError
from ge.frontend.onnx.converter import OnnxBuilder, converts, static
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.graph import Value
from ge.ops.checks import require_rank
from ge.ops.elementwise import Add, Mul
from ge.ops.products import BatchMatMulV2
from ge.ops.windows import AvgPoolV2, Conv2D, MaxPoolV3

Ints = Sequence[int]


@converts("MatMul")
def matmul(b: OnnxBuilder, x: Value, y: Value) -> Value:
    left = b.reshape(x, (1, *x.shape)) if x.rank == 1 else x
    right = b.reshape(y, (*y.shape, 1)) if y.rank == 1 else y
    product = b(BatchMatMulV2(), left, right)
    *batch, rows, columns = product.shape
    return b.reshape(product, (*batch, *[rows][: x.rank - 1], *[columns][: y.rank - 1]))


@converts("Gemm")
def gemm(
    b: OnnxBuilder,
    x: Value,
    y: Value,
    addend: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    def scaled(value: Value, factor: float) -> Value:
        if factor != int(factor) and value.dtype.kind in "iu":
            raise UnsupportedError(f"integers cannot be scaled by {factor}")
        return value if factor == 1 else b(Mul(), value, b.scalar(factor, value))

    require_rank(x.type, 2, "A")
    require_rank(y.type, 2, "B")
    result = scaled(b(BatchMatMulV2(adj_x1=bool(transA), adj_x2=bool(transB)), x, y), alpha)
    return result if addend is None or beta == 0 else b(Add(), result, scaled(addend, beta))


def _as_image(b: OnnxBuilder, x: Value) -> Value:
    """A 1-D signal is an image of height 1."""
    if x.rank > 4:
        raise UnsupportedError(f"{x.rank - 2}-D windows are not supported")
    if x.rank < 3:
        raise ShapeError(f"it needs batch, channel and spatial axes, but has {x.type}")
    return b.reshape(x, (*x.shape[:2], 1, x.shape[2])) if x.rank == 3 else x


def _like(b: OnnxBuilder, image: Value, x: Value) -> Value:
    return b.reshape(image, (*image.shape[:2], *image.shape[6 - x.rank :]))


def _window(
    x: Value, size: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> dict[str, Any]:
    """The attributes of a 2-D NCHW window operator."""
    rank = x.rank - 2
    strides, dilations, pads = (
        strides or [1] * rank,
        dilations or [1] * rank,
        pads or [0] * 2 * rank,
    )
    if not len(size) == len(strides) == len(dilations) == len(pads) / 2 == rank:
        raise ShapeError(f"its window attributes do not have {rank} entries for {x.type}")
    if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ModelError(f"auto_pad {auto_pad!r} is not known")
    paddings: list[Dim] = [0, 0] * (2 - rank)
    for axis, length in enumerate(x.shape[2:]):
        if auto_pad.startswith("SAME"):
            stride, reach = strides[axis], (size[axis] - 1) * dilations[axis] + 1
            total = dims.maximum((dims.ceil_div(length, stride) - 1) * stride + reach - length, 0)
            before = (total + (auto_pad == "SAME_LOWER")) // 2
            paddings += [before, total - before]
        else:
            paddings += [0, 0] if auto_pad == "VALID" else pads[axis::rank]
    ones = [1] * (4 - rank)
    return {
        "strides": (*ones, *strides),
        "dilations": (*ones, *dilations),
        "pads": tuple(paddings),
        "data_format": "NCHW",
    }


@converts("Conv")
def conv(
    b: OnnxBuilder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    image, filter = _as_image(b, x), _as_image(b, weights)
    size = [static(dim, "the filter's size") for dim in weights.shape[2:]]
    if kernel_shape and list(kernel_shape) != size:
        raise ShapeError(f"kernel_shape is {kernel_shape}, but the filter is {weights.type}")
    op = Conv2D(groups=group, **_window(x, size, strides, dilations, pads, auto_pad))
    return _like(b, b(op, image, filter, bias), x)


def _pool(op_type: str) -> None:
    @converts(op_type)
    def convert(
        b: OnnxBuilder,
        x: Value,
        *,
        kernel_shape: Ints,
        auto_pad: str = "NOTSET",
        ceil_mode: int = 0,
        count_include_pad: int = 0,
        dilations: Ints = (),
        pads: Ints = (),
        storage_order: int = 0,  # only concerns the indices of MaxPool, which are refused
        strides: Ints = (),
    ) -> Value:
        image = _as_image(b, x)
        attrs = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
        attrs["ksize"] = (*[1] * (6 - x.rank), *kernel_shape)
        attrs["ceil_mode"] = bool(ceil_mode) and not auto_pad.startswith("SAME")
        if op_type == "MaxPool":
            return _like(b, b(MaxPoolV3(**attrs), image), x)
        return _like(b, b(AvgPoolV2(exclusive=not count_include_pad, **attrs), image), x)


_pool("MaxPool")
_pool("AveragePool")
