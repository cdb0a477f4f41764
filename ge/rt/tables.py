"""Driver tables, and the device names that select them."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from typing import Any

from ge.errors import ArgumentError, UnsupportedError, quote
from ge.rt import host
from ge_native import sim
from ge_native.abi import ffi, lib
from ge_native.driver import allocate

_tables: dict[str, Any] = {}
_tables_lock = threading.RLock()
# Read once, since the simulator cannot change its addresses later.
IS_STRICT = os.environ.get("GE_STRICT", "") not in ("", "0")
# Native code keeps pointers into the tables, even while the interpreter shuts down.
_new_immortal = ffi.new_allocator(alloc=lambda size: ffi.cast("void *", allocate(size)))


def parse_device(device: object) -> tuple[str, int]:
    """The driver's name and the device's number in a name such as "cpu" or "ascend:1"."""
    if isinstance(device, str):
        kind, colon, number = device.partition(":")
        numbered = number.isascii() and number.isdigit() and len(number) < 10
        if kind in ("cpu", "ascend", "cuda") and (numbered or not colon):
            return kind, int(number or 0)
    raise ArgumentError(
        f"there is no device {quote(device)}",
        remedy='name "cpu", "cuda" or "ascend", with a number if needed, as in "cpu:1"',
    )


def function_names(table_type: str) -> list[str]:
    return [name for name, field in ffi.typeof(table_type).fields if field.type.kind == "function"]


def new_table(functions: Mapping[str, int], capabilities: int) -> Any:
    """A geDriverTable, with its extensions, from the address of every function."""
    table, extensions = _new_immortal("geDriverTable *"), _new_immortal("geDriverExtensions *")
    extensions.size = ffi.sizeof("geDriverExtensions")
    extensions.version = lib.GE_DRIVER_VERSION
    extensions.capabilities = capabilities
    table.ext = extensions
    for record in (table, extensions):
        for name, field in ffi.typeof(record).item.fields:
            if field.type.kind == "function":
                setattr(record, name, ffi.cast(field.type, functions[name]))
    return table


def copy_table(table: Any) -> Any:
    """A table with the same functions, whose members may be replaced to intercept calls."""
    copy, extensions = _new_immortal("geDriverTable *"), _new_immortal("geDriverExtensions *")
    copy[0], extensions[0] = table[0], table.ext[0]
    copy.ext = extensions
    return copy


def _simulator_table() -> Any:
    table = new_table(sim.functions(), lib.GE_DRIVER_ZERO_COPY | lib.GE_DRIVER_HOST_KERNELS)
    defaults = {
        lib.GE_OPTION_DEVICE_COUNT: 8,
        lib.GE_OPTION_CORES: min(host.usable_cores(), 256),
        lib.GE_OPTION_MAX_STREAMS: 65535,
        lib.GE_OPTION_MAX_EVENTS: 1 << 22,
        lib.GE_OPTION_MAX_NOTIFIES: 65535,
        lib.GE_OPTION_MAX_MODELS: 65535,
        lib.GE_OPTION_MAX_TASKS: 1 << 24,
        lib.GE_OPTION_MAX_MEMORY: host.memory_size(),
        lib.GE_OPTION_DEADLOCK_MS: 2000,
    }
    for option, value in defaults.items():
        table.ext.geSetOption(option, value)
    return _strict_table(table) if IS_STRICT else table


def _strict_table(simulator: Any) -> Any:
    from ge_native import strict

    table = copy_table(simulator)
    addresses = (int(ffi.cast("uintptr_t", each)) for each in (table, simulator))
    table.ext.address_offset = strict.interpose(*addresses)
    return table


def ascend_table() -> Any:
    from ge.rt import ascend

    names = function_names("geDriverTable") + function_names("geDriverExtensions")
    return new_table(ascend.functions(names), capabilities=0)


def _cuda_table() -> Any:
    from ge.rt import cuda

    if IS_STRICT:
        remedy = 'unset GE_STRICT, or use the device "cpu"'
        raise UnsupportedError("strict mode runs only on the simulator", remedy=remedy)
    driver_table("cpu")  # whose limits and host cores it shares
    capabilities = lib.GE_DRIVER_HOST_KERNELS | lib.GE_DRIVER_CUDA
    return new_table(sim.functions() | cuda.functions(), capabilities)


_MAKERS = {"cpu": _simulator_table, "cuda": _cuda_table, "ascend": ascend_table}


def driver_table(kind: str) -> Any:
    """The one table of a driver."""
    if kind not in _tables:
        with _tables_lock:
            _tables[kind] = _tables.get(kind) or _MAKERS[kind]()
    return _tables[kind]


def default_table() -> Any:
    """The table behind the raw calls and libruntime.so, which GE_DEVICE selects."""
    return driver_table(parse_device(os.environ.get("GE_DEVICE") or "cpu")[0])
