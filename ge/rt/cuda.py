"""The driver for NVIDIA cards, over a libcuda that is opened at run time."""

from __future__ import annotations

import os

from ge.errors import DeviceError, quote
from ge_native.abi import lib
from ge_native.driver import exported_functions


def library_path() -> str:
    """What to pass to dlopen for the CUDA driver API."""
    return os.environ.get("GE_CUDA_LIBRARY") or "libcuda.so.1"


def functions() -> dict[str, int]:
    """The address of each function in which this driver differs from the simulator."""
    from ge_native.cuda import entry, library, work

    path = library_path()
    try:
        library.open_library(os.fsencode(path))
    except OSError as error:
        raise _no_device(
            f"cannot use the CUDA driver {quote(path)}: {error}",
            "install NVIDIA's driver, or set GE_CUDA_LIBRARY to its libcuda.so.1",
        ) from None
    remedy = "check that nvidia-smi lists a card, and that CUDA_VISIBLE_DEVICES does not hide it"
    try:
        count = library.start()
    except DeviceError as error:
        raise _no_device(f"there is no usable CUDA card: {error.cause}", remedy) from None
    if not count:
        raise _no_device("there is no CUDA card", remedy)
    work.attach()
    return exported_functions(entry)


def _no_device(cause: str, remedy: str) -> DeviceError:
    status = lib.ACL_ERROR_RT_NO_DEVICE
    return DeviceError(cause, status=status, status_name="ACL_ERROR_RT_NO_DEVICE", remedy=remedy)
