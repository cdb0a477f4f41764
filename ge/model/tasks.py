"""The task list of a compiled model."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum


class TaskType(IntEnum):
    KERNEL = 0
    EVENT_RECORD = 1
    EVENT_WAIT = 2
    MODEL_END_GRAPH = 19


class KernelType(IntEnum):
    CCE_AI_CORE = 0
    CCE_AI_CPU = 1
    TE = 2
    CUSTOMIZED = 3
    TE_AI_CORE = 4
    TE_AI_CPU = 5
    AI_CPU = 6
    CUST_AI_CPU = 7
    HOST_CPU = 8


@dataclass(slots=True)
class KernelContext:
    kernel_type: int = KernelType.CCE_AI_CORE
    op_id: int = 0
    kernel_func_id: int = 0
    op_index: int = 0
    is_flowtable: bool = False
    args_offset: bytes = b""  # little-endian uint16 positions in args
    args_count: int = 0
    origin_op_index: list[int] = field(default_factory=list)


@dataclass(slots=True)
class KernelDef:
    context: KernelContext = field(default_factory=KernelContext)
    stub_func: str = ""
    block_dim: int = 0
    args_size: int = 0
    args: bytes = b""
    sm_desc: bytes = b""
    flowtable: bytes = b""
    so_name: str = ""
    kernel_name: str = ""
    kernel_ext_info: bytes = b""


@dataclass(slots=True)
class TaskDef:
    type: int
    stream_id: int = 0
    event_id: int = 0
    kernel: KernelDef | None = None
