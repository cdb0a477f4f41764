"""Tensors in the format and the element type that a kernel has selected for them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ge.anf.abstracts import UNKNOWN_DIM
from ge.anf.primitives import Make, labelled
from ge.anf.shapes import current_name, device_shape, groups_of, places
from ge.frontend.graphs import Tensor
from ge.ir.types import DType

_TILED_AXES = {  # those whose length the stored shape hides
    "NHWC": slice(0),
    "HWCN": slice(0),
    "NC1HWC0": slice(1, 2),
    "FRACTAL_Z": slice(None),
    "FRACTAL_NZ": slice(-2, None),
}


class Selected(NamedTuple):
    """What a build info says about one input or output."""

    format: str
    dtype: DType | None  # None stands for the host type
    reshape_type: str
    attrs: Mapping[str, Any]  # of the primitive, which some formats read


class Layout(NamedTuple):
    format: str = "ND"
    shape: tuple[int, ...] = ()  # as the format reads it, which may be with added axes
    added: tuple[int, ...] = ()
    groups: int = 1


PLAIN = Layout()


class Stored(NamedTuple):
    tensor: Tensor
    host_dtype: DType | None
    host_shape: tuple[int, ...]
    host_format: str  # what the axes mean to the ops that ask, which no layout changes
    layout: Layout = PLAIN

    @classmethod
    def plain(cls, tensor: Tensor) -> Stored:
        shape = tuple(dim if isinstance(dim, int) else UNKNOWN_DIM for dim in tensor.shape or ())
        return cls(tensor, tensor.dtype, shape, tensor.format)

    def layout_for(self, selected: Selected) -> Layout:
        """A layout that TransData cannot undo is checked, and then not used: results are alike."""
        format, shape = current_name(selected.format), self.host_shape
        device_shape(shape, format, selected.dtype, selected.reshape_type, selected.attrs)
        if format not in _TILED_AXES or not shape:
            return PLAIN
        if self.tensor.known is not None and self.tensor.known.dtype.kind in "iuO":
            return PLAIN  # it may be a shape or axes, which must stay known
        added: tuple[int, ...] = ()
        if format != "FRACTAL_NZ":
            given = dict(zip(places(len(shape), "NCHW", selected.reshape_type), shape, strict=True))
            added = tuple(axis for axis in range(4) if axis not in given)
            shape = tuple(given.get(axis, 1) for axis in range(4))
        if UNKNOWN_DIM in shape[_TILED_AXES[format]]:
            return PLAIN
        return Layout(
            format, shape, added, groups_of(selected.attrs) if format == "FRACTAL_Z" else 1
        )

    def converted(self, make: Make, layout: Layout, dtype: DType | None) -> Stored:
        """A cast goes through the plain layout, since C0 depends on the element type."""
        x, old = self.tensor, self.layout
        dtype = self.host_dtype if dtype is None else dtype
        if (old, x.dtype) == (layout, dtype):
            return self
        if old != PLAIN:
            shape = None if UNKNOWN_DIM in old.shape else old.shape  # then it is looked up
            x = make(
                "TransData",
                x,
                src_format=old.format,
                dst_format="NCHW",
                origin_shape=shape,
                groups=old.groups,
            )
            x = make("Squeeze", x, axis=old.added) if old.added else x
            x = labelled(make, x, self.host_format)
        if x.dtype != dtype:
            x = make("Cast", x, dst_type=dtype)
        if layout != PLAIN:
            x = make("Unsqueeze", x, axes=layout.added) if layout.added else x
            x = make(
                "TransData", x, src_format="NCHW", dst_format=layout.format, groups=layout.groups
            )
        return self._replace(tensor=x, layout=layout)
