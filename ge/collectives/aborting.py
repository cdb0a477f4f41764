"""Ends a job without losing what this rank has printed."""

from __future__ import annotations

import fcntl
import os
import stat
import sys
import termios
import time
from contextlib import suppress

from ge.collectives.starting import MPI  # type: ignore[attr-defined]

_LONGEST_WAIT = 10.0  # in seconds, for a launcher that has stopped reading


def abort(last_words: str) -> None:
    """A launcher that hears of an abort drops the output that it has not yet read."""
    try:
        with suppress(OSError, ValueError, AttributeError):
            sys.stdout.flush()
        with suppress(OSError, ValueError):
            print(last_words, file=sys.stderr, flush=True)
        deadline = time.monotonic() + _LONGEST_WAIT
        while (_is_unread(1) or _is_unread(2)) and time.monotonic() < deadline:
            time.sleep(1e-3)
    finally:
        MPI.COMM_WORLD.Abort(1)


def _is_unread(descriptor: int) -> bool:
    """Whether it is a pipe that still holds bytes."""
    try:
        is_pipe = stat.S_ISFIFO(os.fstat(descriptor).st_mode)
        return is_pipe and any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))
    except OSError:
        return False
