"""Queries about the KernelInfo of a node. Each raises for a node that has none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ge.anf.errors import AnfError, as_integer, entry, expect
from ge.anf.inferred import get_output_infer_data_type, get_output_infer_shape
from ge.anf.kernels import (
    DeviceAddress,
    KernelBuildInfo,
    KernelInfo,
    KernelMod,
    KernelObjectType,
    KernelType,
    Processor,
)
from ge.anf.nodes import AnfNode, CNode, KernelWithIndex, primitive_name
from ge.anf.shapes import device_shape
from ge.anf.structure import get_prev_node_output, is_real_kernel, visit_kernel
from ge.ir.types import DType

T = TypeVar("T")

_NO_OPS = ("Reshape", "ExpandDims", "Squeeze", "Flatten", "FlattenGrad", "Reformat")


def _kernel_info(node: AnfNode) -> KernelInfo:
    info = expect(node, AnfNode).kernel_info
    if info is None:
        raise AnfError("it has no KernelInfo", where=str(node))
    return info


def _build_info(node: AnfNode) -> KernelBuildInfo:
    info = _kernel_info(node).select_kernel_build_info
    if info is None:
        raise AnfError("no kernel is selected for it", where=str(node))
    return info


def entry_or(items: Sequence[T], index: int, default: T) -> T:
    return items[index] if index < len(items) else default


def attrs_of(node: AnfNode) -> dict[str, Any]:
    return node.callee.attrs if isinstance(node, CNode) and node.callee else {}


def _output_entry(node: AnfNode, index: int) -> KernelWithIndex:
    """The node whose build info describes an output, and the entry that does."""
    if not is_real_kernel(node):
        node, index = visit_kernel(node, index)
    whole = _build_info(node).outputs_object_type[:1] == (KernelObjectType.TUPLE,)
    return KernelWithIndex(node, 0 if whole else index)


def get_output_format(node: AnfNode, index: int) -> str:
    node, index = _output_entry(node, index)
    return entry(_build_info(node).outputs_format, index, "output format", node)


def get_input_format(node: AnfNode, index: int) -> str:
    if not is_real_kernel(node):
        return get_prev_node_output_format(node, index)
    return entry(_build_info(node).inputs_format, index, "input format", node)


def get_prev_node_output_format(node: AnfNode, index: int) -> str:
    return get_output_format(*get_prev_node_output(node, index))


def get_output_device_data_type(node: AnfNode, index: int) -> DType:
    node, index = _output_entry(node, index)
    return entry(_build_info(node).outputs_device_type, index, "output device type", node)


def get_input_device_data_type(node: AnfNode, index: int) -> DType:
    if not is_real_kernel(node):
        return get_prev_node_output_device_data_type(node, index)
    return entry(_build_info(node).inputs_device_type, index, "input device type", node)


def get_prev_node_output_device_data_type(node: AnfNode, index: int) -> DType:
    return get_output_device_data_type(*get_prev_node_output(node, index))


def get_output_device_shape(node: AnfNode, index: int) -> tuple[int, ...]:
    if not is_real_kernel(node):
        node, index = visit_kernel(node, index)
    format, info = get_output_format(node, index), _build_info(node)
    place = _output_entry(node, index).output_index
    dtype = entry_or(info.outputs_device_type, place, get_output_infer_data_type(node, index))
    axes = entry_or(info.outputs_reshape_type, place, "")
    return device_shape(get_output_infer_shape(node, index), format, dtype, axes, attrs_of(node))


def get_input_device_shape(node: AnfNode, index: int) -> tuple[int, ...]:
    source = get_prev_node_output(node, index)
    if not is_real_kernel(node):
        return get_output_device_shape(*source)
    format, info = get_input_format(node, index), _build_info(node)
    dtype = entry_or(info.inputs_device_type, index, get_output_infer_data_type(*source))
    axes = entry_or(info.inputs_reshape_type, index, "")
    return device_shape(get_output_infer_shape(*source), format, dtype, axes, attrs_of(node))


def get_output_addr(node: AnfNode, index: int, skip_nop_node: bool = True) -> DeviceAddress:
    """A node that moves no bytes, such as Reshape, answers with the address of its input."""
    while skip_nop_node and primitive_name(node) in _NO_OPS:
        node, index = get_prev_node_output(node, 0)
    return _address(_kernel_info(node).output_addresses, index, "output", node)


def get_prev_node_output_addr(
    node: AnfNode, index: int, skip_nop_node: bool = True
) -> DeviceAddress:
    return get_output_addr(*get_prev_node_output(node, index), skip_nop_node)


def get_workspace_addr(node: AnfNode, index: int) -> DeviceAddress:
    return _address(_kernel_info(node).workspace_addresses, index, "workspace", node)


def _address(
    slots: dict[int, DeviceAddress], index: int, what: str, node: AnfNode
) -> DeviceAddress:
    if as_integer(index, "an index") not in slots:
        raise AnfError(f"{what} {index} has no address", where=str(node))
    return slots[index]


def set_output_addr(address: DeviceAddress, index: int, node: AnfNode) -> None:
    info = _kernel_info(node)
    if info.kernel_mod:
        chosen = _build_info(node)
        entry(
            max(chosen.outputs_format, chosen.outputs_device_type, key=len), index, "output", node
        )
    info.output_addresses[as_integer(index, "an index")] = expect(address, DeviceAddress)


def set_workspace_addr(address: DeviceAddress, index: int, node: AnfNode) -> None:
    info = _kernel_info(node)
    entry(info.kernel_mod.workspace_sizes if info.kernel_mod else [0], index, "workspace", node)
    info.workspace_addresses[index] = expect(address, DeviceAddress)


def get_kernel_type(node: AnfNode) -> KernelType:
    return (get_select_kernel_build_info(node) or KernelBuildInfo()).kernel_type


def get_fusion_type(node: AnfNode) -> str:
    return (get_select_kernel_build_info(node) or KernelBuildInfo()).fusion_type


def get_processor(node: AnfNode) -> Processor:
    return _build_info(node).processor


def get_select_kernel_build_info(node: AnfNode) -> KernelBuildInfo | None:
    return _kernel_info(node).select_kernel_build_info


def set_select_kernel_build_info(build_info: KernelBuildInfo, node: AnfNode) -> None:
    """Object types that the new build info lacks are kept from the old one."""
    old, new = get_select_kernel_build_info(node), expect(build_info, KernelBuildInfo)
    if old and old.inputs_object_type and not new.inputs_object_type:
        new = replace(new, inputs_object_type=old.inputs_object_type)
    if old and old.outputs_object_type and not new.outputs_object_type:
        new = replace(new, outputs_object_type=old.outputs_object_type)
    _kernel_info(node).select_kernel_build_info = new


def get_kernel_mod(node: AnfNode) -> KernelMod | None:
    return _kernel_info(node).kernel_mod


def set_kernel_mod(kernel_mod: KernelMod | None, node: AnfNode) -> None:
    _kernel_info(node).kernel_mod = None if kernel_mod is None else expect(kernel_mod, KernelMod)


def get_stream_id(node: AnfNode) -> int:
    return _kernel_info(node).stream_id


def set_stream_id(stream_id: int, node: AnfNode) -> None:
    _kernel_info(node).stream_id = as_integer(stream_id, "a stream id")
