"""GE as an ONNX backend: this module has the interface of `onnx.backend.base.Backend`.

`ge.compile` refuses a model in which the values of an input decide a rank or axes, such as the
second input of a Squeeze. The backend treats such inputs as constants, and compiles for each set of
their values, keeping the most recent compiles.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import BackendRep

from ge.errors import ArgumentError, UnsupportedError, quote
from ge.frontend.onnx.importer import UnsupportedNodesError
from ge.frontend.onnx.reader import element_type
from ge.ir.types import Array
from ge.session.api import compile as compile_model
from ge.session.model import Model

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

MAX_COMPILES = 8


class _Prepared(BackendRep):
    def __init__(self, model: onnx.ModelProto, options: dict[str, Any]) -> None:
        self._options = options
        graph = model.graph
        stored = {
            t.name for t in (*graph.initializer, *(s.values for s in graph.sparse_initializer))
        }
        self._inputs = {info.name: info for info in graph.input if info.name not in stored}
        self._outputs = [info.name for info in graph.output]
        self._deciding: frozenset[str] = frozenset()  # the inputs that become constants
        self._compiles: OrderedDict[Hashable, Model] = OrderedDict()
        self._lock = threading.Lock()
        self._model = model
        try:
            self._compiles[()] = compile_model(model, **options)
        except UnsupportedNodesError as error:
            if not error.deciding_inputs:
                raise
            self._deciding = error.deciding_inputs
            self._model = onnx.ModelProto.FromString(model.SerializeToString())

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs in the graph's order, from inputs in that order or by name."""
        feeds = self._by_name(inputs)
        with self._lock:
            model, constants = self._compiled(feeds), self._deciding
        results = model.run({name: x for name, x in feeds.items() if name not in constants})
        return tuple(results[name] for name in self._outputs)

    def _by_name(self, inputs: Any) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(self._inputs):
                raise ArgumentError(f"the model has {len(self._inputs)} inputs, not {len(arrays)}")
            inputs = dict(zip(self._inputs, arrays, strict=True))
        return {name: np.asarray(x) for name, x in inputs.items()}

    def _compiled(self, feeds: Mapping[str, Array]) -> Model:
        while True:  # a constant may bring the compiler to a node that needs one more
            constants = {name: self._constant(name, feeds) for name in sorted(self._deciding)}
            key = tuple((name, x.shape, x.tobytes()) for name, x in constants.items())
            if key in self._compiles:
                self._compiles.move_to_end(key)
                return self._compiles[key]
            try:
                self._compiles[key] = self._compile_with(constants)
            except UnsupportedNodesError as error:
                if not error.deciding_inputs:
                    raise
                self._deciding |= error.deciding_inputs
            if len(self._compiles) > MAX_COMPILES:
                self._compiles.popitem(last=False)  # freed once no run holds it

    def _constant(self, name: str, feeds: Mapping[str, Array]) -> Array:
        if name not in feeds:
            raise ArgumentError(f"the input {quote(name)} is missing")
        dtype = element_type(self._inputs[name].type.tensor_type.elem_type)
        if feeds[name].dtype != dtype:
            raise ArgumentError(f"the input {quote(name)} is {feeds[name].dtype}, not {dtype}")
        return feeds[name]

    def _compile_with(self, constants: Mapping[str, Array]) -> Model:
        initializers = self._model.graph.initializer
        count = len(initializers)
        initializers.extend(onnx.numpy_helper.from_array(x, name) for name, x in constants.items())
        try:
            return compile_model(self._model, **self._options)
        finally:
            del initializers[count:]


def supports_device(device: str) -> bool:
    return device.upper() in ("CPU", "CPU:0")


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    """Whether the device is supported. What a model lacks is reported by `prepare` and `run`."""
    return supports_device(device)


def prepare(
    model: onnx.ModelProto, device: str = "CPU", *, threads: int | None = None, **kwargs: Any
) -> BackendRep:
    """Compile a model. Other keywords, which ONNX's test runner passes, are ignored."""
    if not supports_device(device):
        raise UnsupportedError(f"the device {quote(device)} is not supported", remedy='use "CPU"')
    if not isinstance(model, onnx.ModelProto):
        raise ArgumentError(f"the model is of type {type(model).__name__}, not onnx.ModelProto")
    return _Prepared(model, {"threads": threads})


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: object = None,
    *,
    opset_version: int | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Run one node, on an array for each input that it names. The newest opset is the default."""
    names = [name for name in node.input if name]
    if len(names) != len(inputs):
        raise ArgumentError(f"the node has {len(names)} inputs, not {len(inputs)}")
    feeds = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True)}
    helper = onnx.helper
    infos = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    opset = helper.make_opsetid("", opset_version or onnx.defs.onnx_opset_version())
    model = helper.make_model(
        helper.make_graph([node], "node", infos, outputs), opset_imports=[opset]
    )
    return run_model(model, feeds, device, **kwargs)
