"""Determinants and Fourier transforms."""

from __future__ import annotations

import numpy as np

from ge.ir.types import Array, TensorType
from ge.ops.base import Op
from ge.ops.checks import Checks, float_dtype, normalize_axis
from ge.ops.products import accumulator
from ge.ops.reductions import widened


class MatrixDeterminant(Op):
    def infer(self, check: Checks, x: TensorType) -> TensorType:
        check.equal(x.shape[normalize_axis(-2, x.rank)], x.shape[-1], "the sides of a matrix")
        return TensorType(float_dtype(x), x.shape[:-2])

    def compute(self, x: Array) -> Array:
        return np.asarray(np.linalg.det(widened(x))).astype(x.dtype)


class FFT(Op):
    """Transforms x[..., n, 2], real and imaginary parts, along n. The inverse divides by n."""

    inverse: bool = False

    def infer(self, check: Checks, x: TensorType) -> TensorType:
        check.at_least(x.shape[normalize_axis(-2, x.rank)], 1, "the length of the signal")
        check.equal(x.shape[-1], 2, "the last dim and 2")
        return TensorType(float_dtype(x), x.shape)

    def compute(self, x: Array) -> Array:
        parts = np.ascontiguousarray(accumulator(x))
        signal = parts.view(np.result_type(parts, np.complex64))[..., 0]
        y = np.fft.ifft(signal) if self.inverse else np.fft.fft(signal)
        return np.stack([y.real, y.imag], -1).astype(x.dtype)
