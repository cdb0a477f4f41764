"""The shape that a tensor has on a device. A host shape is always read as N, C, (D,) H, W."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from ge.anf.abstracts import UNKNOWN_DIM, UNKNOWN_RANK
from ge.anf.errors import AnfError, as_integer
from ge.anf.kernels import DEFAULT_FORMAT
from ge.errors import quote
from ge.ir.dims import Dim, Shape, ceil_div, symbol
from ge.ir.types import DType

_HOST_FORMATS = (DEFAULT_FORMAT, "ND", "NCHW")
_IMAGE_FORMATS = (
    *("NHWC", "HWCN", "NC1HWC0", "NC1HWC0_C04", "C1HWNCoC0"),
    *("FRACTAL_Z", "FRACTAL_Z_C04", "FRACTAL_ZN_LSTM"),
)
_VOLUME_FORMATS = ("NCDHW", "NDC1HWC0", "FRACTAL_Z_3D")
_BLOCK_SIZES = {"int8": 32, "uint8": 32, "int4": 64}


def current_name(format: str) -> str:
    return "FRACTAL_Z" if format == "FracZ" else format


def device_shape(
    shape: tuple[int, ...],
    format: str,
    dtype: DType | None,
    reshape_type: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> tuple[int, ...]:
    """`attrs` may give `groups`, or the `input_size` and `hidden_size` of an RNN."""
    format, attrs = current_name(format), attrs or {}
    if format in _HOST_FORMATS or shape in ((), UNKNOWN_RANK):
        return shape
    # As symbols, unknown dims mark whatever is derived from them.
    host = tuple(symbol(str(i)) if dim == UNKNOWN_DIM else dim for i, dim in enumerate(shape))
    c0 = 16 if dtype is None else _BLOCK_SIZES.get(dtype.name, 16)
    if format in _IMAGE_FORMATS:
        stored = _image(_padded(host, "NCHW", reshape_type), format, c0, attrs)
    elif format in _VOLUME_FORMATS:
        stored = _volume(_padded(host, "NCDHW", reshape_type), format, c0)
    else:
        stored = _unpadded(host, format, c0, attrs)
    return tuple(dim if isinstance(dim, int) else UNKNOWN_DIM for dim in stored)


def places(rank: int, axes: str, reshape_type: str) -> list[int]:
    """Which of the named axes the dims of a shape take. By default they start at C."""
    if rank > len(axes):
        raise AnfError(f"a shape of rank {rank} does not fit the axes {axes}")
    if rank == len(axes):
        return list(range(rank))
    names = reshape_type or axes[1 : rank + 1]
    found = [axes.find(name) for name in names[:rank]]
    if len(set(found) - {-1}) != rank or found != sorted(found):
        raise AnfError(f"the reshape type {quote(names)} does not place {rank} dims in {axes}")
    return found


def _padded(shape: Shape, axes: str, reshape_type: str) -> Shape:
    given = dict(zip(places(len(shape), axes, reshape_type), shape, strict=True))
    return tuple(given.get(axis, 1) for axis in range(len(axes)))


def groups_of(attrs: Mapping[str, Any]) -> int:
    given = (attrs[name] for name in ("fracz_group", "groups", "group") if name in attrs)
    return as_integer(next(given, 1), "the number of groups", 1)


def _image(shape: Shape, format: str, c0: int, attrs: Mapping[str, Any]) -> Shape:
    n, c, h, w = shape
    c1, n1 = ceil_div(c, c0), ceil_div(n, 16)
    if format == "FRACTAL_Z" and (groups := groups_of(attrs)) > 1:
        if not (isinstance(n, int) and isinstance(c, int)):
            return UNKNOWN_DIM, UNKNOWN_DIM, 16, c0
        share = n // groups
        e = min(groups, math.lcm(c0 // math.gcd(c, c0), c0 // math.gcd(share, c0)))
        return ceil_div(groups, e) * ceil_div(e * c, c0) * h * w, ceil_div(e * share, c0), 16, c0
    hidden = n // 4
    shapes: dict[str, Shape] = {
        "NHWC": (n, h, w, c),
        "HWCN": (h, w, c, n),
        "NC1HWC0": (n, c1, h, w, c0),
        "NC1HWC0_C04": (n, ceil_div(c, 4), h, w, 4),
        "C1HWNCoC0": (c1, h, w, n, c0, c0),
        "FRACTAL_Z": (c1 * h * w, n1, 16, c0),
        "FRACTAL_Z_C04": (ceil_div(4 * h * w, 16), n1, 16, 16),
        "FRACTAL_ZN_LSTM": (_tiles(c - hidden) + _tiles(hidden), 4 * _tiles(hidden), 16, 16),
    }
    return shapes[format]


def _tiles(length: Dim) -> Dim:
    return ceil_div(length, 16)


def _volume(shape: Shape, format: str, c0: int) -> Shape:
    n, c, d, h, w = shape
    if format == "NDC1HWC0":
        return n, d, ceil_div(c, c0), h, w, c0
    return shape if format == "NCDHW" else (d * ceil_div(c, c0) * h * w, _tiles(n), 16, c0)


def _unpadded(shape: Shape, format: str, c0: int, attrs: Mapping[str, Any]) -> Shape:
    *batch, rows, columns = shape if len(shape) > 1 else (1, *shape)
    if format == "ChannelLast":
        return *shape[:1], *shape[2:], *shape[1:2]
    if format == "FRACTAL_NZ":
        if len(shape) == 1 and (columns == 1 or columns % c0 == 0):
            return shape
        return *batch, ceil_div(columns, c0), _tiles(rows), 16, c0
    if format not in ("ND_RNN_BIAS", "FRACTAL_ZN_RNN"):
        raise AnfError(f"the format {quote(format)} is not known")
    hidden = as_integer(attrs.get("hidden_size"), "the attribute hidden_size", 1)
    blocks = columns // hidden * ceil_div(hidden, c0)
    if format == "ND_RNN_BIAS":
        return *shape[:-1], blocks * c0
    inputs = as_integer(attrs.get("input_size"), "the attribute input_size", 1)
    if rows == inputs + hidden:
        return *batch, _tiles(inputs) + _tiles(hidden), blocks, 16, c0
    if isinstance(rows, int) and rows not in (inputs, hidden):
        raise AnfError(f"{rows} rows are neither input_size, hidden_size nor their sum")
    return *batch, _tiles(rows), blocks, 16, c0
