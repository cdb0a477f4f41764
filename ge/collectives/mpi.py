"""Collectives on MPI.

MPI hangs, or mixes up data, when ranks disagree. So each collective begins with a roll call, in
which every rank says what it is about to do. A rank that exits answers it too. Only non-blocking
calls are used, so that every wait can have a limit.
"""

from __future__ import annotations

import atexit
import hashlib
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ge.collectives import calls
from ge.collectives.calls import Array, Call
from ge.collectives.ending import end_job
from ge.collectives.starting import MPI, start, time_limit, too_late  # type: ignore[attr-defined]
from ge.errors import DeviceError, GeError, UnsupportedError

_ANSWER_SIZE = 256
_EXITING = "is exiting"
_SPIN, _LONGEST_SLEEP = 200e-6, 1e-3  # in seconds


class MpiWorld:
    def __init__(self) -> None:
        if MPI.Is_finalized():
            raise DeviceError("the program has already finalized MPI")
        started = start()
        if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
            raise UnsupportedError(
                "MPI was started for one thread, but a stream may run on any",
                remedy='leave mpi4py.rc.thread_level at "multiple"',
            )
        self.rank, self.size = MPI.COMM_WORLD.Get_rank(), MPI.COMM_WORLD.Get_size()
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._own_comm: MPI.Intracomm | None = None
        self._broken = ""  # why the ranks are out of step for good
        self._in_flight: list[object] = []  # what MPI may still use, if a wait was given up
        self._is_expected = started  # the other ranks will look for this one when they exit
        atexit.register(self._leave)

    def run(self, call: Call, inputs: Sequence[Array]) -> list[Array]:
        call.check_world(self.size)
        with self._turn():
            answers = self._call_roll(f"runs {call.describe(inputs)}")
            if len(set(answers)) == 1:
                return [self._exchange(call, x.reshape(-1)) for x in inputs]
        raise DeviceError(
            f"the ranks disagree: {_summary(answers)}",
            remedy="run the same collectives on every rank, in the same order",
        )

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Whatever cuts a turn short, even Ctrl-C, leaves this rank out of step with the rest."""
        if os.getpid() != self._process:
            raise UnsupportedError("a forked child is not a rank, so it cannot run collectives")
        if MPI.Is_finalized():
            raise DeviceError("the program has already finalized MPI")
        self._limit = time_limit()
        with self._lock:
            if self._broken:
                raise DeviceError(f"an earlier collective failed: {self._broken}")
            self._is_expected = True
            try:
                yield
            except MPI.Exception as error:
                self._broken = f"MPI reports: {error}"
                raise DeviceError(self._broken) from None
            except BaseException as error:
                self._broken = error.cause if isinstance(error, GeError) else repr(error)
                raise

    @property
    def _comm(self) -> MPI.Intracomm:
        """A communicator of our own keeps the program's messages apart from ours."""
        if self._own_comm is None:
            comm, request = MPI.COMM_WORLD.Idup()
            self._wait(request, comm)
            comm.Set_errhandler(MPI.ERRORS_RETURN)
            self._own_comm = comm
        return self._own_comm

    def _wait(self, request: MPI.Request, *in_use: object, patient: bool = True) -> None:
        """Data moves only while we ask, so only a wait for a late rank sleeps from early on."""
        self._in_flight = [request, *in_use]
        began = time.monotonic()
        while not request.Test():
            waited = time.monotonic() - began
            if waited > self._limit:
                raise too_late(f"rank {self.rank} got no answer", self._limit)
            if waited < (_SPIN if patient else 1.0):
                os.sched_yield()
            else:
                time.sleep(min(waited / 8, _LONGEST_SLEEP))
        self._in_flight = []

    def _call_roll(self, answer: str) -> list[str]:
        data = answer.encode(errors="backslashreplace")
        if len(data) > _ANSWER_SIZE:
            digest = f"... (digest {hashlib.sha256(data).hexdigest()[:16]})".encode()
            data = data[: _ANSWER_SIZE - len(digest)] + digest
        mine, everyone = data.ljust(_ANSWER_SIZE), bytearray(_ANSWER_SIZE * self.size)
        self._wait(self._comm.Iallgather(mine, everyone), mine, everyone)
        starts = range(0, len(everyone), _ANSWER_SIZE)
        return [everyone[at : at + _ANSWER_SIZE].decode(errors="replace").rstrip() for at in starts]

    def _exchange(self, call: Call, x: Array) -> Array:
        """MPI gets only copies, since it may touch them after a wait has been given up."""
        if call.reduction:
            return self._reduce(call, call.reduction, x)
        result = np.empty(call.result_count(x.size), x.dtype)
        if call.root_rank is None:
            result[self.rank * x.size :][: x.size] = x
            request = self._comm.Iallgather(MPI.IN_PLACE, result.view(np.uint8))
        else:
            if self.rank == call.root_rank:
                result[:] = x
            request = self._comm.Ibcast(result.view(np.uint8), call.root_rank)
        self._wait(request, result, patient=False)
        return result

    def _reduce(self, call: Call, reduction: str, x: Array) -> Array:
        """Floats that MPI lacks are reduced as float32, and so are rounded only once."""
        is_native = x.dtype.kind in "biu" or x.dtype.itemsize >= 4
        data = x.astype(x.dtype if is_native else np.float32)
        is_plain_sum = reduction == "sum" and data.dtype.kind != "b"
        op = MPI.SUM if is_plain_sum else _numpy_op(calls.REDUCTIONS[reduction], data.dtype)
        if call.type == calls.ALL_REDUCE:
            result, request = data, self._comm.Iallreduce(MPI.IN_PLACE, data, op)
        else:
            result = np.empty(call.result_count(x.size), data.dtype)
            request = self._comm.Ireduce_scatter_block(data, result, op)
        self._wait(request, data, result, op, patient=False)
        if not is_plain_sum:
            op.Free()
        with np.errstate(all="ignore"):
            return result.astype(x.dtype, copy=False)

    def _leave(self) -> None:
        """MPI_Finalize waits for all ranks without a limit, so they meet here first."""
        if not self._is_expected or os.getpid() != self._process or MPI.Is_finalized():
            return
        try:
            with self._turn():
                deadline = time.monotonic() + self._limit
                while set(self._call_roll(_EXITING)) != {_EXITING}:
                    if time.monotonic() > deadline:
                        raise too_late("the other ranks did not exit", self._limit)
        except BaseException as error:
            cause = str(error) or repr(error)
            end_job(f"ge: rank {self.rank} ends the job: {cause}", MPI.COMM_WORLD.Abort)


def _numpy_op(function: np.ufunc, dtype: np.dtype[Any]) -> MPI.Op:
    """MPI's own maximum and minimum lose a NaN, or keep it, by the order of the ranks."""

    def combine(other: Any, own: Any, _datatype: MPI.Datatype) -> None:
        result = np.frombuffer(own, dtype)
        with np.errstate(all="ignore"):
            function(np.frombuffer(other, dtype), result, out=result)

    return MPI.Op.Create(combine, commute=True)


def _summary(answers: Sequence[str]) -> str:
    """Each answer, with the first rank that gave it."""
    parts = []
    for answer in dict.fromkeys(answers):
        others = answers.count(answer) - 1
        parts.append(
            f"rank {answers.index(answer)} {answer}" + f" (and {others} more)" * bool(others)
        )
    return "; ".join(parts)
