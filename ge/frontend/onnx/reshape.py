"""The converter of Reshape, in whose shape 0 keeps a dim and -1 takes the rest.

Either may be computed from dynamic dims. Following both meanings of every such entry would hide
from the passes which dims are equal, so an entry that is usually a size is taken as one, and a
guard refuses the runs in which that would change the result.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, reduce

from ge.errors import ShapeError
from ge.frontend.onnx import run_time
from ge.frontend.onnx.converter import OnnxBuilder, converts
from ge.ir import dims
from ge.ir.dims import Dim, Expr
from ge.ir.graph import Value
from ge.ops.host import ReshapeDims

_LARGE_DIM = 2**16


@converts("Reshape")
def reshape(b: OnnxBuilder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    target = run_time.integers(shape, "the shape")
    on_host = [
        isinstance(dim, run_time.Unknown) or (isinstance(dim, Expr) and _is_no_size(dim))
        for dim in target
    ]
    if any(on_host):
        fresh = tuple(run_time.fresh_dim(b, shape) for _ in target)
        b.node(ReshapeDims(allowzero=bool(allowzero), fresh=fresh), [shape, b.dims(x.shape)])
        target = [fresh[axis] if on_host[axis] else dim for axis, dim in enumerate(target)]
    if not allowzero:
        if 0 in target[x.rank :]:
            raise ShapeError(f"the shape {target} copies a dim that {x.type} lacks")
        target = [x.shape[axis] if dim == 0 else dim for axis, dim in enumerate(target)]
        for axis, (new, old) in enumerate(zip(target, x.shape, strict=False)):
            if isinstance(new, Expr) and not on_host[axis] and old % new != 0:
                _refuse_computed_zero(b, x, target, axis)
    if -1 in target:
        target[target.index(-1)] = _rest(x, target)
    return b.reshape(x, target)


@lru_cache(maxsize=1024)
def _is_no_size(dim: Expr) -> bool:
    """Whether it is 0 or negative for ordinary inputs, whichever of their dims is the largest."""
    usual = dict.fromkeys(dims.symbols_in(dim), _LARGE_DIM)
    trials = (usual, *(usual | {name: dims.MAX_SYMBOL} for name in usual))
    return all(dims.evaluate(dim, sizes) <= 0 for sizes in trials)


def _refuse_computed_zero(b: OnnxBuilder, x: Value, target: Sequence[Dim], axis: int) -> None:
    """Where keeping the old dim would not fit an empty tensor, only a size of 0 makes sense."""
    margin = _flag(target[axis]) - _flag(x.shape[axis])
    if -1 not in target:
        kept = [*x.shape, *[0] * len(target)]
        filled = (dims.maximum(*map(_flag, pair)) for pair in zip(target, kept, strict=False))
        margin += reduce(dims.minimum, filled) - _flag(x.type.size)
    b.checks.require(
        margin,
        f"entry {axis} of the shape {target} is 0 in this run, which in ONNX keeps that dim of "
        f"{list(x.shape)}; fix the dims with input_shapes, or set allowzero if 0 is meant",
    )
    b.keep_guards(b.checks, "Reshape")  # ahead of the guard on the sizes, which says less


def _flag(dim: Dim) -> Dim:
    return dims.minimum(dim, 1)


def _rest(x: Value, target: Sequence[Dim]) -> Dim:
    """What -1 stands for."""
    if target.count(-1) > 1 or 0 in target:
        raise ShapeError(f"the shape {target} is ambiguous")
    return dims.missing_factor(x.shape, (dim for dim in target if dim != -1))
