"""A lock that readers share."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Access:
    """Granted in the order of asking, so that nobody starves. Any thread may release it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[object] = []
        self._holders = 0
        self._is_exclusive = False

    def acquire(self, exclusive: bool) -> None:
        ticket = object()

        def may_enter() -> bool:
            is_free = not self._holders or not (exclusive or self._is_exclusive)
            return is_free and self._waiting[0] is ticket

        with self._changed:
            self._waiting.append(ticket)
            try:
                self._changed.wait_for(may_enter)
                self._holders, self._is_exclusive = self._holders + 1, exclusive
            finally:
                self._waiting.remove(ticket)
                self._changed.notify_all()

    def release(self) -> None:
        with self._changed:
            self._holders -= 1
            self._changed.notify_all()

    @contextmanager
    def held(self, exclusive: bool) -> Iterator[None]:
        self.acquire(exclusive)
        try:
            yield
        finally:
            self.release()
