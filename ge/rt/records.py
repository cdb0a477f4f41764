"""What a driver reports: failures, timings and accounts."""

from typing import NamedTuple

from ge.errors import DeviceError
from ge_native.abi import lib

_ERROR_PREFIX = "ACL_ERROR_RT_"


def error_name(code: int) -> str:
    """The name that the headers give to a runtime error number."""
    names = (n for n in dir(lib) if n.startswith(_ERROR_PREFIX) and getattr(lib, n) == code)
    return next(names, str(code))


class TaskFailure(NamedTuple):
    stream_id: int
    task_id: int
    member: int
    kernel_result: int
    cause: str


class TaskError(DeviceError):
    """A task failed on the device; `task` says which."""

    task: TaskFailure


class TaskTime(NamedTuple):
    """A task's part in a profiled run, in nanoseconds of `time.monotonic_ns`."""

    stream_id: int
    task_id: int
    core: int
    runs: int
    start: int
    end: int
    total: int


class HostRange(NamedTuple):
    address: int
    handle: int
