"""Operators that users define, in Python or in a C library.

Their stored types carry a prefix, so no later built-in operator can take a user's name.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, get_args, get_origin

import numpy as np

from ge.dtypes import from_numpy
from ge.errors import ArgumentError, ShapeError, quote
from ge.ir.dims import Dim, Expr
from ge.ir.types import Array, TensorType
from ge.ops.base import CUSTOM_PREFIX, Op, registered
from ge.ops.checks import Checks

_ANNOTATIONS = {bool: "bool", int: "int", float: "float", str: "str"}
_LIST_ANNOTATIONS = {(int,): "Ints", (float,): "Floats"}
_STREAM_ATTRIBUTES = ("active_stream_list", "is_loop_active", "subgraph_first_active")  # of any op


class LibraryKernel(NamedTuple):
    """A geKernelDef that a shared object exports."""

    image: bytes
    symbol: str


class CustomOp(Op, abstract=True):
    inputs = "x*"
    foldable = False  # a compile never runs a user's kernel
    library_kernel: ClassVar[LibraryKernel | None] = None

    def kernel_params(self) -> Sequence[Dim | float]:
        """The attributes in their order, with lists spread out."""
        values = (v if isinstance(v, tuple) else (v,) for v in self.attrs.values())
        return [item for items in values for item in items]


class _Defined(CustomOp, abstract=True):
    functions: ClassVar[tuple[Callable[..., Any] | None, Callable[..., Any] | None]] = None, None

    def infer(self, check: Checks, *inputs: TensorType) -> list[TensorType]:
        if (infer := self.functions[0]) is None:
            if not inputs:
                raise ShapeError("it has no input to take its type from", remedy="give it `infer`")
            return [inputs[0]]
        try:
            found = infer(*inputs, **self.attrs)
            types = [_as_type(*pair) for pair in (found if isinstance(found, list) else [found])]
        except Exception as error:
            raise ShapeError(f"its `infer` failed: {error!r}") from error
        if not types:
            raise ShapeError("its `infer` gave no output")
        for dim in (dim for type in types for dim in type.shape):
            check.at_least(dim, 0, "a dim of its result")
        return types

    def compute(self, *inputs: Array) -> Array | list[Array]:
        if (compute := self.functions[1]) is None:
            return super().compute(*inputs)
        found = compute(*inputs, **self.attrs)
        return list(found) if isinstance(found, list | tuple) else np.asarray(found)


def _as_type(dtype: Any, shape: Sequence[Any]) -> TensorType:
    type = TensorType(
        np.dtype(dtype), tuple(d if isinstance(d, Expr) else operator.index(d) for d in shape)
    )
    from_numpy(type.dtype)
    return type


def define(
    name: str,
    attributes: Mapping[str, Any],
    infer: Callable[..., Any] | None,
    compute: Callable[..., Any] | None,
    kernel: LibraryKernel | None,
) -> None:
    """Register an operator. An earlier one of that name is replaced."""
    namespace: dict[str, Any] = {"functions": (infer, compute), "library_kernel": kernel}
    annotations = {}
    for key, given in attributes.items():
        taken = isinstance(key, str) and (key.startswith("_") or hasattr(_Defined, key))
        if not isinstance(key, str) or not key.isidentifier() or taken or key in _STREAM_ATTRIBUTES:
            raise ArgumentError(f"{quote(key)} cannot be the name of an attribute")
        annotations[key] = _annotation(key, given)
        if kernel and annotations[key] == "str":
            raise ArgumentError(f"the attribute {quote(key)} is text, which a C kernel cannot take")
    cls = type(CUSTOM_PREFIX + name, (_Defined,), namespace)
    assert issubclass(cls, _Defined)
    for key, given in attributes.items():
        cls.declare(key, annotations[key], *(() if _is_type(given) else (given,)))


def _is_type(given: Any) -> bool:
    return isinstance(given, type) or get_origin(given) is not None


def _annotation(key: str, given: Any) -> str:
    """For a type such as `float` or `list[int]`, or for a default value."""
    if get_origin(given) in (list, tuple, Sequence):
        found = _LIST_ANNOTATIONS.get(get_args(given)[:1])
    elif isinstance(given, list | tuple) and all(isinstance(item, Real) for item in given):
        found = "Ints" if all(isinstance(item, Integral) for item in given) else "Floats"
    else:
        found = _ANNOTATIONS.get(given if isinstance(given, type) else type(given))
    if found is None:
        raise ArgumentError(
            f"the attribute {quote(key)} is declared as {given!r}",
            remedy="give a bool, int, float, str, list[int] or list[float], or one as its default",
        )
    return found


def find_custom(*names: str) -> type[Op] | None:
    """The user's operator with the first of these names that has one."""
    return next(filter(None, (registered(CUSTOM_PREFIX + name) for name in names)), None)


def stored_library_op(
    op_type: str, kernel: LibraryKernel, params: Sequence[Dim], outputs: list[TensorType]
) -> CustomOp:
    """The operator of a saved node that carries its kernel, and so needs no registration."""

    class Stored(CustomOp, abstract=True):
        pure = False  # its attributes are not known, so it must not be merged with a twin

        def infer(self, check: Checks, *inputs: TensorType) -> list[TensorType]:
            return outputs

        def kernel_params(self) -> Sequence[Dim | float]:
            return params

    Stored.type, Stored.library_kernel = op_type, kernel
    return Stored()
