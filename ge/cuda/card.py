"""The few calls of the CUDA driver that kernels need. The caller has made the context current."""

from __future__ import annotations

import ctypes
import struct
from functools import cache, lru_cache
from typing import NamedTuple

from ge.cuda import nvrtc
from ge.cuda.libraries import Library
from ge.errors import DeviceError, UnsupportedError
from ge.rt.cuda import library_path

OLDEST, WITH_CLUSTERS = 80, 90  # compute capabilities

_MULTIPROCESSORS, _MAJOR, _MINOR, _MAX_SHARED = 16, 75, 76, 97  # attributes of a device
_MAX_DYNAMIC_SHARED, _SHARED_WITHOUT_ASKING = 8, 48 << 10
_CLUSTER_SHAPE, _MAY_START_EARLY = 4, 6  # attributes of a launch
_CAPTURE_ALREADY_SPOILT = 901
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
        self.starts_early = self.architecture >= WITH_CLUSTERS

    def _attribute(self, number: int) -> int:
        return self.call.create("cuDeviceGetAttribute", number, self._device)

    def function(self, source: str, entry: str) -> int:
        if source not in self._functions:
            image = nvrtc.compile_image(source, self.architecture)
            module = self.call.create("cuModuleLoadData", image)
            function = self.call.create("cuModuleGetFunction", module, entry.encode())
            if self.shared_limit > _SHARED_WITHOUT_ASKING:
                self.call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED, self.shared_limit)
            self._functions[source] = function
        return self._functions[source]

    def require_room(self, function: int, grid: Grid) -> None:
        """A cluster's blocks must all run at once, which on a slice of a card they may not."""
        config = _config(grid, 0, starts_early=False)
        if not self.call.create("cuOccupancyMaxActiveClusters", function, config):
            raise DeviceError(f"the {self.name} has no room for {grid.cluster} blocks in a cluster")

    def launch(self, function: int, grid: Grid, stream: int, args: bytes) -> None:
        """Starting early only saves time, so a driver that refuses it is not asked again."""
        rest = ctypes.c_void_p(function), ctypes.byref(ctypes.c_char_p(args)), None
        if self.starts_early:
            if not (status := self.call.raw.cuLaunchKernelEx(_config(grid, stream, True), *rest)):
                return
            self.starts_early = status == _CAPTURE_ALREADY_SPOILT
        self.call("cuLaunchKernelEx", _config(grid, stream, False), *rest)


@lru_cache(maxsize=4096)
def _config(grid: Grid, stream: int, starts_early: bool) -> ctypes.Array[ctypes.c_char]:
    """A CUlaunchConfig, followed by the attributes that it points to."""
    settings = [_ATTRIBUTE.pack(_MAY_START_EARLY, 1, 0, 0)] if starts_early else []
    if grid.cluster > 1:
        settings.append(_ATTRIBUTE.pack(_CLUSTER_SHAPE, 1, 1, grid.cluster))
    config = ctypes.create_string_buffer(bytes(_CONFIG.size) + b"".join(settings))
    dims = grid.blocks, grid.rows, grid.cluster, grid.threads, 1, 1, grid.shared
    attributes = ctypes.addressof(config) + _CONFIG.size
    _CONFIG.pack_into(config, 0, *dims, stream, attributes, len(settings))
    return config


@cache
def open_card(ordinal: int) -> Card:
    return Card(ordinal)
