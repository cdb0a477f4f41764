"""Determinants and Fourier transforms."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ge.errors import ShapeError
from ge.ir.dims import Dim, concrete
from ge.ir.types import Array, TensorType
from ge.ops.base import Op
from ge.ops.checks import Checks, float_dtype, normalize_axis, require_rank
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
        return _as_parts(y, x)


def _as_numbers(x: Array) -> Array:
    """Real or complex ones of double precision, without the axis of parts."""
    parts = np.ascontiguousarray(x, np.float64)
    return (parts.view(np.complex128) if x.shape[-1] == 2 else parts)[..., 0]


def _as_parts(y: Array, like: Array) -> Array:
    return np.stack([y.real, y.imag] if np.iscomplexobj(y) else [y], -1).astype(like.dtype)


def _spectrum(x: Array, length: int, axis: int, onesided: bool) -> Array:
    if onesided and np.isrealobj(x):
        return np.fft.rfft(x, length, axis)
    y = np.fft.fft(x, length, axis)
    return y.take(np.arange(length // 2 + 1), axis) if onesided else y


class DFTD(Op):
    """Transforms along an axis, which is cropped or padded with zeros, in float64.

    The last axis holds a real part and perhaps an imaginary one. A one-sided spectrum has
    length // 2 + 1 bins, and its inverse is real. The inverse divides by the length.
    """

    axis: int
    length: Dim
    inverse: bool = False
    onesided: bool = False

    def infer(self, check: Checks, x: TensorType) -> TensorType:
        if (axis := normalize_axis(self.axis, x.rank)) == x.rank - 1:
            raise ShapeError("the last axis holds the parts of complex numbers, not a signal")
        check.one_of(x.shape[-1], (1, 2), "the last dim")
        check.at_least(self.length, 1, "the length")
        count = self.length // 2 + 1 if self.onesided and not self.inverse else self.length
        parts = 1 if self.onesided and self.inverse else 2
        return TensorType(float_dtype(x), (*x.shape[:axis], count, *x.shape[axis + 1 : -1], parts))

    def compute(self, x: Array) -> Array:
        axis, (length,), signal = self.axis % x.ndim, concrete([self.length]), _as_numbers(x)
        if not x.shape[axis]:  # NumPy's irfft would not pad it
            signal = signal.sum(axis, keepdims=True)
        if not self.inverse:
            return _as_parts(_spectrum(signal, length, axis, self.onesided), x)
        invert = np.fft.irfft if self.onesided else np.fft.ifft
        return _as_parts(invert(signal, length, axis), x)


class STFTD(Op):
    """The spectra [batch, frames, bins, 2] of x[batch, samples, 1 or 2], as DFTD gives them.

    The products with the window are in float64 too, where they are exact. Rounded ones may cancel
    to exactly 0 in a quiet bin, and models divide by it for the phase.
    """

    inputs = "x window?"
    step: Dim
    length: Dim
    onesided: bool = True

    def infer(self, check: Checks, x: TensorType, window: TensorType | None) -> TensorType:
        require_rank(x, 3, "the signal")
        batch, samples, parts = x.shape
        check.one_of(parts, (1, 2), "the last dim")
        check.at_least(self.step, 1, "the frame step")
        check.at_least(self.length, 1, "the frame length")
        check.at_least(samples, self.length, "the length of the signal")
        if window is not None:
            check.equal_shapes(window.shape, (self.length,), "the shapes of window and frame")
        frames = (samples - self.length) // self.step + 1
        bins = self.length // 2 + 1 if self.onesided else self.length
        return TensorType(float_dtype(x, window), (batch, frames, bins, 2))

    def compute(self, x: Array, window: Array | None) -> Array:
        step, length = concrete([self.step, self.length])
        frames = sliding_window_view(_as_numbers(x), length, 1)[:, ::step]
        if window is not None:
            frames = frames * window.astype(np.float64)
        return _as_parts(_spectrum(frames, length, 2, self.onesided), x)
