"""Inputs and outputs that are sequences or optional.

A caller has a list, or None. A host program has a vector of arrays, which for an optional value
holds its content or nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from ge.errors import ArgumentError, ModelError, ShapeError
from ge.loader.host_program import Array
from ge.loader.ports import Port
from ge.model.descs import UNKNOWN_DIM, UNKNOWN_RANK


def take(port: Port, value: object) -> tuple[Array, list[Array]]:
    """The vector for an input, and the tensors within it, which may be the caller's own."""
    if port.kind.is_optional and value is None:
        return _vector([]), []
    if not port.kind.is_sequence:
        items = [_checked(port, value)]
    elif isinstance(value, list | tuple):
        items = [_checked(_item_port(port, index), x) for index, x in enumerate(value)]
    else:
        cause = f"expected a list of arrays, but got {type(value).__name__}"
        raise ArgumentError(cause, where=port.where)
    is_nested = port.kind.is_optional and port.kind.is_sequence
    return _vector([_vector(items)] if is_nested else items), items


def give(port: Port, vector: Array) -> list[Array] | Array | None:
    """An output, in arrays of its own."""
    items = _items(port, vector)
    if port.kind.is_optional:
        if not items:
            return None
        if port.kind.is_sequence:
            items = _items(port, items[0])
    arrays = [np.array(item, order="C") for item in items]
    if wrong := [array.dtype for array in arrays if array.dtype != port.dtype]:
        raise ModelError(f"the host program gives {wrong[0]}", where=port.where)
    return arrays if port.kind.is_sequence else arrays[0]


def _vector(items: Sequence[Array]) -> Array:
    return np.fromiter(items, object, len(items))


def _items(port: Port, vector: Any) -> list[Any]:
    if not isinstance(vector, np.ndarray) or (vector.dtype, vector.ndim) != (object, 1):
        raise ModelError("the host program gives a tensor", where=port.where)
    return list(vector)


def _item_port(port: Port, index: int) -> Port:
    item = copy(port)
    item.where = f"item {index} of {port.where}"
    return item


def _checked(port: Port, value: object) -> Array:
    array, declared = port.convert(value), tuple(port.desc.shape)
    fits = len(declared) == array.ndim and all(
        dim in (UNKNOWN_DIM, size) for dim, size in zip(declared, array.shape, strict=True)
    )
    if not fits and declared != UNKNOWN_RANK:
        expected = str(declared).replace(str(UNKNOWN_DIM), "?")
        raise ShapeError(f"expected shape {expected}, but got {array.shape}", where=port.where)
    return array
