"""The types of attributes, and the one form that each takes from a caller or from a file."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from ge.dtypes import DataType, from_numpy, to_numpy
from ge.ir.types import FLOAT32, INT32, INT64, Array, DType, is_float
from ge.limits import RANK
from ge.model.descs import FORMAT_NUMBERS

# For each axis a size, the name of a dynamic dim, or None (also -1) for an unnamed one.
ShapeSpec: TypeAlias = tuple[int | str | None, ...]
TypeNumber: TypeAlias = int  # an element type, which GE stores as a plain number
Format: TypeAlias = str


def as_int(value: Any) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"expected an integer, not {brief(value)}")
    if not -(2**63) <= int(value) < 2**63:
        raise ValueError("it does not fit 64 bits")
    return int(value)


def _as_float(value: Any) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"expected a number, not {brief(value)}")
    return float(value)


def _as_bool(value: Any) -> bool:
    if not isinstance(value, Integral | np.bool_) or int(value) not in (0, 1):
        raise TypeError(f"expected True or False, not {brief(value)}")
    return bool(value)


def as_str(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected a string, not {brief(value)}")
    return value


def _list_of(convert: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    def as_list(values: Any) -> tuple[Any, ...]:
        is_list = isinstance(values, Iterable) and not isinstance(values, str | bytes)
        return tuple(map(convert, values if is_list else [values]))

    return as_list


def as_data_type(value: Any) -> DataType:
    """From GE's number or name for a type, or from anything that NumPy takes as a dtype."""
    try:
        if isinstance(value, Integral):
            return from_numpy(to_numpy(as_int(value)))
        if isinstance(value, str) and (value.startswith("DT_") or value == "bfloat16"):
            return from_numpy(to_numpy(DataType["BF16" if value == "bfloat16" else value[3:]]))
        if value is not None:
            return from_numpy(np.dtype(value))
    except (KeyError, TypeError, SyntaxError):
        pass
    raise ValueError(f"{brief(value)} is not an element type that GE computes with")


def as_shape(value: Any) -> ShapeSpec:
    def dim(entry: Any) -> int | str | None:
        if entry is None or isinstance(entry, str):
            return entry or None
        if as_int(entry) < -1:
            raise ValueError(f"{entry} is not a size")
        return None if entry == -1 else int(entry)

    if not isinstance(value, list | tuple | np.ndarray) or len(value) > RANK.most:
        raise TypeError(f"expected a tuple of at most {RANK.most} dims, not {brief(value)}")
    return tuple(map(dim, value))


def is_literal(value: Any) -> bool:
    """Whether this is made of Python's numbers, which have no element type of their own."""
    return isinstance(value, int | float | complex | list | tuple | range)


def as_array(value: Any, dtype: DType | None = None) -> Array:
    """A read-only copy. Without a dtype, Python's numbers become float32, int32 or bool."""
    array = np.asarray(value)
    try:
        own = to_numpy(from_numpy(array.dtype))
    except KeyError:
        raise TypeError(f"expected a tensor, an array or numbers, not {brief(value)}") from None
    if dtype is None:
        dtype = _literal_dtype(array) if is_literal(value) else own
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise ValueError(f"{brief(value)} does not fit {dtype}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, order="C")
    if not (is_float(dtype) or dtype.kind == "c" or np.array_equal(converted, array)):
        raise ValueError(f"{brief(value)} does not fit {dtype}")
    converted.flags.writeable = False
    return converted


def _literal_dtype(array: Array) -> DType:
    if array.dtype == np.float64:
        return FLOAT32
    if array.dtype == INT64 and np.array_equal(array.astype(INT32), array):
        return INT32
    return array.dtype


def _as_format(value: Any) -> Format:
    """A misspelt one would pass for ND, and change the axes that ops work on."""
    if (name := as_str(value)).partition(":")[0] not in FORMAT_NUMBERS:
        raise ValueError(f"{brief(value)} is not one of {', '.join(FORMAT_NUMBERS)}")
    return name


def as_private(value: Any) -> Any:
    """The value of an attribute that GE only carries along."""

    def scalar(item: Any) -> Any:
        item = item.item() if isinstance(item, np.generic) else item
        if not isinstance(item, int | float | str | bytes):
            raise TypeError(f"expected a number, a string or a list of them, not {brief(item)}")
        return item

    return list(map(scalar, value)) if isinstance(value, list | tuple) else scalar(value)


def brief(value: object) -> str:
    text = " ".join(repr(value).split())
    return text if len(text) <= 60 else f"{text[:57]}..."


# By annotation. One that ends in "| None" also takes None.
CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "int": as_int,
    "float": _as_float,
    "bool": _as_bool,
    "str": as_str,
    "Format": _as_format,
    "Ints": _list_of(as_int),
    "Floats": _list_of(_as_float),
    "DataType": as_data_type,
    "TypeNumber": lambda value: int(as_data_type(value)),
    "ShapeSpec": as_shape,
    "Array": as_array,
}
