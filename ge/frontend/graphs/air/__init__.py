"""The `.air` file: a graph as GraphEngine's serialised ModelDef, with its constants inline.

The format has no header, so our version and checksum travel in the message. `custom_version`
is written twice: first as a promise, and at the very end with the checksum of all that is before
it. Parsers keep the later one. A file that ends on the promise was cut short. A tool that saves the
message again moves the field, so the file that it has edited is not held to the checksum.
"""

from __future__ import annotations

import os

from google.protobuf.message import Error as ProtobufError

from ge import files
from ge.errors import FileError, GeError, ModelError, Status, UnsupportedError, quote
from ge.frontend.graphs.air.reader import read_graph
from ge.frontend.graphs.air.writer import describe_graph
from ge.frontend.graphs.graph import Graph
from ge.model.ge_model import GeModel
from ge.model.heap import collection_paused
from ge.model.om.model_def import write_model_def
from ge.model.om.schema import ModelDef
from ge_native.crc32c import crc32c

FORMAT_VERSION = 1

_VERSION_KEY = "_air_format_version"
_PROMISE = "ge-sdk"
_PROTOBUF_LIMIT = (1 << 31) - 1
_MALFORMED = (
    *(ProtobufError, AttributeError, LookupError, OverflowError),
    *(RecursionError, TypeError, ValueError),
)


def _trailer(checksum: int) -> bytes:
    return bytes(ModelDef(custom_version=f"{_PROMISE} crc32c {checksum:08x}").SerializeToString())


def save(graph: Graph, path: files.Path) -> None:
    name = files.file_name(path)
    head = ModelDef(custom_version=_PROMISE).SerializeToString()
    too_large = "keep its largest constants in FileConstant files beside it"
    try:
        with collection_paused():
            graphs = describe_graph(graph, os.path.dirname(os.path.realpath(name)))
            body = write_model_def(
                GeModel(graph.name, graphs, attrs={_VERSION_KEY: FORMAT_VERSION})
            )
    except ProtobufError as error:
        raise ModelError(f"the graph cannot be saved: {error}", remedy=too_large) from error
    except _MALFORMED as error:
        raise ModelError(f"the graph cannot be saved: {error}") from error
    pieces = head, body, _trailer(crc32c(body, crc32c(head)))
    if sum(map(len, pieces)) > _PROTOBUF_LIMIT:
        raise ModelError("the graph takes more than protobuf's limit of 2 GiB", remedy=too_large)
    files.write_atomically(name, pieces)


def load(path: files.Path) -> Graph:
    name = files.file_name(path)
    data = files.map_file(name)
    try:
        with collection_paused():
            return read_graph(_parse(data), os.path.dirname(os.path.realpath(name)))
    except _MALFORMED as error:
        raise _damaged(f"it is damaged, or not an .air file ({error})", name) from error
    except GeError as error:
        raise error.at(f"file {quote(name)}") from None


def _parse(data: memoryview) -> object:
    if bytes(data[:4]) == b"IMOD":
        raise FileError("it is a compiled .om model, not a graph", remedy="open it with ge.load")
    body, end = data[: -len(_trailer(0))], bytes(data[-len(_trailer(0)) :])
    if end[:-8] == _trailer(0)[:-8] and end != _trailer(crc32c(body)):
        raise _damaged("it is corrupt: its checksum does not match")
    message = ModelDef.FromString(bytes(data))
    if message.custom_version == _PROMISE:
        raise _damaged("it is truncated")
    if not message.graph:
        raise _damaged("it holds no graph, so it is not an .air file")
    for entry in message.attr:
        if entry.key == _VERSION_KEY and entry.value.i > FORMAT_VERSION:
            raise UnsupportedError(
                f"it has format version {entry.value.i}, newer than version {FORMAT_VERSION}, "
                "which this release of GE reads",
                remedy="upgrade ge-sdk",
            )
    return message


def _damaged(cause: str, name: str = "") -> FileError:
    return FileError(
        cause,
        where=f"file {quote(name)}" if name else "",
        status=Status.ACL_ERROR_GE_LOAD_MODEL,
        remedy="copy the file again, or save the graph again",
    )
