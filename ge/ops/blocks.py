"""Products with weights that are quantised in blocks, as those of language models are."""

from __future__ import annotations

import math

import numpy as np

from ge.errors import ShapeError
from ge.ir.types import FLOAT32, Array, TensorType
from ge.ops.checks import Checks, float_dtype, require_rank
from ge.ops.products import FusedMatMul, WithEpilogue

UINT8 = np.dtype(np.uint8)
BLOCK_GRAIN = 16  # of which a block's size is a multiple
MAX_INPUT_BLOCK = 256
SMALLEST_PEAK = 2.0**-100  # whose reciprocal is still far from overflowing


def unpack_levels(packed: Array, bits: int) -> Array:
    """Along the last axis, with the low bits of each byte first."""
    parts = [(packed >> shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)]
    return np.stack(parts, -1).reshape(*packed.shape[:-1], packed.shape[-1] * len(parts))


def pack_levels(levels: Array, bits: int) -> Array:
    count = 8 // bits
    return np.asarray(sum(levels[..., i::count] << (i * bits) for i in range(count)), UINT8)


class BlockMatMul(WithEpilogue):
    """x[..., K] times a matrix whose column n is (levels[n] - zeros[:, n]) * scales[:, n].

    A row of the uint8 weights packs the levels of whole blocks, of which the first K count.
    Scales and zeros are [blocks, N]. Without zeros, they are half the number of levels.

    `byte_inputs` allows an engine to round x to int8, in runs of gcd(block_size, 256) elements
    whose largest magnitude becomes 127.
    """

    inputs = "x weights bias? residual? scales zeros?"
    bits: int
    block_size: int
    byte_inputs: bool = False

    def infer(
        self, check: Checks, x: TensorType, weights: TensorType, *others: TensorType | None
    ) -> TensorType:
        bias, residual, scales, zeros = others
        assert scales is not None
        if self.bits not in (4, 8) or (self.byte_inputs and self.bits != 4):
            raise ShapeError("levels have 4 or 8 bits, and 4 with byte_inputs")
        if self.block_size < 1 or self.block_size % BLOCK_GRAIN:
            raise ShapeError(f"block_size must be a positive multiple of {BLOCK_GRAIN}")
        if weights.dtype != UINT8 or not x.rank or not isinstance(depth := x.shape[-1], int):
            raise ShapeError(f"it needs uint8 weights and a fixed depth, not {weights} and {x}")
        require_rank(weights, 2, "weights")
        check.at_least(depth, 1, "the depth")
        float_dtype(x, scales, zeros)
        columns, blocks = weights.shape[0], -(-depth // self.block_size)
        row = blocks * self.block_size * self.bits // 8
        check.equal(weights.shape[1], row, "the bytes in a row of weights and in its blocks")
        for given in filter(None, (scales, zeros)):
            check.equal_shapes(given.shape, (blocks, columns), "a shape and [blocks, N]")
        return self.plain.infer(check, x, x.with_shape((depth, columns)), bias, residual)

    @property
    def plain(self) -> FusedMatMul:
        return FusedMatMul(activation=self.activation, activation_args=self.activation_args)

    def matrix(self, depth: int, weights: Array, scales: Array, zeros: Array | None) -> Array:
        """[K, N], in at least float32."""
        dtype = scales.dtype if scales.itemsize > 4 else FLOAT32
        shape = len(weights), len(scales), self.block_size
        levels = unpack_levels(weights, self.bits).reshape(shape).astype(dtype)
        levels -= 1 << (self.bits - 1) if zeros is None else zeros.T[..., None].astype(dtype)
        levels *= scales.T[..., None].astype(dtype)
        return levels.reshape(shape[0], shape[1] * shape[2])[:, :depth].T

    def _rounded(self, x: Array) -> Array:
        run, depth = math.gcd(self.block_size, MAX_INPUT_BLOCK), x.shape[-1]
        padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -depth % run)])
        runs = padded.reshape(-1, run)
        peaks = np.maximum(np.abs(runs).max(1, keepdims=True), SMALLEST_PEAK)
        rounded = np.rint(runs * (127 / peaks)) * (peaks / 127)
        return np.asarray(rounded.reshape(padded.shape)[..., :depth])

    def compute(self, x: Array, weights: Array, *others: Array | None) -> Array:
        bias, residual, scales, zeros = others
        assert scales is not None
        matrix = self.matrix(x.shape[-1], weights, scales, zeros)
        left = x.astype(matrix.dtype)
        left = self._rounded(left) if self.byte_inputs else left
        return self.plain.compute(left, matrix, bias, residual).astype(x.dtype)
