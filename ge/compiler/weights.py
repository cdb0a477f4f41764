"""The weights of a model: every constant once, in the layout that its kernel reads."""

from __future__ import annotations

import math
import mmap
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from ge.dtypes import from_numpy
from ge.engines.base import Operand
from ge.engines.layouts import PLAIN
from ge.errors import GeError, Status
from ge.model.descs import TensorDesc

PAGE = 4096
SMALL_ALIGNMENT = 512  # for constants under a page, which would otherwise share cache sets


class Weights:
    """Constants lie in the order of their first use, so that a run streams through them."""

    def __init__(self) -> None:
        self.size = 0
        self._placed: dict[object, tuple[Operand, tuple[int, ...], int]] = {}

    def add(self, operand: Operand) -> TensorDesc:
        value, layout = operand
        assert value.const is not None
        shape = layout.stored_shape(value.const.shape)
        nbytes = math.prod(shape) * value.dtype.itemsize
        key = id(value.const), layout  # subgraphs have nodes of their own for one array
        if key not in self._placed:
            start = self.size + -self.size % (PAGE if nbytes >= PAGE else SMALL_ALIGNMENT)
            self._placed[key], self.size = (operand, shape, start), start + max(nbytes, 1)
        offset = self._placed[key][2]
        origin = None if layout is PLAIN else value.const.shape
        return TensorDesc(from_numpy(value.dtype), shape, layout.name, value.name, origin, offset)

    def pack(self) -> NDArray[np.uint8]:
        if not self.size:
            return np.empty(0, np.uint8)
        try:
            pages = mmap.mmap(-1, self.size, mmap.MAP_PRIVATE)
        except (OSError, OverflowError):
            cause = f"there is no memory for {self.size} bytes of weights"
            raise GeError(cause, status=Status.OUT_OF_MEMORY) from None
        with suppress(OSError):  # the kernel may lack huge pages
            pages.madvise(mmap.MADV_HUGEPAGE)
        for (value, layout), shape, offset in self._placed.values():
            assert value.const is not None
            stored = np.frombuffer(pages, np.uint8, math.prod(shape) * value.dtype.itemsize, offset)
            layout.pack(value.const, stored.view(value.dtype).reshape(shape))
        return np.frombuffer(pages, np.uint8)
