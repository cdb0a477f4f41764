"""Finds the kernels that a model's tasks name, and keeps them registered with the driver."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from ge import rt
from ge.errors import IF_SAVED_LATER, DeviceError, ModelError, Status, UnsupportedError, quote
from ge.loader import attrs, libraries
from ge.model.descs import OpDesc
from ge.model.ge_model import GeModel
from ge.rt import Driver, address_of, ffi
from ge_native.loader.callbacks import PYTHON_KERNEL

# These kernels trust their args, which the loader builds. No task may reach them by name.
_RESERVED_PREFIX = "ge.loader/"
_SUPER_KERNEL = "ge_super_kernel"

_IMPLY_TYPE_TVM = 1
_ELF_MAGICS = {
    f"RT_DEV_BINARY_MAGIC_{name}" for name in ("ELF", "ELF_AICPU", "ELF_AIVEC", "ELF_AICUBE")
}


class _Registration:
    def __init__(self, image: int, stub: Any, data: Any) -> None:
        self.image = image
        self.stub = stub  # a byte whose address is the function's key
        self.data = data  # what the driver may still point into
        self.users = 0


_lock = threading.RLock()  # a finaliser may release one model while another registers
_registrations: dict[tuple[int, str], _Registration] = {}  # by driver table and name


class KernelStore:
    """One model's share of the process's registrations, which are counted across models."""

    def __init__(self, driver: Driver, model: GeModel, allow_code: bool) -> None:
        self._driver = driver
        self._model = model
        self._allow_code = allow_code
        self._native: dict[tuple[str, str, bool], int] = {}
        self._stubs: dict[str, int] = {}
        self._host_stubs: dict[int, int] = {}  # by definition
        self._cpu_kernels: dict[int, tuple[str, str]] = {}
        self._undo = ExitStack()
        # By op id, so that every instance runs the same Python op even if it is registered anew.
        self.references: dict[int, Callable[..., Any]] = {}

    def release(self) -> None:
        with _lock:
            self._stubs.clear()
            self._host_stubs.clear()
            self._cpu_kernels.clear()
            self._undo.close()

    def by_name(self, name: str) -> int:
        """The stub of a function that the application, or a device binary, has registered."""
        if name.startswith(_RESERVED_PREFIX) or name == _SUPER_KERNEL:
            raise ModelError(f"the function name {quote(name)} is reserved")
        try:
            return self._driver.function_by_name(name)
        except DeviceError as error:
            if name not in error.cause:  # a vendor's runtime gives no text of its own
                error.cause += f" (the function is {quote(name)})"
            raise

    def cpu_library(self, name: str) -> str:
        """The name of a library of AI CPU kernels that the application has registered."""
        if name.startswith(_RESERVED_PREFIX):
            raise ModelError(f"the library name {quote(name)} is reserved")
        return name

    def definition(self, op: OpDesc, *, tiled: bool) -> int:
        """The geKernelDef that an op names: a built-in one, or one from the model's libraries."""
        library = attrs.get(op.attrs, "_kernel_library", "")
        name = attrs.get(op.attrs, "_kernelname", "")
        if (library, name, tiled) not in self._native:
            address = self._find(library, name)
            if tiled != bool(ffi.cast("geKernelDef *", address).tile):
                need = "needs a kernel with" if tiled else "cannot run a kernel that has"
                raise ModelError(f"this kind of task {need} a tiling function")
            if enqueues(address) and not (tiled and self._driver.is_cuda):
                cause = "its kernel launches CUDA work, which needs a tiling function and a card"
                raise UnsupportedError(cause)
            self._native[library, name, tiled] = address
        return self._native[library, name, tiled]

    def _find(self, library: str, name: str) -> int:
        self._require_host_kernels()
        if library:
            if library not in self._model.libraries:
                cause = f"the model does not hold the library {quote(library)}"
                raise ModelError(cause, status=Status.GE_PLGMGR_SO_NOT_EXIST)
            image = self._model.libraries[library]
            return libraries.find_kernel(library, image, name, allow_code=self._allow_code)
        from ge_native import kernels

        try:
            return kernels.find(name)
        except (KeyError, UnicodeError):
            cause = f"this release of GE has no kernel {quote(name)}"
            raise UnsupportedError(cause, remedy=IF_SAVED_LATER) from None

    def _require_host_kernels(self) -> None:
        if not self._driver.host_kernels:
            raise UnsupportedError(
                f"its kernel runs on host cores, which the device {self._driver.name} cannot use",
                remedy='load the model with device="cpu"',
            )

    def stub(self, definition: int) -> int:
        """Registers a geKernelDef as a function."""
        if definition not in self._host_stubs:
            self._require_host_kernels()
            name = f"{_RESERVED_PREFIX}{self._driver.table_address:x}/{definition:x}"
            kernel = ffi.cast("geKernelDef *", definition)
            image = ffi.buffer(kernel, kernel.size)
            self._register(name, rt.GE_DEV_BINARY_MAGIC_HOST, image, _name_of(definition))
            self._host_stubs[definition] = self._stubs[name]
        return self._host_stubs[definition]

    def cpu_kernel(self, definition: int = PYTHON_KERNEL) -> tuple[str, str]:
        """Registers a geKernelDef as an AI CPU kernel, and returns its library and its name."""
        with _lock:
            if definition not in self._cpu_kernels:
                self._require_host_kernels()
                names = f"{_RESERVED_PREFIX}{definition:x}", _name_of(definition)
                self._driver.cpu_kernel_register(names[0], definition)
                self._undo.callback(self._driver.cpu_kernel_unregister, *names)
                self._cpu_kernels[definition] = names
            return self._cpu_kernels[definition]

    def register_binary(self, op: OpDesc, key: str) -> None:
        """Registers an op's device code, unless the application has provided that function."""
        if op.attrs.get("imply_type") != _IMPLY_TYPE_TVM or op.attrs.get("_no_task"):
            return
        symbol = attrs.get(op.attrs, "_kernelname", "")
        symbol = symbol or attrs.get(op.attrs, f"{op.name}_kernelname", op.name)
        binaries = self._model.binaries
        image = binaries.get(op.name) or binaries.get(symbol)
        image = image or attrs.get(op.attrs, f"{op.name}_tvmbin", b"")  # before there were stores
        if not image:
            raise ModelError("the model does not hold its binary", status=Status.INTERNAL_ERROR)
        magic = attrs.get(op.attrs, "tvm_magic", "")
        if magic not in _ELF_MAGICS:
            raise ModelError(f"its binary has the unknown tvm_magic {quote(magic)}")
        with _lock:
            if (self._driver.table_address, key) in _registrations or not self._is_known(key):
                metadata = attrs.get(op.attrs, "tvm_metadata", "")
                self._register(key, getattr(rt, magic), image, symbol, metadata)

    def _is_known(self, name: str) -> bool:
        try:
            self.by_name(name)
        except DeviceError:
            return False
        return True

    def _register(self, name: str, magic: int, image: Any, symbol: str, metadata: str = "") -> None:
        driver, key = self._driver, (self._driver.table_address, name)
        with _lock:
            if name in self._stubs:
                return
            if key not in _registrations:
                stub, data = ffi.new("char[1]"), ffi.from_buffer(image)
                handle = driver.binary_register(magic, address_of(data), len(data))
                with ExitStack() as on_failure:
                    on_failure.callback(driver.binary_unregister, handle)
                    if metadata:
                        driver.metadata_register(handle, metadata)
                    driver.function_register(handle, address_of(stub), name, symbol)
                    on_failure.pop_all()
                _registrations[key] = _Registration(handle, stub, data)
            _registrations[key].users += 1
            self._undo.callback(_drop, key, driver.binary_unregister)
            self._stubs[name] = address_of(_registrations[key].stub)


def binary_key(op: OpDesc, session_graph_id: str, model_id: int) -> str:
    """The name under which the function of an op with device code is registered."""
    graph = attrs.get(op.attrs, "_session_graph_id", session_graph_id)
    if "-1" in graph:  # a graph that belongs to no session
        graph = f"{graph}_{model_id}"
    return f"{graph}_{op.name}" if graph else op.name


def enqueues(definition: int) -> bool:
    """Whether a geKernelDef launches work on a card, and does not run on the host."""
    return bool(ffi.cast("geKernelDef *", definition).flags & rt.GE_KERNEL_ENQUEUES)


def _name_of(definition: int) -> str:
    return str(ffi.string(ffi.cast("geKernelDef *", definition).name).decode(errors="replace"))


def _drop(key: tuple[int, str], unregister: Callable[[int], None]) -> None:
    _registrations[key].users -= 1
    if not _registrations[key].users:
        unregister(_registrations.pop(key).image)
