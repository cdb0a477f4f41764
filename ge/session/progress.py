"""A status line for compiles that take long enough to make someone wonder."""

from __future__ import annotations

import sys
import threading
import time
from contextlib import suppress
from typing import Self

QUIET_SECONDS = 1.0
_REFRESH_SECONDS = 0.1
_ERASE_LINE = "\r\x1b[K"


class Progress:
    """Shows the stage on standard error, if that is a terminal, and erases it at the end."""

    def __init__(self) -> None:
        self._stage = ""
        self._done = threading.Event()
        self._thread: threading.Thread | None = None

    def __call__(self, stage: str) -> None:
        self._stage = stage

    def __enter__(self) -> Self:
        with suppress(AttributeError, ValueError):  # there may be no stderr, or a closed one
            if sys.stderr.isatty():
                self._thread = threading.Thread(target=self._show, daemon=True)
                self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        if self._thread:
            self._thread.join()

    def _show(self) -> None:
        start = time.monotonic()
        if self._done.wait(QUIET_SECONDS):
            return
        while not self._done.is_set():
            line = f"ge: compiling, {time.monotonic() - start:.0f} s: {self._stage}"
            print(_ERASE_LINE + line, end="", file=sys.stderr, flush=True)
            self._done.wait(_REFRESH_SECONDS)
        print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
