"""Facts about the ops of a compiled model that several tools need."""

from __future__ import annotations

from collections.abc import Iterable

from ge.model.descs import SOURCE_NAMES, OpDesc
from ge.model.ge_model import GeModel
from ge.model.tasks import KernelType, TaskDef, TaskType

AI_CPU = "AI_CPU"
_MOVES = ("Reshape", "TransposeD")
_AI_CPU_KERNELS = (
    *(KernelType.AI_CPU, KernelType.CUST_AI_CPU),
    *(KernelType.CCE_AI_CPU, KernelType.TE_AI_CPU),
)
_OWNED_RECORDS = (
    *("kernel_ex", "kernel_hccl", "memcpy_async", "stream_switch", "stream_active"),
    *("stream_switch_n", "label_set", "label_goto_ex", "label_switch_by_index"),
)


def all_ops(model: GeModel) -> dict[int, OpDesc]:
    """By id, without those of segments."""
    return {op.id: op for graph in model.graphs for op in graph.ops}


def op_index(task: TaskDef) -> int | None:
    """The id of the op that a task works for, if it names one."""
    if task.type == TaskType.KERNEL and task.kernel:
        return task.kernel.context.op_index
    record = next(filter(None, (getattr(task, name) for name in _OWNED_RECORDS)), None)
    return None if record is None else int(record.op_index)


def task_name(task: TaskDef) -> str:
    try:
        return TaskType(task.type).name.replace("MODEL_END_GRAPH", "END_GRAPH")
    except ValueError:
        return f"TYPE_{task.type}"


def kernel_name(task: TaskDef, op: OpDesc | None) -> str:
    """What computes a task: AI_CPU, AI_CORE, HCCL or our kernel's name, or else nothing."""
    if task.type == TaskType.HCCL:
        return TaskType.HCCL.name
    if task.type == TaskType.KERNEL_EX:
        return AI_CPU
    if task.type != TaskType.KERNEL or task.kernel is None:
        return ""
    if task.kernel.context.kernel_type in _AI_CPU_KERNELS:
        return AI_CPU
    if op and "_kernelname" in op.attrs and "tvm_magic" not in op.attrs:
        return str(op.attrs["_kernelname"])
    return "AI_CORE"


def sources_of(op: OpDesc) -> list[str]:
    """The nodes of the source that an op stands for."""
    names = op.attrs.get(SOURCE_NAMES)
    return [*map(str, names)] if isinstance(names, list) and names else [op.name]


def fusions(ops: Iterable[OpDesc]) -> list[OpDesc]:
    """The ops that stand for several nodes. A move around such an op only repeats its names."""
    return [op for op in ops if op.type not in _MOVES and len(sources_of(op)) > 1]
