"""TransData: conversion among the plain and the tiled storage formats.

Every format is described once, as the moves that lead to it from the origin shape. Each move can
be undone, so any conversion is the moves of one format backwards and those of another forwards.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ge.errors import ShapeError, UnsupportedError, quote
from ge.ir.dims import Dim, Shape, ceil_div, concrete, maximum
from ge.ir.graph import Node, Value
from ge.ir.types import Array, DType, TensorType
from ge.ops.base import Dims, Ints, Op
from ge.ops.builder import Builder
from ge.ops.checks import Checks
from ge.ops.collectives import HcomAllReduce, HcomBroadcast
from ge.ops.elementwise import Elementwise
from ge.ops.structure import Identity

IMAGE_FORMATS = ("NCHW", "NHWC", "HWCN")
PLAIN_FORMATS = ("ND", *IMAGE_FORMATS)
FORMATS = (*PLAIN_FORMATS, "NC1HWC0", "FRACTAL_Z", "FRACTAL_NZ")

_ROWS = 16  # of a fractal tile
_TILE_COUNTS = {"NC1HWC0": slice(-4, -3), "FRACTAL_NZ": slice(-4, -2)}  # among the stored axes


def block_size(dtype: DType) -> int:
    """C0: the length of the innermost axis of a tiled format."""
    return 32 if dtype.itemsize == 1 else 16


class Move(NamedTuple):
    """A reshape, unless it has a permutation or resizes."""

    before: Shape
    after: Shape
    perm: Ints | None = None
    resizes: bool = False  # the ends of the axes gain zeros, or are cut off

    def undone(self) -> Move:
        perm = self.perm and tuple(self.perm.index(axis) for axis in range(len(self.perm)))
        return Move(self.after, self.before, perm, self.resizes)


class _Route:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.moves: list[Move] = []

    def reshape(self, *shape: Dim) -> None:
        self._add(Move(self.shape, shape))

    def resize(self, *shape: Dim) -> None:
        self._add(Move(self.shape, shape, resizes=True))

    def transpose(self, *perm: int) -> None:
        self._add(Move(self.shape, tuple(self.shape[axis] for axis in perm), perm))

    def _add(self, move: Move) -> None:
        if move.after != move.before or (move.perm and list(move.perm) != sorted(move.perm)):
            self.moves.append(move)
        self.shape = move.after


def _to_nc1hwc0(route: _Route, c0: int) -> None:
    n, c, h, w = route.shape
    c1 = ceil_div(c, c0)
    route.resize(n, c1 * c0, h, w)
    route.reshape(n, c1, c0, h, w)
    route.transpose(0, 1, 3, 4, 2)


def _to_fractal_nz(route: _Route, c0: int) -> None:
    if not route.shape:
        raise ShapeError("a scalar cannot be stored as FRACTAL_NZ")
    *batch, m, n = route.shape if len(route.shape) > 1 else (1, *route.shape)
    m1, n1, first = ceil_div(m, _ROWS), ceil_div(n, c0), len(batch)
    route.reshape(*batch, m, n)
    route.resize(*batch, m1 * _ROWS, n1 * c0)
    route.reshape(*batch, m1 * _ROWS, n1, c0)
    route.transpose(*range(first), first + 1, first, first + 2)
    route.reshape(*batch, n1, m1, _ROWS, c0)


def _to_fractal_z(route: _Route, c0: int, groups: int) -> None:
    outputs, inputs, h, w = route.shape
    if groups == 1:
        route.reshape(1, outputs, inputs, h * w)
    else:
        _spread_groups(route, c0, groups)
    tiles, outputs, inputs, pixels = route.shape
    n1, c1 = ceil_div(outputs, _ROWS), ceil_div(inputs, c0)
    route.resize(tiles, n1 * _ROWS, c1 * c0, pixels)
    route.reshape(tiles, n1 * _ROWS, c1, c0, pixels)
    route.transpose(0, 2, 4, 1, 3)
    route.reshape(tiles * c1 * pixels, n1, _ROWS, c0)


def _spread_groups(route: _Route, c0: int, groups: int) -> None:
    """A grouped filter as [tiles, outputs, inputs, pixels], each tile block-diagonal."""
    outputs, inputs, h, w = route.shape
    if not (isinstance(outputs, int) and isinstance(inputs, int)):
        raise UnsupportedError("the channels of a grouped filter must be static")
    if groups < 1 or outputs % groups:
        raise ShapeError(f"{outputs} output channels do not make {groups} groups")
    share = outputs // groups
    per_tile = min(groups, math.lcm(c0 // math.gcd(inputs, c0), _ROWS // math.gcd(share, _ROWS)))
    tiles, block = ceil_div(groups, per_tile), share * inputs * h * w
    route.reshape(groups, block)
    route.resize(tiles * per_tile, block)
    # In a flattened square of side n, the diagonal is every (n + 1)th cell.
    route.reshape(tiles, per_tile, 1, block)
    route.resize(tiles, per_tile, per_tile + 1, block)
    route.reshape(tiles, per_tile * (per_tile + 1), block)
    route.resize(tiles, per_tile * per_tile, block)
    route.reshape(tiles, per_tile, per_tile, share, inputs, h * w)
    route.transpose(0, 1, 3, 2, 4, 5)
    route.reshape(tiles, per_tile * share, per_tile * inputs, h * w)


def _require_format(name: str, known: Sequence[str] = FORMATS) -> None:
    if name not in known:
        raise UnsupportedError(
            f"TransData cannot use the format {quote(name)} here", remedy=f"use {', '.join(known)}"
        )


class TransData(Op):
    """Stores a tensor in another format, with zeros in the padding.

    The tensor proper has `origin_shape`, in the axis order of `origin_format`. FRACTAL_NZ tiles
    the last two of those axes, and ND is that order itself.
    """

    inputs = "src"
    src_format: str
    dst_format: str
    origin_shape: Dims
    origin_format: str = "NCHW"
    groups: int = 1

    @property
    def origin_axes(self) -> str:
        return "NCHW" if self.origin_format == "ND" else self.origin_format

    def _route(self, format: str, dtype: DType) -> _Route:
        _require_format(format)
        _require_format(self.origin_format, PLAIN_FORMATS)
        route, c0 = _Route(self.origin_shape), block_size(dtype)
        if format == "FRACTAL_NZ":
            _to_fractal_nz(route, c0)
        elif format not in ("ND", self.origin_format):
            if len(route.shape) != 4:
                raise ShapeError(f"{format} needs a tensor of rank 4, not {list(route.shape)}")
            order = format if format in IMAGE_FORMATS else "NCHW"
            route.transpose(*map(self.origin_axes.index, order))
            if format == "NC1HWC0":
                _to_nc1hwc0(route, c0)
            elif format == "FRACTAL_Z":
                _to_fractal_z(route, c0, self.groups)
        return route

    def moves(self, dtype: DType) -> list[Move]:
        back = [move.undone() for move in reversed(self._route(self.src_format, dtype).moves)]
        return back + self._route(self.dst_format, dtype).moves

    def infer(self, check: Checks, x: TensorType) -> TensorType:
        for dim in self.origin_shape:
            check.at_least(dim, 0, "a dim of the origin shape")
        what = f"the shapes of the input and of {list(self.origin_shape)} as {self.src_format}"
        check.equal_shapes(x.shape, self._route(self.src_format, x.dtype).shape, what)
        return x.with_shape(self._route(self.dst_format, x.dtype).shape)

    def compute(self, x: Array) -> Array:
        for move in self.moves(x.dtype):
            shape = concrete(move.after)
            if move.perm:
                x = x.transpose(move.perm)
            elif move.resizes:
                common = tuple(slice(min(a, b)) for a, b in zip(x.shape, shape, strict=True))
                kept, x = x[common], np.zeros(shape, x.dtype)
                x[common] = kept
            else:
                x = x.reshape(shape)
        return x


# Those that are known to have made a value, which may stand for a tensor of another graph.
Conversions = Mapping[Value, dict[str, TransData]]


def trans_data(
    b: Builder,
    x: Value,
    src_format: str,
    dst_format: str,
    origin_shape: Sequence[Dim] | None = None,
    groups: int = 1,
    given: Conversions | None = None,
) -> Value:
    """Convert x, working out what GE would read from the descriptors.

    A tiled tensor does not show how much of it is padding. `origin_shape` says so: it is the
    result's shape if that is plain, and otherwise NCHW. Without it, x must come from another
    TransData, perhaps through elementwise operators, or else counts as having no padding.
    """
    _require_format(src_format)
    _require_format(dst_format)
    origin_format = dst_format if dst_format in PLAIN_FORMATS else "NCHW"
    if src_format in PLAIN_FORMATS:
        origin_shape, origin_format = x.shape, src_format
    elif origin_shape is None and (earlier := conversions_before(x, given).get(src_format)):
        origin_shape, origin_format = earlier.origin_shape, earlier.origin_format
        groups = earlier.groups if groups == 1 else groups
    elif origin_shape is None:
        origin_shape = _unpadded_shape(x.type, src_format)
        origin_format = "NCHW" if src_format == "NC1HWC0" else origin_format
    op = TransData(
        src_format=src_format,
        dst_format=dst_format,
        origin_shape=tuple(origin_shape),
        origin_format=origin_format,
        groups=groups,
    )
    # Unfolded even for a constant, so that the conversion back can find the origin shape.
    return b.node(op, [x]).output


def conversions_before(x: Value, given: Conversions | None = None) -> dict[str, TransData]:
    """For each format, a conversion to it that made x, perhaps through elementwise operators."""
    found: dict[str, TransData] = {}
    stretched: dict[str, TransData] = {}
    pending, seen = [x], {x}
    while pending:
        node = (value := pending.pop()).producer
        if given and value in given:
            found = given[value] | found
        elif isinstance(node.op, TransData):
            found.setdefault(node.op.dst_format, node.op)
        elif isinstance(node.op, Elementwise | Identity | HcomAllReduce | HcomBroadcast):
            alike = [v for v in node.operands if v.shape == x.shape and v not in seen]
            seen.update(alike)
            pending += alike
            if isinstance(node.op, Elementwise):
                stretched = _stretched(node, given) | stretched
    return stretched | found


def _stretched(node: Node, given: Conversions | None) -> dict[str, TransData]:
    """The conversions of the operands that a node broadcasts, restated for its result."""
    shape, found = node.output.shape, {}
    smaller = [x for x in node.operands if x.shape != shape and x.rank >= 4]
    earlier = {x: conversions_before(x, given) for x in smaller}
    for format, counts in _TILE_COUNTS.items():
        made = {x: ops[format] for x, ops in earlier.items() if format in ops}
        if not made or Checks().broadcast(*(x.shape for x in made))[counts] != shape[counts]:
            continue  # there are tiles that no conversion made
        ops = list(made.values())
        if format == "FRACTAL_NZ":
            matrices = ((1, *op.origin_shape)[-2:] for op in ops)
            sides = (reduce(maximum, side) for side in zip(*matrices, strict=True))
            found[format] = ops[0].replace(origin_shape=(*shape[:-4], *sides))
        elif len(shape) == 5:
            channels = reduce(maximum, (op.origin_shape[op.origin_axes.index("C")] for op in ops))
            sizes = {"N": shape[0], "C": channels, "H": shape[2], "W": shape[3]}
            found[format] = ops[0].replace(origin_shape=[sizes[a] for a in ops[0].origin_axes])
    return found


def _unpadded_shape(x: TensorType, format: str) -> Shape:
    match format, x.shape:
        case "NC1HWC0", (n, c1, h, w, c0):
            return n, c1 * c0, h, w
        case "FRACTAL_NZ", (*batch, n1, m1, m0, c0):
            return *batch, m1 * m0, n1 * c0
    raise ShapeError(
        f"the origin shape of {x} as {format} is not known", remedy="pass origin_shape"
    )
