"""What a converter is, and the tools that it works with.

A converter is a function `(b: OnnxBuilder, *inputs, **attributes)` that returns the node's
outputs. Its signature says what it understands: a node with any other input or attribute is
refused, so a later opset cannot change a result unnoticed.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ge.dtypes import from_numpy
from ge.errors import ModelError, UnsupportedError
from ge.ir.dims import Dim, Expr
from ge.ir.graph import ComputeGraph, Value
from ge.ir.types import DType
from ge.ops.builder import Builder
from ge.ops.checks import Checks
from ge.ops.elementwise import Cast
from ge.ops.movement import StridedSliceD

Function = TypeVar("Function", bound=Callable[..., Value | Sequence[Value]])


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Value | Sequence[Value]]
    max_inputs: int
    attributes: frozenset[str]


CONVERTERS: dict[str, Converter] = {}


def converts(op_type: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        spec = inspect.getfullargspec(function)
        max_inputs = sys.maxsize if spec.varargs else len(spec.args) - 1
        CONVERTERS[op_type] = Converter(function, max_inputs, frozenset(spec.kwonlyargs))
        return function

    return register


class OnnxBuilder(Builder):
    """A builder that also knows the ONNX node being converted."""

    def __init__(self, graph: ComputeGraph, opset: int) -> None:
        super().__init__(graph)
        self.opset = opset
        self.wanted: list[bool] = []  # for each output of the node, whether it has a name
        self.checks = Checks()  # conditions of the node that none of its operators states

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self(Cast(dst_type=from_numpy(dtype)), x)

    def scalar(self, number: Any, like: Value) -> Value:
        return self.const(np.asarray(number).astype(like.dtype))

    def slice(self, x: Value, spans: dict[int, tuple[Dim, Dim, int]]) -> Value:
        """Take range(begin, end, stride) of the given axes, and all of the others."""
        if not spans:
            return x
        full = (spans.get(axis, (0, dim, 1)) for axis, dim in enumerate(x.shape))
        begin, end, strides = zip(*full, strict=True)
        return self(StridedSliceD(begin=begin, end=end, strides=strides), x)


def known_dims(source: Value | Sequence[int] | None, what: str) -> list[Dim]:
    """An integer list that the compiler must know, from an input or an attribute."""
    if source is None:
        raise ModelError(f"{what} is missing")
    if not isinstance(source, Value):
        return list(source)
    if source.dtype.kind not in "iu":
        raise ModelError(f"{what} must be integers, not {source.dtype}")
    if source.known is None:
        raise UnsupportedError(f"{what} depends on the values of an input")
    return list(source.known.ravel().tolist())


def known_ints(source: Value | Sequence[int] | None, what: str) -> list[int]:
    values = known_dims(source, what)
    if any(isinstance(value, Expr) for value in values):
        raise UnsupportedError(f"{what} depends on a dynamic dim")
    return [value for value in values if isinstance(value, int)]


def static(dim: Dim, what: str) -> int:
    if isinstance(dim, Expr):
        raise UnsupportedError(f"{what} is the dynamic dim {dim}")
    return dim
