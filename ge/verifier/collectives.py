"""What must hold of HCCL tasks, beyond the bytes that they touch."""

from __future__ import annotations

from ge.errors import ModelError
from ge.model.descs import OpDesc
from ge.model.tasks import TaskType
from ge.verifier.addresses import Addresses, byte_count
from ge.verifier.program import Program, integer

_GATHER, _SCATTER, _BROADCAST = "HcomAllGather", "HcomReduceScatter", "HcomBroadcast"
_REDUCING = ("HcomAllReduce", _SCATTER)


def groups_of(program: Program) -> dict[int, int]:
    """For each HCCL task, a number that it shares with those that must keep one order with it.

    GE runs all groups on one communicator. The vendor's library has one for each.
    """
    numbers: dict[str, int] = {}
    groups = {}
    for index, (task, op) in enumerate(zip(program.model.tasks, program.task_ops, strict=True)):
        if task.type == TaskType.HCCL and op:
            name = str(op.attrs.get("group")) if program.model.is_vendor else ""
            groups[index] = numbers.setdefault(name, len(numbers))
    return groups


def check_collective(op: OpDesc, at: Addresses) -> None:
    """Each output has the type of its input, and the size that the number of ranks gives it."""
    if op.type not in (*_REDUCING, _GATHER, _BROADCAST):
        return
    if op.type in _REDUCING and op.attrs.get("reduction") not in ("sum", "prod", "max", "min"):
        raise ModelError("its reduction is not sum, prod, max or min")
    if op.type == _BROADCAST and integer(op.attrs, "root_rank") < 0:
        raise ModelError("its root_rank is negative")
    if (ranks := integer(op.attrs, "rank_size") if op.type in (_GATHER, _SCATTER) else 1) < 1:
        raise ModelError(f"its group cannot have {ranks} ranks")
    if len(op.input_descs) != len(op.output_descs):
        raise ModelError("it needs one output for each input")
    for port, (x, y) in enumerate(zip(op.input_descs, op.output_descs, strict=True)):
        sent, received = byte_count(at.tensor(x)), byte_count(at.tensor(y))
        if x.dtype != y.dtype:
            raise ModelError(f"its input and output {port} differ in type")
        if sent != received * ranks if op.type == _SCATTER else received != sent * ranks:
            raise ModelError(f"its input {port} of {sent} bytes cannot give {received} bytes")
