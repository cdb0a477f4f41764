"""Changes of shape that the front ends spell differently but mean alike."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from ge.errors import ShapeError
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.graph import Value
from ge.ops.builder import Builder
from ge.ops.checks import Checks, normalize_axes, normalize_axis
from ge.ops.movement import BroadcastToD


def flatten(b: Builder, x: Value, axis: int) -> Value:
    """A matrix whose rows are the axes before `axis`."""
    axis = axis if axis == x.rank else normalize_axis(axis, x.rank)
    return b.reshape(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


def squeeze(b: Builder, check: Checks, x: Value, axes: Sequence[int]) -> Value:
    dropped = normalize_axes(axes, x.rank)
    for axis in dropped:
        check.equal(x.shape[axis], 1, f"the squeezed axis {axis} and 1")
    return b.reshape(x, [dim for axis, dim in enumerate(x.shape) if axis not in dropped])


def unsqueeze(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    added = normalize_axes(axes, x.rank + len(axes))
    if len(added) != len(axes):
        raise ShapeError(f"the axes {list(axes)} repeat")
    shape = list(x.shape)
    for axis in added:
        shape.insert(axis, 1)
    return b.reshape(x, shape)


def tile(b: Builder, x: Value, counts: Sequence[Dim], shape: Sequence[Dim]) -> Value:
    """Repeat x, seen in `shape`, along each axis."""
    pairs = list(zip(counts, shape, strict=True))
    spread = b.reshape(x, [dim for size in shape for dim in (1, size)])
    copies = b(BroadcastToD(shape=tuple(dim for pair in pairs for dim in pair)), spread)
    return b.reshape(copies, [count * size for count, size in pairs])


def split(b: Builder, check: Checks, x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    for size in sizes:
        check.at_least(size, 0, "the size of a part")
    check.equal(sum(sizes), x.shape[axis], f"the sum of the parts and axis {axis}")
    spans = zip(sizes, accumulate(sizes), strict=True)
    return [b.slice(x, {axis: (end - size, end, 1)}) for size, end in spans]
