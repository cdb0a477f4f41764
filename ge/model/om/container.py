"""The header and partition table of an `.om` file, with our version and checksums in them."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from enum import IntEnum

from google.protobuf.message import Error as ProtobufError

from ge.errors import DAMAGE, FileError, Status, UnsupportedError
from ge_native.crc32c import crc32c

FORMAT_VERSION = 1
WEIGHT_ALIGNMENT = 4096
MAGIC = b"IMOD"
MALFORMED = (*DAMAGE, ProtobufError, struct.error)

_PRODUCER = b"ge-sdk\0\0"
_CONTAINER_VERSION = 0x20000000
_IR_VERSION = 2
# Magic, header size, version; our three checksums; name; our tag and format version;
# IR version, model count; body length.
_HEADER = struct.Struct("<4sII III56x 4x 32s4x 8sI20x II24x Q64x")
_HEADER_CRC = slice(12, 16)
_CHECKSUM_FLAG = 81  # the offset of the byte that says whether a vendor's file has a checksum
_COUNT = struct.Struct("<I4x")
_ENTRY = struct.Struct("<I4xQQ")
_NARROW_COUNT, _NARROW_ENTRY = struct.Struct("<I"), struct.Struct("<III")  # in older vendor files
_PADDING = struct.Struct("<II")  # a record of MODEL_INOUT_INFO, of a kind that readers skip
_PADDING_KIND = 0xFFFF
_BAD_TABLE = "the file is corrupt: its partition table does not fit its contents"
_WRONG_SIZE = Status.ACL_ERROR_GE_EXEC_MODEL_DATA_SIZE_INVALID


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
            *(MAGIC, _HEADER.size, _CONTAINER_VERSION),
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
    models = read_tables(body, count)
    if Partition.WEIGHTS_DATA not in models[0] or any(Partition.TASK_INFO not in m for m in models):
        raise damaged(_BAD_TABLE)
    weights = models[0][Partition.WEIGHTS_DATA]
    if crc32c(body[weights.stop :], crc32c(body[: weights.start])) != body_crc:
        raise damaged("the file is corrupt: the checksum of its graph and tasks does not match")
    if verify_weights and crc32c(body[weights]) != weights_crc:
        raise damaged("the file is corrupt: the checksum of its weights does not match")
    return [{kind: body[span] for kind, span in spans.items()} for spans in models]


def is_ours(file: memoryview) -> bool:
    """Whether GE wrote this `.om` file. Raises if it is none at all."""
    if not MAGIC.startswith(bytes(file[:4])):
        raise FileError(
            f"this is not a GraphEngine .om file: it starts with {bytes(file[:4])!r}, "
            f"not {MAGIC!r}",
            status=Status.ACL_ERROR_GE_PARAM_INVALID,
            remedy="compile an ONNX model with ge.compile, and load the file that it saves",
        )
    if len(file) < _HEADER.size:
        cause = f"the file is truncated: it has {len(file)} bytes, less than its header alone"
        raise damaged(cause, _WRONG_SIZE)
    header_crc, body_crc, _, _, producer = _HEADER.unpack_from(file)[3:8]
    is_summed_by_vendor = file[_CHECKSUM_FLAG] != 0
    return producer == _PRODUCER or (bool(header_crc or body_crc) and not is_summed_by_vendor)


def _check_header(file: memoryview) -> tuple[int, int, int]:
    """Returns the checksums of the body and of the weights, and the number of models."""
    header = bytearray(file[: _HEADER.size])
    header_crc, body_crc, weights_crc, _, _, version, _, count, length = _HEADER.unpack(header)[3:]
    header[_HEADER_CRC] = bytes(4)
    if crc32c(header) != header_crc:
        raise damaged("the file is corrupt: the checksum of its header does not match")
    if version > FORMAT_VERSION:
        raise UnsupportedError(
            f"the file has format version {version}, newer than version {FORMAT_VERSION}, "
            "which this release of GE reads",
            remedy="upgrade ge-sdk, or compile the model again with this release",
        )
    check_length(file, length)
    return body_crc, weights_crc, count


def check_length(file: memoryview, body_length: int) -> None:
    if len(file) != (expected := _HEADER.size + body_length):
        fault = "truncated" if len(file) < expected else "too long"
        raise damaged(f"the file is {fault}: it has {len(file)} bytes, not {expected}", _WRONG_SIZE)


def read_tables(body: memoryview, count: int, *, is_wide: bool = True) -> list[dict[int, slice]]:
    """For each model, where its partitions lie in the body. Their sizes alone decide that."""
    head, entry = (_COUNT, _ENTRY) if is_wide else (_NARROW_COUNT, _NARROW_ENTRY)
    models, end = [], 0
    for _ in range(count):
        entries = end + head.size
        start = end = entries + entry.size * int.from_bytes(body[end : end + 4], "little")
        if start > len(body):
            raise damaged(_BAD_TABLE)
        spans: dict[int, slice] = {}
        for kind, _, size in entry.iter_unpack(body[entries:start]):
            if kind in spans:
                raise damaged(_BAD_TABLE)
            spans[kind] = slice(end, end + size)
            end += size
        if Partition.MODEL_DEF not in spans:
            raise damaged(_BAD_TABLE)
        models.append(spans)
    if end != len(body) or not models:
        raise damaged(_BAD_TABLE)
    return models
