"""Loads a GeModel onto a device, once, and replays it. See docs/loader.md."""

from ge.loader.davinci_model import DavinciModel
from ge.loader.dump import Dump, DumpedTensor
from ge.loader.libraries import trust_library
from ge.loader.memory import DataBuffer
from ge.loader.prepared import PreparedModel
from ge.loader.task_info.base import TaskInfo
from ge.loader.task_info.factory import TaskInfoFactory
from ge.loader.task_info.hccl import Collective
from ge.loader.task_info.kernel import KernelTaskInfo

__all__ = [
    "Collective",
    "DataBuffer",
    "DavinciModel",
    "Dump",
    "DumpedTensor",
    "KernelTaskInfo",
    "PreparedModel",
    "TaskInfo",
    "TaskInfoFactory",
    "trust_library",
]
