"""Converters of reductions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ge.errors import ModelError
from ge.frontend.onnx.converter import Ints, OnnxBuilder, composes, converts, known_int, known_ints
from ge.ir import dims
from ge.ir.graph import Value
from ge.ir.types import FLOAT64, is_float, is_half
from ge.ops import reductions as rd
from ge.ops.checks import normalize_axes, normalize_axis
from ge.ops.compose.indexing import one_hot
from ge.ops.compose.terms import Term
from ge.ops.elementwise import Exp, Log, Sub

Formula = Callable[[Term, Ints, bool], Term]  # from x, the axes, and whether they are kept


def _as_float(x: Term) -> Term:
    return x.widened() if is_float(x.dtype) else x.cast(FLOAT64)


def _reduction(op_type: str, formula: Formula) -> None:
    @composes(op_type)
    def convert(
        b: OnnxBuilder,
        x: Term,
        which: Term | None = None,
        *,
        axes: Ints = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Term:
        listed = normalize_axes(known_ints(which or axes, "the axes"), x.rank)
        if not listed and not noop_with_empty_axes:
            listed = tuple(range(x.rank))
        return formula(x, listed, bool(keepdims)).cast(x.dtype)


def _square(x: Term) -> Term:
    x = x.widened() if is_float(x.dtype) else x
    return x * x


def _log_sum_exp(x: Term, axes: Ints, keep: bool) -> Term:
    x = _as_float(x)
    peak = x.max(*axes, keep=True)
    peak = peak.where(abs(peak) < np.inf, 0)
    y = (x - peak).apply(Exp()).sum(*axes, keep=keep).apply(Log())
    return y + peak.reshape(*y.shape)


def _plain(op: type[rd.Reduction]) -> Formula:
    return lambda x, axes, keep: x.reduce(op, axes, keep)


_reduction("ReduceSum", _plain(rd.ReduceSumD))
_reduction("ReduceMean", _plain(rd.ReduceMeanD))
_reduction("ReduceMax", _plain(rd.ReduceMaxD))
_reduction("ReduceMin", _plain(rd.ReduceMinD))
_reduction("ReduceProd", _plain(rd.ReduceProdD))
_reduction("ReduceSumSquare", lambda x, axes, keep: _square(x).sum(*axes, keep=keep))
_reduction("ReduceL1", lambda x, axes, keep: abs(x).sum(*axes, keep=keep))
_reduction("ReduceL2", lambda x, axes, keep: _square(_as_float(x)).sum(*axes, keep=keep).sqrt())
_reduction("ReduceLogSum", lambda x, axes, keep: _as_float(x).sum(*axes, keep=keep).apply(Log()))
_reduction("ReduceLogSumExp", _log_sum_exp)


def _arg_extreme(op_type: str, op: type[rd.ArgExtreme]) -> None:
    @converts(op_type)
    def convert(
        b: OnnxBuilder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        axis = normalize_axis(axis, x.rank)
        if select_last_index:
            last = x.shape[axis] - 1
            from_end = b(op(dimension=axis), b.slice(x, {axis: (last, -1, -1)}))
            y = b(Sub(), b.dims(np.array(last, object)), from_end)
        else:
            y = b(op(dimension=axis), x)
        return b.reshape(y, (*x.shape[:axis], 1, *x.shape[axis + 1 :])) if keepdims else y


_arg_extreme("ArgMax", rd.ArgMaxD)
_arg_extreme("ArgMin", rd.ArgMinD)


def _softmax_axes(b: OnnxBuilder, x: Term, axis: int | None) -> tuple[int, ...]:
    if b.opset >= 13:
        return (normalize_axis(-1 if axis is None else axis, x.rank),)
    # Earlier opsets flatten the input to a matrix at `axis`.
    first = normalize_axis(min(1, x.rank - 1) if axis is None else axis, x.rank)
    return tuple(range(first, x.rank))


@composes("Softmax")
def softmax(b: OnnxBuilder, x: Term, *, axis: int | None = None) -> Term:
    axes = _softmax_axes(b, x, axis)
    if not is_half(x.dtype):
        return x.apply(rd.SoftmaxV2(axes=axes))
    # ONNX defines it by steps in the tensor's own type, whose roundings show in 16 bits.
    powers = (x - x.max(*axes, keep=True)).apply(Exp()).widened()
    total = powers.sum(*axes, keep=True)
    rounded = total.cast(x.dtype).widened()
    return (powers / rounded.where(rounded < np.inf, total)).cast(x.dtype)


@composes("LogSoftmax")
def log_softmax(b: OnnxBuilder, x: Term, *, axis: int | None = None) -> Term:
    return x.apply(rd.LogSoftmaxV2(axes=_softmax_axes(b, x, axis)))


@composes("Hardmax")
def hardmax(b: OnnxBuilder, x: Term, *, axis: int | None = None) -> Term:
    rows = x
    if b.opset < 13:
        first = normalize_axis(min(1, x.rank - 1) if axis is None else axis, x.rank)
        rows, axis = x.reshape(*x.shape[:first], dims.product(x.shape[first:])), -1
    axis = normalize_axis(-1 if axis is None else axis, rows.rank)
    best = rows.apply(rd.ArgMaxD(dimension=axis))
    return one_hot(best, rows.shape[axis], x.like(1), 0, axis).reshape(*x.shape)


def _cumulative(op_type: str, op: type[rd.Cumulative]) -> None:
    @converts(op_type)
    def convert(
        b: OnnxBuilder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0
    ) -> Value:
        which = normalize_axis(known_int(axis, "the axis"), x.rank)
        return b(op(axis=which, exclusive=bool(exclusive), reverse=bool(reverse)), x)


_cumulative("CumSum", rd.CumsumD)
_cumulative("CumProd", rd.CumprodD)


@composes("GlobalAveragePool")
def global_average_pool(b: OnnxBuilder, x: Term) -> Term:
    return x.mean(*range(2, x.rank), keep=True)


@composes("GlobalMaxPool")
def global_max_pool(b: OnnxBuilder, x: Term) -> Term:
    return x.max(*range(2, x.rank), keep=True)


def lp_norm(x: Term, p: int, add_up: Callable[[Term], Term]) -> Term:
    """In the widened type of x."""
    if p < 1:
        raise ModelError(f"p is {p}, but must be at least 1")
    x = x.widened()
    return add_up(x * x).sqrt() if p == 2 else add_up(abs(x) ** p) ** (1 / p)


@composes("GlobalLpPool")
def global_lp_pool(b: OnnxBuilder, x: Term, *, p: int = 2) -> Term:
    return lp_norm(x, p, lambda y: y.sum(*range(2, x.rank), keep=True)).cast(x.dtype)


@composes("LpNormalization")
def lp_normalization(b: OnnxBuilder, x: Term, *, axis: int = -1, p: int = 2) -> Term:
    norm = lp_norm(x, p, lambda y: y.sum(axis, keep=True))
    return (x.widened() / norm.like(np.inf).where(norm.equals(0), norm)).cast(x.dtype)
