"""Converters of Fourier transforms and their helpers."""

from __future__ import annotations

import numpy as np

from ge import limits
from ge.errors import ModelError, ShapeError
from ge.frontend.onnx.converter import OnnxBuilder, composes, known_array, known_dim, known_int
from ge.frontend.onnx.reader import element_type
from ge.ir.dims import Dim
from ge.ir.types import FLOAT64
from ge.ops.algebra import FFT
from ge.ops.checks import float_dtype, normalize_axis
from ge.ops.compose.terms import Term, concat, number, positions

_MEL_WORK_BYTES = 16  # for each band and sample: several float64 arrays of half the length


def _transform(x: Term, length: Dim, inverse: bool, onesided: bool) -> Term:
    """Along the axis before the last, which holds the real part and perhaps the imaginary one."""
    x.require_at_least(x.shape[-1], 1, "the last dim")
    x.require_at_least(2 - x.shape[-1], 0, "2 minus the last dim")
    bins = length // 2 + 1
    kept = bins if onesided and inverse else length
    x = x.pad({-2: (0, kept - x.shape[-2]), -1: (0, 2 - x.shape[-1])})
    if onesided and inverse:  # the other half of the spectrum is the conjugate of this one
        mirrored = x.slice(-2, length - bins, 0, -1) * number(x.b, [1, -1], x.dtype)
        return concat([x, mirrored], -2).apply(FFT(inverse=True)).slice(-1, 0, 1)
    y = x.apply(FFT(inverse=inverse))
    return y.slice(-2, 0, bins) if onesided else y


@composes("DFT")
def dft(
    b: OnnxBuilder,
    x: Term,
    length: Term | None = None,
    which: Term | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Term:
    if b.opset >= 20:
        axis = known_int(which or [-2], "the axis")
    if (axis := normalize_axis(axis, x.rank)) == x.rank - 1:
        raise ShapeError("the last axis holds the parts of complex numbers, not a signal")
    default = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    count = known_dim(length, "the length") if length else default
    return _transform(x.move_axis(axis, -2), count, bool(inverse), bool(onesided)).move_axis(
        -2, axis
    )


@composes("STFT")
def stft(
    b: OnnxBuilder,
    signal: Term,
    frame_step: Term,
    window: Term | None = None,
    frame_length: Term | None = None,
    *,
    onesided: int = 1,
) -> Term:
    """In float64, where the products with the window are exact.

    Rounded ones may cancel to exactly 0 in a quiet bin, and models divide by it for the phase.
    """
    dtype = float_dtype(signal.value.type, window.value.type if window else None)
    signal = signal.unsqueeze(2) if signal.rank == 2 else signal  # as PyTorch exports it
    step, samples = known_dim(frame_step, "the frame step"), signal.shape[1]
    default = window.size if window else samples
    length = known_dim(frame_length, "the frame length") if frame_length else default
    b.checks.at_least(step, 1, "the frame step")
    b.checks.at_least(samples, length, "the length of the signal")
    starts = positions(b, (samples - length) // step + 1) * step
    frames = signal.cast(FLOAT64).take(starts.unsqueeze(1) + positions(b, length), 1)
    if window is not None:
        frames = frames * window.reshape(length, 1).cast(FLOAT64)
    return _transform(frames, length, False, bool(onesided)).cast(dtype)


@composes("MelWeightMatrix")
def mel_weight_matrix(
    b: OnnxBuilder,
    band_count: Term,
    dft_length: Term,
    sample_rate: Term,
    lower_edge: Term,
    upper_edge: Term,
    *,
    output_datatype: int = 1,
) -> Term:
    """Triangles whose corners are evenly spaced in mels, and rounded down to bins."""
    bands, length = (
        known_int(band_count, "the number of bands"),
        known_int(dft_length, "the length"),
    )
    rate = known_int(sample_rate, "the sample rate")
    if min(bands, length, rate) < 1:
        raise ModelError("the number of bands, the length and the sample rate must be positive")
    limits.COMPUTED_CONSTANT_BYTES.check(
        _MEL_WORK_BYTES * bands * length, "the work space for its matrix"
    )
    edges = [float(known_array(edge, "an edge").item()) for edge in (lower_edge, upper_edge)]
    low, high = 2595 * np.log10(1 + np.array(edges) / 700)
    hertz = 700 * (10 ** (np.linspace(low, high, bands + 2, endpoint=False) / 2595) - 1)
    corners = (length + 1) * hertz // rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    slope = np.where(bins < peak, peak - left, right - peak)
    weights = (1 - np.abs(bins - peak) / np.maximum(slope, 1)).clip(0)
    return number(b, weights, element_type(output_datatype))
