"""The few calls of the CUDA driver that kernels need. The caller has made the context current."""

from __future__ import annotations

import ctypes
import struct
from functools import cache
from typing import NamedTuple

from ge.cuda import nvrtc
from ge.cuda.libraries import Library
from ge.errors import UnsupportedError
from ge.rt.cuda import library_path

OLDEST, WITH_CLUSTERS = 80, 90  # compute capabilities

_MULTIPROCESSORS, _MAJOR, _MINOR, _MAX_SHARED = 16, 75, 76, 97  # attributes of a device
_MAX_DYNAMIC_SHARED, _SHARED_WITHOUT_ASKING = 8, 48 << 10
_CLUSTER_SHAPE, _MAY_START_EARLY = 4, 6  # attributes of a launch
_ARGS_ADDRESS, _ARGS_SIZE = 1, 2
_ATTRIBUTE = struct.Struct("<I4x3I52x")
_CONFIG = struct.Struct("<7I4xQQI4x")


class Grid(NamedTuple):
    blocks: int
    threads: int
    shared: int = 0  # bytes
    rows: int = 1  # of blocks
    cluster: int = 1  # blocks that work on one result together


def _describe(library: ctypes.CDLL, status: int) -> bytes | None:
    text = ctypes.c_char_p()
    library.cuGetErrorString(status, ctypes.byref(text))
    return text.value


class Card:
    def __init__(self, ordinal: int) -> None:
        self.call = Library(library_path(), _describe)
        self.call("cuInit", 0)
        self._device = self.call.create("cuDeviceGet", ordinal)
        # Modules and library handles last as long as the process, and so must their context.
        self.context = self.call.create("cuDevicePrimaryCtxRetain", self._device)
        self.call("cuDeviceGetName", name := ctypes.create_string_buffer(256), 256, self._device)
        self.name = name.value.decode(errors="replace")
        self.multiprocessors = self._attribute(_MULTIPROCESSORS)
        self.shared_limit = self._attribute(_MAX_SHARED)
        self.architecture = 10 * self._attribute(_MAJOR) + self._attribute(_MINOR)
        if self.architecture < OLDEST:
            cause = f"the {self.name} has compute capability {self.architecture / 10}"
            raise UnsupportedError(f"{cause}, and GE needs {OLDEST / 10}", remedy='use "cpu"')
        self._functions: dict[str, int] = {}

    def _attribute(self, number: int) -> int:
        return self.call.create("cuDeviceGetAttribute", number, self._device)

    def function(self, source: str) -> int:
        if source not in self._functions:
            image = nvrtc.compile_image(source, self.architecture)
            module = self.call.create("cuModuleLoadData", image)
            function = self.call.create("cuModuleGetFunction", module, b"run")
            if self.shared_limit > _SHARED_WITHOUT_ASKING:
                self.call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED, self.shared_limit)
            self._functions[source] = function
        return self._functions[source]

    def launch(self, function: int, grid: Grid, stream: int, args: bytes) -> None:
        settings = []
        if self.architecture >= WITH_CLUSTERS:
            settings.append(_ATTRIBUTE.pack(_MAY_START_EARLY, 1, 0, 0))
        if grid.cluster > 1:
            settings.append(_ATTRIBUTE.pack(_CLUSTER_SHAPE, 1, 1, grid.cluster))
        attributes, buffer = map(ctypes.create_string_buffer, (b"".join(settings), args))
        size = ctypes.c_size_t(len(args))
        extra = _ARGS_ADDRESS, ctypes.addressof(buffer), _ARGS_SIZE, ctypes.addressof(size), 0
        dims = grid.blocks, grid.rows, grid.cluster, grid.threads, 1, 1, grid.shared
        config = _CONFIG.pack(*dims, stream, ctypes.addressof(attributes), len(settings))
        self.call("cuLaunchKernelEx", config, function, None, struct.pack("<5Q", *extra))


@cache
def open_card(ordinal: int) -> Card:
    return Card(ordinal)
