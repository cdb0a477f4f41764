"""Pooling, and the geometry that it shares with convolutions."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from ge.cuda.plans import FLOATS, Launcher, Site, Tensor, divisors, index_type, planner
from ge.errors import UnsupportedError
from ge.ir.dims import concrete
from ge.ops.base import Ints
from ge.ops.windows import AvgPoolV2, Pool, Window

_MAX_PIXELS = 2**30  # of one image with its padding: the kernels count them in 32 bits


class Slide(NamedTuple):
    """The Window of `kernels/window.cuh`."""

    image: Ints = (1, 1)
    result: Ints = (1, 1)
    size: Ints = (1, 1)
    stride: Ints = (1, 1)
    dilation: Ints = (1, 1)
    before: Ints = (0, 0)
    after: Ints = (0, 0)

    @classmethod
    def of(cls, window: Window, x: Tensor, y: Tensor) -> Slide:
        size, strides, dilations, pads = window.size, window.strides, window.dilations, window.pads
        before, after = concrete(pads[::2]), concrete(pads[1::2])
        padded = (sum(axis) for axis in zip(x.shape[1:3], before, after, strict=True))
        if max(prod(padded), *strides, *dilations) > _MAX_PIXELS:
            raise UnsupportedError(f"an image on CUDA may have at most {_MAX_PIXELS} pixels")
        return cls(x.shape[1:3], y.shape[1:3], size, strides, dilations, before, after)

    @property
    def sizes(self) -> Ints:
        return tuple(size for pair in self for size in pair)

    @property
    def is_pixelwise(self) -> bool:
        """Whether a convolution with it is a plain matrix product."""
        return (*self.size, *self.stride) == (1, 1, 1, 1) and not any(self.before + self.after)


@planner(Pool, when=lambda op, y, x: op.data_format == "NHWC" and y.dtype in FLOATS)
def plan_pool(site: Site, op: Pool, y: Tensor, x: Tensor) -> Launcher:
    slide, width = Slide.of(op.window, x, y), site.vector(y.dtype, y.shape[3])
    digits = divisors(y.shape[3] // width, *slide.result[::-1])
    return site.per_element(
        "pool",
        y.size,
        (y.size // width, isinstance(op, AvgPoolV2) and op.exclusive, *digits, *slide.sizes),
        Index=index_type(max(x.size, y.size)),
        T=y.dtype,
        V=width,
        HEIGHT=slide.size[0],
        WIDTH=slide.size[1],
        MAXIMUM=not isinstance(op, AvgPoolV2),
    )
