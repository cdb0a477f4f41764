"""Ops that rank elements, or keep as many as the data decides."""

from __future__ import annotations

from collections.abc import Sequence

from ge.dtypes import DataType, to_numpy
from ge.errors import UnsupportedError
from ge.frontend.graphs.lowering import OpBuilder, choose, known_dim, known_int
from ge.frontend.graphs.nodes import UNNAMED_DIM
from ge.frontend.graphs.schema import defines
from ge.ir.dims import Dim, symbol
from ge.ir.graph import Value
from ge.ir.types import BOOL, INT32
from ge.ops.checks import normalize_axis, require_rank
from ge.ops.compose.terms import Term
from ge.ops.host import HostOp, NonZero, UniqueRows
from ge.ops.indexing import ArgTopKD
from ge.ops.movement import GatherElements
from ge.ops.reductions import ArgExtreme, ArgMaxD, ArgMinD


def _as_indices(b: OpBuilder, indices: Value, dtype: DataType) -> Value:
    choose("the type of the indices", to_numpy(dtype).name, "int32", "int64")
    return b.cast(indices, to_numpy(dtype))


def _ranked(b: OpBuilder, x: Value, k: Dim, axis: int, largest: bool) -> Sequence[Value]:
    axis = normalize_axis(axis, x.rank)
    indices = b(ArgTopKD(k=k, dim=axis, largest=largest), x)
    return b(GatherElements(dim=axis), x, indices), b.cast(indices, INT32)


@defines("TopK TopKV2", "x #k", "values indices")
def top_k(
    b: OpBuilder, x: Value, k: Value, *, sorted: bool = True, dim: int = -1, largest: bool = True
) -> Sequence[Value]:
    return _ranked(b, x, known_dim(k, "k"), dim, largest)


@defines("Sort", "x", "y1 y2")
def sort(
    b: OpBuilder, x: Value, *, axis: int = -1, descending: bool = False, stable: bool = False
) -> Sequence[Value]:
    return _ranked(b, x, x.shape[normalize_axis(axis, x.rank)], axis, descending)


@defines("ArgMin", "x #dimension")
def arg_min(b: OpBuilder, x: Value, dimension: Value, *, dtype: DataType = DataType.INT64) -> Value:
    axis = normalize_axis(known_int(dimension, "dimension"), x.rank)
    return _as_indices(b, b(ArgMinD(dimension=axis), x), dtype)


def _extreme_with_value(op_type: str, cls: type[ArgExtreme]) -> None:
    @defines(op_type, "x", "indice values")
    def find(b: OpBuilder, x: Value, *, dimension: int, keep_dims: bool = False) -> list[Value]:
        axis = normalize_axis(dimension, x.rank)
        dropped = b(cls(dimension=axis), x)
        kept = Term(b, dropped).unsqueeze(axis).value
        results = b.cast(kept, INT32), b(GatherElements(dim=axis), x, kept)
        return [y if keep_dims else b.reshape(y, dropped.shape) for y in results]


_extreme_with_value("ArgMaxWithValue", ArgMaxD)
_extreme_with_value("ArgMinWithValue", ArgMinD)


def _search(b: OpBuilder, op: HostOp, x: Value) -> Sequence[Value]:
    """Apply an operator whose results have a length that only the run can tell."""
    if b.scope.depth or b.source.conditions:
        raise UnsupportedError(
            "the size of its result depends on the data, which a branch or a loop does not allow",
            remedy="move it to the main graph",
        )
    name = f"{UNNAMED_DIM}{b.source.serial}" if b.scope.is_trial else f"{UNNAMED_DIM}{b.name}#size"
    return b.node(op.replace(fresh=(symbol(name),)), [b.snapshot(x)]).outputs


def _unique(b: OpBuilder, x: Value, dtype: DataType) -> list[Value]:
    """The elements in the order of their first appearance, the place of each, and their counts."""
    require_rank(x.type, 1, "x")
    first, *numbers = _search(b, UniqueRows(sorted=False), b.reshape(x, (*x.shape, 1)))
    return [Term(b, x).take(Term(b, first), 0).value, *(_as_indices(b, n, dtype) for n in numbers)]


@defines("Unique", "x", "y idx")
def unique(b: OpBuilder, x: Value, *, out_idx: DataType = DataType.INT32) -> list[Value]:
    return _unique(b, x, out_idx)[:2]


@defines("UniqueWithCounts", "x", "y idx count")
def unique_with_counts(b: OpBuilder, x: Value, *, out_idx: DataType) -> list[Value]:
    return _unique(b, x, out_idx)


@defines("Where")
def where(b: OpBuilder, x: Value) -> Value:
    """A row of indices for each element that is not zero."""
    (columns,) = _search(b, NonZero(), x)
    return b.transpose(columns, (1, 0))


@defines("MaskedSelect", "x #mask")
def masked_select(b: OpBuilder, x: Value, mask: Value) -> Value:
    shape = b.checks.broadcast(x.shape, mask.shape)
    values, chosen = (Term(b, v).broadcast(*shape) for v in (x, b.cast(mask, BOOL)))
    kept = Term(b, _search(b, NonZero(), chosen.reshape(chosen.size).value)[0])
    return values.reshape(values.size).take(kept.reshape(kept.size), 0).value
