"""Lowers one real kernel, in the formats and element types of its build info."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ge.anf import primitives
from ge.anf.abstracts import (
    UNKNOWN_DIM,
    UNKNOWN_RANK,
    AbstractScalar,
    AbstractTensor,
    AbstractTuple,
)
from ge.anf.device import attrs_of, entry_or
from ge.anf.kernels import DEFAULT_FORMAT, KernelBuildInfo, KernelObjectType
from ge.anf.nodes import AnfNode, CNode, Monad, primitive_name
from ge.anf.primitives import Make
from ge.anf.storage import PLAIN, Selected, Stored
from ge.anf.values import Value
from ge.errors import GeError, ShapeError
from ge.frontend.graphs import Node, Tensor
from ge.ir.types import DType


def _build_info(node: AnfNode) -> KernelBuildInfo:
    return (node.kernel_info and node.kernel_info.select_kernel_build_info) or KernelBuildInfo()


def _selected_input(node: AnfNode, index: int) -> Selected:
    info = _build_info(node)
    format = entry_or(info.inputs_format, index, DEFAULT_FORMAT)
    dtype = entry_or(info.inputs_device_type, index, None)
    return Selected(format, dtype, entry_or(info.inputs_reshape_type, index, ""), attrs_of(node))


def _selected_output(node: AnfNode, index: int) -> Selected:
    info = _build_info(node)
    index = 0 if info.outputs_object_type[:1] == (KernelObjectType.TUPLE,) else index
    format = entry_or(info.outputs_format, index, DEFAULT_FORMAT)
    dtype = entry_or(info.outputs_device_type, index, None)
    return Selected(format, dtype, entry_or(info.outputs_reshape_type, index, ""), attrs_of(node))


def declared_output(node: AnfNode, index: int) -> AbstractTensor | None:
    whole = node.abstract
    abstract = entry_or(
        whole.elements if isinstance(whole, AbstractTuple) else [whole], index, None
    )
    if isinstance(abstract, AbstractScalar):
        return AbstractTensor(abstract.dtype, ())
    return abstract if isinstance(abstract, AbstractTensor) else None


def store_output(make: Make, node: AnfNode, index: int, computed: Stored) -> Stored:
    """Check a result against the node's abstract, and convert it as the build info says."""
    selected, info = _selected_output(node, index), _build_info(node)
    if (declared := declared_output(node, index)) and computed.tensor.type is not None:
        retyped = info.inputs_device_type or info.outputs_device_type
        fits = declared.shape == UNKNOWN_RANK or _may_equal(declared.shape, computed.host_shape)
        if not fits or not (retyped or declared.dtype == computed.host_dtype):
            raise ShapeError(
                f"output {index} is {computed.host_dtype}{list(computed.host_shape)}, "
                f"but its abstract says {declared.dtype}{list(declared.shape)}"
            )
        computed = computed._replace(host_dtype=declared.dtype)
    if computed.tensor.storage:
        return computed  # a variable, which a conversion would only copy
    return computed.converted(make, computed.layout_for(selected), selected.dtype)


def _may_equal(a: Sequence[int], b: Sequence[int]) -> bool:
    return len(a) == len(b) and all(
        x == y or UNKNOWN_DIM in (x, y) for x, y in zip(a, b, strict=True)
    )


def lower_kernel(make: Make, node: CNode, operands: Sequence[Value]) -> Value:
    name, attrs = primitive_name(node), attrs_of(node)
    waits = [earlier for value in operands for earlier in value.waits()]
    operands = [value for value in operands if not isinstance(value.content, Monad)]
    inputs = _converted_inputs(make, node, operands)
    as_stored = (
        primitives.op_type(name) in primitives.LAYOUT_FREE
        and len({(x.layout, x.host_shape, x.tensor.type) for x in inputs}) == 1
        and not any(map(_holds_numbers, operands))
    )
    if not as_stored:
        inputs = [x.converted(make, PLAIN, x.tensor.dtype) for x in inputs]
    if inputs and primitives.writes(name):
        inputs = _for_variable(make, inputs)
    if name == "Cast" and len(operands) == 1 and "dst_type" not in attrs:
        wanted = declared_output(node, 0) or _selected_output(node, 0)
        attrs = attrs | {"dst_type": wanted.dtype}
    tensors = (x.tensor for x in inputs)
    arguments = [value.argument(tensors) for value in operands]
    found = primitives.apply(partial(make, control_inputs=waits), name, arguments, attrs)
    if isinstance(found, Node):
        return Value(None, (found,))

    def output(index: int, tensor: Tensor) -> Value:
        computed = Stored.plain(tensor)
        if as_stored:
            leader = next((x for x in inputs if x.host_format != "ND"), inputs[0])
            computed = leader._replace(tensor=tensor)
        alike = (x for x in inputs if x.tensor.dtype == tensor.dtype and name != "Cast")
        dtype = next(alike, computed).host_dtype
        if tensor.dtype is not None and tensor.dtype.kind in "iu" and dtype != tensor.dtype:
            # Positions and sizes may have an operand's device type by chance.
            dtype = entry_or(_host_dtypes(make, name, operands, attrs), index, dtype)
        return Value(store_output(make, node, index, computed._replace(host_dtype=dtype)))

    if isinstance(found, Tensor):
        return output(0, found)
    return Value([output(index, tensor) for index, tensor in enumerate(found)])


def _host_dtypes(
    make: Make, name: str, operands: Sequence[Value], attrs: dict[str, Any]
) -> list[DType | None]:
    """Of the results without any device type, if the op takes the host's types."""
    tensors = (x.converted(make, PLAIN, None).tensor for v in operands for x in v.tensors())
    try:
        found = primitives.apply(make, name, [v.argument(tensors) for v in operands], attrs)
    except GeError:
        return []
    return [x.dtype for x in ([found] if isinstance(found, Tensor) else found)]


def _for_variable(make: Make, inputs: list[Stored]) -> list[Stored]:
    """A variable keeps its host type, so what is written to it returns from a device type."""
    dtype = inputs[0].tensor.dtype
    return [x.converted(make, PLAIN, None) if x.host_dtype == dtype else x for x in inputs]


def _holds_numbers(value: Value) -> bool:
    """A tuple of numbers broadcasts against the host's axes, whatever the format."""
    is_tuple = isinstance(value.content, list | range)
    return is_tuple and not all(isinstance(x.content, Stored) for x in value.leaves())


def _converted_inputs(make: Make, node: CNode, operands: Sequence[Value]) -> list[Stored]:
    """A build info has an entry for each operand, or else one for each tensor in a tuple."""
    info = _build_info(node)
    unfolded = max(len(info.inputs_format), len(info.inputs_device_type)) > len(operands)
    inputs: list[Stored] = []
    index = 0
    for value in operands:
        tensors = value.tensors()
        for position, x in enumerate(tensors):
            selected = _selected_input(node, index + position * unfolded)
            is_written = primitives.writes(primitive_name(node)) and not inputs
            inputs.append(
                x if is_written else x.converted(make, x.layout_for(selected), selected.dtype)
            )
        index += max(len(tensors) * unfolded, 1)
    return inputs
