"""What all the instances of one model share."""

from __future__ import annotations

import sys
import threading
from contextlib import ExitStack
from functools import cached_property

import numpy as np

from ge.errors import ArgumentError, ModelError, Status, UnsupportedError
from ge.loader.kernels import KernelStore
from ge.loader.memory import allocate
from ge.loader.ports import Ports
from ge.model.descs import OpDesc
from ge.model.ge_model import GeModel
from ge.rt import Driver

_WEIGHT_ALIGNMENT = 64


class PreparedModel:
    """A GeModel on one device: its inputs and outputs, its weights and its registered kernels.

    `allow_code` lets it run native libraries that are stored in the model.
    """

    _released = True  # until the constructor has succeeded

    def __init__(self, ge_model: GeModel, driver: Driver, *, allow_code: bool = False) -> None:
        if not ge_model.graphs:
            raise ModelError("the model has no graph", status=Status.INTERNAL_ERROR)
        if ge_model.is_host_program:
            cause = "the model is a host program, which no single DavinciModel can run"
            raise ModelError(cause, remedy="open it with ge.load")
        if ge_model.is_vendor and ge_model.segments:
            raise UnsupportedError(
                "the vendor compiled the model in parts, for shapes that only its host code infers",
                remedy="compile it for fixed shapes",
            )
        self.ge_model = ge_model
        self.driver = driver
        self.ports = Ports(ge_model)
        self.inputs = tuple(port.desc for port in self.ports.inputs)
        self.outputs = tuple(port.desc for port in self.ports.outputs)
        self.ops = {op.id: op for graph in ge_model.graphs for op in graph.ops}
        if len(self.ops) != sum(len(graph.ops) for graph in ge_model.graphs):
            raise ModelError("two ops of the model have the same id")
        self.kernels = KernelStore(driver, ge_model, allow_code)
        self.weights = np.ascontiguousarray(ge_model.weights).view(np.uint8)
        self._weights_address = 0
        self._lock = threading.RLock()
        self._undo = ExitStack()
        self._undo.callback(self.kernels.release)
        self._instances = 0
        self._released = False

    @cached_property
    def ops_by_name(self) -> dict[str, OpDesc]:
        return {op.name: op for op in self.ops.values()}

    def weights_address(self) -> int:
        """The weights on the device: where they already are if it can read them there."""
        with self._lock:
            if self._weights_address or not self.weights.size:
                return self._weights_address
            driver, host, size = self.driver, self.weights.ctypes.data, self.weights.size
            if driver.zero_copy and host % _WEIGHT_ALIGNMENT == 0:
                host_range = driver.host_register(host, size)
                self._undo.callback(driver.host_unregister, host_range)
                address = host_range.address
            else:
                address = allocate(driver, size, "the weights")
                self._undo.callback(driver.free, address)
                driver.write(address, self.weights)
            self._weights_address = address
            return address

    def add_instance(self) -> None:
        with self._lock:
            if self._released:
                raise ArgumentError("the prepared model has been released")
            self._instances += 1

    def remove_instance(self) -> None:
        with self._lock:
            self._instances -= 1
            if self._released and not self._instances:
                self._undo.close()

    def release(self) -> None:
        """Accept no more instances, and free the device's resources once the last is released."""
        with self._lock:
            self._released = True
            if not self._instances:
                self._undo.close()

    def __del__(self) -> None:
        if not self._released and not sys.is_finalizing():
            self.release()
