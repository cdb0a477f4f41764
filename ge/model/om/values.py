"""Attributes and tensor descriptors, to and from their protobuf form.

Every value is written as the nearest thing that other GraphEngine tools understand. What that
form loses goes into further attributes, whose keys start with `_ge.`. Writers return the nested
dicts that protobuf's constructors take; readers take parsed messages.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ge import limits
from ge.dtypes import DataType, from_numpy, to_numpy
from ge.model.descs import Attrs, TensorDesc, byte_count
from ge.model.shapes import Reg, Size

Fields = dict[str, Any]

OWN = "_ge."
_REGS_OF = "_ge.regs:"
_DOUBLES_OF = "_ge.doubles:"
_SHAPE_REGS = "_ge.shape"
_IS_ARRAY = "_ge.array"
_ANY_LIST = "_ge.list"
_BIG_INT = "_ge.int"
_ORIGIN_SHAPE = "origin_shape"
_ESCAPE = "\ufffe"  # not a character, so real text seldom starts with it
_INT64 = range(-(1 << 63), 1 << 63)

# TensorDescriptor.dtype has a numbering of its own.
_STORED_TYPES = {data_type: int(data_type) for data_type in DataType} | {
    DataType.UNDEFINED: 0,
    DataType.FLOAT: 1,
    DataType.FLOAT16: 2,
    DataType.INT8: 3,
    DataType.INT16: 5,
    DataType.UINT16: 6,
    DataType.INT32: 7,
    DataType.INT64: 8,
    DataType.UINT32: 9,
    DataType.BOOL: 11,
    DataType.DOUBLE: 12,
    DataType.INT4: 28,
}
RUN_TIME_TYPES = {stored: data_type for data_type, stored in _STORED_TYPES.items()}
_LIST_FIELDS = {1: "s", 2: "i", 3: "f", 4: "b", 5: "bt", 6: "td", 7: "t", 9: "na", 10: "dt"}
_LIST_TYPES = {name: number for number, name in _LIST_FIELDS.items()}


def _escape(text: str) -> str:
    return _ESCAPE + text.encode("unicode_escape").decode()


def write_text(text: str) -> str:
    """Text for a `string` field, which must be valid UTF-8 and so cannot hold a surrogate."""
    if text.isascii():
        return text
    if text.startswith(_ESCAPE) or any("\ud800" <= c <= "\udfff" for c in text):
        return _escape(text)
    return text


def read_text(text: str) -> str:
    return text[1:].encode().decode("unicode_escape") if text.startswith(_ESCAPE) else text


def write_sizes(sizes: Sequence[Size], key: str, own: Attrs) -> Sequence[Size]:
    """The sizes with -1 for each register. The registers go into `own[key]`."""
    if Reg not in map(type, sizes):
        return sizes
    own[key] = [size.index if isinstance(size, Reg) else -1 for size in sizes]
    return [-1 if isinstance(size, Reg) else size for size in sizes]


def read_sizes(sizes: list[Any], regs: list[int] | None) -> list[Size]:
    if regs is None:
        return sizes
    return [size if reg < 0 else Reg(reg) for size, reg in zip(sizes, regs, strict=True)]


def write_desc(desc: TensorDesc, *, is_array: bool = False) -> Fields:
    own: Attrs = {_IS_ARRAY: True} if is_array else {}
    if desc.origin_shape is not None:
        own[_ORIGIN_SHAPE] = desc.origin_shape
    return {
        "name": write_text(desc.name),
        "dtype": _STORED_TYPES[desc.dtype],
        "shape": {"dim": write_sizes(desc.shape, _SHAPE_REGS, own)},
        "layout": write_text(desc.format),
        "has_out_attr": True,  # without it, other tools ignore size and data_offset
        "size": byte_count(desc),
        "data_offset": desc.data_offset,
        "attr": write_attrs(desc.attrs, own) if own or desc.attrs else (),
    }


def read_desc(message: Any) -> TensorDesc:
    dims = message.shape.dim[:]
    if len(dims) > limits.RANK.most:
        limits.RANK.check(len(dims), "a tensor")
    attrs: Attrs = {}
    origin_shape = None
    if entries := message.attr:
        attrs, own = read_attrs(entries)
        dims = read_sizes(dims, own.get(_SHAPE_REGS))
        if _ORIGIN_SHAPE in own:
            origin_shape = tuple(own[_ORIGIN_SHAPE])
    return TensorDesc(
        RUN_TIME_TYPES[message.dtype],
        tuple(dims),
        read_text(message.layout),
        read_text(message.name),
        origin_shape,
        message.data_offset,
        attrs,
    )


def _is_own(key: str) -> bool:
    return key.startswith(OWN) or key == _ORIGIN_SHAPE


def write_attrs(attrs: Attrs, own: Attrs) -> list[Fields]:
    """The entries of an attribute map, sorted. `own` holds the format's own attributes."""
    values = {_escape(k) if _is_own(k) else write_text(k): v for k, v in attrs.items()} | own
    exact: Attrs = {}
    entries = {key: _write_value(value, key, exact) for key, value in values.items()}
    for key, numbers in exact.items():
        entries[key] = _list("i", numbers)
    return [{"key": key, "value": entries[key]} for key in sorted(entries)]


def read_attrs(entries: Iterable[Any]) -> tuple[Attrs, Attrs]:
    """The record's attributes, and the format's own."""
    attrs = {entry.key: _read_value(entry.value) for entry in entries}
    special = [key for key in attrs if key.startswith((OWN, _ESCAPE, _ORIGIN_SHAPE))]
    if not special:
        return attrs, {}
    for key in special:
        if key.startswith((_REGS_OF, _DOUBLES_OF)):
            _restore(attrs, key)
    own = {key: attrs.pop(key) for key in special if key in attrs and _is_own(key)}
    return {read_text(key): value for key, value in attrs.items()}, own


def _restore(attrs: Attrs, key: str) -> None:
    """Replace an approximate value by the exact one that `key` holds."""
    target, numbers = key.partition(":")[2], attrs[key]
    is_list = isinstance(attrs[target], list)
    values: Sequence[Any]
    if key.startswith(_REGS_OF):
        values = read_sizes(attrs[target] if is_list else [attrs[target]], numbers)
    else:
        values = struct.unpack(f"<{len(numbers)}d", struct.pack(f"<{len(numbers)}q", *numbers))
    attrs[target] = list(values) if is_list else values[0]


def _field_of(value: object) -> str | None:
    """The field of AttrDef, and of its ListValue, for a value that is not itself a list."""
    if isinstance(value, bool):
        return "b"
    if isinstance(value, DataType):
        return "dt"
    if isinstance(value, int):
        return "i" if _INT64.start <= value < _INT64.stop else None
    return next((name for kind, name in _FIELDS_BY_TYPE if isinstance(value, kind)), None)


_FIELDS_BY_TYPE = (
    (str, "s"),
    (Reg, "i"),
    (float, "f"),
    (bytes, "bt"),
    (TensorDesc, "td"),
    (np.ndarray, "t"),
    (dict, "na"),
)


def _list(field: str, items: Sequence[Any]) -> Fields:
    return {"list": {field: items, "val_type": _LIST_TYPES[field]}}


def _write_value(value: Any, key: str, exact: Attrs) -> Fields:
    if isinstance(value, list | tuple):
        return _write_list(value, key, exact)
    if isinstance(value, np.generic):
        value = value.item()
    field = _field_of(value)
    if field == "td" and key == "value":  # a constant, whose data is in the weights
        return {"t": {"desc": write_desc(value) | {"weight_size": byte_count(value)}}}
    if field is not None:
        return {"func" if field == "na" else field: _write_items(field, [value], key, exact)[0]}
    if isinstance(value, int):
        return {"func": {"name": _BIG_INT, "attr": write_attrs({"hex": hex(value)}, {})}}
    if value is None:
        return {}
    raise TypeError(f"attribute {key!r} is a {type(value).__name__}, which a file cannot hold")


def _write_list(values: Sequence[Any], key: str, exact: Attrs) -> Fields:
    fields = set(map(_field_of, values)) or {"i"}
    if len(fields) == 1 and (field := fields.pop()) is not None:
        return _list(field, _write_items(field, values, key, exact))
    if all(isinstance(row, list | tuple) and all(map(_is_int64, row)) for row in values):
        return {"list_list_int": {"list_list_i": [{"list_i": row} for row in values]}}
    items = {str(position): value for position, value in enumerate(values)}
    return {"func": {"name": _ANY_LIST, "attr": write_attrs(items, {})}}


def _is_int64(value: object) -> bool:
    return type(value) is int and value in _INT64


def _write_items(field: str, values: Sequence[Any], key: str, exact: Attrs) -> Sequence[Any]:
    match field:
        case "i":
            return write_sizes(values, _REGS_OF + key, exact)
        case "s":
            return [value.encode(errors="surrogatepass") for value in values]
        case "f":
            doubles = np.array(values, np.float64)
            with np.errstate(all="ignore"):
                singles = doubles.astype(np.float32)
            if not (singles == doubles).all():
                exact[_DOUBLES_OF + key] = doubles.view(np.int64).tolist()
            return [float(single) for single in singles]
        case "td":
            return [write_desc(value) for value in values]
        case "t":
            return [_write_array(value) for value in values]
        case "na":
            return [{"attr": write_attrs(value, {})} for value in values]
    return values


def _write_array(array: NDArray[Any]) -> Fields:
    try:
        data_type = from_numpy(array.dtype)
    except KeyError:
        raise TypeError(f"a file cannot hold an array of {array.dtype}") from None
    desc = write_desc(TensorDesc(data_type, array.shape), is_array=array.size == 0)
    return {"desc": desc, "data": array.astype(to_numpy(data_type), copy=False).tobytes()}


def _read_value(message: Any) -> Any:
    field = message.WhichOneof("value")
    if field is None:
        return None
    value = getattr(message, field)
    if field == "list":
        field = _LIST_FIELDS[value.val_type]
        items = getattr(value, field)[:]
        return list(map(_READERS[field], items)) if field in _READERS else items
    return value if field in ("i", "f", "b", "bt") else _READERS[field](value)


def _read_tensor(message: Any) -> TensorDesc | NDArray[Any]:
    desc, data = read_desc(message.desc), message.data
    if not data and all(entry.key != _IS_ARRAY for entry in message.desc.attr):
        return desc
    return np.frombuffer(data, to_numpy(desc.dtype)).reshape(message.desc.shape.dim[:])


def _read_named(message: Any) -> Any:
    attrs = read_attrs(message.attr)[0]
    if message.name == _BIG_INT:
        return int(attrs["hex"], 16)
    if message.name == _ANY_LIST:
        return [attrs[str(position)] for position in range(len(attrs))]
    return attrs


_READERS: dict[str, Any] = {
    "s": lambda data: data.decode(errors="surrogatepass"),
    "dt": DataType,
    "td": read_desc,
    "t": _read_tensor,
    "na": _read_named,
    "func": _read_named,
    "list_list_int": lambda rows: [row.list_i[:] for row in rows.list_list_i],
}
