"""The one error of the ANF classes, and the checks that raise it."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from ge.errors import ModelError
from ge.ir.types import DType

T = TypeVar("T")


class AnfError(ModelError, RuntimeError):
    """A node lacks what a query needs, or an argument is not what it should be."""


def expect(value: object, cls: type[T]) -> T:
    if not isinstance(value, cls):
        found = "None" if value is None else type(value).__name__
        raise AnfError(f"expected {cls.__name__}, but got {found}")
    return value


def items_of(values: Any, what: str) -> tuple[Any, ...]:
    if not isinstance(values, list | tuple):
        raise AnfError(f"{what} must be a list, not {values!r}")
    return tuple(values)


def as_integer(value: object, what: str, least: int = 0) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise AnfError(f"{what} must be an integer of at least {least}, not {value!r}")
    return int(value)


def entry(items: Sequence[T], index: int, what: str, where: object = "") -> T:
    """An item by an index that, unlike Python's, does not wrap."""
    if as_integer(index, "an index") >= len(items):
        raise AnfError(f"there is no {what} {index}: it has {len(items)}", where=str(where))
    return items[index]


def as_dtype(dtype: Any) -> DType:
    if isinstance(dtype, str) and dtype in ("bfloat16", "int4"):
        import ml_dtypes

        dtype = getattr(ml_dtypes, dtype)
    try:
        if dtype is not None:  # which NumPy reads as float64
            result: DType = np.dtype(dtype)
            return result
    except (SyntaxError, TypeError, ValueError):
        pass
    raise AnfError(f"{dtype!r} is not an element type")
