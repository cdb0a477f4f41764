"""A ModelDef that another GraphEngine tool wrote, as our records.

Such messages leave out, repeat and contradict things, differently in each generation. This module
settles all of that once, so that the loader, the verifier and the tools see one form.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ge import limits
from ge.dtypes import DataType, item_bits, to_numpy
from ge.errors import describe_node, quote
from ge.model.descs import STORED_BYTES, Attrs, Edge, GraphDesc, OpDesc, TensorDesc, byte_count
from ge.model.ge_model import DATA_TYPES, GeModel
from ge.model.om.model_def import CONTROL_PORT, check_size
from ge.model.om.values import RUN_TIME_TYPES

LIST_FIELDS = ("s", "i", "f", "b", "bt", "td", "t", "g", "na", "dt")  # by val_type, from 1

_COMPRESSED = "\0"
_KEY_BASE = 127
_CHANNEL_TILE_BYTES = 32


def read_foreign(message: Any, *, renumber: bool = False) -> GeModel:
    """`renumber` gives ops their positions as ids, for graphs that no task refers to."""
    check_size(message)
    attrs = _Values({}).attrs(message.attr)
    values, model, first = _Values(attrs), GeModel(message.name, attrs=attrs), 0
    for graph in message.graph:
        ids = range(first, first + len(graph.op)) if renumber else [op.id for op in graph.op]
        model.graphs.append(_read_graph(graph, ids, values))
        first += len(graph.op)
    return model


class _Values:
    """Reads attributes, which newer compilers compress with tables among the model's own."""

    def __init__(self, model: Attrs) -> None:
        tables = model if model.get("om_compress_version") == 1 else {}
        self._names = tables.get("attr_name_enum", [])
        self._strings = tables.get("attr_value_enum", [])
        self._is_string = tables.get("attrs_use_string_value", [])

    def attrs(self, entries: Iterable[Any]) -> Attrs:
        attrs = {}
        for entry in entries:
            key, value = entry.key, self._value(entry.value)
            if self._names and key.startswith(_COMPRESSED):
                key, value = self._expand(key, value)
            attrs[key] = value
        return attrs

    def _expand(self, key: str, value: Any) -> tuple[str, Any]:
        index = 0
        for digit in reversed(key[1:].encode()):
            index = min(index * _KEY_BASE + digit - 1, len(self._names))
        name = _entry(self._names, index)
        if not self._is_string[index]:
            return name, value
        if isinstance(value, list):
            return name, [_entry(self._strings, item) for item in value]
        return name, _entry(self._strings, value)

    def _value(self, message: Any) -> Any:
        field = message.WhichOneof("value")
        if field is None:
            return None
        value = getattr(message, field)
        if field != "list":
            return self._item(field, value)
        field = filled_field(value)
        return [self._item(field, item) for item in getattr(value, field)]

    def _item(self, field: str, item: Any) -> Any:
        match field:
            case "s":
                return item.decode(errors="surrogateescape")
            case "dt":
                return DataType._value2member_map_.get(item, item)
            case "td":
                return self.desc(item)
            case "t":
                return self._tensor(item)
            case "na" | "func":
                return self.attrs(item.attr)
            case "g":
                return bytes(item.SerializeToString())
            case "list_list_int":
                return [row.list_i[:] for row in item.list_list_i]
            case "list_list_float":
                return [row.list_f[:] for row in item.list_list_f]
        return item

    def _tensor(self, message: Any) -> Any:
        """Its descriptor if the data is in the weights; plain bytes if NumPy cannot hold it."""
        desc = self.desc(message.desc)
        if not (data := message.data):
            if message.desc.weight_size > byte_count(desc):
                desc.attrs[STORED_BYTES] = message.desc.weight_size
            return desc
        with suppress(KeyError, ValueError):
            return np.frombuffer(data, to_numpy(desc.dtype)).reshape(message.desc.shape.dim[:])
        return np.frombuffer(data, np.uint8)

    def desc(self, message: Any) -> TensorDesc:
        shape, attrs = tuple(message.shape.dim), self.attrs(message.attr)
        limits.RANK.check(len(shape), "a tensor")
        desc = TensorDesc(
            RUN_TIME_TYPES.get(message.dtype, DataType.UNDEFINED),
            shape,
            message.layout or "ND",
            message.name,
            data_offset=message.data_offset,
            attrs=attrs,
        )
        origin = attrs.pop("origin_shape", None)
        if _is_shape(origin) and tuple(origin) != shape:
            desc.origin_shape = tuple(origin)
        if (size := _stored_bytes(desc, shape, message.size)) != byte_count(desc):
            attrs[STORED_BYTES] = size
        return desc


def filled_field(values: Any) -> str:
    """The field that holds a list's items. Its `val_type` may be missing."""
    return next((field for field in LIST_FIELDS if getattr(values, field)), "i")


def _entry(table: list[Any], index: object) -> str:
    if type(index) is not int or not 0 <= index < len(table) or type(table[index]) is not str:
        raise ValueError("a compressed attribute is not in the model's tables")
    return str(table[index])


def _is_shape(value: Any) -> bool:
    return isinstance(value, list) and all(type(dim) is int for dim in value)


def _stored_bytes(desc: TensorDesc, shape: tuple[int, ...], declared: int) -> int:
    """The declared size has slack that neighbours may use, so it only bounds the shape's."""
    size, item = byte_count(desc), item_bits(desc.dtype) // 8
    if size and item and desc.format == "NC1HWC0" and len(shape) == 4:  # the logical shape
        size += size // shape[1] * (-shape[1] % (_CHANNEL_TILE_BYTES // item))
    if declared <= 0 or 0 in shape:
        return size
    return min(size, declared) if size else declared


def _read_graph(graph: Any, ids: Iterable[int], values: _Values) -> GraphDesc:
    ops = [_read_op(op, op_id, values) for op, op_id in zip(graph.op, ids, strict=True)]
    by_name = {op.name: op for op in ops}
    images = {op.id: size for op in ops if op.type in DATA_TYPES and (size := _reshape_image(op))}
    for op, message in zip(ops, graph.op, strict=True):
        try:
            _connect(op, message, by_name, values)
        except ValueError as error:
            raise ValueError(f"{describe_node(op.name, op.type)}: {error}") from error
        for edge, desc in zip(op.inputs, op.input_descs, strict=True):
            if edge.producer in images:
                desc.attrs[STORED_BYTES] = images[edge.producer]
        if op.type in DATA_TYPES and not op.inputs:  # its open port is the input as declared
            op.input_descs, op.absent_inputs = list(map(values.desc, message.input_desc[:1])), []
    return GraphDesc(graph.name, ops, values.attrs(graph.attr))


def _read_op(message: Any, op_id: int, values: _Values) -> OpDesc:
    return OpDesc(
        message.name,
        message.type,
        op_id,
        message.stream_id,
        output_descs=list(map(values.desc, message.output_desc)),
        output_offsets=message.output_i[:],
        workspace_offsets=message.workspace[:],
        workspace_bytes=message.workspace_bytes[:],
        subgraph_names=message.subgraph_name[:],
        attrs=values.attrs(message.attr),
    )


def _source(text: str, ops: dict[str, OpDesc]) -> tuple[OpDesc, int]:
    name, _, port = text.rpartition(":")
    if name not in ops or not port.removeprefix("-").isdecimal() or int(port) < CONTROL_PORT:
        raise ValueError(f"it reads {quote(text)}, which is no output of its graph")
    return ops[name], int(port)


def _data_sources(
    op: OpDesc, message: Any, ops: dict[str, OpDesc]
) -> Iterator[tuple[OpDesc, int] | None]:
    """What feeds each data port. Control edges go into the op on the way."""
    for text in message.input:
        source = _source(text, ops) if text else None
        if source and source[1] == CONTROL_PORT:
            op.control_inputs.append(source[0].id)
        else:
            yield source


def _connect(op: OpDesc, message: Any, ops: dict[str, OpDesc], values: _Values) -> None:
    descs = message.input_desc
    sources = list(_data_sources(op, message, ops))
    sources += [None] * (len(descs) - len(sources))
    flags = message.is_input_const if len(message.is_input_const) == len(sources) else None
    op.input_offsets = message.input_i[:]
    for position, source in enumerate(sources):
        if source is None:
            op.absent_inputs.append(position)
            continue
        producer, port = source
        if position < len(descs):
            desc = values.desc(descs[position])
        else:
            desc = TensorDesc(DataType.UNDEFINED, ())
        is_weight = producer.type == "Const"
        if is_weight and isinstance(value := producer.attrs.get("value"), TensorDesc):
            desc.data_offset = value.data_offset
            if STORED_BYTES in value.attrs:
                desc.attrs[STORED_BYTES] = value.attrs[STORED_BYTES]
        if op.type == "NetOutput":
            desc.name = desc.name or f"{producer.name}:{port}"
        op.inputs.append(Edge(producer.id, port))
        op.input_descs.append(desc)
        op.is_input_const.append(is_weight or bool(flags and flags[position]))


def _reshape_image(op: OpDesc) -> int:
    """An input in front of AIPP takes fewer bytes than its shape says. Returns how many, or 0."""
    for desc in op.output_descs[:1]:
        size, item = desc.attrs.get(STORED_BYTES), item_bits(desc.dtype) // 8
        if isinstance(size, int) and 0 < item <= size < byte_count(desc):
            dims, count = op.attrs.get("input_dims", ()), size // item
            fits = _is_shape(dims) and len(dims) == len(desc.shape) and math.prod(dims) == count
            desc.shape = tuple(dims) if fits else (count,)
            del desc.attrs[STORED_BYTES]
            return size
    return 0
