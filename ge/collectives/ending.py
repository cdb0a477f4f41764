"""Ends a failed rank in a bounded time, without losing what it has printed.

A launcher drops the output that it has not yet read when a job breaks down.
"""

from __future__ import annotations

import faulthandler
import fcntl
import os
import stat
import sys
import termios
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

_STDOUT, _STDERR = 1, 2
_NOWHERE = 2**31 - 1  # no such descriptor, so the watchdog's own write fails at once
_READING_LIMIT, _ENDING_LIMIT = 10.0, 12.0  # in seconds


def end_job(cause: str, abort: Callable[[int], object]) -> NoReturn:
    """Any write may block, and so may the abort. Then a watchdog exits with status 1 instead."""
    try:
        with suppress(RuntimeError):
            faulthandler.dump_traceback_later(_ENDING_LIMIT, file=_NOWHERE, exit=True)
        with suppress(OSError):
            os.write(_STDERR, f"{cause}\n".encode(errors="backslashreplace"))
        for stream in sys.__stderr__, sys.__stdout__, sys.stderr, sys.stdout:
            with suppress(Exception):  # the program may have put anything there
                stream.flush()  # type: ignore[union-attr]
        wait_until_read()
    finally:
        with suppress(Exception):
            abort(1)
        os._exit(1)  # MPICH's abort returns, and leaves the killing to the launcher


def wait_until_read() -> None:
    deadline = time.monotonic() + _READING_LIMIT
    while (_is_unread(_STDOUT) or _is_unread(_STDERR)) and time.monotonic() < deadline:
        time.sleep(1e-3)


def _is_unread(descriptor: int) -> bool:
    """Whether it is a pipe that still holds bytes."""
    try:
        is_pipe = stat.S_ISFIFO(os.fstat(descriptor).st_mode)
        return is_pipe and any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))
    except OSError:
        return False
