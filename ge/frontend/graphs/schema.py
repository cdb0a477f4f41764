"""The table of op types: for each, its ports, its attributes and its converter.

A converter is a function `(b: OpBuilder, *inputs, **attributes)` that adds IR nodes and returns
the op's outputs. Its keyword parameters are the op's attributes, with their types and defaults.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from ge.dtypes import DataType, to_numpy
from ge.errors import ArgumentError, UnsupportedError, quote
from ge.frontend.graphs.attributes import CONVERTERS
from ge.ops import base
from ge.ops.custom import find_custom

Function = TypeVar("Function", bound=Callable[..., Any])
REQUIRED: Any = inspect.Parameter.empty


class Port(NamedTuple):
    name: str
    optional: bool
    repeated: bool
    own_dtype: bool  # numbers given here do not take the dtype of the op's other inputs


class Attribute(NamedTuple):
    convert: Callable[[Any], Any]
    default: Any


@dataclass(frozen=True, eq=False)
class Schema:
    type: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    converter: Callable[..., Any]
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    subgraphs: tuple[Port, ...] = ()
    writes: bool = False  # it writes the variable at its first input, and its output is that

    def ports(self, count: int) -> list[Port]:
        """The port of each input, for a node that has so many."""
        repeats = count - len(self.inputs) + 1
        return [port for port in self.inputs for _ in range(repeats if port.repeated else 1)]

    @cached_property
    def summary(self) -> str:
        """The op in one line, as in `MatMul(x1, x2, bias=None, *, transpose_x1=False) -> y`."""

        def shown(port: Port) -> str:
            return f"*{port.name}" if port.repeated else port.name + "=None" * port.optional

        keywords = [port.name for port in self.subgraphs] + [
            name if default is REQUIRED else f"{name}={_shown_default(default)}"
            for name, (_, default) in self.attributes.items()
        ]
        star = ["*"] if keywords and not any(port.repeated for port in self.inputs) else []
        call = f"{self.type}({', '.join([*map(shown, self.inputs), *star, *keywords])})"
        return f"{call} -> {', '.join(map(shown, self.outputs))}" if self.outputs else call

    def complete(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """All the attributes, each checked and in its one form."""
        for name in given.keys() - self.attributes.keys():
            known = [*self.attributes, *(port.name for port in (*self.inputs, *self.subgraphs))]
            close = get_close_matches(name, known, 1)
            listed = f"it has {', '.join(self.attributes) or 'none'}"
            remedy = f"did you mean {close[0]}?" if close else listed
            raise ArgumentError(f"it has no attribute {quote(name)}", remedy=remedy)
        attrs = {}
        for name, (convert, default) in self.attributes.items():
            if name not in given and default is REQUIRED:
                raise ArgumentError(f"it needs the attribute {quote(name)}")
            try:
                attrs[name] = convert(given[name]) if name in given else default
            except (TypeError, ValueError, OverflowError) as error:
                raise ArgumentError(f"the attribute {quote(name)} is invalid: {error}") from None
        return attrs


SCHEMAS: dict[str, Schema] = {}


def _shown_default(value: Any) -> str:
    return repr(to_numpy(value).name if isinstance(value, DataType) else value)


def parse_ports(text: str) -> tuple[Port, ...]:
    """`name?` is optional, `name*` repeats, and `#name` has a dtype of its own."""
    return tuple(Port(w.strip("#?*"), "?" in w, "*" in w, "#" in w) for w in text.split())


def _attribute(parameter: inspect.Parameter) -> Attribute:
    kind = parameter.annotation.removesuffix(" | None")
    convert = CONVERTERS[kind]
    if kind == parameter.annotation:
        return Attribute(convert, parameter.default)
    return Attribute(lambda value: None if value is None else convert(value), parameter.default)


def defines(
    types: str, inputs: str = "x", outputs: str = "y", *, subgraphs: str = "", writes: bool = False
) -> Callable[[Function], Function]:
    """Make a function the converter of one or more op types."""

    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        attributes = {p.name: _attribute(p) for p in parameters if p.kind is p.KEYWORD_ONLY}
        ports = parse_ports(inputs), parse_ports(outputs)
        for name in types.split():
            SCHEMAS[name] = Schema(
                name, *ports, function, attributes, parse_ports(subgraphs), writes
            )
        return function

    return register


def find_schema(op_type: str) -> Schema:
    """A user's op answers to its stored type, and to its plain name if no built-in op has that."""
    if op_type in SCHEMAS:
        return SCHEMAS[op_type]
    if cls := find_custom(op_type.removeprefix(base.CUSTOM_PREFIX)):
        return _user_schema(cls)
    by_case = {name.lower(): name for name in SCHEMAS}
    close = [by_case[name] for name in get_close_matches(op_type.lower(), by_case, 3)]
    raise UnsupportedError(
        f"the op type {quote(op_type)} is not known",
        remedy=f"did you mean {' or '.join(close)}?" if close else "define it with ge.register_op",
    )


def _user_schema(cls: type[base.Op]) -> Schema:
    """A user's operator is its own form in the IR."""

    def convert(b: Any, /, *inputs: Any, **attrs: Any) -> Any:
        return b.apply(cls(**attrs), inputs)

    attributes = {
        name: Attribute(converter, REQUIRED if default is base._REQUIRED else default)
        for name, (converter, default) in cls._schema.items()
    }
    return Schema(cls.type, parse_ports("x*?"), (), convert, attributes)
