"""Compiles one operator, as `atc --singleop` and AscendCL's `aclop*` calls describe it."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ge.compat.atc.compiling import compile_model
from ge.compat.atc.edges import convert_outputs
from ge.dtypes import DataType, from_numpy, to_numpy
from ge.errors import ArgumentError, ShapeError, UnsupportedError, quote
from ge.frontend import graphs
from ge.frontend.graphs.construct import make_node
from ge.frontend.graphs.schema import find_schema
from ge.ir.dims import open_sizes
from ge.ir.graph import ComputeGraph
from ge.ir.types import FLOAT16, DType, is_float
from ge.model.ge_model import GeModel
from ge.model.interface import Input, Interface, Operand, SingleOp, write_interface
from ge.ops.control import results

# The ports whose values decide the shape of a result, or which axes an op works on.
_DECIDING_PORTS = {
    *("axes", "axis", "concat_dim", "dimension", "split_dim", "perm"),
    *("dims", "input_size", "normalized_shape", "shape", "size", "size_splits"),
    *("begin", "end", "strides", "offsets", "start", "limit", "delta"),
    *("depth", "dim", "k", "multiples", "num_segments", "paddings"),
}
_HINTS = ("truncate", "_")  # how the attributes start that do not change a result here
_UNKNOWN_RANK = (-2,)


def constant_inputs(op: SingleOp) -> set[int]:
    """The inputs whose values the compiler needs, in `Operand.constant`."""
    if op.type == "Crop":  # its `size` lends only its shape
        return set()
    ports = find_schema(op.type).ports(len(op.inputs))
    given = enumerate(zip(ports, op.inputs, strict=False))
    return {index for index, (port, x) in given if x and port.name in _DECIDING_PORTS}


def is_complete(op: SingleOp) -> bool:
    """Whether the op can be compiled now, rather than when it is first run."""
    operands = [x for x in (*op.inputs, *op.outputs) if x]
    waiting = (op.inputs[index] for index in constant_inputs(op))
    has_values = all(x and x.constant is not None for x in waiting)
    return has_values and all(dim >= 0 for x in operands for dim in x.shape)


def describe_single_op(op: SingleOp) -> GeModel:
    """A model that holds only the record, for an op that is not complete."""
    _attributes(op)  # which refuses an unknown type, and tells of unknown attributes
    model = GeModel(op.type)
    write_interface(model, Interface(single_op=op))
    return model


def build_single_op(op: SingleOp) -> GeModel:
    """Float16 operands are computed in float32, and results take the stated types."""
    model = compile_model(lambda: _with_stated_outputs(op))
    inputs = tuple(Input(x.format, x.ranges) for x in op.inputs if x)
    write_interface(model, Interface(inputs, single_op=op, in_place=find_schema(op.type).writes))
    return model


def infer_outputs(op: SingleOp) -> list[Operand]:
    """What the op gives for its inputs. Only Cast looks at `op.outputs`, for its type."""
    tensors, graph = _lower(op, widen=False)
    return [
        Operand(from_numpy(value.dtype), open_sizes(value.shape), tensor.format)
        for tensor, value in zip(tensors, results(graph), strict=True)
    ]


def _dtype(operand: Operand) -> DType:
    try:
        return to_numpy(operand.dtype)
    except KeyError:
        raise UnsupportedError(f"the element type {operand.dtype} is not supported") from None


def _with_stated_outputs(op: SingleOp) -> ComputeGraph:
    _, graph = _lower(op, widen=True, count=len(op.outputs))
    for index, (value, stated) in enumerate(zip(results(graph), op.outputs, strict=True)):
        shape = list(open_sizes(value.shape))
        is_known = all(dim >= 0 for dim in (*shape, *stated.shape))
        if is_known and math.prod(shape) != math.prod(stated.shape):
            cause = f"output {index} of {op.type} is {shape}, but is described as {[*stated.shape]}"
            raise ShapeError(cause)
    if op.type != "Cast":
        convert_outputs(graph, {f"y{index}": _dtype(x) for index, x in enumerate(op.outputs)})
    elif (made := results(graph)[0].dtype) != _dtype(op.outputs[0]):
        raise ShapeError(f"dst_type is {made}, but the output is {_dtype(op.outputs[0])}")
    return graph


def _attributes(op: SingleOp) -> dict[str, Any]:
    """A card passes over those that the op does not have, and programs do set some."""
    known = find_schema(op.type).attributes
    attrs = {name: value for name, value in op.attrs.items() if name in known}
    for name in op.attrs:
        if name not in known and not name.startswith(_HINTS):
            _tell_of_unknown(op.type, name)
    if op.type == "Conv2D" and attrs.get("groups", 1) == 1:
        attrs["groups"] = _implied_groups(op.inputs[:2])
    if op.type == "Cast" and op.outputs:
        attrs.setdefault("dst_type", op.outputs[0].dtype)
    return attrs


@cache
def _tell_of_unknown(op_type: str, name: str) -> None:
    listed = ", ".join(find_schema(op_type).attributes) or "none"
    text = f"{op_type} has no attribute {quote(name)}, so that has no effect (it has {listed})"
    print(f"ge: warning: {text}", file=sys.stderr)


def _implied_groups(operands: Sequence[Operand | None]) -> int:
    """A card takes them from the channels of the image and of the filter."""
    channels = [
        x.shape[x.format.index("C")]
        for x in operands
        if x and len(x.shape) == 4 and x.format in ("NCHW", "NHWC", "HWCN")
    ]
    return max(channels[0] // channels[1], 1) if len(channels) == 2 and channels[1] > 0 else 1


def _node(op_type: str, /, *inputs: Any, **attrs: Any) -> tuple[graphs.Tensor, ...]:
    return make_node(find_schema(op_type), inputs, attrs, "")[0].outputs


def _lower(
    op: SingleOp, *, widen: bool, count: int | None = None
) -> tuple[tuple[graphs.Tensor, ...], ComputeGraph]:
    schema = find_schema(op.type)
    data: list[graphs.Tensor] = []
    operands: list[graphs.Tensor | None] = []
    for index, operand in enumerate(op.inputs):
        if operand is None:
            operands.append(None)
            continue
        if operand.shape == _UNKNOWN_RANK:
            raise UnsupportedError(f"the rank of input {index} of {op.type} is not known")
        dtype = _dtype(operand)
        described = {"dtype": dtype, "format": operand.format}
        kind = "RefData" if schema.writes and not index else "Data"
        data += _node(kind, name=f"x{index}", shape=operand.shape, **described)
        (x,) = (
            data[-1:] if operand.constant is None else _node("Const", _value(operand), **described)
        )
        if widen and not schema.writes and is_float(dtype) and dtype.itemsize == FLOAT16.itemsize:
            (x,) = _node("Cast", x, dst_type=DataType.FLOAT)
        operands.append(x)
    outputs = make_node(schema, operands, _attributes(op) | {"name": op.type}, "")
    tensors = outputs[0].outputs[:count]
    if count is not None and (len(tensors) < count or not count):
        raise ArgumentError(f"{op.type} has {len(outputs[0].outputs)} outputs, not {count}")
    named = {f"y{index}": tensor for index, tensor in enumerate(tensors)}
    return tensors, graphs.lower(graphs.Graph(named, inputs=data, name=op.type))


def _value(operand: Operand) -> Any:
    try:
        data = bytes.fromhex(operand.constant or "")
        return np.frombuffer(data, _dtype(operand)).reshape(operand.shape)
    except ValueError:
        raise ShapeError(f"a constant does not fill its shape {list(operand.shape)}") from None
