"""GE as an ONNX backend: this module has the interface of `onnx.backend.base.Backend`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import BackendRep

from ge.dtypes import ValueKind
from ge.errors import ArgumentError, GeError, UnsupportedError, quote
from ge.rt import open_driver
from ge.session.api import compile as compile_model
from ge.session.model import Model

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_TAKE_SEQUENCES = {
    *("ConcatFromSequence", "SequenceAt", "SequenceErase"),
    *("SequenceInsert", "SequenceLength"),
}


class _Prepared(BackendRep):
    def __init__(self, model: Model) -> None:
        self._model = model
        self._inputs = [info.name for info in model.inputs]
        self._containers = {x.name for x in model.inputs if x.kind is not ValueKind.TENSOR}

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs in the graph's order, from inputs in that order or by name."""
        results = self._model.run(self._by_name(inputs))
        return tuple(results[info.name] for info in self._model.outputs)

    def _by_name(self, inputs: Any) -> dict[str, Any]:
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(self._inputs):
                raise ArgumentError(f"the model has {len(self._inputs)} inputs, not {len(arrays)}")
            inputs = dict(zip(self._inputs, arrays, strict=True))
        return {
            name: x if name in self._containers else np.asarray(x) for name, x in inputs.items()
        }


def _device(name: str) -> str:
    """GE's name for one of ONNX's, once the device has been found to work."""
    if not isinstance(name, str):
        raise UnsupportedError(f"the device must be a str, not {type(name).__name__}")
    if name.upper() in ("CPU", "CPU:0"):
        return "cpu"
    if not re.fullmatch(r"CUDA(:[0-9]+)?", name.upper()):
        remedy = 'use "CPU", "CUDA" or "CUDA:1"'
        raise UnsupportedError(f"the device {quote(name)} is not supported", remedy=remedy)
    try:
        open_driver(name.lower())
    except GeError as error:
        cause = f"the device {quote(name)} is not available: {error.cause}"
        raise UnsupportedError(cause, remedy=error.remedy) from error
    return name.lower()


def supports_device(device: str) -> bool:
    try:
        return bool(_device(device))
    except UnsupportedError:
        return False


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    """Whether the device is supported. What a model lacks is reported by `prepare` and `run`."""
    return supports_device(device)


def prepare(
    model: onnx.ModelProto, device: str = "CPU", *, threads: int | None = None, **kwargs: Any
) -> BackendRep:
    """Compile a model. Other keywords, which ONNX's test runner passes, are ignored."""
    device = _device(device)
    if not isinstance(model, onnx.ModelProto):
        raise ArgumentError(f"the model is of type {type(model).__name__}, not onnx.ModelProto")
    return _Prepared(compile_model(model, device=device, threads=threads))


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **kwargs).run(inputs)


def _node_feeds(node: onnx.NodeProto, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """A list stays one only where an operator on sequences takes it."""
    sequences = node.input[:1] if node.op_type in _TAKE_SEQUENCES else []
    if node.op_type == "SequenceMap":
        sequences = node.input[:]
    feeds: dict[str, Any] = {}
    for name, x in inputs.items():
        if x is None:
            remedy = "an optional input needs its type, so use run_model"
            raise ArgumentError("it is None", where=f"input {quote(name)}", remedy=remedy)
        is_sequence = name in sequences and isinstance(x, list | tuple)
        try:
            feeds[name] = [*map(np.asarray, x)] if is_sequence else np.asarray(x)
        except ValueError as error:
            raise ArgumentError(f"it is no array: {error}", where=f"input {quote(name)}") from None
    return feeds


def _declare(name: str, value: Any, tensors: Sequence[Any]) -> onnx.ValueInfoProto:
    """An empty sequence has the dtype of the tensor that may join it."""
    helper = onnx.helper
    if not isinstance(value, list):
        dtype = helper.np_dtype_to_tensor_dtype(value.dtype)
        return helper.make_tensor_value_info(name, dtype, value.shape)
    dtype = helper.np_dtype_to_tensor_dtype([*value, *tensors, np.float32()][0].dtype)
    ranks = {item.ndim for item in value}
    shape = [None] * ranks.pop() if len(ranks) == 1 else None
    return helper.make_tensor_sequence_value_info(name, dtype, shape)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: object = None,
    *,
    opset_version: int | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Run one node, on a value for each input that it names. The newest opset is the default."""
    names = [name for name in node.input if name]
    if len(names) != len(inputs):
        raise ArgumentError(f"the node has {len(names)} inputs, not {len(inputs)}")
    helper, feeds = onnx.helper, _node_feeds(node, dict(zip(names, inputs, strict=True)))
    tensors = [x for x in feeds.values() if not isinstance(x, list)]
    infos = [_declare(name, x, tensors) for name, x in feeds.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    opset = helper.make_opsetid("", opset_version or onnx.defs.onnx_opset_version())
    model = helper.make_model(
        helper.make_graph([node], "node", infos, outputs), opset_imports=[opset]
    )
    return run_model(model, feeds, device, **kwargs)
