"""GraphEngine's element types, and their NumPy counterparts."""

from __future__ import annotations

from enum import IntEnum, StrEnum
from typing import Any

import numpy as np


class ValueKind(StrEnum):
    """How a value holds its tensors."""

    TENSOR = "tensor"
    SEQUENCE = "sequence"
    OPTIONAL = "optional"
    OPTIONAL_SEQUENCE = "optional sequence"

    @property
    def is_sequence(self) -> bool:
        return self in (ValueKind.SEQUENCE, ValueKind.OPTIONAL_SEQUENCE)

    @property
    def is_optional(self) -> bool:
        return self in (ValueKind.OPTIONAL, ValueKind.OPTIONAL_SEQUENCE)

    @property
    def prefix(self) -> str:
        """What stands before the type of those tensors in text."""
        return "" if self is ValueKind.TENSOR else f"{self} of "


class DataType(IntEnum):
    """The run-time numbering. Serialised tensor descriptors use another one."""

    FLOAT = 0
    FLOAT16 = 1
    INT8 = 2
    INT32 = 3
    UINT8 = 4
    INT16 = 6
    UINT16 = 7
    UINT32 = 8
    INT64 = 9
    UINT64 = 10
    DOUBLE = 11
    BOOL = 12
    STRING = 13
    DUAL_SUB_INT8 = 14
    DUAL_SUB_UINT8 = 15
    COMPLEX64 = 16
    COMPLEX128 = 17
    QINT8 = 18
    QINT16 = 19
    QINT32 = 20
    QUINT8 = 21
    QUINT16 = 22
    RESOURCE = 23
    STRING_REF = 24
    DUAL = 25
    VARIANT = 26
    BF16 = 27
    UNDEFINED = 28
    INT4 = 29
    # GE's own numbers, clear of upstream's. Each element takes a whole byte, as in ml_dtypes.
    FLOAT8_E4M3FN = 128
    FLOAT8_E4M3FNUZ = 129
    FLOAT8_E5M2 = 130
    FLOAT8_E5M2FNUZ = 131
    FLOAT8_E8M0FNU = 132
    FLOAT6_E2M3FN = 133
    FLOAT6_E3M2FN = 134
    FLOAT4_E2M1FN = 135
    INT4_UNPACKED = 136
    UINT4_UNPACKED = 137
    INT2_UNPACKED = 138
    UINT2_UNPACKED = 139


_NUMPY_NAMES = {
    DataType.FLOAT: "float32",
    DataType.FLOAT16: "float16",
    DataType.DOUBLE: "float64",
    DataType.INT8: "int8",
    DataType.INT16: "int16",
    DataType.INT32: "int32",
    DataType.INT64: "int64",
    DataType.UINT8: "uint8",
    DataType.UINT16: "uint16",
    DataType.UINT32: "uint32",
    DataType.UINT64: "uint64",
    DataType.BOOL: "bool",
    DataType.COMPLEX64: "complex64",
    DataType.COMPLEX128: "complex128",
}
_BYTE_TYPES = [data_type for data_type in DataType if data_type >= DataType.FLOAT8_E4M3FN]
_ML_DTYPES_NAMES = {
    DataType.BF16: "bfloat16",
    **{data_type: data_type.name.lower().removesuffix("_unpacked") for data_type in _BYTE_TYPES},
}
_BY_NUMPY_NAME = {name: data_type for data_type, name in (_NUMPY_NAMES | _ML_DTYPES_NAMES).items()}
_by_dtype: dict[np.dtype[Any], DataType] = {}  # dtype.name is slow to compute


def to_numpy(data_type: int) -> np.dtype[Any]:
    """The NumPy dtype of a GE type. Raises KeyError for a type that has none."""
    if data_type in _ML_DTYPES_NAMES:
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _ML_DTYPES_NAMES[DataType(data_type)]))
        return dtype
    return np.dtype(_NUMPY_NAMES[data_type])  # type: ignore[index]


def from_numpy(dtype: np.dtype[Any]) -> DataType:
    """The GE type of a NumPy dtype. Raises KeyError for a dtype that has none."""
    if dtype not in _by_dtype:
        _by_dtype[dtype] = _BY_NUMPY_NAME[dtype.name]
    return _by_dtype[dtype]


_ITEM_BITS = {
    **{t: 8 * np.dtype(name).itemsize for t, name in _NUMPY_NAMES.items()},
    **dict.fromkeys(_BYTE_TYPES, 8),
    DataType.INT4: 4,
    **dict.fromkeys((DataType.QINT8, DataType.QUINT8), 8),
    **dict.fromkeys((DataType.DUAL_SUB_INT8, DataType.DUAL_SUB_UINT8), 8),
    **dict.fromkeys((DataType.BF16, DataType.QINT16, DataType.QUINT16), 16),
    DataType.QINT32: 32,
    DataType.DUAL: 40,
    **dict.fromkeys((DataType.RESOURCE, DataType.VARIANT), 64),
}


def item_bits(data_type: int) -> int:
    """The bits in one element, or 0 for a type without a fixed size."""
    return _ITEM_BITS.get(data_type, 0)  # type: ignore[call-overload,no-any-return]
