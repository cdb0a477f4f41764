"""Sizes that only a run can tell. A host operator gives each a symbol of its own.

As much as possible stays known: of a shape that joins constants with one computed size, only that
size is read.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from ge.errors import ModelError
from ge.frontend.onnx.converter import OnnxBuilder, Source, UnknownValueError, known_dims
from ge.frontend.onnx.ratios import is_small, only_moves
from ge.ir import dims
from ge.ir.dims import Dim
from ge.ir.graph import Value
from ge.ir.types import Array
from ge.ops.base import run_reference
from ge.ops.compose.terms import Term
from ge.ops.elementwise import Elementwise
from ge.ops.host import HostOp, ReadDim, ReadSignedDim

Item = TypeVar("Item")
Listed = TypeVar("Listed", bound=Source)

_MAX_DEPTH = 16  # of the nodes that are looked through for known elements


@dataclass(frozen=True)
class Unknown:
    """An element of a tensor, counted as if it were flat."""

    value: Value
    index: int


def fresh_dim(b: OnnxBuilder, read_from: Value | None = None) -> Dim:
    """A symbol that no input and no other node has."""
    name = f"size#{len(b.symbols)}"
    while name in b.symbols:
        name += "#"
    b.symbols.add(name)
    if read_from:
        b.deciders[name] = read_from
    return dims.symbol(name)


def on_host(b: OnnxBuilder, op: HostOp, *inputs: Term | None) -> list[Term]:
    """Apply an operator whose results have one length, which depends on the data."""
    if all(x is None or x.value.const is not None for x in inputs):
        op.replace(fresh=(0,)).infer(b.checks, *(x and x.value.type for x in inputs))
        results = run_reference(op, [x.value.const if x else None for x in inputs])
        return [Term(b, b.const(result)) for result in results]
    node = b.node(op.replace(fresh=(fresh_dim(b),)), [x.value if x else None for x in inputs])
    return [Term(b, value) for value in node.outputs]


def counted(b: OnnxBuilder, source: Listed, count: int) -> Listed | Value:
    """A list whose length only a run can tell, as one of the length that it must have."""
    value = source.value if isinstance(source, Term) else source
    if isinstance(value, Value) and not isinstance(value.type.size, int):
        return b.reshape(value, (count,))
    return source


def sizes(b: OnnxBuilder, source: Source, what: str) -> list[Dim]:
    """Integers that must not be negative."""
    return [_size(b, x) if isinstance(x, Unknown) else x for x in integers(source, what)]


def size(b: OnnxBuilder, source: Source, what: str) -> Dim:
    return _only(sizes(b, counted(b, source, 1), what), what)


def element_size(b: OnnxBuilder, source: Value, index: int) -> Dim:
    """One element of a tensor of any size."""
    return (
        _size(b, Unknown(source, index)) if source.const is None else int(source.const.flat[index])
    )


def offsets(b: OnnxBuilder, source: Source, what: str, saturate: bool = False) -> list[Dim]:
    """Integers of either sign. With `saturate`, one that exceeds every dim is as good as any."""
    found = []
    for x in integers(source, what):
        above, below = _parts(b, x, saturate) if isinstance(x, Unknown) else (x, 0)
        found.append(above - below)
    return found


def length(b: OnnxBuilder, source: Source, what: str) -> Dim:
    """One integer, or 0 if it is negative."""
    x = _only(integers(counted(b, source, 1), what), what)
    return _parts(b, x, False)[0] if isinstance(x, Unknown) else dims.maximum(x, 0)


def integers(source: Source, what: str) -> list[Any]:
    """Each as a dim or an `Unknown`."""
    try:
        return known_dims(source, what)
    except UnknownValueError as error:
        return elements(error.value, what)


def elements(value: Value, what: str) -> list[Any]:
    """Each element as a number, a dim or an `Unknown`."""
    if not is_small(value) and value.known is None:
        raise UnknownValueError(what, value)
    return list(_elements(value, _MAX_DEPTH, {}).flat)


def _only(items: Sequence[Item], what: str) -> Item:
    if len(items) != 1:
        raise ModelError(f"{what} must be one number, not {len(items)}")
    return items[0]


def _size(b: OnnxBuilder, x: Unknown) -> Dim:
    if x not in b.reads:
        b.reads[x] = (fresh_dim(b, x.value),)
        b.node(ReadDim(index=x.index, fresh=b.reads[x]), [x.value])
    return b.reads[x][0]


def _parts(b: OnnxBuilder, x: Unknown, saturate: bool) -> tuple[Dim, ...]:
    """How far an element lies above 0, and how far below."""
    if x in b.reads:
        return b.reads[x][0], 0
    if (key := (x, saturate)) not in b.reads:
        b.reads[key] = fresh_dim(b, x.value), fresh_dim(b, x.value)
        b.node(ReadSignedDim(index=x.index, saturate=saturate, fresh=b.reads[key]), [x.value])
    return b.reads[key]


def _elements(value: Value, depth: int, found: dict[Value, Array]) -> Array:
    if value.known is not None:
        whole = value.const is not None and value.dtype.kind == "b"
        return (value.known.astype(np.int64) if whole else value.known).astype(object)
    if value not in found:
        shape = dims.concrete(value.shape)
        own = np.array([Unknown(value, i) for i in range(np.prod(shape, dtype=int))], object)
        found[value] = own.reshape(shape)
        op, operands = value.producer.op, value.producer.operands
        if depth and all(map(is_small, operands)):
            arrays = (_elements(x, depth - 1, found) for x in operands)
            if only_moves(op) and (moved := op.compute_dims(*arrays)) is not None:
                found[value] = np.asarray(moved, object)
            elif isinstance(op, Elementwise) and all(map(_is_signed, (value, *operands))):
                found[value] = _where_known(op, [*arrays], found[value])
    return found[value]


def _is_signed(value: Value) -> bool:
    return value.dtype.kind == "b" or (value.dtype.kind == "i" and value.dtype.itemsize >= 4)


def _where_known(op: Elementwise, operands: list[Array], otherwise: Array) -> Array:
    """The results of an operator, at the places where none of its operands is unknown."""
    masks = [np.vectorize(lambda x: isinstance(x, Unknown), [bool])(x) for x in operands]
    filled = (np.where(mask, 1, x) for mask, x in zip(masks, operands, strict=True))
    if (results := op.compute_dims(*filled)) is None:
        return otherwise
    return np.where(reduce(np.logical_or, masks), otherwise, results)
