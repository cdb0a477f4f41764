"""What the pyACL examples share: the device, its memory, and datasets."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import acl
import numpy as np

HUGE_FIRST, HOST_TO_DEVICE, DEVICE_TO_HOST = 0, 1, 2
IMAGE, CLASSES = (1, 8, 8), 10


def check(result: Any) -> Any:
    """pyACL gives a status, alone or after a value."""
    value, status = result if isinstance(result, tuple) else (None, result)
    if status:
        raise SystemExit(f"error {status}: {acl.get_recent_err_msg()}")
    return value


@contextmanager
def device() -> Iterator[ExitStack]:
    """Opens device 0. What is put on the stack is undone in reverse order."""
    with ExitStack() as stack:
        check(acl.init())
        stack.callback(acl.finalize)
        check(acl.rt.set_device(0))
        stack.callback(acl.rt.reset_device, 0)
        stack.callback(acl.rt.destroy_context, check(acl.rt.create_context(0)))
        yield stack


class Memory:
    """Device memory, and the data buffer that describes it."""

    def __init__(self, stack: ExitStack, size: int) -> None:
        self.address, self.size = check(acl.rt.malloc(size, HUGE_FIRST)), size
        stack.callback(acl.rt.free, self.address)
        self.buffer = acl.create_data_buffer(self.address, size)
        stack.callback(acl.destroy_data_buffer, self.buffer)

    def write(self, array: np.ndarray) -> None:
        data = array.tobytes()
        source = acl.util.bytes_to_ptr(data)
        check(acl.rt.memcpy(self.address, self.size, source, len(data), HOST_TO_DEVICE))

    def read(self, *shape: int) -> np.ndarray:
        array = np.empty(shape, np.float32)
        target = acl.util.numpy_to_ptr(array)
        check(acl.rt.memcpy(target, array.nbytes, self.address, array.nbytes, DEVICE_TO_HOST))
        return array


class Model:
    def __init__(self, stack: ExitStack, path: str) -> None:
        self.id, self.desc = check(acl.mdl.load_from_file(path)), acl.mdl.create_desc()
        stack.callback(acl.mdl.unload, self.id)
        stack.callback(acl.mdl.destroy_desc, self.desc)
        check(acl.mdl.get_desc(self.desc, self.id))

    def inputs(self, stack: ExitStack) -> "Dataset":
        indexes = range(acl.mdl.get_num_inputs(self.desc))
        return Dataset(stack, [acl.mdl.get_input_size_by_index(self.desc, i) for i in indexes])

    def outputs(self, stack: ExitStack) -> "Dataset":
        indexes = range(acl.mdl.get_num_outputs(self.desc))
        return Dataset(stack, [acl.mdl.get_output_size_by_index(self.desc, i) for i in indexes])


class Dataset:
    def __init__(self, stack: ExitStack, sizes: list[int]) -> None:
        self.memory = [Memory(stack, size) for size in sizes]
        self.handle = acl.mdl.create_dataset()
        stack.callback(acl.mdl.destroy_dataset, self.handle)
        for memory in self.memory:
            check(acl.mdl.add_dataset_buffer(self.handle, memory.buffer))


def read_images(path: str) -> np.ndarray:
    return np.fromfile(path, np.float32).reshape(-1, *IMAGE)
