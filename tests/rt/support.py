"""Builds C code for tests, and drives a device in few words."""

import ctypes
import os
import struct
import subprocess
import sys
import sysconfig
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from ge import rt
from ge.errors import DeviceError
from ge.rt import config

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
POINTERS = ("pointer", "function")
CC = os.environ.get("CC", "cc").split()


def build_library(source, target, *flags):
    command = [*CC, "-O2", "-shared", "-fPIC", f"-I{ROOT / 'include'}", source, "-o", target]
    subprocess.run([*command, *flags], check=True)
    return target


def build_program(source, target, *flags):
    command = [*CC, source, *config.compiler_flags(), *config.linker_flags(), "-o", target]
    subprocess.run([*command, *flags], check=True)
    return target


def build_caller(folder):
    return build_library(
        HERE / "caller.c", folder / "caller.so", "-pthread", *config.linker_flags()
    )


def run(*command, env, cwd="/"):
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_python(*args, **variables):
    return run(sys.executable, *args, env={**os.environ, "PYTHONPATH": str(ROOT), **variables})


needs_libpython = pytest.mark.skipif(
    not Path(*map(sysconfig.get_config_var, ("LIBDIR", "LDLIBRARY"))).with_suffix(".so").exists(),
    reason="this Python has no shared libpython",
)


@contextmanager
def fails_with(name, match=None):
    """Expect the runtime error of that name, without its prefix."""
    with pytest.raises(DeviceError, match=match) as caught:
        yield caught
    assert caught.value.status_name == f"ACL_ERROR_RT_{name}"
    assert caught.value.status == getattr(rt, f"ACL_ERROR_RT_{name}")


class Rig(ExitStack):
    """A driver with the kernels of kernels.c. It releases what was made through it."""

    def __init__(self, driver, library):
        super().__init__()
        self.driver = driver
        self.library = ctypes.CDLL(str(library))
        self.table = ctypes.addressof(ctypes.c_char.in_dll(self.library, "kernels"))
        self.table_size = ctypes.c_uint64.in_dll(self.library, "kernels_size").value
        self.image = driver.binary_register(
            rt.GE_DEV_BINARY_MAGIC_HOST, self.table, self.table_size
        )
        self.callback(driver.binary_unregister, self.image)
        self.definitions, self.stubs = {}, {}
        for address in range(
            self.table, self.table + self.table_size, rt.ffi.sizeof("geKernelDef")
        ):
            name = rt.ffi.string(rt.ffi.cast("geKernelDef *", address).name).decode()
            driver.function_register(self.image, address, f"test_{name}", name)
            self.definitions[name] = self.stubs[name] = address

    def call(self, function, *args):
        """A raw call, in which an int becomes a pointer wherever C wants one."""
        table = self.driver.table
        types = rt.ffi.typeof(getattr(table if function[0] == "r" else table.ext, function)).args
        converted = [
            rt.ffi.cast(ctype, arg) if ctype.kind in POINTERS and isinstance(arg, int) else arg
            for ctype, arg in zip(types, args, strict=True)
        ]
        self.driver.call(function, *converted)

    def ask(self, function, *args):
        """A raw call whose result goes where `...` stands."""
        table = self.driver.table
        types = rt.ffi.typeof(getattr(table if function[0] == "r" else table.ext, function)).args
        position = next(index for index, arg in enumerate(args) if arg is ...)
        result = rt.ffi.new(types[position])
        self.call(function, *args[:position], result, *args[position + 1 :])
        is_pointer = types[position].item.kind == "pointer"
        return rt.address_of(result[0]) if is_pointer else result[0]

    def option(self, name, value):
        self.callback(self.driver.set_option, name, self.driver.get_option(name))
        self.driver.set_option(name, value)

    def memory(self, size):
        address = self.driver.malloc(size)
        self.callback(self.driver.free, address)
        return address

    def cells(self, *values):
        address = self.memory(8 * len(values))
        self.write(address, *values)
        return address

    def shared_cell(self):
        """A zero that a kernel can watch while it runs. On a card, host kernels work on copies."""
        address = self.driver.malloc_managed(8)
        self.callback(self.driver.free_managed, address)
        self.write(address, 0)
        return address

    def write(self, address, *values):
        self.driver.write(address, struct.pack(f"{len(values)}q", *values))

    def read(self, address, count=1):
        return list(struct.unpack(f"{count}q", self.driver.read(address, 8 * count)))

    def stream(self, flags=0):
        stream = self.driver.stream_create(flags=flags)
        self.callback(self.driver.stream_destroy, stream)
        return stream

    def event(self):
        event = self.driver.event_create()
        self.callback(self.driver.event_destroy, event)
        return event

    def notify(self):
        notify = self.ask("rtNotifyCreate", self.driver.device_id, ...)
        self.callback(self.call, "rtNotifyDestroy", notify)
        return notify

    def label(self, model, stream):
        label = self.driver.label_create(model.handle, stream)
        self.callback(self.driver.label_destroy, label)
        return label

    def launch(self, kernel, stream, *words, blocks=1, **options):
        args = self.cells(*words) if words else 0
        self.driver.kernel_launch(
            self.stubs[kernel], blocks, args, 8 * len(words), stream, **options
        )
        return args

    def append(self, stream, cell, digit):
        self.launch("append", stream, cell, cell, digit)

    def hold(self, stream):
        """Keep a stream busy until the returned function is called."""
        gate = self.shared_cell()
        self.launch("meet", stream, gate, 2)
        return lambda: self.write(gate, 2)

    def model(self, heads=1, waiting=0):
        return Model(self, heads, waiting)


class Model:
    def __init__(self, rig, heads, waiting):
        self.driver = rig.driver
        self.runner = rig.stream(rt.RT_STREAM_FORBIDDEN_DEFAULT)
        self.streams = [rig.stream(rt.RT_STREAM_PERSISTENT) for _ in range(heads + waiting)]
        self.handle = self.driver.model_create()
        rig.callback(self.driver.model_destroy, self.handle)
        for index, stream in enumerate(self.streams):
            self.driver.model_bind_stream(self.handle, stream, index < heads)

    def load(self):
        self.driver.model_load_complete(self.handle)
        return self

    def run(self, times=1):
        for _ in range(times):
            self.driver.model_execute(self.handle, self.runner)
