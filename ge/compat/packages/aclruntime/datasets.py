"""The dataset of a session's inputs or outputs. It and its memory serve every run."""

from __future__ import annotations

import acl

from .device import check
from .tensors import allocate


class Dataset:
    """Its calls need the device's context, and come one at a time."""

    def __init__(self, count: int) -> None:
        self.handle: int = acl.mdl.create_dataset()
        self._buffers: list[int] = [acl.create_data_buffer(0, 0) for _ in range(count)]
        self._targets = [(0, 0)] * count  # the address and the size in each buffer
        self._rooms = [(0, 0)] * count  # those of the memory that is kept for each
        for buffer in self._buffers:
            check(acl.mdl.add_dataset_buffer(self.handle, buffer), "fill a dataset")

    def point(self, index: int, address: int, size: int) -> None:
        """At the caller's memory. With no address, the run allocates the output."""
        if not address or self._targets[index] != (address, size):
            check(acl.update_data_buffer(self._buffers[index], address, size), "fill a dataset")
            self._targets[index] = address, size

    def lend(self, index: int, size: int) -> int:
        """Point at the dataset's own memory, and give its address."""
        address, room = self._rooms[index]
        if not address or room < size:
            self._free(index)
            address = allocate(size)
            self._rooms[index] = address, size
        self.point(index, address, size)
        return address

    def address(self, index: int) -> int:
        address: int = self._targets[index][0] or acl.get_data_buffer_addr(self._buffers[index])
        return address

    def shape(self, index: int) -> list[int]:
        """Of an output, after a run."""
        desc = acl.mdl.get_dataset_tensor_desc(self.handle, index)
        axes = range(acl.get_tensor_desc_num_dims(desc))
        return [acl.get_tensor_desc_dim(desc, axis) for axis in axes]

    def release(self) -> None:
        acl.mdl.destroy_dataset(self.handle)
        for index, buffer in enumerate(self._buffers):
            acl.destroy_data_buffer(buffer)
            self._free(index)

    def _free(self, index: int) -> None:
        if address := self._rooms[index][0]:
            self._rooms[index] = 0, 0
            acl.rt.free(address)
