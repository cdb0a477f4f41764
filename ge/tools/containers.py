"""Sequences and optional values as plain tensors by name, as files and comparisons need them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ge.errors import UnsupportedError, quote


def item_name(name: str, index: int) -> str:
    return f"{name}[{index}]"


def tensors_in(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {item_name(name, index): item for index, item in enumerate(value)}
    return {} if value is None else {name: value}


def spread(values: Mapping[str, Any]) -> dict[str, Any]:
    tensors: dict[str, Any] = {}
    for name, value in values.items():
        own = tensors_in(name, value)
        if twice := own.keys() & tensors.keys():
            cause = f"{quote(min(twice))} names both a tensor and an item of a sequence"
            raise UnsupportedError(cause, remedy="rename one of them in the model")
        tensors |= own
    return tensors
