"""The task list of a compiled model. Records and fields keep the names of `domi.TaskDef`."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum


class TaskType(IntEnum):
    KERNEL = 0
    EVENT_RECORD = 1
    EVENT_WAIT = 2
    FUSION_START = 3
    FUSION_END = 4
    KERNEL_EX = 5
    HCCL = 6
    STREAM_SWITCH = 7
    STREAM_ACTIVE = 8
    LABEL_SET = 9
    LABEL_SWITCH = 10
    LABEL_GOTO = 11
    PROFILER_TRACE = 12
    MEMCPY_ASYNC = 13
    NOTIFY_RECORD = 14
    NOTIFY_WAIT = 15
    REDUCE_ASYNC = 16
    RDMA_SEND = 17
    EVENT_RESET = 18
    MODEL_END_GRAPH = 19
    STREAM_SWITCH_N = 20
    RDMA_DB_SEND = 21
    MEMCPY_ADDR_ASYNC = 22
    STREAM_LABEL_SWITCH_BY_INDEX = 23
    STREAM_LABEL_GOTO = 24
    MODEL_EXIT = 25
    ALL_KERNEL = 26
    PROFILER_TRACE_EX = 27
    FFTS_TASK = 28
    FFTS_PLUS_TASK = 29
    DSA_TASK = 30
    CMO = 31
    BARRIER = 32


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


class _Record:
    """One `==` and `repr` for all: generating them for each class slows every start-up."""

    __slots__: tuple[str, ...] = ()

    def _items(self) -> list[tuple[str, object]]:
        return [(name, getattr(self, name)) for name in self.__slots__]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._items() == other._items()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self._items())})"


@dataclass(slots=True, eq=False, repr=False)
class KernelContext(_Record):
    """What a kernel is, whose it is, and where its args hold addresses."""

    kernel_type: int = KernelType.CCE_AI_CORE
    op_id: int = 0
    kernel_func_id: int = 0
    op_index: int = 0
    is_flowtable: bool = False
    args_offset: bytes = b""  # little-endian uint16 positions in args
    args_count: int = 0
    origin_op_index: list[int] = field(default_factory=list)


@dataclass(slots=True, eq=False, repr=False)
class KernelDef(_Record):
    """The launch of a kernel of any type."""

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


@dataclass(slots=True, eq=False, repr=False)
class KernelDefWithHandle(_Record):
    """The launch of one of several kernels in a vendor's binary. It can be checked, not loaded."""

    context: KernelContext = field(default_factory=KernelContext)
    dev_func: str = ""
    block_dim: int = 0
    args_size: int = 0
    args: bytes = b""


@dataclass(slots=True, eq=False, repr=False)
class KernelExDef(_Record):
    """The launch of a framework's AI CPU op."""

    flags: int = 0
    op_index: int = 0
    args_size: int = 0
    args: bytes = b""  # a STR_FWK_OP_KERNEL
    task_info: bytes = b""  # the framework's definition of the op
    kernel_ext_info: bytes = b""


@dataclass(slots=True, eq=False, repr=False)
class KernelHcclDef(_Record):
    """A collective. Its op describes the rest."""

    op_index: int = 0
    hccl_type: str = ""


@dataclass(slots=True, eq=False, repr=False)
class LogTimeStampDef(_Record):
    """A mark in the profiler's trace."""

    logid: int = 0
    notify: bool = False
    flat: int = 0


@dataclass(slots=True, eq=False, repr=False)
class MemcpyAsyncDef(_Record):
    """A copy. With src, dst and count all 0, it copies its op's input to its output."""

    dst: int = 0  # an absolute logical address, like src
    dst_max: int = 0
    src: int = 0
    count: int = 0
    kind: int = 0
    op_index: int = 0


@dataclass(slots=True, eq=False, repr=False)
class StreamSwitchDef(_Record):
    """A two-way branch. The loader takes everything but op_index from the op."""

    op_index: int = 0
    true_stream_id: int = 0
    value: int = 0
    value_ptr: int = 0
    data_type: int = 0


@dataclass(slots=True, eq=False, repr=False)
class StreamActiveDef(_Record):
    """Starts a stream, which the loader takes from the op."""

    op_index: int = 0
    active_stream_id: int = 0


@dataclass(slots=True, eq=False, repr=False)
class StreamSwitchNDef(_Record):
    """A branch to the stream whose row of target values equals the op's input."""

    op_index: int = 0
    size: int = 0  # integers in the key
    target_value: list[int] = field(default_factory=list)
    true_stream_id: list[int] = field(default_factory=list)
    element_size: int = 0
    data_type: int = 0


@dataclass(slots=True, eq=False, repr=False)
class LabelDef(_Record):
    """Stands for both LabelSetDef and LabelGotoExDef, which have the same fields."""

    op_index: int = 0
    label_id: int = 0
    model_id: int = 0


@dataclass(slots=True, eq=False, repr=False)
class LabelSwitchByIndexDef(_Record):
    """A jump to one of label_max labels, which the op lists."""

    op_index: int = 0
    label_max: int = 0


@dataclass(slots=True, eq=False, repr=False)
class TaskDef(_Record):
    """One task. Of the optional records, only the one that belongs to its type is read."""

    type: int
    stream_id: int = 0
    event_id: int = 0
    kernel: KernelDef | None = None
    kernel_ex: KernelExDef | None = None
    kernel_hccl: KernelHcclDef | None = None
    log_timestamp: LogTimeStampDef | None = None
    memcpy_async: MemcpyAsyncDef | None = None
    stream_switch: StreamSwitchDef | None = None
    stream_active: StreamActiveDef | None = None
    stream_switch_n: StreamSwitchNDef | None = None
    label_set: LabelDef | None = None
    label_goto_ex: LabelDef | None = None
    label_switch_by_index: LabelSwitchByIndexDef | None = None
    private_def: bytes = b""
    kernel_with_handle: KernelDefWithHandle | None = None
