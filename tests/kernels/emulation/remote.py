"""Launches kernels in another process; runner.c states the protocol."""

import ctypes
import struct
import subprocess
from types import SimpleNamespace

import numpy as np

from ge_native import kernels

AT_END, AT_START = -2, -1
ERRORS = {1: ValueError, 2: RuntimeError}


def _words(*numbers):
    return struct.pack(f"{len(numbers)}q", *numbers)


def _kernel_index(name):
    table, _ = kernels.table()
    return (kernels.find(name) - table) // ctypes.c_uint32.from_address(table).value


def _place(array, earlier):
    """As on the host: shared with an earlier operand, or against the same guard page."""
    for index, other in enumerate(earlier):
        if other is array:
            return index
    return AT_START if array.ctypes.data % 4096 == 0 else AT_END


class Runner(subprocess.Popen):
    def __init__(self, command):
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def launch(self, name, inputs, outputs, params, cores=1):
        """Stands in for kernels.Launch."""
        return SimpleNamespace(run=lambda: self._run(name, [*inputs, *outputs], params, cores))

    def _run(self, name, operands, params, cores):
        arrays = [array for _, array in operands]
        self.stdin.write(_words(_kernel_index(name), cores, len(operands), len(params), *params))
        for index, (dtype, x) in enumerate(operands):
            self.stdin.write(_words(dtype, x.ndim, *x.shape, x.nbytes, _place(x, arrays[:index])))
            self.stdin.write(x.tobytes())
        self.stdin.flush()
        head = self.stdout.read(16)
        assert head, f"{name} ended the runner with status {self.wait()}"
        status, size = struct.unpack("2q", head)
        data, y = self.stdout.read(size), arrays[-1]
        if status:
            raise ERRORS[status](data.decode())
        y[...] = np.frombuffer(data, y.dtype).reshape(y.shape)
