"""`ge.op.<Type>(*inputs, **attributes)` makes a node of a graph. See docs/graphs.md."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ge import errors as _errors
from ge.frontend.graphs import construct as _construct
from ge.frontend.graphs import schema as _schema
from ge.ops import custom as _custom


class _UnknownOpError(_errors.UnsupportedError, AttributeError):
    """It is an AttributeError too, so that `hasattr` tells whether an op exists."""


def __getattr__(op_type: str) -> Callable[..., Any]:
    try:
        own = _custom.find_custom(op_type)  # a user's op wins, so a later release cannot hide it
        schema = _schema.find_schema(own.type if own else op_type)
    except _errors.UnsupportedError as error:
        raise _UnknownOpError(error.cause, remedy=error.remedy) from None

    def make(*inputs: Any, **attributes: Any) -> Any:
        return _construct.call(schema, inputs, attributes)

    make.__name__ = make.__qualname__ = op_type
    make.__doc__ = schema.summary
    return make


def __dir__() -> list[str]:
    return sorted(_schema.SCHEMAS)
