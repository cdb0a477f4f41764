"""Dump: the tensors that chosen ops read and write, handed over while the model runs."""

from __future__ import annotations

import io
import os
import re
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ge.dtypes import to_numpy
from ge.errors import GeError, describe_node
from ge.files import Path, file_name, write_atomically
from ge.loader.memory import Operands
from ge.model.descs import SOURCE_NAMES, OpDesc
from ge.rt import Driver
from ge_native.loader import callbacks
from ge_native.loader.layout import Layout


class DumpedTensor(NamedTuple):
    op: OpDesc
    role: str  # "input" or "output"
    port: int
    step: int  # how often the op has run before
    array: NDArray[Any]  # a copy; raw bytes for a type that NumPy lacks


class Dump(NamedTuple):
    """What to dump. `ops` are names of ops, or of the nodes that they were fused from."""

    sink: Callable[[DumpedTensor], None]
    ops: Collection[str] | None = None  # None means all
    inputs: bool = False
    outputs: bool = True

    @staticmethod
    def directory(path: Path) -> Callable[[DumpedTensor], None]:
        """A sink that writes `<step>/<op id>.<op name>.<role>.<port>.npy` under a directory."""
        root = file_name(path)

        def write(tensor: DumpedTensor) -> None:
            folder = os.path.join(root, str(tensor.step))
            os.makedirs(folder, exist_ok=True)
            name = re.sub(r"[^A-Za-z0-9_-]", "_", tensor.op.name)[:128]
            data = io.BytesIO()
            np.save(data, tensor.array)
            file = f"{tensor.op.id}.{name}.{tensor.role}.{tensor.port}.npy"
            write_atomically(os.path.join(folder, file), [data.getbuffer()])

        return write


class DumpedTask(NamedTuple):
    op: OpDesc
    operands: Operands
    input_list: int  # the device addresses of the task's own address lists
    output_list: int


class Dumper:
    """Reads operands through each task's address list, and so follows zero copy."""

    def __init__(self, dump: Dump, driver: Driver, layout: Layout, model: int) -> None:
        self._dump = dump
        self._driver = driver
        self._layout = layout
        self._names = {dump.ops} if isinstance(dump.ops, str) else set(dump.ops or ())
        self._tasks: dict[tuple[int, int], DumpedTask] = {}
        self._steps: Counter[tuple[int, int]] = Counter()
        self._failure: BaseException | None = None
        driver.model_set_dump_handler(model, callbacks.DUMP_HANDLER, callbacks.token_for(self))

    def wants(self, op: OpDesc) -> bool:
        sources = op.attrs.get(SOURCE_NAMES, ())
        return self._dump.ops is None or not self._names.isdisjoint((op.name, *sources))

    def watch(self, stream_id: int, task_id: int, task: DumpedTask) -> None:
        self._tasks[stream_id, task_id] = task

    def take_failure(self) -> BaseException | None:
        failure, self._failure = self._failure, None
        return failure

    def __call__(self, stream_id: int, task_id: int, after: bool) -> bool:
        key = stream_id, task_id
        if (task := self._tasks.get(key)) is None:
            return True
        try:
            if self._dump.outputs if after else self._dump.inputs:
                self._emit(task, after, self._steps[key])
        except Exception as error:
            where = describe_node(task.op.name, task.op.type)
            self._failure = GeError(f"the dump failed: {error!r}", where=where)
            self._failure.__cause__ = error
            return False
        except BaseException as interrupt:
            self._failure = interrupt
            return False
        self._steps[key] += after
        return True

    def _emit(self, task: DumpedTask, after: bool, step: int) -> None:
        first, inputs, outputs, _ = task.operands
        if after:
            role, table, first, count = "output", task.output_list, first + inputs, outputs
        else:
            role, table, count = "input", task.input_list, inputs
        for port in range(count):
            array = np.empty(self._layout.byte_count(first + port), np.uint8)
            if array.size:
                address = int.from_bytes(self._driver.read(table + 8 * port, 8), "little")
                self._driver.read_into(array, address)
            with suppress(KeyError):
                dtype = to_numpy(self._layout.dtype(first + port))
                array = array.view(dtype).reshape(self._layout.shape(first + port))
            self._dump.sink(DumpedTensor(task.op, role, port, step, array))
