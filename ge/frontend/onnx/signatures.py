"""Checks a node that has no schema in ONNX against the signature of its converter."""

from __future__ import annotations

from collections.abc import Callable
from inspect import FullArgSpec
from typing import Any

from ge.errors import ModelError, quote
from ge.frontend.onnx.nodes import SourceNode


def _integer(value: object) -> int:
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise TypeError


def _float(value: object) -> float:
    if isinstance(value, int | float):
        return float(value)
    raise TypeError


def _string(value: object) -> str:
    if isinstance(value, str):
        return value
    raise TypeError


def _list_of(item: Callable[[object], Any]) -> Callable[[object], list[Any]]:
    def convert(value: object) -> list[Any]:
        if isinstance(value, list):
            return [*map(item, value)]
        raise TypeError

    return convert


# onnx.helper takes an attribute's type from the Python value, so `alpha=1` is stored as an integer.
_KINDS: dict[str, tuple[Callable[[object], Any], str]] = {
    "int": (_integer, "an integer"),
    "float": (_float, "a float"),
    "str": (_string, "a string"),
    "Ints": (_list_of(_integer), "a list of integers"),
    "Sequence[float]": (_list_of(_float), "a list of floats"),
    "Sequence[str]": (_list_of(_string), "a list of strings"),
}
_OPTIONAL = " | None"


def conform(node: SourceNode, attrs: dict[str, Any], spec: FullArgSpec) -> dict[str, Any]:
    """The node's attributes, in the types that the converter states."""
    for index, name in enumerate(spec.args[1:]):
        is_given = any(node.inputs[index : index + 1])
        if not (is_given or spec.annotations[name].endswith(_OPTIONAL)):
            raise ModelError(f"its input {index} is missing")
    typed = dict(attrs)
    for name in spec.kwonlyargs:
        convert, words = _KINDS[spec.annotations[name].removesuffix(_OPTIONAL)]
        if name in attrs:
            try:
                typed[name] = convert(attrs[name])
            except TypeError:
                raise ModelError(f"the attribute {quote(name)} must be {words}") from None
        elif name not in (spec.kwonlydefaults or ()):
            raise ModelError(f"the attribute {quote(name)} is missing")
    return typed
