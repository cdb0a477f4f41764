"""Generates the source of ge_native.abi, the cffi module with the ABI's types and constants."""

import contextlib
import io
from pathlib import Path

import cffi

from build_support import headers

GENERATED = Path("build/generated")


def write_if_changed(name: str, text: str) -> str:
    """Store a generated file, keeping its date if nothing changed so that it is not rebuilt."""
    path = GENERATED / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
    return str(path)


def cffi_source() -> str:
    builder = cffi.FFI()
    for text, packed in headers.declarations():
        builder.cdef(text, packed=packed)
    builder.set_source("ge_native.abi", headers.includes())
    return emit(builder, "abi.c")


def emit(builder: cffi.FFI, name: str) -> str:
    source = io.StringIO()
    with contextlib.redirect_stdout(io.StringIO()):
        builder.emit_c_code(source)
    return write_if_changed(name, source.getvalue())
