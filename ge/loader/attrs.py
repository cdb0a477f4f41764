"""Attributes come from files, so each is checked for its type as it is read."""

from __future__ import annotations

from typing import TypeVar

from ge.errors import ModelError, Status, quote
from ge.model.descs import Attrs

T = TypeVar("T")


def get(attrs: Attrs, key: str, default: T) -> T:
    """The attribute, which must have the type of its default."""
    value = attrs.get(key, default)
    if not isinstance(value, type(default)):
        raise ModelError(f"the attribute {quote(key)} is not of type {type(default).__name__}")
    return value


def get_count(attrs: Attrs, key: str) -> int:
    """A count, a size or an address. Absent means 0."""
    value = get(attrs, key, 0)
    if not 0 <= value < 1 << 63:
        raise ModelError(f"the attribute {quote(key)} is negative or too large")
    return value


def get_ints(attrs: Attrs, key: str) -> list[int]:
    value = attrs.get(key, ())
    if not isinstance(value, list | tuple) or not all(isinstance(v, int) for v in value):
        raise ModelError(f"the attribute {quote(key)} is not a list of integers")
    return list(value)


def require_int(attrs: Attrs, key: str, status: int = Status.INTERNAL_ERROR) -> int:
    if key not in attrs:
        raise ModelError(f"its op lacks the attribute {quote(key)}", status=status)
    return get(attrs, key, 0)
