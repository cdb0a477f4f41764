"""The loader tests' kernels, and short ways to build and inspect models."""

import ctypes
import functools
import struct
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ge import rt
from ge.errors import GeError, Status
from ge.loader import DataBuffer, DavinciModel
from ge.loader.testing import ModelBuilder
from ge.rt.tables import copy_table


@functools.cache
def library():
    """The image of kernels.c, and that library loaded."""
    here = Path(__file__).parent
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.so")
        include = f"-I{here.parents[1] / 'include'}"
        command = ["cc", "-shared", "-fPIC", "-O1", include, here / "kernels.c", "-o", path]
        subprocess.run(command, check=True)
        return path.read_bytes(), ctypes.CDLL(str(path))


def definition(name):
    return ctypes.addressof(ctypes.c_char.in_dll(library()[1], name))


class Builder(ModelBuilder):
    """Adds the tiled kernel `add` of kernels.c."""

    def ints(self, *shape):
        return self.tensor(shape, "int32")

    def add(self, x, addend, y=None, **attrs):
        y = y or self.ints(*x.desc.shape)
        self.model.libraries["test"] = library()[0]
        self.native("add", [x], [y], attrs.pop("params", [addend]), _kernel_library="test", **attrs)
        return y


def chain(shape=(6,), **attrs):
    """y = x + 1 + 10 + 100. A dim that is text is a symbol."""
    builder = Builder(**attrs)
    dims = [builder.symbol(dim) if isinstance(dim, str) else dim for dim in shape]
    value = builder.input("x", dims, "int32")
    for addend in (1, 10, 100):
        value = builder.add(value, addend, name=f"plus{addend}")
    builder.output("y", value)
    return builder


class Bench(ExitStack):
    """A driver, and whatever a test puts on it. All of it is undone when the test ends."""

    def __init__(self, driver):
        super().__init__()
        self.driver = driver

    def load(self, model, threads=None, **options):
        instance = self.enter_context(DavinciModel(self.driver, threads=threads))
        instance.assign(
            model.build() if isinstance(model, ModelBuilder) else model, allow_code=True
        )
        instance.init(**options)
        return instance

    def register(self, kernel, name=None):
        """Register a kernel of kernels.c as a function."""
        size = rt.ffi.sizeof("geKernelDef")
        image = self.driver.binary_register(rt.GE_DEV_BINARY_MAGIC_HOST, definition(kernel), size)
        self.callback(self.driver.binary_unregister, image)
        self.driver.function_register(image, image, kernel if name is None else name, kernel)

    def register_cpu(self, library_name, kernel, name=None):
        record = rt.ffi.new("geKernelDef *", rt.ffi.cast("geKernelDef *", definition(kernel))[0])
        record.name = text = rt.ffi.new("char[]", (name or kernel).encode())
        self.driver.cpu_kernel_register(library_name, rt.address_of(record))
        self.callback(
            lambda: self.driver.cpu_kernel_unregister(library_name, rt.ffi.string(text).decode())
        )

    def stream(self):
        stream = self.driver.stream_create()
        self.callback(self.driver.stream_destroy, stream)
        return stream

    def buffer(self, size, shape=None):
        address = self.driver.malloc(size)
        self.callback(self.driver.free, address)
        self.driver.memset(address, 0xEE, size)
        return DataBuffer(address, size, shape)

    def upload(self, values):
        array = ints(values)
        buffer = self.buffer(array.nbytes, array.shape)
        self.driver.write(buffer.address, array)
        return buffer

    def download(self, buffer):
        return np.frombuffer(self.driver.read(buffer.address, buffer.size), np.int32).tolist()

    def args(self, task):
        """A task's args, as the device sees them."""
        return self.driver.read(task.args.address, task.args.size)


@functools.cache
def private_driver(zero_copy=True):
    """The simulator behind a table of its own. Without zero copy, it stands in for a card."""
    table = copy_table(rt.open_driver().table)
    if not zero_copy:
        rt.ffi.cast("geDriverExtensions *", table.ext).capabilities &= ~rt.GE_DRIVER_ZERO_COPY
    return rt.Driver("private", table, 0)


def ints(values):
    return np.array(values, np.int32)


def words(data, offset=0, count=None):
    count = (len(data) - offset) // 8 if count is None else count
    return list(struct.unpack_from(f"<{count}Q", data, offset))


def sm_desc(*mirrors, write_back=()):
    data = bytearray(272)
    for index, mirror in enumerate(mirrors):
        struct.pack_into("<Q", data, 24 * index, mirror)
    for index, flag in enumerate(write_back):
        data[24 * index + 17] = flag
    return bytes(data)


def status_of(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except GeError as error:
        return error.status
    return Status.SUCCESS
