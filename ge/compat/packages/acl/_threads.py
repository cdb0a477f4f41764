"""The threads of `acl.util`. Their ids are pthread ids, which is what subscriptions take."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from ._binding import INVALID_PARAM

_GRACE_SECONDS = 5.0


class _Thread(threading.Thread):
    is_stopped = False


_started: dict[int | None, _Thread] = {}


def start_thread(function: Callable[[Any], object], arguments: Any, /) -> tuple[int | None, int]:
    """The function gets the list as its one argument. The process does not wait for it at exit."""
    if not callable(function):
        raise TypeError(f"a thread needs a callable, not {type(function).__name__}")
    thread = _Thread(target=function, args=(arguments,), daemon=True)
    thread.start()
    _started[thread.ident] = thread
    return thread.ident, 0


def stop_thread(thread_id: int, /) -> int:
    """Wait for a thread to return. One that still polls for callbacks ends at its next poll."""
    if (thread := _started.get(thread_id)) is None:
        return INVALID_PARAM
    thread.is_stopped = True
    if thread is not threading.current_thread():
        thread.join(_GRACE_SECONDS)
    return 0


def end_if_stopped() -> None:
    if getattr(threading.current_thread(), "is_stopped", False):
        raise SystemExit
