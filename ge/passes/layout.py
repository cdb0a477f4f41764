"""Keeps images channels-last through a whole network.

Each convolution and pool is wrapped in a transpose to NHWC and one back. The second then sinks
through the operators that do not care about axis order, until it meets a first and both vanish.
"""

from __future__ import annotations

from collections.abc import Sequence

from ge.ir.dims import Dim
from ge.ir.graph import Value
from ge.ir.types import FLOAT32, is_float
from ge.ops.base import Ints
from ge.ops.elementwise import Add, Div, Elementwise, Mul, Sqrt, Sub
from ge.ops.movement import ConcatD, GatherV2D, PadV3D, Reshape, StridedSliceD, TransposeD
from ge.ops.products import BatchMatMulV2
from ge.ops.reductions import BNInfer, FusedLayerNorm, ReduceProdD, Reduction, Softmax
from ge.ops.windows import TO_NCHW, TO_NHWC, Conv2D, Pool
from ge.passes.rewrite import Rewriter, Rules, made_by, source

rules = Rules()


@rules.on(Conv2D, ordered=True)
def convolve_channels_last(b: Rewriter, op: Conv2D, x: Value, *rest: Value | None) -> Value:
    if op.data_format == "NHWC":
        return b(op.fused, x, *rest)
    return b.transpose(b(op.fused, b.transpose(x, TO_NHWC), *rest), TO_NCHW)


@rules.on(Pool, ordered=True)
def pool_channels_last(b: Rewriter, op: Pool, x: Value) -> Value | None:
    if op.data_format == "NHWC":
        return None
    moved = {
        name: (1, *op.spatial(op.attrs[name]), 1) for name in ("ksize", "strides", "dilations")
    }
    return b.transpose(b(op.replace(data_format="NHWC", **moved), b.transpose(x, TO_NHWC)), TO_NCHW)


@rules.on(BNInfer, ordered=True)
def expand_batch_norm(b: Rewriter, op: BNInfer, x: Value, *parameters: Value) -> Value | None:
    """As arithmetic, which suits any layout and folds. The mean goes first, as it may be large."""
    if x.dtype != FLOAT32:
        return None  # narrower floats would round after every step
    by_channel = (x.shape[1], *[1] * (x.rank - 2))
    scale, offset, mean, variance = (b.reshape(p, by_channel) for p in parameters)
    deviation = b(Sqrt(), b(Add(), variance, b.const(op.epsilon, x.dtype)))
    return b(Add(), b(Mul(), b(Sub(), x, mean), b(Div(), scale, deviation)), offset)


def _inverse(perm: Ints) -> Ints:
    return tuple(perm.index(axis) for axis in range(len(perm)))


def is_channels_first(perm: Ints) -> bool:
    return perm == (0, len(perm) - 1, *range(1, len(perm) - 1))


def _sinkable(x: Value) -> Ints | None:
    """The permutation of a transpose that may sink below one of its users.

    A shared transpose is then done twice, unless it vanishes, as those around images mostly do.
    """
    transpose = made_by(x, TransposeD)
    if transpose and (is_channels_first(transpose.perm) or _has_one_user(x)):
        return transpose.perm
    return None


def _has_one_user(x: Value) -> bool:
    first = next(iter(x.uses)).node
    return all(use.node is first for use in x.uses)


def _is_read_by_rows(x: Value) -> bool:
    """No transpose sinks below such a reader. A transformer's residuals would each keep two."""
    return any(isinstance(use.node.op, FusedLayerNorm | BatchMatMulV2) for use in x.uses)


def _is_vector(x: Value) -> bool:
    return sum(dim != 1 for dim in x.shape) <= 1


def _untransposed(b: Rewriter, inputs: Sequence[Value]) -> tuple[Ints, list[Value]] | None:
    """The transpose to sink below a node, and the node's inputs in the axis order before it."""
    rank = b.root.output.rank
    perm = next(filter(None, (_sinkable(x) for x in inputs if x.rank == rank)), None)
    if perm is None:
        return None
    sinks = {x: _sinkable(x) == perm for x in dict.fromkeys(inputs)}
    costly = [x for x in sinks if not (sinks[x] or x.const is not None or _is_vector(x))]
    if len(costly) > (is_channels_first(perm) and not _is_read_by_rows(b.root.output)):
        return None
    undone, inverse = [], _inverse(perm)
    for x in inputs:
        shape = (1,) * (rank - x.rank) + x.shape
        if sinks[x]:
            undone.append(source(x))
        elif all(dim == 1 for dim in shape):
            undone.append(x)
        elif _is_vector(x):
            undone.append(b.reshape(x, [shape[axis] for axis in inverse]))
        else:
            undone.append(b.transpose(b.reshape(x, shape), inverse))
    return perm, undone


@rules.on(Elementwise, ConcatD, once=True)
def sink_below_join(b: Rewriter, op: Elementwise | ConcatD, *inputs: Value) -> Value | None:
    """Once, or the transpose that this puts on another input would sink and undo it."""
    if not (found := _untransposed(b, inputs)):
        return None
    perm, undone = found
    if isinstance(op, ConcatD):
        op = op.replace(concat_dim=perm[op.concat_dim])
    return b.transpose(b(op, *undone), perm)


@rules.on(StridedSliceD)
def sink_below_slice(b: Rewriter, op: StridedSliceD, x: Value) -> Value | None:
    if not (perm := _sinkable(x)):
        return None
    moved = {name: [values[axis] for axis in _inverse(perm)] for name, values in op.attrs.items()}
    return b.transpose(b(op.replace(**moved), source(x)), perm)


@rules.on(PadV3D)
def sink_below_pad(b: Rewriter, op: PadV3D, x: Value, fill: Value) -> Value | None:
    if not (perm := _sinkable(x)):
        return None
    paddings = [n for axis in _inverse(perm) for n in op.paddings[2 * axis : 2 * axis + 2]]
    return b.transpose(b(op.replace(paddings=paddings), source(x), fill), perm)


@rules.on(GatherV2D)
def sink_below_gather(b: Rewriter, op: GatherV2D, x: Value, indices: Value) -> Value | None:
    """Resizing and reflecting an image are gathers of this kind."""
    if indices.rank != 1 or not (perm := _sinkable(x)):
        return None
    return b.transpose(b(op.replace(axis=perm[op.axis]), source(x), indices), perm)


@rules.on(Reduction, Softmax)
def sink_below_reduction(b: Rewriter, op: Reduction | Softmax, x: Value) -> Value | None:
    if not (perm := _sinkable(x)):
        return None
    axes = sorted({perm[axis] for axis in op.axes})
    if not axes or axes[-1] - axes[0] != len(axes) - 1:
        return None  # kernels take one run of adjacent axes
    reordered = [perm[axis] for axis in sorted(op.axes)] != axes
    if reordered and isinstance(op, ReduceProdD) and is_float(x.dtype):
        return None  # in another order, the product might overflow before it meets a zero
    y = b(op.replace(axes=axes), source(x))
    if y.rank == x.rank:
        return b.transpose(y, perm)
    kept = [axis for axis in perm if axis not in axes]
    return b.transpose(y, [sorted(kept).index(axis) for axis in kept])


@rules.on(Reshape)
def sink_below_reshape(b: Rewriter, op: Reshape, x: Value) -> Value | None:
    """Possible where the reshape only regroups axes that the transpose keeps together."""
    transpose = made_by(x, TransposeD)
    cancels = any(isinstance(use.node.op, TransposeD) for use in b.root.output.uses)
    if not transpose or (len(x.uses) > 1 and not cancels):
        return None
    shape = source(x).shape
    real = [axis for axis in range(x.rank) if shape[axis] != 1]
    runs: list[tuple[int, Dim]] = []  # a run's place among the source's axes, and its size
    last = -2
    for axis in (axis for axis in transpose.perm if axis in real):
        if real.index(axis) == last + 1:
            runs[-1] = runs[-1][0], runs[-1][1] * shape[axis]
        else:
            runs.append((axis, shape[axis]))
        last = real.index(axis)
    places: list[int] = []
    covered: Dim = 1
    for dim in op.shape:
        if dim == 1 and covered == 1:
            places.append(places[-1] if places else -1)
            continue
        if not runs:
            return None
        places.append(runs[0][0])
        covered = covered * dim
        if covered == runs[0][1]:
            runs, covered = runs[1:], 1
    if runs:
        return None
    order = tuple(sorted(range(len(places)), key=places.__getitem__))
    return b.transpose(b.reshape(source(x), [op.shape[axis] for axis in order]), _inverse(order))


late_rules = Rules()


@late_rules.on(TransposeD)
def reshape_trivial_transpose(b: Rewriter, op: TransposeD, x: Value) -> Value | None:
    """Late, because a reshape cannot sink or cancel as a transpose can."""
    moved = [axis for axis in op.perm if x.shape[axis] != 1]
    return b.reshape(x, b.root.output.shape) if moved == sorted(moved) else None
