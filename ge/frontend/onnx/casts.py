"""Converters of casts, and the rules for the types of 8 bits or fewer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from ge.dtypes import from_numpy
from ge.errors import ModelError, quote
from ge.frontend.onnx.converter import OnnxBuilder, composes
from ge.frontend.onnx.reader import element_type
from ge.ir.types import FLOAT32, INT32, DType
from ge.ops.bits import Bitcast
from ge.ops.compose.terms import Term
from ge.ops.elementwise import IsNan

_MANTISSA = 1 << 23  # of float32


def is_small_float(dtype: DType) -> bool:
    return dtype.itemsize == 1 and dtype.name.startswith("float")


def is_integer(dtype: DType) -> bool:
    return dtype.name.startswith(("int", "uint"))


def limits(dtype: DType) -> Any:
    """NumPy's `iinfo` or `finfo`, for the narrow types too."""
    describe: Callable[[DType], Any] = ml_dtypes.iinfo if is_integer(dtype) else ml_dtypes.finfo
    return describe(dtype)


def _is_narrow(dtype: DType) -> bool:
    """NumPy converts such a type to and from the common ones, but not to the other narrow ones."""
    return is_small_float(dtype) or (is_integer(dtype) and dtype.kind == "V")


def convert(
    b: OnnxBuilder, x: Term, dtype: DType, saturate: int = 1, round_mode: str = "up"
) -> Term:
    if x.dtype == dtype:
        return x
    if _is_narrow(x.dtype):
        x = x.cast(INT32 if is_integer(x.dtype) else FLOAT32)
    if not _is_narrow(dtype):
        return Term(b, b.explicit_cast(x.value, dtype))
    if is_integer(dtype):
        return x.cast(INT32).cast(dtype)
    if dtype.name == "float8_e8m0fnu":
        return _power_of_two(x.cast(FLOAT32), dtype, bool(saturate), round_mode)
    x = x.widened()
    if saturate:
        if dtype.name.endswith("fnuz") and b.opset < 24:
            x = x.where(abs(x) < np.inf, np.nan)
        most = float(limits(dtype).max)
        x = x.like(most).where(x > most, x.like(-most).where(x < -most, x))
    return x.cast(dtype)


def _power_of_two(x: Term, dtype: DType, saturate: bool, round_mode: str) -> Term:
    """The type is the exponent field of a float32, with 255 for NaN and 0 for 2**-127."""
    # The mantissas from which a normal number, and a denormal one, round up.
    edges = {
        "up": (1, _MANTISSA // 2 + 1),
        "nearest": (_MANTISSA // 2, _MANTISSA * 3 // 4),
        "down": (_MANTISSA, _MANTISSA),
    }
    if round_mode not in edges:
        raise ModelError(f"the rounding mode {quote(round_mode)} is not known")
    normal, denormal = edges[round_mode]
    size = abs(x)
    bits = size.apply(Bitcast(dst_type=from_numpy(INT32)))
    exponent = bits / _MANTISSA
    up = bits - exponent * _MANTISSA >= bits.like(normal).where(exponent > 0, denormal)
    code = (exponent + up.cast(INT32)).minimum(254)
    valid = ~x.apply(IsNan()) if saturate else (size >= 2.0**-127) & (size <= 2.0**127)
    return (
        code.where(valid, 255).cast(np.dtype(np.uint8)).apply(Bitcast(dst_type=from_numpy(dtype)))
    )


@composes("Cast")
def cast(b: OnnxBuilder, x: Term, *, to: int, saturate: int = 1, round_mode: str = "up") -> Term:
    return convert(b, x, element_type(to), saturate, round_mode)


@composes("CastLike")
def cast_like(
    b: OnnxBuilder, x: Term, like: Term, *, saturate: int = 1, round_mode: str = "up"
) -> Term:
    return convert(b, x, like.dtype, saturate, round_mode)


def _width(dtype: DType) -> int:
    if not _is_narrow(dtype):
        return 8 * dtype.itemsize
    return int(limits(dtype).bits)


@composes("BitCast")
def bit_cast(b: OnnxBuilder, x: Term, *, to: int) -> Term:
    dtype = element_type(to)
    b.checks.equal(_width(x.dtype), _width(dtype), "the widths of the two types")
    return x.apply(Bitcast(dst_type=from_numpy(dtype)))
