"""How much of the host this process may use."""

from __future__ import annotations

import os
from collections.abc import Iterator


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _cpu_quotas(membership: str, root: str) -> Iterator[list[str]]:
    """The quota and the period of the process's control group and of each group around it."""
    for line in _read(membership).splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        parts = group.rstrip("/").split("/")
        for depth in range(1, len(parts) + 1):
            path = "/".join(parts[:depth])
            if not controllers:
                yield _read(f"{root}{path}/cpu.max").split()
            elif "cpu" in controllers.split(","):
                yield [_read(f"{root}/cpu{path}/cpu.cfs_{n}_us") for n in ("quota", "period")]


def usable_cores(membership: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> int:
    """The cores that affinity allows, or fewer if a quota would throttle that many."""
    cores = len(os.sched_getaffinity(0))
    for fields in _cpu_quotas(membership, root):
        try:
            quota, period = map(int, fields)
        except ValueError:  # no such file, or "max"
            continue
        if quota > 0 and period > 0:
            cores = min(cores, max(1, quota // period))
    return cores


def memory_size() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
