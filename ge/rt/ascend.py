"""The driver that forwards to a vendor's libruntime.so."""

from __future__ import annotations

import os
from collections.abc import Iterable

from ge.errors import ArgumentError, DeviceError, quote
from ge_native import vendor
from ge_native.abi import lib
from ge_native.driver import exported_functions

_LIBRARY = "libruntime.so"
_TOOLKIT = "/usr/local/Ascend/ascend-toolkit/latest"
# C names carry no signature, so the generation shows only in which functions exist.
_ONLY_IN_2025 = ("rtKernelLaunchWithFlagV2", "rtStreamSynchronizeWithTimeout")


def _candidates() -> list[str]:
    """Paths come before the bare name, which GE's own library answers to once it is loaded."""
    if chosen := os.environ.get("GE_ASCEND_LIBRARY"):
        return [chosen]
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    for toolkit in filter(None, [os.environ.get("ASCEND_HOME_PATH"), _TOOLKIT]):
        folders += [f"{toolkit}/lib64", f"{toolkit}/runtime/lib64"]
    paths = [os.path.join(folder, _LIBRARY) for folder in folders if folder]
    return [*filter(os.path.exists, paths), _LIBRARY]


def _open() -> int:
    problems = []
    for path in _candidates():
        try:
            handle = vendor.open_library(os.fsencode(path))
        except OSError as error:
            problems.append(str(error))
            continue
        if vendor.find_symbol(handle, "geGetLiveCounts"):
            problems.append(f"{path} is GE's own, and GE does not forward to itself")
        elif not vendor.find_symbol(handle, "rtSetDevice"):
            problems.append(f"{path} has no rtSetDevice")
        else:
            return handle
    raise DeviceError(
        f"no vendor runtime was found: {'; '.join(problems)}",
        status=lib.ACL_ERROR_RT_NO_DEVICE,
        status_name="ACL_ERROR_RT_NO_DEVICE",
        remedy=f"source the toolkit's set_env.sh, or set GE_ASCEND_LIBRARY to its {_LIBRARY}",
    )


def _is_2025(handle: int) -> bool:
    stated = os.environ.get("GE_ASCEND_ABI")
    if not stated:
        return any(vendor.find_symbol(handle, name) for name in _ONLY_IN_2025)
    if stated not in ("r1.5", "2025"):
        raise ArgumentError(f"GE_ASCEND_ABI is {quote(stated)}", remedy='use "r1.5" or "2025"')
    return stated == "2025"


def functions(names: Iterable[str]) -> dict[str, int]:
    """For each name, the address of something that takes the r1.5 arguments."""
    handle = _open()
    ours = exported_functions(vendor)
    found = {name: address for name in names if (address := vendor.find_symbol(handle, name))}
    if _is_2025(handle):
        vendor.adapt(handle)
        found |= {name: ours[name] for name in found if name in ours}
        if "rtDeviceSynchronize" in found:  # it waits for more than was asked, never for less
            found.setdefault("rtCtxSynchronize", found["rtDeviceSynchronize"])
    found["geGetLastError"] = ours["geGetLastError"]
    return {name: found.get(name, ours["unsupported"]) for name in names}
