"""The converter of DequantizePacked, whose payload is a series of blocks in a format of GGUF.

A decoder takes the fields of all the blocks, each as bytes with a row for each block.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import ml_dtypes
import numpy as np

from ge.dtypes import from_numpy
from ge.errors import ModelError, ShapeError, UnsupportedError, quote
from ge.frontend.onnx.casts import limits
from ge.frontend.onnx.converter import Blocks, Ints, OnnxBuilder, composes
from ge.frontend.onnx.reader import element_type
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.graph import ComputeGraph
from ge.ir.types import FLOAT32, FLOAT64, INT32, Array, DType, is_float
from ge.ops.bits import Bitcast
from ge.ops.blocks import UINT8
from ge.ops.builder import Builder
from ge.ops.compose.terms import Term, concat

_INT8 = np.dtype(np.int8)
_BYTES = np.arange(256)[:, None]


def _digits(bits: int) -> Array:
    return (_BYTES >> np.arange(0, 8, bits)) % (1 << bits)


# Each table has a row for each byte, with the numbers that the byte holds.
_BITS, _PAIRS, _NIBBLES = map(_digits, (1, 2, 4))
_TRITS = (_BYTES * 3 ** np.arange(1, 6) >> 8) % 3 - 1  # the digits of byte / 256 in base 3
_IQ4 = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
# Twice the values of E2M1 are whole numbers, so the scales that go with them are halved.
_FP4 = np.outer([1, -1], [0, 1, 2, 3, 4, 6, 8, 12]).ravel()
_E8M0 = 2.0 ** (_BYTES - 128)
_E4M3 = (_BYTES % 128).astype(UINT8).view(ml_dtypes.float8_e4m3fn).astype(FLOAT32) / 2
_E4M3[127], _E4M3[255] = 0, 240  # in place of NaN


def _read(field: Term, table: Array, run: int = 1) -> Term:
    """Each run of bytes gives the first number of every byte, then the second, and so on."""
    count, length = field.shape
    numbers = Term(field.b, field.b.const(table, FLOAT32 if is_float(table.dtype) else _INT8))
    found = numbers.take(field.cast(INT32).reshape(count, length // run, run), 0)
    return (found.transpose(0, 1, 3, 2) if run > 1 else found).reshape(count, length * len(table.T))


def _signed(field: Term) -> Term:
    return field.apply(Bitcast(dst_type=from_numpy(_INT8)))


def _scale(field: Term, factors: Term | None = None) -> Term:
    """A little-endian float of 2 or 4 bytes, times the factors."""
    word, width = field.slice(1, 0, 1).cast(INT32), field.shape[1]
    assert isinstance(width, int)
    for i in range(1, width):
        word += field.slice(1, i, i + 1).cast(INT32) * 256**i
    floats = Bitcast(dst_type=from_numpy(np.dtype(f"f{width}")))
    scale = word.cast(np.dtype(f"i{width}")).apply(floats).cast(FLOAT32)
    return scale * factors.cast(FLOAT32) if factors else scale


def _plain(table: Array, run: int, d: Term, q: Term) -> list[Term]:
    return [_read(q, table, run), _scale(d)]


def _q4_q5(d: Term, q: Term, m: Term | None = None, high: Term | None = None) -> list[Term]:
    levels = _read(q, _NIBBLES, 16)
    levels = levels + _read(high, _BITS * 16) if high else levels
    return [levels, _scale(d), _scale(m)] if m else [levels - (16 if high else 8), _scale(d)]


def _q8(d: Term, q: Term, **sums: Term) -> list[Term]:
    return [_signed(q), _scale(d)]


def _q2_k(scales: Term, q: Term, d: Term, m: Term) -> list[Term]:
    steps, depths = (_read(scales, _NIBBLES[:, [i]]) for i in (0, 1))
    return [_read(q, _PAIRS, 32), _scale(d, steps), -_scale(m, depths)]


def _q3_k(high: Term, q: Term, scales: Term, tops: Term, d: Term) -> list[Term]:
    steps = _read(scales, _NIBBLES, 8) + _read(tops, _PAIRS * 16 - 32, 4)
    return [_read(q, _PAIRS, 32) + _read(high, _BITS * 4 - 4, 32), _scale(d, steps)]


def _q4_q5_k(
    d: Term, m: Term, scales: Term, depths: Term, rest: Term, q: Term, high: Term | None = None
) -> list[Term]:
    def six_bits(field: Term, nibble: int) -> Term:
        last = _read(field, _PAIRS[:, [3]] * 16) + _read(rest, _NIBBLES[:, [nibble]])
        return concat([_read(field, _BYTES % 64), last], 1)

    levels = _read(q, _NIBBLES, 32)
    levels = levels + _read(high, _BITS * 16, 32) if high else levels
    return [levels, _scale(d, six_bits(scales, 0)), -_scale(m, six_bits(depths, 1))]


def _q6_k(q: Term, high: Term, scales: Term, d: Term) -> list[Term]:
    levels = _read(q, _NIBBLES, 64) + _read(high, _PAIRS * 16 - 32, 32)
    return [levels, _scale(d, _signed(scales))]


def _iq4_xs(d: Term, tops: Term, scales: Term, q: Term) -> list[Term]:
    steps = _read(scales, _NIBBLES) + _read(tops, _PAIRS * 16 - 32)
    return [_read(q, _IQ4[_NIBBLES], 16), _scale(d, steps)]


def _tq1(first: Term, second: Term, last: Term, d: Term) -> list[Term]:
    parts = _read(first, _TRITS, 32), _read(second, _TRITS, 16), _read(last, _TRITS[:, :4], 4)
    return [concat(parts, 1), _scale(d)]


def _fp4(table: Array, run: int, scales: Term, q: Term) -> list[Term]:
    return [_read(q, _FP4[_NIBBLES], run), _read(scales, table)]


class _Format(NamedTuple):
    elements: int
    decode: Callable[..., list[Term]]
    fields: dict[str, int]  # their lengths, in order

    @property
    def length(self) -> int:
        return sum(self.fields.values())

    def unpack(self, blocks: Term) -> list[Term]:
        """Levels, scales and perhaps offsets. The last two cover equal shares of a block."""
        spans = zip(self.fields.items(), accumulate(self.fields.values()), strict=True)
        return self.decode(**{name: blocks.slice(1, end - n, end) for (name, n), end in spans})


def _format(elements: int, decode: Callable[..., list[Term]], **fields: int) -> _Format:
    return _Format(elements, decode, fields)


_FORMATS = {
    "gguf:q4_0": _format(32, _q4_q5, d=2, q=16),
    "gguf:q4_1": _format(32, _q4_q5, d=2, m=2, q=16),
    "gguf:q5_0": _format(32, _q4_q5, d=2, high=4, q=16),
    "gguf:q5_1": _format(32, _q4_q5, d=2, m=2, high=4, q=16),
    "gguf:q8_0": _format(32, _q8, d=2, q=32),
    "gguf:q8_1": _format(32, _q8, d=2, total=2, q=32),
    "gguf:q2_k": _format(256, _q2_k, scales=16, q=64, d=2, m=2),
    "gguf:q3_k": _format(256, _q3_k, high=32, q=64, scales=8, tops=4, d=2),
    "gguf:q4_k": _format(256, _q4_q5_k, d=2, m=2, scales=4, depths=4, rest=4, q=128),
    "gguf:q5_k": _format(256, _q4_q5_k, d=2, m=2, scales=4, depths=4, rest=4, high=32, q=128),
    "gguf:q6_k": _format(256, _q6_k, q=128, high=64, scales=16, d=2),
    "gguf:q8_k": _format(256, _q8, d=4, q=256, totals=32),
    "gguf:iq4_nl": _format(32, partial(_plain, _IQ4[_NIBBLES], 16), d=2, q=16),
    "gguf:iq4_xs": _format(256, _iq4_xs, d=2, tops=2, scales=4, q=128),
    "gguf:tq1_0": _format(256, _tq1, first=32, second=16, last=4, d=2),
    "gguf:tq2_0": _format(256, partial(_plain, _PAIRS - 1, 32), q=64, d=2),
    "gguf:mxfp4": _format(32, partial(_fp4, _E8M0, 16), scales=1, q=16),
    "gguf:nvfp4": _format(64, partial(_fp4, _E4M3, 8), scales=4, q=32),
    "gguf:q1_0": _format(128, partial(_plain, _BITS * 2 - 1, 1), d=2, q=16),
    "gguf:q2_0": _format(64, partial(_plain, _PAIRS - 1, 1), d=2, q=16),
}
_WITH_CODEBOOKS = {
    *("gguf:iq1_s", "gguf:iq1_m", "gguf:iq2_xxs", "gguf:iq2_xs", "gguf:iq2_s"),
    *("gguf:iq3_xxs", "gguf:iq3_s"),
}


def _folded(function: Callable[..., list[Term]], *operands: Term) -> list[Term]:
    """Constants fold in a graph of their own, which frees the steps between."""
    if all(x.value.const is not None for x in operands):
        b, aside = operands[0].b, Builder(ComputeGraph())
        copies = (Term(aside, aside.const(x.value.const)) for x in operands)
        arrays = [y.value.const for y in function(*copies)]
        aside.graph.clear()
        if all(array is not None for array in arrays):
            return [Term(b, b.const(array)) for array in arrays]
    return function(*operands)


def _values(parts: Sequence[Term], shape: Sequence[Dim], dtype: DType) -> Term:
    def compute(levels: Term, scales: Term, offsets: Term | None = None) -> list[Term]:
        y = levels.reshape(*scales.shape, levels.shape[1] // scales.shape[1]).cast(FLOAT32)
        y *= scales.unsqueeze(2)
        return [(y + offsets.unsqueeze(2) if offsets else y).reshape(*shape).cast(dtype)]

    return _folded(compute, *parts)[0]


def _as_blocks(b: Builder, parts: Sequence[Term], rows: int, dtype: DType) -> Blocks | None:
    """A matrix as (levels - zero) * scale, if its type can hold the scales and zero points."""
    arrays = [part.value.const.reshape(rows, -1) for part in parts if part.value.const is not None]
    if len(arrays) < len(parts) or dtype == FLOAT64:  # which would show a zero point's rounding
        return None
    levels, scales, *offsets = arrays
    size, zeros = levels.size // scales.size, np.zeros((), FLOAT32)
    with np.errstate(all="ignore"):
        if offsets:
            flat = scales == 0  # which leaves the offset alone, as (0 - -1) * offset
            levels = np.where(np.repeat(flat, size, 1), 0, levels).view(UINT8)
            zeros = np.where(flat, -1, -offsets[0] / scales)
            scales = np.where(flat, offsets[0], scales)
        if not all(np.isfinite(x).all() and (x.astype(dtype) == x).all() for x in (scales, zeros)):
            return None
    nibble = np.dtype(ml_dtypes.uint4 if offsets else ml_dtypes.int4)
    if limits(nibble).min <= levels.min() and levels.max() <= limits(nibble).max:
        levels = levels.astype(nibble)
    scale, zero = (Term(b, b.const(x, dtype)) for x in (scales, zeros))
    return Blocks(Term(b, b.const(levels)), scale, zero, 1, size)


@composes("DequantizePacked")
def dequantize_packed(
    b: OnnxBuilder, x: Term, *, format: str, shape: Ints, output_dtype: int = 1
) -> Term:
    if format in _WITH_CODEBOOKS:
        raise UnsupportedError(f"the format {quote(format)} is not supported: it needs a codebook")
    if (form := _FORMATS.get(format)) is None:
        raise ModelError(f"the format {quote(format)} is not known")
    if (dtype := element_type(output_dtype)).itemsize < 2 or not is_float(dtype):
        raise ModelError(f"output_dtype must be a float of 16, 32 or 64 bits, not {dtype}")
    if not shape or min(shape) < 0 or shape[-1] % form.elements:
        raise ModelError(
            f"the shape is {list(shape)}, but must have no negative dim, "
            f"and end in a multiple of {form.elements} for {format}"
        )
    if x.dtype != UINT8 or x.rank != 1:
        raise ShapeError(f"the payload must be uint8 of rank 1, but is {x.value.type}")
    count = dims.product(shape) // form.elements
    b.checks.equal(x.size, count * form.length, "the bytes of the payload and of its blocks")
    b.keep_guards(b.checks, "DequantizePacked")
    if count == 0:
        return Term(b, b.const(0, dtype)).broadcast(*shape)

    def rows(pick: Callable[[Term], Term]) -> Term:
        picked = pick(x.reshape(shape[0], count // shape[0] * form.length))
        blocks = picked.reshape(picked.size // form.length, form.length)
        return _values(_folded(form.unpack, blocks), (*picked.shape[:-1], *shape[1:]), dtype)

    parts = _folded(form.unpack, x.reshape(count, form.length))
    y = _values(parts, shape, dtype)
    if len(shape) > 1:
        b.packed[y.value] = rows
    if len(shape) == 2 and (found := _as_blocks(b, parts, shape[0], dtype)):
        b.blocked[y.value] = found
    return y
