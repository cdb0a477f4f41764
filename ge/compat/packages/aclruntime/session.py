"""InferenceSession: one loaded model, and the shape at which it runs next."""

from __future__ import annotations

import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import acl

from ge.compat.atc.syntax import parse_shapes
from ge.errors import quote
from ge.model import om
from ge.model.interface import GEAR_INPUT, read_interface

from . import device
from .device import InferenceError, check
from .tensors import Tensor, allocate, as_dtype, dtype

Shapes = str | Sequence[Sequence[int]]  # "name:1,3;other:1,8", or one for each input
_DEBUG = 1


@dataclass
class session_options:
    log_level: int = 2
    loop: int = 1
    acl_json_path: str = ""


@dataclass
class tensor_desc:
    name: str
    datatype: dtype
    format: int
    shape: list[int]  # -1 where it is dynamic
    size: int  # in bytes, at the largest shape; 0 if there is none
    realsize: int  # at the shape that is set


class _Milliseconds(float):
    """Scripts for later releases of the vendor's package unpack each time as (start, end)."""

    def __iter__(self) -> Iterator[float]:
        return iter((0.0, float(self)))


@dataclass
class Times:
    exec_time_list: list[float] = field(default_factory=list)


def _describe(desc: int, side: str) -> list[tensor_desc]:
    def ask(what: str, index: int) -> Any:
        return getattr(acl.mdl, f"get_{side}_{what}")(desc, index)

    return [
        tensor_desc(
            ask("name_by_index", index),
            as_dtype(ask("data_type", index)),
            ask("format", index),
            check(ask("dims", index), f"read the shape of {side} {index}")["dims"],
            *[ask("size_by_index", index)] * 2,
        )
        for index in range(getattr(acl.mdl, f"get_num_{side}s")(desc))
    ]


def _unload(device_id: int, model: int, desc: int) -> None:
    with device.current(device_id):
        acl.mdl.destroy_desc(desc)
        acl.mdl.unload(model)


class InferenceSession:
    def __init__(self, model_path: Any, device_id: int, options: session_options) -> None:
        if not isinstance(options.loop, int) or options.loop < 1:
            raise InferenceError(f"loop must be a positive integer, not {options.loop!r}")
        self._device, self.options, self._times = device_id, options, Times()
        self.lock = threading.RLock()  # held from setting a shape to the end of its run
        device.initialize(options.acl_json_path or None)
        with device.current(device_id):
            self._id = check(acl.mdl.load_from_file(model_path), f"load {quote(model_path)}")
            desc = acl.mdl.create_desc()
            self._release = weakref.finalize(self, _unload, device_id, self._id, desc)
            self._release.atexit = False
            check(acl.mdl.get_desc(desc, self._id), "describe the model")
            inputs, self._outputs = _describe(desc, "input"), _describe(desc, "output")
        device.holders.add(self)
        self._inputs = [x for x in inputs if x.name != GEAR_INPUT]
        self._gear_bytes = sum(x.size for x in inputs if x.name == GEAR_INPUT)
        # AscendCL tells neither which shapes a gear stands for nor the order of --input_shape.
        self._interface = read_interface(om.load(os.fspath(model_path), verify=False))
        self._output_sizes: list[int] = []
        self.set_staticbatch()

    def get_inputs(self) -> list[tensor_desc]:
        return [replace(x) for x in self._inputs]

    def get_outputs(self) -> list[tensor_desc]:
        return [replace(x) for x in self._outputs]

    def input_shapes(self) -> list[tuple[int, ...]]:
        """As the inputs of the next run lie in memory. A dynamic model must have been told."""
        if self._shapes is not None:
            return self._shapes
        self._require_kind("")
        return self._in_order([x.shape for x in self._inputs])

    def set_staticbatch(self) -> None:
        self._shapes: list[tuple[int, ...]] | None = None
        self._set_gear: Callable[[int, int, int], int] | None = None
        for x in self._inputs:
            x.realsize = x.size

    def set_dynamic_batchsize(self, batch: int) -> None:
        self._choose_gear("batch", "values", (batch,))
        self._set_gear = lambda *where: acl.mdl.set_dynamic_batch_size(*where, batch)

    def set_dynamic_hw(self, height: int, width: int) -> None:
        self._choose_gear("image_size", "values", (height, width))
        self._set_gear = lambda *where: acl.mdl.set_dynamic_hw_size(*where, height, width)

    def set_dynamic_dims(self, shapes: Shapes) -> None:
        dims = {"dims": self._choose_gear("dims", "shapes", tuple(self._in_order(shapes)))}
        self._set_gear = lambda *where: acl.mdl.set_input_dynamic_dims(*where, dims)

    def set_dynamic_shape(self, shapes: Shapes) -> None:
        self._require_kind("")
        self._take_shapes(self._in_order(shapes))

    def set_custom_outsize(self, sizes: Sequence[int]) -> None:
        if len(sizes) not in (0, len(self._outputs)) or min(sizes, default=0) < 0:
            cause = f"the model has {len(self._outputs)} outputs, but the sizes are {list(sizes)}"
            raise InferenceError(cause)
        self._output_sizes = list(sizes)

    def _require_kind(self, kind: str) -> None:
        if (own := self._interface.gear_kind) != kind:
            modes = {"batch": "dymbatch or --dymBatch", "image_size": "dymhw or --dymHW"}
            modes |= {"dims": "dymdims or --dymDims", "": "static, or dymshape or --dymShape"}
            cause = f"the model has {own.replace('_', ' ') or 'no'} gears"
            raise InferenceError(cause, remedy=f"use the mode {modes[own]}")

    def _choose_gear(self, kind: str, key: str, wanted: tuple[Any, ...]) -> tuple[int, ...]:
        self._require_kind(kind)
        gears = {getattr(gear, key): gear for gear in self._interface.gears}
        if wanted not in gears:
            shown = " or ".join(str(list(gear)) for gear in gears)
            raise InferenceError(f"{list(wanted)} is no gear of the model, which has {shown}")
        self._take_shapes(gears[wanted].shapes)
        return gears[wanted].all_dims

    def _take_shapes(self, shapes: Sequence[tuple[int, ...]]) -> None:
        self._shapes = list(shapes)
        for x, shape in zip(self._inputs, shapes, strict=True):
            x.realsize = math.prod(shape) * acl.data_type_size(x.datatype)

    def _in_order(self, shapes: Shapes) -> list[tuple[int, ...]]:
        """An input of fixed shape keeps it, whatever the shape of the array that fills it."""
        names = [x.name for x in self._inputs]
        if isinstance(shapes, str):
            spans = parse_shapes(shapes)
            if unknown := spans.keys() - names:
                listed = ", ".join(map(quote, names))
                raise InferenceError(f"there is no input {quote(min(unknown))}, only {listed}")
            given = {name: [s.low if s.is_fixed else -1 for s in spans[name]] for name in spans}
            shapes = [given.get(x.name, x.shape) for x in self._inputs]
        self._require_count(len(shapes))
        found = []
        for x, port, shape in zip(self._inputs, self._interface.inputs, shapes, strict=True):
            if min(x.shape, default=0) >= 0:
                is_nv12 = port.image_format == "YUV420SP_U8"
                shape = [x.shape[0], x.shape[1] * 3 // 2, x.shape[2], 1] if is_nv12 else x.shape
            elif min(shape, default=0) < 0:
                cause = f"the input {quote(x.name)} is {x.shape}, and a dynamic dim has no size"
                raise InferenceError(cause, remedy="use the mode dymshape or --dymShape")
            found.append(tuple(shape))
        return found

    def _require_count(self, count: int) -> None:
        if count != len(self._inputs):
            raise InferenceError(f"the model has {len(self._inputs)} inputs, but got {count}")

    def run(self, names: Sequence[str], feeds: Sequence[Any] | Mapping[str, Any]) -> list[Tensor]:
        """The named outputs, which are on the device. Only the bytes of an input must fit."""
        known = [x.name for x in self._outputs]
        if unknown := set(names).difference(known):
            raise InferenceError(f"the model has no output {quote(min(unknown))}")
        with self.lock:
            if not self._release.alive:
                raise InferenceError("the session's resources have been freed")
            tensors = self._checked(feeds)
            with device.current(self._device), ExitStack() as cleanup:
                results = self._execute(tensors, cleanup)
        return results if list(names) == known else [results[known.index(x)] for x in names]

    def _checked(self, feeds: Sequence[Any] | Mapping[str, Any]) -> list[Tensor]:
        if isinstance(feeds, Mapping):
            if missing := [x.name for x in self._inputs if x.name not in feeds]:
                raise InferenceError(f"the input {quote(missing[0])} is missing")
            feeds = [feeds[x.name] for x in self._inputs]
        self._require_count(len(feeds))
        self.input_shapes()
        tensors = [x if isinstance(x, Tensor) else Tensor(x) for x in feeds]
        for x, tensor in zip(self._inputs, tensors, strict=True):
            if tensor.memory_size != x.realsize:
                raise InferenceError(
                    f"the input {quote(x.name)} is {x.datatype.name}{x.shape} and takes "
                    f"{x.realsize} bytes, but got {tensor.dtype.name}{tensor.shape}, "
                    f"which has {tensor.memory_size}"
                )
            tensor.to_device(self._device)
        return tensors

    def _execute(self, tensors: Sequence[Tensor], cleanup: ExitStack) -> list[Tensor]:
        inputs = self._input_dataset(tensors, cleanup)
        outputs, buffers = _dataset(cleanup), []
        with ExitStack() as on_failure:
            for index, x in enumerate(self._outputs):
                is_custom = self._output_sizes and min(x.shape, default=0) < 0
                size = self._output_sizes[index] if is_custom else x.size
                # The run allocates an output whose size is not known before it.
                buffers.append(_add(outputs, allocate(size) if size else 0, size, cleanup))
                on_failure.callback(_free_memory_of, buffers[-1])
            for _ in range(self.options.loop):
                start = time.perf_counter()
                check(acl.mdl.execute(self._id, inputs, outputs), "run the model")
                self._record((time.perf_counter() - start) * 1e3)
            on_failure.pop_all()
        results = []
        for index, (x, buffer) in enumerate(zip(self._outputs, buffers, strict=True)):
            desc = acl.mdl.get_dataset_tensor_desc(outputs, index)
            axes = range(acl.get_tensor_desc_num_dims(desc))
            shape = [acl.get_tensor_desc_dim(desc, axis) for axis in axes]
            address = acl.get_data_buffer_addr(buffer) or allocate(0)
            results.append(Tensor.adopt(self._device, address, shape, x.datatype))
        return results

    def _input_dataset(self, tensors: Sequence[Tensor], cleanup: ExitStack) -> int:
        dataset = _dataset(cleanup)
        for tensor in tensors:
            _add(dataset, tensor.address, tensor.memory_size, cleanup)
        if self._set_gear:
            cleanup.callback(acl.rt.free, address := allocate(self._gear_bytes))
            _add(dataset, address, self._gear_bytes, cleanup)
            check(self._set_gear(self._id, dataset, len(tensors)), "set the gear")
        elif self._shapes:
            for index, (x, shape) in enumerate(zip(self._inputs, self._shapes, strict=True)):
                desc = acl.create_tensor_desc(x.datatype, shape, x.format)
                cleanup.callback(acl.destroy_tensor_desc, desc)
                check(acl.mdl.set_dataset_tensor_desc(dataset, desc, index), "set a shape")
        return dataset

    def _record(self, milliseconds: float) -> None:
        self._times.exec_time_list.append(_Milliseconds(milliseconds))
        if self.options.log_level <= _DEBUG:
            print(f"[DEBUG] model aclExec cost : {milliseconds:f}")

    def summary(self) -> Times:
        return Times(self._times.exec_time_list.copy())

    def reset_summaryinfo(self) -> None:
        self._times.exec_time_list.clear()

    sumary, reset_sumaryinfo = summary, reset_summaryinfo  # as the vendor's package spells them

    def free_resource(self) -> None:
        with self.lock:
            self._release()

    finalize = staticmethod(device.finalize)


def _dataset(cleanup: ExitStack) -> int:
    dataset: int = acl.mdl.create_dataset()
    cleanup.callback(acl.mdl.destroy_dataset, dataset)
    return dataset


def _add(dataset: int, address: int, size: int, cleanup: ExitStack) -> int:
    buffer: int = acl.create_data_buffer(address, size)
    cleanup.callback(acl.destroy_data_buffer, buffer)
    check(acl.mdl.add_dataset_buffer(dataset, buffer), "fill a dataset")
    return buffer


def _free_memory_of(buffer: int) -> None:
    if address := acl.get_data_buffer_addr(buffer):
        acl.rt.free(address)
