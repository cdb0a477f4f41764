"""Converters of the operators whose weights are quantised in blocks."""

from __future__ import annotations

import numpy as np

from ge.errors import ModelError, ShapeError, UnsupportedError
from ge.frontend.onnx import blocks
from ge.frontend.onnx.casts import is_small_float
from ge.frontend.onnx.contributed.domain import DOMAIN, refuse_if_set
from ge.frontend.onnx.converter import OnnxBuilder, composes, known_array, static
from ge.frontend.onnx.integers import centered
from ge.frontend.onnx.networks import matmul
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.types import FLOAT32, INT64, Array, is_float
from ge.ops.blocks import UINT8, pack_levels, unpack_levels
from ge.ops.checks import normalize_axis
from ge.ops.compose.terms import Term, positions

BYTE_INPUTS = 4  # the accuracy level that lets x be rounded to int8

_FP4 = np.array([0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4], FLOAT32)
# The quantiles of a normal distribution that QLoRA (Dettmers et al., 2023) calls NormalFloat.
_NF4 = np.array(
    [
        *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
    ],
    FLOAT32,
)
_CODES = {0: np.concatenate([_FP4, -_FP4]), 1: _NF4}


def _check_packing(bits: int, block_size: int) -> None:
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"weights of {bits} bits are not supported")
    if block_size < 16 or block_size & (block_size - 1):
        raise ModelError(f"block_size is {block_size}, but must be a power of 2 from 16 on")


def _stored(x: Term, what: str, *shape: int, packed: bool = False) -> Array:
    """Older files have these flat, and newer ones split the last axis."""
    array = known_array(x, what)
    fits = array.size == dims.product(shape) and (
        array.ndim < 2 or len(shape) < 2 or len(array) == shape[0]
    )
    if min(shape) < 0 or not fits or not (x.dtype == UINT8 if packed else is_float(x.dtype)):
        wanted = f"{'uint8' if packed else 'float'}{list(shape)}"
        raise ShapeError(f"{what} must be {wanted}, not {x.value.type}")
    return array.reshape(shape)


@composes(DOMAIN + "MatMulNBits")
def matmul_n_bits(
    b: OnnxBuilder,
    x: Term,
    weights: Term,
    scales: Term,
    zero_points: Term | None = None,
    groups: Term | None = None,
    bias: Term | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Term:
    refuse_if_set(weight_prepacked=weight_prepacked)
    _check_packing(bits, block_size)
    b.checks.equal_shapes(x.shape[-1:], (K,), "the last dim of A, and K")
    if weights.size == 0:  # a projection that is left out
        return (bias or x.like(0)).broadcast(*x.shape[:-1], N)
    count = -(-K // block_size)
    packed = _stored(weights, "B", N, count * block_size * bits // 8, packed=True)
    steps, zeros = _stored(scales, "the scales", N, count), None
    if zero_points and zero_points.dtype == UINT8:
        zeros = _stored(zero_points, "the zero points", N, -(-count * bits // 8), packed=True)
        zeros = unpack_levels(zeros, bits)[:, :count]
    elif zero_points:
        zeros = _stored(zero_points, "the zero points", N, count)
    elif bits == 2 or groups:
        zeros = np.full_like(steps, 1 << (bits - 1))
    if groups is not None:  # any block for each row of the weights
        order = known_array(groups, "g_idx").ravel()[:K]
        if zeros is None or len(order) != K or order.min() < 0 or order.max() >= count:
            raise ShapeError(f"g_idx must give each of {K} rows one of {count} blocks")
        levels = unpack_levels(packed, bits)[:, :K].astype(FLOAT32)
        matrix = (levels - zeros[:, order].astype(FLOAT32)) * steps[:, order].astype(FLOAT32)
        y = matmul(b, x, Term(b, b.const(matrix.T, x.dtype)))
    else:
        if bits == 2:
            packed, bits = pack_levels(unpack_levels(packed, 2), 4), 4
        rows = blocks.Rows(packed, bits, block_size, steps, zeros)
        y = blocks.multiply(x, K, rows, byte_inputs=accuracy_level == BYTE_INPUTS and bits == 4)
    return y + bias if bias else y


@composes(DOMAIN + "MatMulBnb4")
def matmul_with_codes(
    b: OnnxBuilder,
    x: Term,
    weights: Term,
    peaks: Term,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Term:
    """Its 16 values are not evenly spaced, so the weights are dequantised here."""
    _check_packing(4, block_size)
    if transB != 1:
        raise UnsupportedError("transB=0, which is for training, is not supported")
    if quant_type not in _CODES:
        raise UnsupportedError(f"quant_type {quant_type} is not supported")
    packed = _stored(weights, "B", (N * K + 1) // 2, packed=True)
    scales = _stored(peaks, "absmax", -(-N * K // block_size)).astype(FLOAT32)
    codes = unpack_levels(packed, 4).reshape(-1, 2)[:, ::-1].ravel()[: N * K]
    spread = np.repeat(scales, min(block_size, N * K))[: N * K]
    matrix = (_CODES[quant_type][codes] * spread).reshape(N, K)
    return matmul(b, x, Term(b, b.const(matrix.T, x.dtype)))


def _spread(x: Term, axis: int, length: Dim, block_size: int) -> Term:
    return x.take(positions(x.b, length) / block_size, axis)


@composes(DOMAIN + "GatherBlockQuantized")
def gather_blocks(
    b: OnnxBuilder,
    table: Term,
    indices: Term,
    scales: Term,
    zero_points: Term | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Term:
    """An index out of range gives zeros."""
    _check_packing(bits, block_size)
    axis, along = (normalize_axis(x, table.rank) for x in (gather_axis, quantize_axis))
    is_packed = table.dtype == UINT8
    if is_packed and (axis, along) != (0, table.rank - 1):
        raise UnsupportedError("uint8 data needs gather_axis 0, and blocks along its last axis")
    length = static(table.shape[along], "the table's size") * (8 // bits if is_packed else 1)
    by_block = [*table.shape[:along], -(-length // block_size), *table.shape[along + 1 :]]
    broadcasts = is_small_float(table.dtype)
    if not is_float(scales.dtype) or not (broadcasts or list(scales.shape) == by_block):
        raise ShapeError(f"the scales must be float{by_block}, not {scales.value.type}")
    count, indices = table.shape[axis], indices.cast(INT64)
    inside = (indices >= -count) & (indices < count)
    picks = (indices + count).where(indices < 0, indices).where(inside, 0)

    def picked(x: Term, packs: bool = False) -> Term:
        if along == axis:
            return x.broadcast(*by_block).take(picks / block_size, axis)
        if packs:
            rows = blocks.levels_in(x.take(picks, 0), bits)
        else:
            rows = x.broadcast(*by_block).take(picks, axis)
        return _spread(rows, along + (picks.rank - 1 if along > axis else 0), length, block_size)

    if is_packed:
        zeros = picked(zero_points, packs=True) if zero_points else 1 << (bits - 1)
        levels = blocks.levels_in(table.take(picks, 0), bits) - zeros
    else:
        levels = centered(b, table.take(picks, axis), zero_points and picked(zero_points))
    y = levels * picked(scales).cast(FLOAT32)
    keep = inside.reshape(*inside.shape, *[1] * (table.rank - 1 - axis))
    return y.where(keep, 0).cast(scales.dtype)
