"""Starts MPI within a time limit. Importing mpi4py in the usual way would wait for ever."""

from __future__ import annotations

import atexit
import ctypes
import functools
import importlib
import math
import os
import sys
import threading

import mpi4py

from ge.collectives.ending import wait_until_read
from ge.errors import ArgumentError, DeviceError, quote


class _Finalizer:
    """Finalizes MPI at exit, as mpi4py would, but not in a forked child, which is no rank.

    It decides when `atexit` drops it, after all the handlers, since any may start or finalize MPI.
    """

    def __init__(self) -> None:
        self._process = os.getpid()

    def __del__(self) -> None:
        if os.getpid() == self._process and MPI.Is_initialized() and not MPI.Is_finalized():
            ctypes.pythonapi.Py_AtExit(ctypes.CDLL(MPI.__file__).MPI_Finalize)


if "mpi4py.MPI" not in sys.modules:
    mpi4py.rc(initialize=False, finalize=False)
    importlib.import_module("mpi4py.MPI")
    atexit.register(id, _Finalizer())

from mpi4py import MPI  # noqa: E402

TIMEOUT_VARIABLE = "GE_COLLECTIVE_TIMEOUT"
_DEFAULT_TIMEOUT = 60.0


def time_limit() -> float:
    """In seconds."""
    text = os.environ.get(TIMEOUT_VARIABLE, "").strip()
    try:
        seconds = float(text or _DEFAULT_TIMEOUT)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise ArgumentError(
            f"{TIMEOUT_VARIABLE} is {quote(text)}, not a positive number of seconds"
        )
    return min(seconds, threading.TIMEOUT_MAX)


def too_late(what: str, seconds: float) -> DeviceError:
    return DeviceError(
        f"{what} within {seconds:g} s: another rank has died, is stuck or never arrived",
        remedy=f"see the other ranks' output, or raise {TIMEOUT_VARIABLE} if one is only slow",
    )


@functools.cache
def _starter() -> threading.Thread:
    """The call goes through ctypes, since mpi4py would hold the GIL while it waits."""
    initialize = ctypes.CDLL(MPI.__file__).MPI_Init_thread
    arguments = None, None, MPI.THREAD_MULTIPLE, ctypes.byref(ctypes.c_int())
    thread = threading.Thread(target=initialize, args=arguments, name="ge-mpi", daemon=True)
    thread.start()
    return thread


def start() -> bool:
    """Whether GE had to start MPI, which the program may have done itself."""
    if MPI.Is_initialized() and not _starter.cache_info().currsize:
        return False
    seconds = time_limit()
    _starter().join(seconds)
    if (is_late := _starter().is_alive()) or not MPI.Is_initialized():
        atexit.unregister(wait_until_read)  # of an earlier attempt
        atexit.register(wait_until_read)  # for the report of the error
        if is_late:
            raise too_late("MPI did not start", seconds)
        raise DeviceError("MPI could not start", remedy="use the mpiexec of the installed MPI")
    for comm in (MPI.COMM_WORLD, MPI.COMM_SELF):  # as mpi4py does, for the program's own calls
        comm.Set_errhandler(MPI.ERRORS_RETURN)
    return True
