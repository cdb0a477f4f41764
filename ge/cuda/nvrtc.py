"""Compiles the sources in `kernels` for a card."""

from __future__ import annotations

import ctypes
import hashlib
from functools import cache
from pathlib import Path

from ge.cuda.cache import cached
from ge.cuda.libraries import Library, require_library
from ge.errors import GeError, Status

SOURCES = Path(__file__).with_name("kernels")


def source_of(kernel: str, definitions: str) -> str:
    name = f"#define NAME {entry_of(kernel)}"
    return f'#include "common.cuh"\n{name}\n{definitions}\n#include "{kernel}.cu"\n'


def entry_of(kernel: str) -> str:
    """The name that profilers show."""
    return f"ge_{kernel}"


@cache
def _files() -> dict[bytes, bytes]:
    return {path.name.encode(): path.read_bytes() for path in sorted(SOURCES.glob("*.cu*"))}


@cache
def sources_digest() -> str:
    return hashlib.sha256(repr(_files()).encode()).hexdigest()


def compile_image(source: str, architecture: int) -> bytes:
    """Machine code for a compute capability such as 90."""
    nvrtc = require_library("nvrtc", "nvrtcGetErrorString")
    major, minor = ctypes.c_int(), ctypes.c_int()
    nvrtc("nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
    key = f"{major.value}.{minor.value} {architecture} {sources_digest()} {source}"
    return cached(key, lambda: _compile(nvrtc, source, architecture))


def _strings(*items: bytes) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(items))(*items)


def _compile(nvrtc: Library, source: str, architecture: int) -> bytes:
    files = _files()
    headers = len(files), _strings(*files.values()), _strings(*files)
    program = nvrtc.create("nvrtcCreateProgram", source.encode(), b"kernel.cu", *headers)

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        nvrtc(f"nvrtcGet{what}Size", program, ctypes.byref(size))
        nvrtc(f"nvrtcGet{what}", program, buffer := ctypes.create_string_buffer(size.value))
        return buffer.raw

    try:
        options = _strings(f"--gpu-architecture=sm_{architecture}".encode(), b"--std=c++17")
        if nvrtc.attempt("nvrtcCompileProgram", program, len(options), options):
            log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise GeError(f"NVRTC cannot compile its kernel: {log}", status=Status.INTERNAL_ERROR)
        return fetch("CUBIN")
    finally:
        nvrtc.attempt("nvrtcDestroyProgram", ctypes.byref(ctypes.c_uint64(program)))
