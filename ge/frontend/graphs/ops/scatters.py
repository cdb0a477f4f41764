"""Ops that read and write elements at given positions. A position out of range fails the run."""

from __future__ import annotations

from collections.abc import Callable

from ge.errors import ShapeError
from ge.frontend.graphs.lowering import OpBuilder, choose, known_dim, known_dims
from ge.frontend.graphs.ops.structure import update
from ge.frontend.graphs.schema import defines
from ge.ir.graph import Value
from ge.ops.compose import indexing
from ge.ops.compose.terms import Term
from ge.ops.variables import Assign

Scatter = Callable[[Term, Term, Term, str], Term]

_REDUCTIONS = {"Update": "none", "Add": "add", "Sub": "add", "Max": "max", "Min": "min"}


def _by_rows(x: Term, indices: Term, updates: Term, reduction: str) -> Term:
    """A scalar stands for every update."""
    updates = updates if updates.rank else updates.broadcast(*indices.shape, *x.shape[1:])
    return indexing.scatter_nd(x, indices.unsqueeze(-1), updates, reduction)


def _family(kind: str, reduction: str) -> None:
    def apply(scatter: Scatter, b: OpBuilder, *inputs: Value) -> Value:
        x, indices, updates = (Term(b, value) for value in inputs)
        return scatter(x, indices, -updates if kind == "Sub" else updates, reduction).value

    def in_place(op_type: str, scatter: Scatter) -> None:
        @defines(op_type, "var #indices updates", "var", writes=True)
        def write(b: OpBuilder, var: Value, *rest: Value, use_locking: bool = False) -> Value:
            return update(b, Assign(), var, apply(scatter, b, b.snapshot(var), *rest))

    in_place(f"Scatter{kind}", _by_rows)
    in_place(f"ScatterNd{kind}", indexing.scatter_nd)

    @defines(f"TensorScatter{kind}", "x #indices updates")
    def copy(b: OpBuilder, *inputs: Value) -> Value:
        return apply(indexing.scatter_nd, b, *inputs)


for _kind, _reduction in _REDUCTIONS.items():
    _family(_kind, _reduction)


@defines("ScatterNd", "#indices x #shape")
def scatter_nd(b: OpBuilder, indices: Value, x: Value, shape: Value) -> Value:
    updates = Term(b, x)
    zeros = updates.like(0).broadcast(*known_dims(shape, "shape"))
    return indexing.scatter_nd(zeros, Term(b, indices), updates, "add").value


@defines("ScatterElements", "data #indices updates")
def scatter_elements(b: OpBuilder, *inputs: Value, axis: int = 0, reduction: str = "none") -> Value:
    choose("reduction", reduction, "none", "add", "mul")
    x, indices, updates = (Term(b, value) for value in inputs)
    return indexing.scatter_elements(x, indices, updates, axis, reduction).value


@defines("GatherNd", "x #indices")
def gather_nd(b: OpBuilder, x: Value, indices: Value) -> Value:
    return indexing.gather_nd(Term(b, x), Term(b, indices)).value


@defines("UnsortedSegmentSum", "x #segment_ids #num_segments")
def unsorted_segment_sum(b: OpBuilder, x: Value, segment_ids: Value, num_segments: Value) -> Value:
    """What has a negative id is dropped, by way of one more row."""
    if segment_ids.dtype.kind != "i":
        raise ShapeError(f"segment_ids must be signed integers, not {segment_ids.dtype}")
    count, values, ids = known_dim(num_segments, "num_segments"), Term(b, x), Term(b, segment_ids)
    b.checks.at_least(count, 0, "num_segments")
    zeros = values.like(0).broadcast(count + 1, *x.shape[ids.rank :])
    rows = (ids.maximum(-1) + 1).unsqueeze(-1)
    return indexing.scatter_nd(zeros, rows, values, "add").slice(0, 1, count + 1).value
