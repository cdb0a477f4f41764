"""The weights of a model: every constant once, in the layout that its kernel reads."""

from __future__ import annotations

import math
import mmap
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from ge.dtypes import from_numpy
from ge.engines.base import Operand
from ge.engines.layouts import PLAIN, Layout
from ge.errors import GeError, Status
from ge.ir.types import Array, DType
from ge.model.descs import TensorDesc, byte_count
from ge.model.ge_model import GeModel
from ge_native.crc32c import crc32c

PAGE = 4096
SMALL_ALIGNMENT = 512  # for constants under a page, which would otherwise share cache sets


class Weights:
    """Constants lie in the order of their first use, so that a run streams through them."""

    def __init__(self) -> None:
        self.size = 0
        self._placed: dict[object, tuple[Array, Layout, DType, tuple[int, ...], int]] = {}

    def add(self, operand: Operand) -> TensorDesc:
        value, layout = operand
        array, dtype = value.const, operand.dtype
        assert array is not None
        shape = layout.stored_shape(array.shape)
        key = id(array), layout  # subgraphs have nodes of their own for one array
        if (placed := self._placed.get(key)) is None:
            nbytes = math.prod(shape) * dtype.itemsize
            start = _next_start(self.size, nbytes)
            self._placed[key] = placed = array, layout, dtype, shape, start
            self.size = start + max(nbytes, 1)
        origin = None if layout is PLAIN else array.shape
        return TensorDesc(from_numpy(dtype), shape, layout.name, value.name, origin, placed[-1])

    def pack(self) -> NDArray[np.uint8]:
        pages = _allocate(self.size)
        with np.errstate(under="ignore"):
            for array, layout, dtype, shape, offset in self._placed.values():
                layout.pack(array, np.ndarray(shape, dtype, pages, offset))
        return pages


def share_weights(models: Sequence[GeModel]) -> None:
    """Give several models one block of weights, in which equal constants lie once."""
    placed: dict[tuple[int, int], list[tuple[NDArray[np.uint8], int]]] = {}
    size = 0
    for model in models:
        ops = [op for graph in model.graphs for op in graph.ops]
        moved: dict[int, int] = {}  # by op id
        for op in (op for op in ops if op.type == "Const"):
            desc = op.attrs["value"]
            data = model.weights[desc.data_offset :][: byte_count(desc)]
            alike = placed.setdefault((data.size, crc32c(data.data)), [])
            start = next((start for other, start in alike if np.array_equal(data, other)), None)
            if start is None:
                start = _next_start(size, data.size)
                size = start + max(data.size, 1)
                alike.append((data, start))
            moved[op.id] = desc.data_offset = start  # its readers have the same descriptor
            op.output_offsets = [start]
        for op in ops:
            edges = zip(op.inputs, op.input_offsets, strict=False)
            op.input_offsets = [moved.get(edge.producer, offset) for edge, offset in edges]
    pages = _allocate(size)
    for alike in placed.values():
        for data, start in alike:
            pages[start:][: data.size] = data
    for model in models:
        model.weights, model.attrs["weight_size"] = pages, size


def _next_start(end: int, nbytes: int) -> int:
    return end + -end % (PAGE if nbytes >= PAGE else SMALL_ALIGNMENT)


def _allocate(size: int) -> NDArray[np.uint8]:
    if not size:
        return np.empty(0, np.uint8)
    try:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        cause = f"there is no memory for {size} bytes of weights"
        raise GeError(cause, status=Status.OUT_OF_MEMORY) from None
    with suppress(OSError):  # the kernel may lack huge pages
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)
