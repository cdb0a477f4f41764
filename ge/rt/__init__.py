"""The `rt*` runtime ABI.

Every function and constant of the C headers is an attribute of this module. The functions take
cffi values, made with `ge.rt.ffi`, and return the runtime's number, as they do in C.
"""

from __future__ import annotations

from typing import Any

from ge.rt import tables
from ge.rt.driver import Driver, address_of, pointer
from ge.rt.records import HostRange, TaskError, TaskFailure, TaskTime, error_name
from ge_native.abi import ffi, lib

__all__ = [
    "Driver",
    "HostRange",
    "TaskError",
    "TaskFailure",
    "TaskTime",
    "address_of",
    "error_name",
    "ffi",
    "open_driver",
    "pointer",
]

_drivers: dict[tuple[str, int], Driver] = {}


def open_driver(device: str = "cpu") -> Driver:
    """The process's one Driver for a device such as "cpu", "cpu:1" or "ascend"."""
    kind, number = key = tables.parse_device(device)
    if key not in _drivers:
        driver = Driver(f"{kind}:{number}" if number else kind, tables.driver_table(kind), number)
        if _drivers.setdefault(key, driver) is not driver:  # another thread was faster
            driver.table.rtCtxDestroy(pointer(driver.context))
    return _drivers[key]


def __getattr__(name: str) -> Any:
    if name.startswith("rt") and name in tables.function_names("geDriverTable"):
        value = getattr(tables.default_table(), name)
    elif name.startswith("ge") and name in tables.function_names("geDriverExtensions"):
        value = getattr(tables.default_table().ext, name)
    elif not name.startswith("_") and hasattr(lib, name):
        value = getattr(lib, name)
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    functions = tables.function_names("geDriverTable") + tables.function_names("geDriverExtensions")
    return sorted({*__all__, *functions, *dir(lib)})
