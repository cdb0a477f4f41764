"""Pooling over regions of interest."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ge.errors import ShapeError, quote
from ge.ir.types import Array, TensorType
from ge.ops.base import Op
from ge.ops.checks import Checks, float_dtype, require_rank
from ge.ops.movement import check_range, require_indices
from ge.ops.products import accumulator

MAX_SAMPLES = 1 << 16  # along one side of a region: more means a box that no image has


class RegionPool(Op, abstract=True):
    """Pools each box (left, top, right, bottom) of an NCHW image to a fixed size."""

    inputs = "x boxes image_indices"
    pooled_height: int
    pooled_width: int
    spatial_scale: float = 1.0

    def pool(self, image: Array, box: Array) -> Array:
        """[C, pooled_height, pooled_width], from a box in the pixels of one image."""
        raise NotImplementedError

    def infer(
        self, check: Checks, x: TensorType, boxes: TensorType, indices: TensorType
    ) -> TensorType:
        require_rank(x, 4, "x")
        require_rank(indices, 1, "the image indices")
        require_indices(indices)
        check.equal_shapes(boxes.shape, (*indices.shape, 4), "the boxes and four for each index")
        check.at_least(min(self.pooled_height, self.pooled_width), 1, "the pooled size")
        shape = (boxes.shape[0], x.shape[1], self.pooled_height, self.pooled_width)
        return TensorType(float_dtype(x, boxes), shape)

    def compute(self, x: Array, boxes: Array, indices: Array) -> Array:
        check_range(indices, 0, len(x), allow_negative=False)
        if not np.isfinite(boxes).all():
            raise ShapeError("a box is not finite")
        images = accumulator(x)
        y = np.empty((len(boxes), x.shape[1], self.pooled_height, self.pooled_width), x.dtype)
        for result, box, index in zip(y, accumulator(boxes), indices, strict=True):
            result[...] = self.pool(images[index], box * self.spatial_scale)
        return y


class ROIAlign(RegionPool):
    """Each cell is the mean of bilinear samples, or the largest weighted pixel of any of them."""

    pool_mode: str = "avg"
    sample_num: int = 0  # along each side of a cell; 0 takes about one for each pixel
    half_pixel: bool = True

    def infer(
        self, check: Checks, x: TensorType, boxes: TensorType, indices: TensorType
    ) -> TensorType:
        if self.pool_mode not in ("avg", "max"):
            raise ShapeError(f"the mode {quote(self.pool_mode)} is not known")
        return super().infer(check, x, boxes, indices)

    def _taps(self, start: float, end: float, cells: int, size: int) -> tuple[Array, Array]:
        """Pixels and weights along one axis, each [cells, 2 * samples]."""
        extent = end - start if self.half_pixel else max(end - start, 1)
        samples = self.sample_num if self.sample_num > 0 else max(math.ceil(extent / cells), 0)
        if samples * cells > MAX_SAMPLES:
            raise ShapeError(f"a box needs {samples * cells} samples along one side")
        shares = np.arange(cells)[:, None] + (np.arange(samples) + 0.5) / max(samples, 1)
        points = start - 0.5 * self.half_pixel + shares * (extent / cells)
        inside = (points >= -1) & (points <= size)
        points = points.clip(0, size - 1)
        low = points.astype(np.int64)
        pixels = np.hstack([low, np.minimum(low + 1, size - 1)])
        return pixels, np.hstack([(1 - (points - low)) * inside, (points - low) * inside])

    def pool(self, image: Array, box: Array) -> Array:
        left, top, right, bottom = box
        rows, row_weights = self._taps(top, bottom, self.pooled_height, image.shape[1])
        columns, column_weights = self._taps(left, right, self.pooled_width, image.shape[2])
        if not rows.size or not columns.size:
            return np.zeros(())
        if self.pool_mode == "max":
            weights = np.multiply.outer(row_weights, column_weights)
            return np.asarray((image[:, rows][..., columns] * weights).max((2, 4)))

        def matrix(pixels: Array, weights: Array) -> Array:
            """From the pixels that the box covers to its cells."""
            result = np.zeros((len(pixels), np.ptp(pixels) + 1), image.dtype)
            cells = np.arange(len(pixels))[:, None]
            np.add.at(result, (cells, pixels - pixels.min()), 2 * weights / weights.shape[1])
            return result

        covered = image[:, rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        return np.asarray(matrix(rows, row_weights) @ covered @ matrix(columns, column_weights).T)


class ROIPooling(RegionPool):
    """Each cell is the maximum of the whole pixels that it touches, or 0 if there are none."""

    @staticmethod
    def _cells(first: int, last: int, count: int) -> Iterator[slice]:
        step = np.float32(max(last - first + 1, 1)) / np.float32(count)
        for cell in range(count):
            begin, end = math.floor(cell * step), math.ceil((cell + 1) * step)
            yield slice(max(first + begin, 0), max(first + end, 0))

    def pool(self, image: Array, box: Array) -> Array:
        left, top, right, bottom = map(int, np.trunc(box + np.copysign(0.5, box)))
        y = np.zeros((len(image), self.pooled_height, self.pooled_width), image.dtype)
        for i, rows in enumerate(self._cells(top, bottom, self.pooled_height)):
            for j, columns in enumerate(self._cells(left, right, self.pooled_width)):
                if (pixels := image[:, rows, columns]).size:
                    y[:, i, j] = pixels.max((1, 2))
        return y
