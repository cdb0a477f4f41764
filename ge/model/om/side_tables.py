"""The partitions that are not protobuf: kernel stores, and the summary of inputs and outputs."""

from __future__ import annotations

import struct

from ge.model.descs import TensorDesc, byte_count
from ge.model.ge_model import GeModel
from ge.model.om.values import read_text, write_sizes, write_text

_STORE_MAGIC = 0x5D776EFD
_STORE_RECORD = struct.Struct("<III")
_INOUT_RECORD = struct.Struct("<III")  # kind, length, tensor count
_INOUT_TENSOR = struct.Struct("<QiiIIII")


def write_kernel_store(images: dict[str, bytes]) -> bytes:
    parts = []
    for name, image in sorted(images.items()):
        key = write_text(name).encode()
        parts += [_STORE_RECORD.pack(_STORE_MAGIC, len(key), len(image)), key, image]
    return b"".join(parts)


def read_kernel_store(data: memoryview) -> dict[str, bytes]:
    images = {}
    while data:
        magic, name_size, image_size = _STORE_RECORD.unpack_from(data)
        data = data[_STORE_RECORD.size :]
        if magic != _STORE_MAGIC or name_size + image_size > len(data):
            raise ValueError("a record of a kernel store is out of place")
        name = read_text(str(data[:name_size], "utf-8"))
        images[name] = bytes(data[name_size : name_size + image_size])
        data = data[name_size + image_size :]
    return images


def write_inout_info(model: GeModel) -> bytes:
    """A summary for other tools. GE itself reads inputs and outputs from the graph."""
    inputs = [desc for op in model.data_ops() for desc in op.output_descs[:1]]
    outputs = [desc for op in model.output_ops() for desc in op.input_descs]
    parts = []
    for kind, descs in enumerate((inputs, outputs)):
        tensors = b"".join(map(_write_tensor, descs))
        parts += [_INOUT_RECORD.pack(kind, 4 + len(tensors), len(descs)), tensors]
    return b"".join(parts)


def _write_tensor(desc: TensorDesc) -> bytes:
    name = write_text(desc.name).encode()
    dims = struct.pack(f"<{len(desc.shape)}q", *write_sizes(desc.shape, "", {}))
    sizes = (len(name), len(dims), len(dims), 0)
    head = _INOUT_TENSOR.pack(byte_count(desc), desc.format_number, desc.dtype, *sizes)
    return head + name + dims + dims
