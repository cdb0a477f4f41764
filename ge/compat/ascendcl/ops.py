"""Runs single ops, each as a model of one node."""

from __future__ import annotations

import math
import threading
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from ge import rt
from ge.compat.ascendcl import native, op_calls
from ge.compat.ascendcl.native import address_of, byte_count
from ge.compat.ascendcl.op_library import UNKNOWN_RANK, OpLibrary, OpModel
from ge.compat.ascendcl.plans import Runner, new_runner
from ge.errors import ArgumentError
from ge.loader import PreparedModel
from ge.loader.memory import allocate
from ge.model.ge_model import GeModel
from ge.model.interface import Operand, SingleOp
from ge.rt import Driver
from ge.session.api import fit_to_device
from ge_native.acl_bridge import ffi

_OPS_KEPT = 256
library = OpLibrary()


@dataclass(frozen=True)
class _Concrete:
    """An op with all its shapes and values. Two are equal if they compute the same."""

    key: str
    op: SingleOp = field(compare=False)
    compiled: GeModel | None = field(compare=False, default=None)


@dataclass(frozen=True)
class Request:
    """All of a call but its buffers and its stream."""

    op: SingleOp
    match: OpModel | None
    on_host: tuple[bool, ...]

    @classmethod
    def of(cls, call: Any) -> Request:
        op = op_calls.read_op(call)
        on_host = tuple(desc.on_host for desc in op_calls.descs_of(call.inputs, "input"))
        return cls(op, None if call.compiles else library.match(op), on_host)


class _LoadedOp:
    """An op on one stream, so that its runs on different streams do not wait for each other."""

    def __init__(self, model: GeModel, op: SingleOp, driver: Driver, stream: int) -> None:
        prepared = PreparedModel(model, driver)
        self._driver, self._stream, self._lock = driver, stream, threading.Lock()
        self._runner = Runner(prepared, new_runner(prepared, False), 1)
        self._plan = self._runner.plan([x.shape for x in op.inputs if x])
        self._inputs = [(index, x) for index, x in enumerate(op.inputs) if x]
        self._stand_ins: dict[int, Any] = {}
        outputs = self._plan.bindings[len(prepared.inputs) : len(self._inputs) + len(op.outputs)]
        self.shapes = [native.dims_of(binding.tensor) for binding in outputs]

    def run(self, request: Request, inputs: list[Any], outputs: list[Any]) -> None:
        with self._lock:
            buffers = [
                self._on_device(index, x, inputs[index], request.on_host[index])
                for index, x in self._inputs
            ]
            buffers += [_required(buffer, "output", i) for i, buffer in enumerate(outputs)]
            stream = native.pointer(self._stream)
            native.succeed(
                native.bridge.replay(self._runner.record, self._plan, buffers, stream, True)
            )

    def _on_device(self, index: int, operand: Operand, buffer: Any, on_host: bool) -> Any:
        """A constant is compiled in, but keeps an input that nothing reads."""
        if operand.constant is None and not on_host:
            return _required(buffer, "input", index)
        driver, size = self._driver, byte_count(operand.dtype, operand.shape)
        if index not in self._stand_ins:
            address = allocate(driver, max(size, 1), f"input {index}")
            self._runner.on_release(driver.free, address)
            stand_in = [native.pointer(address), size]
            self._stand_ins[index] = ffi.new("struct aclDataBuffer *", stand_in)
        if operand.constant is None:
            # Not through `driver`, in whose own context a null stream is another one.
            target = rt.pointer(address_of(self._stand_ins[index].data))
            source, stream = rt.pointer(_source(buffer, index, size)), rt.pointer(self._stream)
            kind = rt.RT_MEMCPY_HOST_TO_DEVICE_EX
            if code := native.table.rtMemcpyAsync(target, size, source, size, kind, stream):
                raise driver.error(code, "rtMemcpyAsync")
        return self._stand_ins[index]


def _required(buffer: Any, role: str, index: int) -> Any:
    if not buffer:
        raise ArgumentError(f"the buffer of {role} {index} is null")
    return buffer


def _source(buffer: Any, index: int, size: int) -> int:
    if _required(buffer, "input", index).size < size:
        raise ArgumentError(f"the buffer of input {index} has {buffer.size} bytes, not {size}")
    return address_of(buffer.data)


@lru_cache(_OPS_KEPT)
def _model(concrete: _Concrete, driver: Driver) -> GeModel:
    model = concrete.compiled
    if model is None:
        from ge.compat.atc.single_op import build_single_op

        model = build_single_op(concrete.op)
    return fit_to_device(model, driver, None)


@lru_cache(_OPS_KEPT)
def _loaded(concrete: _Concrete, driver: Driver, _context: int, stream: int) -> _LoadedOp:
    return _LoadedOp(_model(concrete, driver), concrete.op, driver, stream)


def _with_values(op: SingleOp, buffers: list[Any], stream: Any = None) -> SingleOp:
    """Reads the inputs whose values decide a shape, after the work on `stream` that makes them."""
    from ge.compat.atc.single_op import constant_inputs

    inputs = list(op.inputs)
    for index in constant_inputs(op):
        if (x := inputs[index]) and x.constant is None:
            if stream is not None and (code := native.table.rtStreamSynchronize(stream)):
                native.succeed(native.bridge.explain(code))
            size = byte_count(x.dtype, x.shape)
            value = native.read_memory(_source(buffers[index], index, size), size)
            inputs[index] = replace(x, constant=value.hex())
    return replace(op, inputs=tuple(inputs))


def _concrete(request: Request, buffers: list[Any], stream: Any) -> _Concrete:
    op, match = request.op, request.match
    for index, x in enumerate(op.inputs):
        if x and min(x.shape, default=0) < 0:
            raise ArgumentError(f"input {index} needs its real shape to run, not {list(x.shape)}")
    if match and match.compiled:
        return _Concrete(repr(match.op), match.op, match.compiled)
    if match:  # outputs of a model for many shapes are described by a guess, if at all
        inputs = [
            replace(x, constant=x.constant or stated.constant) if x and stated else x
            for x, stated in zip(op.inputs, match.op.inputs, strict=True)
        ]
        outputs = [replace(x, shape=UNKNOWN_RANK, ranges=()) for x in op.outputs]
        op = replace(op, inputs=tuple(inputs), outputs=tuple(outputs))
    op = _with_values(op, buffers, stream)
    return _Concrete(repr(op), op)


def run(request: Request, call: Any) -> None:
    counts = len(request.op.inputs), len(request.op.outputs)
    if (call.inputs.count, call.outputs.count) != counts:
        raise ArgumentError("the op has {} inputs and {} outputs".format(*counts))
    inputs = op_calls.listed(call.inputs.buffers, call.inputs.count, "input buffers")
    outputs = op_calls.listed(call.outputs.buffers, call.outputs.count, "output buffers")
    driver, context = native.current_driver(), rt.ffi.new("void **")
    native.table.rtCtxGetCurrent(context)  # which tells default streams apart
    concrete = _concrete(request, inputs, call.stream)
    loaded = _loaded(concrete, driver, rt.address_of(context[0]), address_of(call.stream))
    loaded.run(request, inputs, outputs)
    if call.updates_outputs:
        for index, (stated, shape) in enumerate(
            zip(request.op.outputs, loaded.shapes, strict=True)
        ):
            if min(stated.shape, default=0) < 0 or math.prod(stated.shape) != math.prod(shape):
                _set_output(call, index, stated.dtype, shape)


def _set_output(call: Any, index: int, dtype: int, shape: native.Dims) -> None:
    desc = ffi.cast("struct aclTensorDesc *", call.outputs.descs[index])
    for tensor in desc.tensor, desc.origin:
        tensor.dtype, tensor.rank, tensor.dims = dtype, len(shape), shape
    desc.range_count = 0


def compile(call: Any) -> None:
    from ge.compat.atc import single_op

    op = op_calls.read_op(call)
    if single_op.is_complete(op):
        library.add(op, _model(_Concrete(repr(op), op), native.current_driver()))
    else:
        library.add_model(single_op.describe_single_op(op))


def infer(call: Any) -> None:
    from ge.compat.atc.single_op import infer_outputs

    op, given = op_calls.read_op(call), call.inputs
    buffers = [given.buffers[i] if given.buffers else ffi.NULL for i in range(given.count)]
    outputs = infer_outputs(_with_values(op, buffers))
    if len(outputs) < len(op.outputs):
        raise ArgumentError(f"{op.type} has {len(outputs)} outputs, not {len(op.outputs)}")
    for index, output in enumerate(outputs[: len(op.outputs)]):
        _set_output(call, index, output.dtype, output.shape)


def release() -> None:
    """Frees what the ops hold on the device. They load again when they are next run."""
    _loaded.cache_clear()
    _model.cache_clear()
