"""Reads the JSON file of `--singleop`, and names the model of each op in it."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ge.compat.json_files import read_json
from ge.dtypes import DataType, to_numpy
from ge.errors import GeError, ModelError, quote
from ge.frontend.graphs.attributes import as_array, brief
from ge.model.descs import FORMAT_NUMBERS
from ge.model.interface import Operand, SingleOp

_MAX_NAME = 120
_TYPE_ALIASES = {"FLOAT32": "FLOAT", "FP32": "FLOAT", "FP16": "FLOAT16", "HALF": "FLOAT16"}
_TYPE_ALIASES |= {"FLOAT64": "DOUBLE", "BFLOAT16": "BF16"}


def read_op_list(path: str) -> dict[str, SingleOp]:
    """The ops, by the name of the file that each goes into."""
    where = f"file {quote(path)}"
    entries = read_json(path, [])
    entries = entries if isinstance(entries, list) else [entries]
    entries = [x for x in entries if not (isinstance(x, dict) and x.keys() == {"compile_flag"})]
    if not entries:
        raise ModelError("it lists no op", where=where)
    ops = {}
    for index, entry in enumerate(entries):
        try:
            op = _op(_of_type(entry, dict, "an entry"))
        except GeError as error:
            raise error.at(f"op {index} in {where}") from None
        ops[_file_name(index, op)] = op
    return ops


def _of_type(value: Any, kind: type, what: str) -> Any:
    if type(value) is not kind:
        wanted = {dict: "an object", list: "a list", str: "a string", int: "an integer"}[kind]
        raise ModelError(f"{what} must be {wanted}, not {brief(value)}")
    return value


def _field(entry: dict[str, Any], key: str, kind: type, default: Any = None) -> Any:
    if entry.get(key) is None and default is None:
        raise ModelError(f"the key {quote(key)} is missing")
    return default if entry.get(key) is None else _of_type(entry[key], kind, quote(key))


def _objects(entry: dict[str, Any], key: str, default: Any = None) -> list[dict[str, Any]]:
    return [
        _of_type(x, dict, f"an item of {quote(key)}") for x in _field(entry, key, list, default)
    ]


def _op(entry: dict[str, Any]) -> SingleOp:
    op_type = _field(entry, "op", str).strip()
    inputs = tuple(map(_operand, _objects(entry, "input_desc")))
    outputs = tuple(filter(None, map(_operand, _objects(entry, "output_desc"))))
    return SingleOp(op_type, inputs, outputs, dict(map(_attribute, _objects(entry, "attr", []))))


def _data_type(name: Any) -> int:
    spelt = _of_type(name, str, "an element type").strip().upper().removeprefix("DT_")
    try:
        to_numpy(data_type := DataType[_TYPE_ALIASES.get(spelt, spelt)])
    except KeyError:
        raise ModelError(f"{quote(name)} is not an element type that GE computes with") from None
    return int(data_type)


def _operand(desc: dict[str, Any]) -> Operand | None:
    format = _field(desc, "format", str, "ND").strip().upper()
    if format == "RESERVED" or _field(desc, "type", str).strip().upper() == "UNDEFINED":
        return None
    if format not in FORMAT_NUMBERS:
        raise ModelError(f"the format {quote(format)} is not one of {', '.join(FORMAT_NUMBERS)}")
    shape = tuple(_of_type(dim, int, "a dim") for dim in _field(desc, "shape", list))
    if shape != (-2,) and not all(-1 <= dim < 2**31 for dim in shape):
        raise ModelError(f"{list(shape)} is not a shape")
    dtype = _data_type(desc["type"])
    constant = _constant(desc, dtype) if desc.get("is_const") or "const_value" in desc else None
    return Operand(dtype, shape, format, _ranges(shape, desc), constant)


def _constant(desc: dict[str, Any], dtype: int) -> str:
    try:
        return as_array(desc["const_value"], to_numpy(dtype)).tobytes().hex()
    except (KeyError, TypeError, ValueError):
        raise ModelError(f'"const_value" must hold numbers of type {to_numpy(dtype)}') from None


def _ranges(shape: tuple[int, ...], desc: dict[str, Any]) -> tuple[tuple[int, int], ...]:
    """The file has a pair for each dynamic dim, and the record one for every dim."""
    given = [_of_type(pair, list, "a range") for pair in _field(desc, "shape_range", list, [])]
    if not given or -1 not in shape:
        return ()
    if len(given) == len(shape):
        given = [pair for pair, dim in zip(given, shape, strict=True) if dim == -1]
    if len(given) != shape.count(-1) or any(list(map(type, pair)) != [int, int] for pair in given):
        raise ModelError(f'"shape_range" must hold a pair of integers for each -1 of {[*shape]}')
    pairs = ((low, high) for low, high in given)
    return tuple(next(pairs) if dim == -1 else (dim, dim) for dim in shape)


def _as_bool(value: Any) -> bool:
    if value not in (0, 1):
        raise ModelError(f"{brief(value)} is not true or false")
    return bool(value)


def _as_float(value: Any) -> float:
    """Rounded as it will be on its way through AscendCL, so that the two can be compared."""
    if type(value) not in (int, float) or abs(value) > float(np.finfo(np.float32).max):
        raise ModelError(f"{brief(value)} is not a float32 number")
    return float(np.float32(value))


_SCALARS: dict[str, Callable[[Any], Any]] = {
    "bool": _as_bool,
    "int": lambda value: _of_type(value, int, "its value"),
    "float": _as_float,
    "string": lambda value: _of_type(value, str, "its value"),
    "data_type": _data_type,
}


def _attribute(attr: dict[str, Any]) -> tuple[str, Any]:
    def convert(kind: str, value: Any) -> Any:
        if kind.startswith("list_"):
            return [convert(kind[len("list_") :], x) for x in _of_type(value, list, "its value")]
        return _SCALARS[kind](value)

    name = _field(attr, "name", str).strip()
    try:
        kind = _field(attr, "type", str).strip().lower()
        if not re.fullmatch(f"(list_){{0,2}}({'|'.join(_SCALARS)})", kind):
            raise ModelError(
                f"its type {quote(kind)} is not {', '.join(_SCALARS)} or a list_ of one"
            )
        return name, convert(kind, attr.get("value"))
    except GeError as error:
        raise error.at(f"attribute {quote(name)}") from None


def _file_name(index: int, op: SingleOp) -> str:
    """As the vendor's tool names it: 0_Add_3_2_8_16_..., with each type, format and shape."""
    operands = (x for x in (*op.inputs, *op.outputs) if x)
    numbers = (n for x in operands for n in (x.dtype, FORMAT_NUMBERS[x.format], *x.shape))
    name = "_".join(map(str, (index, op.type, *numbers)))
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:_MAX_NAME] + ".om"
