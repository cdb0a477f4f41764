"""Abstracts: the inferred types of nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ge.anf.errors import AnfError, as_dtype, as_integer, expect, items_of
from ge.ir.types import DType

UNKNOWN_DIM = -1
UNKNOWN_RANK = (-2,)


class Abstract:
    """Abstracts never change, so nodes may share them."""


@dataclass(frozen=True, init=False)
class AbstractTensor(Abstract):
    dtype: DType
    shape: tuple[int, ...]

    def __init__(self, dtype: Any, shape: Sequence[int]) -> None:
        dims = tuple(as_integer(dim, "a dim", -2) for dim in items_of(shape, "a shape"))
        if UNKNOWN_RANK[0] in dims and dims != UNKNOWN_RANK:
            raise AnfError(f"-2 stands for a whole shape, but is one dim of {list(dims)}")
        self.__dict__.update(dtype=as_dtype(dtype), shape=dims)


@dataclass(frozen=True, init=False)
class AbstractScalar(Abstract):
    dtype: DType

    def __init__(self, dtype: Any) -> None:
        self.__dict__.update(dtype=as_dtype(dtype))


@dataclass(frozen=True, init=False)
class AbstractTuple(Abstract):
    elements: tuple[Abstract, ...]

    def __init__(self, elements: Sequence[Abstract]) -> None:
        checked = tuple(expect(element, Abstract) for element in items_of(elements, "elements"))
        self.__dict__.update(elements=checked)


@dataclass(frozen=True)
class AbstractNone(Abstract):
    pass


@dataclass(frozen=True)
class AbstractMonad(Abstract):
    """The type of a token that orders side effects."""
