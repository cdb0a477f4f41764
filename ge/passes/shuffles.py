"""Makes the most of transposes between reshapes, as in shuffles of channels or pixels."""

from __future__ import annotations

from ge.ir.dims import Dim, Shape, floor_div, product
from ge.ir.graph import Value
from ge.ops.base import Ints
from ge.ops.movement import Reshape, TransposeD
from ge.ops.windows import TO_NCHW, TO_NHWC, FusedConv2D
from ge.passes.rewrite import Rewriter, Rules, made_by, made_only_for, source

_MAX_RANK = 8  # of a transpose that the engines have a kernel for
_SHORTEST_RUN = 8  # elements that a transpose can write as a vector

rules, late_rules = Rules(), Rules()


def _common_parts(before: Shape, after: Shape) -> list[tuple[Dim, int, int]] | None:
    """The dims that a reshape neither joins nor cuts, each with its axis before and after."""
    old, new = ([(n, axis) for axis, n in enumerate(shape) if n != 1] for shape in (before, after))
    parts = []
    while old and new:
        (first, old_axis), (second, new_axis) = old.pop(), new.pop()
        part = second if floor_div(first, second) * second == first else first
        if 0 in (first, second) or second // part * part != second:
            return None
        parts.append((part, old_axis, new_axis))
        old += [(first // part, old_axis)] * (first != part)
        new += [(second // part, new_axis)] * (second != part)
    return None if old or new else parts[::-1]


def _scatters(shape: Shape, perm: Ints) -> bool:
    """Whether a transpose writes short runs far apart, which takes longer than two others."""
    start = len(perm) - 1
    while start and perm[start - 1] + 1 == perm[start]:
        start -= 1
    run = product(shape[axis] for axis in perm[start:])
    return isinstance(run, int) and run < _SHORTEST_RUN and perm.index(len(perm) - 1) < start - 1


def _transpose_once(b: Rewriter, turned: Value, shape: Shape, perm: Ints) -> Value | None:
    """The result of a transpose, reshaped and transposed again, with only one of them."""
    first = made_by(turned, TransposeD)
    parts = _common_parts(turned.shape, shape)
    if not first or not parts or len(parts) > _MAX_RANK:
        return None
    before = sorted(range(len(parts)), key=lambda i: first.perm[parts[i][1]])
    after = sorted(range(len(parts)), key=lambda i: perm.index(parts[i][2]))
    sizes, order = tuple(parts[i][0] for i in before), tuple(map(before.index, after))
    if _scatters(sizes, order):
        return None
    y = b.transpose(b.reshape(source(turned), sizes), order)
    return b.reshape(y, [shape[axis] for axis in perm])


@rules.on(Reshape, once=True)
def shuffle_channels_last(b: Rewriter, op: Reshape, x: Value) -> Value | None:
    """A shuffle of an image's channels or pixels ends in a transpose that can sink."""
    transpose = made_only_for(x, TransposeD)
    if not transpose or len(op.shape) != 4 or not made_by(source(x), Reshape):
        return None
    parts = _common_parts(x.shape, op.shape)
    if not parts or source(source(x)).rank != 4:
        return None
    *_, image_axis = max(reversed(parts), key=lambda part: transpose.perm[part[1]])
    y = _transpose_once(b, x, op.shape, TO_NHWC) if image_axis == 1 else None
    return y and b.transpose(y, TO_NCHW)


@late_rules.on(TransposeD)
def shuffle_filters(b: Rewriter, op: TransposeD, x: Value) -> Value | None:
    """A convolution can give its channels in the order in which a pixel shuffle takes them."""
    conv = made_only_for(x, Reshape) and made_only_for(source(x), FusedConv2D)
    if not conv or conv.groups != 1 or 0 in x.shape:
        return None
    image, weights, bias, residual = source(x).producer.inputs
    if residual or not weights or any(p and p.const is None for p in (weights, bias)):
        return None
    first = next((i for i in range(x.rank) if product(x.shape[i:]) == weights.shape[0]), x.rank)
    order = [axis - first for axis in op.perm if axis >= first]
    if order == sorted(order):
        return None

    def shuffled(p: Value) -> Value:
        parts = b.reshape(p, (*x.shape[first:], product(p.shape[1:])))
        return b.reshape(b.transpose(parts, (*order, len(order))), p.shape)

    axes = [*range(first), *(first + axis for axis in order)]
    y = b(conv, image, shuffled(weights), bias and shuffled(bias))
    return b.transpose(b.reshape(y, [x.shape[axis] for axis in axes]), [*map(axes.index, op.perm)])


@late_rules.on(TransposeD)
def merge_across_reshape(b: Rewriter, op: TransposeD, x: Value) -> Value | None:
    """Late, because the one transpose that is left has a higher rank, and cannot sink."""
    if not (made_only_for(x, Reshape) and made_only_for(source(x), TransposeD)):
        return None
    return _transpose_once(b, source(x), x.shape, op.perm)
