"""Files that hold a graph and no tasks: `.air` files and GraphEngine's text dumps.

An `.air` file is a serialised ModelDef without a header, so our version and checksum travel in the
message. `custom_version` is written twice: first as a promise, and at the very end with the
checksum of all that is before it. Parsers keep the later one. A file that ends on the promise was
cut short. A tool that saves the message again moves the field, so the file that it has edited is
not held to the checksum.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ge import limits
from ge.errors import FileError, GeError, Status, UnsupportedError, plain, quote
from ge.files import Path, file_name, map_file
from ge.model.ge_model import GeModel
from ge.model.heap import collection_paused
from ge.model.om import schema
from ge.model.om.container import MAGIC, MALFORMED
from ge.model.om.foreign import read_foreign
from ge.model.om.model_def import check_size, read_model_def
from ge.model.om.schema import ModelDef
from ge_native.crc32c import crc32c

FORMAT_VERSION = 1
VERSION_KEY = "_air_format_version"

_PROMISE = "ge-sdk"
_HEAD = bytes(ModelDef(custom_version=_PROMISE).SerializeToString())
_TEXT_SUFFIXES = (".txt", ".pbtxt")
_SNIFFED_BYTES = 4096
# After any comments, a top-level field of a ModelDef or a GraphDef.
_TEXT_START = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s|#[^\n]*+)*+(?:(?:graph|op|attr)\s*:?\s*[{<]|name\s*:|version\s*:)"
)


def is_graph_file(path: Path) -> bool:
    """Whether the suffix or the first bytes say so. Only a regular file is looked into."""
    name = file_name(path)
    if name.lower().endswith((".air", *_TEXT_SUFFIXES)):
        return True
    with suppress(GeError):
        data = map_file(name)
        return _is_text(data) or data[: len(_HEAD)] == _HEAD
    return False


def is_text_dump(path: Path) -> bool:
    name = file_name(path)
    return name.lower().endswith(_TEXT_SUFFIXES) or _is_text(map_file(name))


def read_graphs(path: Path) -> GeModel:
    """The graphs as they are stored, whatever their op types, in a model without tasks."""
    with opened(path) as message:
        if message.custom_version.startswith(f"{_PROMISE} "):
            return read_model_def(memoryview(message.SerializeToString()))
        return read_foreign(message, renumber=True)


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """The file's ModelDef. Whatever the block finds wrong with it is blamed on the file."""
    name = file_name(path)
    data = map_file(name)
    try:
        try:
            with collection_paused():
                yield _parse(data, is_text_dump(name))
        except MALFORMED as error:
            raise _damaged(f"it is damaged, or not a GraphEngine graph ({error})") from error
    except GeError as error:
        error.at(f"file {quote(name)}")
        raise


def sealed(body: bytes) -> tuple[bytes, ...]:
    """The pieces of an `.air` file around a serialised ModelDef."""
    return _HEAD, body, _trailer(crc32c(body, crc32c(_HEAD)))


def _trailer(checksum: int) -> bytes:
    return bytes(ModelDef(custom_version=f"{_PROMISE} crc32c {checksum:08x}").SerializeToString())


def _is_text(data: memoryview) -> bool:
    return _TEXT_START.match(data[:_SNIFFED_BYTES]) is not None


def _parse(data: memoryview, is_text: bool) -> Any:
    if data[: len(MAGIC)] == MAGIC:
        raise FileError("it is a compiled .om model, not a graph", remedy="open it with ge.load")
    message = _parse_text(data) if is_text else _parse_binary(data)
    if not message.graph:
        raise _damaged("it holds no graph, so it is not an .air file or a text dump")
    check_size(message)
    for entry in message.attr:
        if entry.key == VERSION_KEY and entry.value.i > FORMAT_VERSION:
            raise UnsupportedError(
                f"it has format version {entry.value.i}, newer than version {FORMAT_VERSION}, "
                "which this release of GE reads",
                remedy="upgrade ge-sdk",
            )
    return message


def _parse_binary(data: memoryview) -> Any:
    limits.MESSAGE_BYTES.check(len(data), "it")
    body, end = data[: -len(_trailer(0))], bytes(data[-len(_trailer(0)) :])
    if end[:-8] == _trailer(0)[:-8] and end != _trailer(crc32c(body)):
        raise _damaged("it is corrupt: its checksum does not match")
    message = ModelDef.FromString(bytes(data))
    if message.custom_version == _PROMISE:
        raise _damaged("it is truncated")
    return message


def _parse_text(data: memoryview) -> Any:
    """A ModelDef, or the bare GraphDef that TorchAir dumps. Later releases' fields are skipped."""
    from google.protobuf import text_format

    limits.TEXT_BYTES.check(len(data), "it")
    try:
        text = str(data, "utf-8-sig")
    except UnicodeError as error:
        raise FileError(
            f"it is not UTF-8 text: byte {error.args[2]} is invalid",
            status=Status.ACL_ERROR_GE_LOAD_MODEL,
            remedy="save the dump as UTF-8",
        ) from None
    dump = schema.text_dump_class()()
    try:
        text_format.Parse(text, dump, allow_unknown_field=True)
    except text_format.ParseError as error:
        # The parser quotes the whole line, which may be the whole file.
        problem = plain(str(error).rpartition("': ")[2][-200:])
        place = f"line {error.GetLine()}: " if error.GetLine() else ""
        raise _damaged(f"it is not a GraphEngine text dump: {place}{problem}") from None
    if dump.op:
        dump.graph.add(name=dump.name, op=dump.op, output=dump.output, attr=dump.attr)
        for field in ("op", "output", "attr"):
            dump.ClearField(field)
    if not any(graph.op for graph in dump.graph):
        raise FileError(
            "it holds no GraphEngine ops",
            status=Status.ACL_ERROR_GE_LOAD_MODEL,
            remedy="of a compiler's dumps, choose a ge_proto_*.txt, not a .pbtxt",
        )
    return ModelDef.FromString(dump.SerializeToString())


def _damaged(cause: str) -> FileError:
    remedy = "copy the file again, or save the graph again"
    return FileError(cause, status=Status.ACL_ERROR_GE_LOAD_MODEL, remedy=remedy)
