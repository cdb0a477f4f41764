"""What a back end has decided about a node: its kernel variant, addresses and stream."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Self, TypeVar

from ge.anf.errors import AnfError, as_dtype, expect, items_of
from ge.ir.types import DType

DEFAULT_FORMAT = "DefaultFormat"

Choice = TypeVar("Choice", bound=StrEnum)


class KernelType(StrEnum):
    UNKNOWN_KERNEL_TYPE = "UNKNOWN_KERNEL_TYPE"
    AKG_KERNEL = "AKG_KERNEL"
    AICPU_KERNEL = "AICPU_KERNEL"
    RT_KERNEL = "RT_KERNEL"
    HCCL_KERNEL = "HCCL_KERNEL"
    TBE_KERNEL = "TBE_KERNEL"
    HOST_KERNEL = "HOST_KERNEL"
    CPU_KERNEL = "CPU_KERNEL"
    GPU_KERNEL = "GPU_KERNEL"


class Processor(StrEnum):
    UNKNOWN = "UNKNOWN"
    AICORE = "AICORE"
    AICPU = "AICPU"
    CUDA = "CUDA"
    CPU = "CPU"


class KernelObjectType(StrEnum):
    TENSOR = "TENSOR"
    SCALAR = "SCALAR"
    TUPLE = "TUPLE"
    TUPLE_UNFOLD = "TUPLE_UNFOLD"


@dataclass(frozen=True, kw_only=True)
class KernelBuildInfo:
    """The chosen variant of a kernel. Its lists are independent, and may differ in length."""

    inputs_format: tuple[str, ...] = ()
    outputs_format: tuple[str, ...] = ()
    inputs_device_type: tuple[DType, ...] = ()
    outputs_device_type: tuple[DType, ...] = ()
    inputs_reshape_type: tuple[str, ...] = ()
    outputs_reshape_type: tuple[str, ...] = ()
    inputs_object_type: tuple[KernelObjectType, ...] = ()
    outputs_object_type: tuple[KernelObjectType, ...] = ()
    kernel_type: KernelType = KernelType.UNKNOWN_KERNEL_TYPE
    processor: Processor = Processor.UNKNOWN
    fusion_type: str = ""

    def __post_init__(self) -> None:
        for name, value in vars(self).copy().items():
            if name.endswith("_device_type"):
                value = tuple(map(as_dtype, items_of(value, name)))
            elif name.endswith("_object_type"):
                value = tuple(_member(KernelObjectType, item) for item in items_of(value, name))
            elif name.startswith(("inputs", "outputs")):
                value = tuple(expect(item, str) for item in items_of(value, name))
            self.__dict__[name] = value
        self.__dict__.update(
            kernel_type=_member(KernelType, self.kernel_type),
            processor=_member(Processor, self.processor),
            fusion_type=expect(self.fusion_type, str),
        )


def _member(cls: type[Choice], name: str) -> Choice:
    try:
        return cls(name)
    except ValueError:
        raise AnfError(f"{name!r} is no {cls.__name__}", remedy=f"use {', '.join(cls)}") from None


class KernelBuildInfoBuilder:
    """Setters chain, and never change a KernelBuildInfo that was already built."""

    def __init__(self, start: KernelBuildInfo | None = None) -> None:
        self._info = KernelBuildInfo() if start is None else expect(start, KernelBuildInfo)

    def build(self) -> KernelBuildInfo:
        return self._info

    def set_inputs_format(self, formats: Sequence[str]) -> Self:
        return self._set(inputs_format=formats)

    def set_outputs_format(self, formats: Sequence[str]) -> Self:
        return self._set(outputs_format=formats)

    def set_inputs_device_type(self, dtypes: Sequence[Any]) -> Self:
        return self._set(inputs_device_type=dtypes)

    def set_outputs_device_type(self, dtypes: Sequence[Any]) -> Self:
        return self._set(outputs_device_type=dtypes)

    def set_inputs_reshape_type(self, axes: Sequence[str]) -> Self:
        return self._set(inputs_reshape_type=axes)

    def set_outputs_reshape_type(self, axes: Sequence[str]) -> Self:
        return self._set(outputs_reshape_type=axes)

    def set_inputs_object_type(self, types: Sequence[str]) -> Self:
        return self._set(inputs_object_type=types)

    def set_outputs_object_type(self, types: Sequence[str]) -> Self:
        return self._set(outputs_object_type=types)

    def set_kernel_type(self, kernel_type: str) -> Self:
        return self._set(kernel_type=kernel_type)

    def set_processor(self, processor: str) -> Self:
        return self._set(processor=processor)

    def set_fusion_type(self, fusion_type: str) -> Self:
        return self._set(fusion_type=fusion_type)

    def _set(self, **fields: Any) -> Self:
        self._info = replace(self._info, **fields)
        return self


@dataclass(eq=False)
class DeviceAddress:
    ptr: int | None = None
    size: int = 0


@dataclass(eq=False)
class KernelMod:
    """Stands for a built kernel. It fixes how many addresses its node can have."""

    workspace_sizes: Sequence[int] = ()


@dataclass(eq=False, kw_only=True)
class KernelInfo:
    select_kernel_build_info: KernelBuildInfo | None = None
    kernel_mod: KernelMod | None = None
    output_addresses: dict[int, DeviceAddress] = field(default_factory=dict)
    workspace_addresses: dict[int, DeviceAddress] = field(default_factory=dict)
    stream_id: int = 0
    graph_id: int = 0
    is_feature_map: bool = False
