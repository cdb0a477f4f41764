"""Asynchronous runs: each request is answered exactly once, and none can stop the queue."""

from __future__ import annotations

import logging
import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future

from ge.errors import GeError, Status
from ge.ir.types import Array

Callback = Callable[[int, list[Array]], object]
Outcome = list[Array] | BaseException
Done = Callable[[Outcome], None]

QUEUE_DEPTH = 2048
MAX_OVERLAP = 8  # of one graph's asynchronous runs

_log = logging.getLogger("ge")
_thread = threading.local()


def start_thread(work: Callable[[], None], name: str) -> None:
    """It is not a daemon, so a program ends only when its requests have been answered."""
    try:
        threading.Thread(target=work, name=name, daemon=False).start()
    except RuntimeError:  # the interpreter is shutting down, or has no thread to spare
        work()


def is_in_callback() -> bool:
    """Whether the queue may be waiting for this thread, which then must not wait for it."""
    return bool(getattr(_thread, "depth", 0))


class Request:
    """`start` begins the run, or raises. `cleanup` holds what to undo before the answer."""

    def __init__(
        self,
        key: Hashable,
        width: int,
        start: Callable[[Request], None],
        callback: Callback | None,
    ) -> None:
        self.key, self.width, self.start = key, min(width, MAX_OVERLAP), start
        self.future: Future[list[Array]] = Future()
        self.cleanup: list[Callable[[], None]] = []
        self.on_answered: Callable[[], None] = lambda: None
        self._callback = callback
        self._unanswered = threading.Lock()

    def answer(self, outcome: Outcome) -> None:
        """Later answers are ignored."""
        if not self._unanswered.acquire(blocking=False):
            return
        _thread.depth = getattr(_thread, "depth", 0) + 1
        try:
            while self.cleanup:
                logging_failure(self.cleanup.pop())
            self._deliver(outcome)
        finally:
            _thread.depth -= 1
            self.on_answered()

    def _deliver(self, outcome: Outcome) -> None:
        failed = isinstance(outcome, BaseException)
        if (callback := self._callback) is not None:
            status = getattr(outcome, "status", Status.FAILED) if failed else Status.SUCCESS
            outputs = [] if isinstance(outcome, BaseException) else outcome
            logging_failure(lambda: callback(status, outputs))
        if self.future.cancelled():
            return
        if isinstance(outcome, BaseException):
            self.future.set_exception(outcome)
        else:
            self.future.set_result(outcome)


def logging_failure(function: Callable[[], object]) -> None:
    try:
        function()
    except BaseException:
        _log.exception("a step after a run failed")


class RequestQueue:
    """Starts requests in order, on a thread that lives only while there are any.

    A request waits until fewer than `width` others with its key are unanswered.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queued: deque[Request] = deque()
        self._started = Counter[Hashable]()
        self._has_worker = False
        self._is_stopped = False

    def push(self, request: Request) -> None:
        with self._changed:
            if not is_in_callback():
                self._changed.wait_for(lambda: len(self._queued) < QUEUE_DEPTH or self._is_stopped)
            if self._is_stopped:
                raise GeError("the queue of asynchronous runs has stopped")
            self._queued.append(request)
            needs_worker, self._has_worker = not self._has_worker, True
        if needs_worker:
            start_thread(self._serve, "ge-pre-run")

    def stop(self) -> None:
        """Take no more requests, and wait until all that were taken have been answered."""
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()
            if not is_in_callback():
                self._changed.wait_for(lambda: not (self._queued or self._started))

    def _serve(self) -> None:
        while request := self._next():
            try:
                if not request.future.set_running_or_notify_cancel():
                    raise GeError("the run was cancelled")
                request.start(request)
            except BaseException as error:
                request.answer(error)

    def _next(self) -> Request | None:
        with self._changed:
            if not self._queued:
                self._has_worker = False
                return None
            request = self._queued[0]
            self._changed.wait_for(lambda: self._started[request.key] < request.width)
            self._queued.popleft()
            self._started[key := request.key] += 1
            request.on_answered = lambda: self._finish(key)
            self._changed.notify_all()
            return request

    def _finish(self, key: Hashable) -> None:
        with self._changed:
            self._started[key] -= 1
            if not self._started[key]:
                del self._started[key]
            self._changed.notify_all()
