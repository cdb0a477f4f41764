"""The card that tests run on: a real one if there is one, and else the mock of mock.c."""

import atexit
import ctypes
import functools
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from ge import rt
from ge.rt.cuda import library_path
from tests.rt.support import build_library


class Card:
    def __init__(self, library):
        self.library = library
        self.is_mock = hasattr(library, "mockCalls")

    @property
    def driver(self):
        return rt.open_driver("cuda")

    def call(self, function, *args):
        """A call of CUDA's own, in which an int travels as 64 bits."""
        words = [ctypes.c_uint64(arg) if isinstance(arg, int) else arg for arg in args]
        code = getattr(self.library, function)(*words)
        assert code == 0, f"{function} returned {code}"

    def ask(self, function, *args):
        """A call whose first argument is its 64-bit result."""
        result = ctypes.c_uint64()
        self.call(function, ctypes.byref(result), *args)
        return result.value

    @contextmanager
    def current(self):
        """Make the primary context of card 0 current."""
        self.call("cuCtxPushCurrent_v2", self.ask("cuDevicePrimaryCtxRetain", 0))
        try:
            yield
        finally:
            self.ask("cuCtxPopCurrent_v2")

    @contextmanager
    def guarded(self):
        """Make the mock's device memory as unreadable to the host as a card's."""
        guard = self.library.mockGuardMemory if self.is_mock else bool
        guard(True)
        try:
            yield
        finally:
            guard(False)


def _start(path):
    try:
        library = ctypes.CDLL(path)
    except OSError:
        return None
    return None if library.cuInit(0) else library


@functools.cache
def find_card():
    """A process loads one CUDA library for good, so the choice is never undone."""
    if library := _start(library_path()):
        return Card(library)
    folder = Path(tempfile.mkdtemp(prefix="ge-mock-cuda-"))
    owner = os.getpid()
    atexit.register(lambda: os.getpid() == owner and shutil.rmtree(folder))
    source, flags = Path(__file__).with_name("mock.c"), ("-O1", "-pthread", "-ldl")
    os.environ["GE_CUDA_LIBRARY"] = str(build_library(source, folder / "libmockcuda.so", *flags))
    return Card(_start(library_path()))
