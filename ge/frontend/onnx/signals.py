"""Converters of Fourier transforms and their helpers."""

from __future__ import annotations

import numpy as np

from ge import limits
from ge.errors import ModelError
from ge.frontend.onnx.converter import OnnxBuilder, composes, known_array, known_dim, known_int
from ge.frontend.onnx.reader import element_type
from ge.ir.types import FLOAT32
from ge.ops.algebra import DFTD, FFT, STFTD
from ge.ops.checks import normalize_axis, require_rank
from ge.ops.compose.terms import Term, number

_MEL_WORK_BYTES = 16  # for each band and sample: several float64 arrays of half the length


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
    axis = normalize_axis(axis, x.rank)
    default = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    count = known_dim(length, "the length") if length else default
    op = DFTD(axis=axis, length=count, inverse=bool(inverse), onesided=bool(onesided))
    if not inverse or onesided or x.dtype != FLOAT32:
        return x.apply(op)
    # ONNX's conformance data for this mode hold NumPy's float32 rounding, in bins that are 0.
    op.infer(b.checks, x.value.type)
    whole = x.pad({axis: (0, count - x.shape[axis]), -1: (0, 2 - x.shape[-1])})
    return whole.move_axis(axis, -2).apply(FFT(inverse=True)).move_axis(-2, axis)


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
    signal = signal.unsqueeze(2) if signal.rank == 2 else signal  # as PyTorch exports it
    require_rank(signal.value.type, 3, "the signal")
    default = window.size if window else signal.shape[1]
    length = known_dim(frame_length, "the frame length") if frame_length else default
    op = STFTD(step=known_dim(frame_step, "the frame step"), length=length, onesided=bool(onesided))
    return signal.apply(op, window.reshape(length) if window else None)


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
