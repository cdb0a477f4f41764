"""Finds out whether this process has peers. MPI is imported only if it has."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Sequence
from typing import Protocol

from ge.collectives.calls import Array, Call
from ge.errors import UnsupportedError

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")  # of MPICH's mpiexec, and of Open MPI's


class World(Protocol):
    rank: int
    size: int

    def run(self, call: Call, inputs: Sequence[Array]) -> list[Array]:
        """The elements of each result, as a vector. It may be a view of an input."""


class _Alone:
    rank, size = 0, 1

    def run(self, call: Call, inputs: Sequence[Array]) -> list[Array]:
        call.check_world(self.size)
        return [x.reshape(-1) for x in inputs]


_lock = threading.Lock()
_joined: World | None = None


def _has_peers() -> bool:
    if (mpi := sys.modules.get("mpi4py.MPI")) and mpi.Is_initialized() and not mpi.Is_finalized():
        return bool(mpi.COMM_WORLD.Get_size() > 1)
    sizes = [os.environ[name] for name in _SIZE_VARIABLES if name in os.environ]
    return sizes[0] != "1" if sizes else "PMIX_RANK" in os.environ


def current() -> World:
    """The first call under mpiexec waits for the other ranks."""
    global _joined
    with _lock:
        if _joined is None and _has_peers():
            try:
                from ge.collectives.mpi import MpiWorld
            except (ImportError, RuntimeError) as error:  # the latter if mpi4py finds no library
                raise UnsupportedError(
                    f"this process is one of several ranks, but MPI cannot be loaded: {error}",
                    remedy='install GE with its "mpi" extra',
                ) from None
            _joined = MpiWorld()
        return _joined or _Alone()
