"""Sequences and optional values as plain tensors by name, as files and comparisons need them."""

from __future__ import annotations

from collections.abc import Container, Mapping
from itertools import count, takewhile
from typing import Any

import numpy as np

from ge.errors import UnsupportedError, quote


def item_name(name: str, index: int) -> str:
    return f"{name}[{index}]"


def length_name(name: str) -> str:
    return f"len({name})"


def items_among(name: str, names: Container[str]) -> list[str]:
    """The names of a sequence's items, up to the first that is missing."""
    return list(takewhile(names.__contains__, (item_name(name, index) for index in count())))


def tensors_in(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {item_name(name, index): item for index, item in enumerate(value)}
    return {} if value is None else {name: value}


def spread(values: Mapping[str, Any]) -> dict[str, Any]:
    """An empty value becomes its length, which tells it from one that was left out."""
    tensors: dict[str, Any] = {}
    for name, value in values.items():
        own = tensors_in(name, value) or {length_name(name): np.array(0)}
        if twice := own.keys() & tensors.keys():
            cause = f"{quote(min(twice))} names both a tensor and an item of a sequence"
            raise UnsupportedError(cause, remedy="rename one of them in the model")
        tensors |= own
    return tensors
