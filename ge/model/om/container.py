"""The header and partition table of an `.om` file, with our version and checksums in them."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from enum import IntEnum

from ge.errors import FileError, Status, UnsupportedError
from ge_native.crc32c import crc32c

FORMAT_VERSION = 1
WEIGHT_ALIGNMENT = 4096

_MAGIC = b"IMOD"
_PRODUCER = b"ge-sdk\0\0"
_CONTAINER_VERSION = 0x20000000
_IR_VERSION = 2
# Magic, header size, version; our three checksums; name; our tag and format version;
# IR version, model count; body length.
_HEADER = struct.Struct("<4sII III56x 4x 32s4x 8sI20x II24x Q64x")
_HEADER_CRC = slice(12, 16)
_COUNT = struct.Struct("<I4x")
_ENTRY = struct.Struct("<I4xQQ")
_PADDING = struct.Struct("<II")  # a record of MODEL_INOUT_INFO, of a kind that readers skip
_PADDING_KIND = 0xFFFF


class Partition(IntEnum):
    MODEL_DEF = 0
    WEIGHTS_DATA = 1
    TASK_INFO = 2
    TBE_KERNELS = 3
    CUST_AICPU_KERNELS = 4
    MODEL_INOUT_INFO = 8


def damaged(cause: str, status: int = Status.ACL_ERROR_GE_LOAD_MODEL) -> FileError:
    return FileError(cause, status=status, remedy="copy the file again, or compile the model again")


def pack(name: str, models: Sequence[dict[Partition, memoryview]]) -> list[memoryview]:
    """The pieces of a file, in order, sharing the partitions' memory.

    The container allows nothing between partitions, so the padding that aligns the weights is
    a record at the end of MODEL_INOUT_INFO, which must come before them. Only the first model
    has either.
    """
    root, *segments = models
    kinds = list(root)
    before = kinds[: kinds.index(Partition.WEIGHTS_DATA)]
    start = _HEADER.size + _COUNT.size + _ENTRY.size * len(kinds) + _PADDING.size
    gap = -(start + sum(len(root[kind]) for kind in before)) % WEIGHT_ALIGNMENT
    padded = bytes(root[Partition.MODEL_INOUT_INFO]) + _PADDING.pack(_PADDING_KIND, gap)
    root = root | {Partition.MODEL_INOUT_INFO: memoryview(padded + bytes(gap))}

    pieces: list[memoryview] = []
    for partitions in (root, *segments):
        table, offset = _COUNT.pack(len(partitions)), 0
        for kind, data in partitions.items():
            table += _ENTRY.pack(kind, offset, len(data))
            offset += len(data)
        pieces += [memoryview(table), *partitions.values()]
    weights, body_crc = root[Partition.WEIGHTS_DATA], 0
    for data in pieces:
        if data is not weights:
            body_crc = crc32c(data, body_crc)

    short_name = name.encode(errors="replace")[:31].decode(errors="ignore").encode()
    header = bytearray(
        _HEADER.pack(
            *(_MAGIC, _HEADER.size, _CONTAINER_VERSION),
            *(0, body_crc, crc32c(weights)),
            *(short_name, _PRODUCER, FORMAT_VERSION, _IR_VERSION),
            *(len(models), sum(map(len, pieces))),
        )
    )
    header[_HEADER_CRC] = crc32c(header).to_bytes(4, "little")
    return [memoryview(header), *pieces]


def unpack(file: memoryview, *, verify_weights: bool) -> list[dict[int, memoryview]]:
    """The partitions of each model in a file, as views of it, once its checksums hold."""
    body_crc, weights_crc, count = _check_header(file)
    body = file[_HEADER.size :]
    models = _read_tables(body, count)
    weights = models[0][Partition.WEIGHTS_DATA]
    if crc32c(body[weights.stop :], crc32c(body[: weights.start])) != body_crc:
        raise damaged("the file is corrupt: the checksum of its graph and tasks does not match")
    if verify_weights and crc32c(body[weights]) != weights_crc:
        raise damaged("the file is corrupt: the checksum of its weights does not match")
    return [{kind: body[span] for kind, span in spans.items()} for spans in models]


def _check_header(file: memoryview) -> tuple[int, int, int]:
    """Returns the checksums of the body and of the weights, and the number of models."""
    wrong_size = Status.ACL_ERROR_GE_EXEC_MODEL_DATA_SIZE_INVALID
    if not _MAGIC.startswith(bytes(file[:4])):
        raise FileError(
            f"this is not a GraphEngine .om file: it starts with {bytes(file[:4])!r}, "
            f"not {_MAGIC!r}",
            status=Status.ACL_ERROR_GE_PARAM_INVALID,
            remedy="compile an ONNX model with ge.compile, and load the file that it saves",
        )
    if len(file) < _HEADER.size:
        cause = f"the file is truncated: it has {len(file)} bytes, less than its header alone"
        raise damaged(cause, wrong_size)
    header = bytearray(file[: _HEADER.size])
    fields = _HEADER.unpack(header)
    header_crc, body_crc, weights_crc, _, producer, version, _, count, length = fields[3:]
    if producer != _PRODUCER and not (header_crc or body_crc):
        raise UnsupportedError(
            "the file was made by another GraphEngine compiler, and GE cannot read such files",
            remedy="compile the source model with ge.compile",
        )
    header[_HEADER_CRC] = bytes(4)
    if crc32c(header) != header_crc:
        raise damaged("the file is corrupt: the checksum of its header does not match")
    if version > FORMAT_VERSION:
        raise UnsupportedError(
            f"the file has format version {version}, newer than version {FORMAT_VERSION}, "
            "which this release of GE reads",
            remedy="upgrade ge-sdk, or compile the model again with this release",
        )
    expected = _HEADER.size + length
    if len(file) != expected:
        fault = "truncated" if len(file) < expected else "too long"
        raise damaged(f"the file is {fault}: it has {len(file)} bytes, not {expected}", wrong_size)
    return body_crc, weights_crc, count


def _read_tables(body: memoryview, count: int) -> list[dict[int, slice]]:
    """For each model, where its partitions lie in the body."""
    corrupt = damaged("the file is corrupt: its partition table does not fit its contents")
    models, end = [], 0
    for _ in range(count):
        entries = end + _COUNT.size
        start = end = entries + _ENTRY.size * int.from_bytes(body[end : end + 4], "little")
        if start > len(body):
            raise corrupt
        spans: dict[int, slice] = {}
        for kind, offset, size in _ENTRY.iter_unpack(body[entries:start]):
            if kind in spans or start + offset != end:
                raise corrupt
            spans[kind] = slice(end, end + size)
            end += size
        if not {Partition.MODEL_DEF, Partition.TASK_INFO} <= spans.keys():
            raise corrupt
        models.append(spans)
    if end != len(body) or not models or Partition.WEIGHTS_DATA not in models[0]:
        raise corrupt
    return models
