"""GE's own collective library: a host kernel that hands an op's tensors to the other ranks."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ge.collectives import world
from ge.collectives.calls import BROADCAST, Array, Call
from ge.errors import ModelError, ShapeError
from ge.loader.memory import Operands
from ge.loader.task_info.python_kernel import PythonKernel
from ge.model.descs import OpDesc
from ge_native.loader.args import Args

if TYPE_CHECKING:
    from ge.loader.davinci_model import DavinciModel


class CollectiveKernel(PythonKernel):
    """Tensors that the host cannot reach in place are staged through it."""

    def __init__(
        self, op: OpDesc, call: Call, model: DavinciModel, operands: Operands, addresses: Args
    ) -> None:
        super().__init__(op, model.layout, operands, addresses, 0, copies=False)
        if operands.inputs != operands.outputs or (operands.inputs > 1 and call.type != BROADCAST):
            raise ModelError(f"it has {operands.inputs} inputs and {operands.outputs} outputs")
        self._call, self._driver, self._world = call, model.driver, world.current()
        call.check_world(self._world.size)

    def _run(self, address_offset: int) -> None:
        addresses = self._addresses.unpack_from(bytes(self._args))
        count, in_place = self._operands.inputs, self._driver.zero_copy
        tensors = [
            self._view(index, address + address_offset)
            if in_place
            else self._staged(index, address)
            for index, address in enumerate(addresses[: 2 * count])
        ]
        inputs, outputs = tensors[:count], tensors[count:]
        for x, y in zip(inputs, outputs, strict=True):
            if (y.dtype, y.size) != (x.dtype, self._call.result_count(x.size)):
                raise ShapeError(f"{x.size} {x.dtype} cannot give {y.size} {y.dtype}")
        results = self._world.run(self._call, inputs)
        for result, y, address in zip(results, outputs, addresses[count:], strict=False):
            if in_place:
                np.copyto(y, result.reshape(y.shape))
            elif result.size:
                self._driver.write(address, result.view(np.uint8))

    def _staged(self, index: int, address: int) -> Array:
        array = np.empty(self._layout.shape(self._operands.first + index), self._dtypes[index])
        if index < self._operands.inputs and array.size:
            self._driver.read_into(array.reshape(-1).view(np.uint8), address)
        return array
