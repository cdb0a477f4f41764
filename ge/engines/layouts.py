"""The layouts in which constants are stored.

Saved models name these layouts, so none may change. Each suits every instruction set, and packing
what it unpacks gives the same bytes. Or else it is derived: an extra that can be made again from a
constant stored beside it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ge.errors import IF_SAVED_LATER, ModelError, quote
from ge.ir.types import FLOAT16, FLOAT32, Array
from ge.ops.products import PANEL
from ge_native.kernels import winograd_filter

QUAD = 4  # bytes of one channel that a microkernel multiplies together

Ints = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """Row-major, as the graph sees the tensor."""

    name: ClassVar[str] = "ND"
    derived: ClassVar[bool] = False
    dtype: ClassVar[np.dtype[Any] | None] = None  # as stored, where it is not the tensor's own

    def stored_shape(self, shape: Ints) -> Ints:
        return shape

    def pack(self, array: Array, stored: Array) -> None:
        """Fill `stored`, which starts as zeros."""
        stored[...] = array

    def unpack(self, stored: Array, shape: Ints) -> Array:
        return stored


def _panel_count(columns: int) -> int:
    return -(-columns // PANEL)


def _pack_panels(matrix: Array, panels: Array) -> None:
    rows, columns = matrix.shape
    whole, rest = divmod(columns, PANEL)
    panels[:whole] = matrix[:, : whole * PANEL].reshape(rows, whole, PANEL).swapaxes(0, 1)
    if rest:
        panels[whole, :, :rest] = matrix[:, whole * PANEL :]


def _unpack_panels(panels: Array, columns: int) -> Array:
    *groups, count, rows, _ = panels.shape
    return panels.swapaxes(-3, -2).reshape(*groups, rows, count * PANEL)[..., :columns]


@dataclass(frozen=True)
class MatrixPanels(Layout):
    """[K, N] as [ceil(N / 16), K, 16]."""

    name = "PANELS_16"

    def stored_shape(self, shape: Ints) -> Ints:
        return _panel_count(shape[1]), shape[0], PANEL

    def pack(self, array: Array, stored: Array) -> None:
        _pack_panels(array, stored)

    def unpack(self, stored: Array, shape: Ints) -> Array:
        return _unpack_panels(stored, shape[1])


@dataclass(frozen=True)
class FilterPanels(Layout):
    """[O, I, H, W] in G groups as [G, ceil(O / G / 16), H * W * I, 16]."""

    name = "FILTER_PANELS_16"
    groups: int = 1

    def stored_shape(self, shape: Ints) -> Ints:
        outputs, inputs, height, width = shape
        return self.groups, _panel_count(outputs // self.groups), height * width * inputs, PANEL

    def pack(self, array: Array, stored: Array) -> None:
        share = len(array) // self.groups
        for group, panels in enumerate(stored):
            filters = array[group * share : (group + 1) * share]
            _pack_panels(filters.transpose(2, 3, 1, 0).reshape(panels.shape[1], share), panels)

    def unpack(self, stored: Array, shape: Ints) -> Array:
        outputs, inputs, height, width = shape
        matrices = _unpack_panels(stored, outputs // len(stored))
        return matrices.swapaxes(1, 2).reshape(outputs, height, width, inputs).transpose(0, 3, 1, 2)


@dataclass(frozen=True)
class HalfMatrixPanels(MatrixPanels):
    """The same panels of a float32 matrix, rounded to float16."""

    name = "PANELS_16_FLOAT16"
    dtype = FLOAT16

    def unpack(self, stored: Array, shape: Ints) -> Array:
        return super().unpack(stored, shape).astype(FLOAT32)


@dataclass(frozen=True)
class HalfFilterPanels(FilterPanels):
    """The same panels of a float32 filter, rounded to float16."""

    name = "FILTER_PANELS_16_FLOAT16"
    dtype = FLOAT16

    def unpack(self, stored: Array, shape: Ints) -> Array:
        return super().unpack(stored, shape).astype(FLOAT32)


@dataclass(frozen=True)
class QuadPanels(Layout):
    """int8 [K, N] as [ceil(N / 16), 1 + ceil(K / 4), 16, 4].

    A panel starts with the sum of each column, as the bytes of an int32.
    """

    name = "PANELS_16_QUADS"

    def stored_shape(self, shape: Ints) -> Ints:
        return _panel_count(shape[1]), 1 + -(-shape[0] // QUAD), PANEL, QUAD

    def pack(self, array: Array, stored: Array) -> None:
        padded = np.pad(array, ((0, -len(array) % QUAD), (0, -array.shape[1] % PANEL)))
        stored[:, 0] = padded.sum(0, "<i4").view(np.int8).reshape(len(stored), PANEL, QUAD)
        quads = padded.reshape(len(padded) // QUAD, QUAD, len(stored), PANEL)
        for byte in range(QUAD):  # several times as fast as one copy with so short a last axis
            stored[:, 1:, :, byte] = quads[:, byte].swapaxes(0, 1)

    def unpack(self, stored: Array, shape: Ints) -> Array:
        count, steps = len(stored), stored.shape[1] - 1
        padded = stored[:, 1:].transpose(1, 3, 0, 2).reshape(steps * QUAD, count * PANEL)
        return padded[: shape[0], : shape[1]]


@dataclass(frozen=True)
class WordPanels(Layout):
    """uint8 [N, 4 * W] as [ceil(N / 16), W, 16, 4]."""

    name = "PANELS_16_WORDS"

    def stored_shape(self, shape: Ints) -> Ints:
        return _panel_count(shape[0]), shape[1] // QUAD, PANEL, QUAD

    def pack(self, array: Array, stored: Array) -> None:
        words = np.ascontiguousarray(array).view(np.uint32)
        _pack_panels(words.T, stored.view(np.uint32)[..., 0])

    def unpack(self, stored: Array, shape: Ints) -> Array:
        words = _unpack_panels(stored.view(np.uint32)[..., 0], shape[0])
        return np.ascontiguousarray(words.T).view(np.uint8)


@dataclass(frozen=True)
class DepthwiseFilter(Layout):
    """[C, 1, H, W] as [H, W, C]."""

    name = "FILTER_HWC"

    def stored_shape(self, shape: Ints) -> Ints:
        return shape[2], shape[3], shape[0]

    def pack(self, array: Array, stored: Array) -> None:
        stored[...] = array[:, 0].transpose(1, 2, 0)

    def unpack(self, stored: Array, shape: Ints) -> Array:
        return stored.transpose(2, 0, 1)[:, None]


@dataclass(frozen=True)
class FilterDiagonals(Layout):
    """[C, S, H, W], in groups of S = 2, 4 or 8 channels, as [ceil(C / 16), H * W, S, 16].

    Row k of a tap has, for each input channel c, its weight in output channel c ^ k.
    """

    name = "FILTER_DIAGONALS_16"

    def stored_shape(self, shape: Ints) -> Ints:
        return _panel_count(shape[0]), shape[2] * shape[3], shape[1], PANEL

    def pack(self, array: Array, stored: Array) -> None:
        inputs, diagonals = np.ogrid[: len(array), : array.shape[1]]
        matrix = array[inputs ^ diagonals, inputs % diagonals.size].transpose(2, 3, 1, 0)
        _pack_panels(matrix.reshape(-1, len(array)), stored.reshape(len(stored), -1, PANEL))

    def unpack(self, stored: Array, shape: Ints) -> Array:
        outputs, places = np.ogrid[: shape[0], : shape[1]]
        diagonals = outputs % places.size ^ places
        panels, lanes = divmod(outputs ^ diagonals, PANEL)
        return stored[panels, :, diagonals, lanes].reshape(shape)


@dataclass(frozen=True)
class WinogradFilter(Layout):
    """[O, I, 3, 3] in G groups, for F(4x4, 3x3), as [36, G * ceil(O / G / 16), I, 16]."""

    name = "WINOGRAD_4X4_3X3"
    derived = True
    groups: int = 1

    def stored_shape(self, shape: Ints) -> Ints:
        return 36, self.groups * _panel_count(shape[0] // self.groups), shape[1], PANEL

    def pack(self, array: Array, stored: Array) -> None:
        np.concatenate([*map(winograd_filter, np.split(array, self.groups))], 1, out=stored)


@dataclass(frozen=True)
class Permuted(Layout):
    """The axes in another order, as CUDA's kernels read them."""

    order: ClassVar[Ints]

    def stored_shape(self, shape: Ints) -> Ints:
        return tuple(shape[axis] for axis in self.order)

    def pack(self, array: Array, stored: Array) -> None:
        stored[...] = array.transpose(self.order)

    def unpack(self, stored: Array, shape: Ints) -> Array:
        return stored.transpose(np.argsort(self.order).tolist())


class TransposedMatrix(Permuted):
    """[K, N] as [N, K]."""

    name = "MATRIX_NK"
    order = (1, 0)


class ChannelsLastFilter(Permuted):
    """[O, I, H, W] as [O, H, W, I]."""

    name = "FILTER_OHWI"
    order = (0, 2, 3, 1)


PLAIN = Layout()
_LAYOUTS = (
    *(PLAIN, MatrixPanels(), FilterPanels(), DepthwiseFilter(), WinogradFilter()),
    *(HalfMatrixPanels(), HalfFilterPanels(), TransposedMatrix(), ChannelsLastFilter()),
    *(QuadPanels(), FilterDiagonals(), WordPanels()),
)


def find_layout(name: str) -> Layout:
    for layout in _LAYOUTS:
        if layout.name == name:
            return layout
    raise ModelError(f"the layout {quote(name)} is not known", remedy=IF_SAVED_LATER)
