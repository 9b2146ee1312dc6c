"""The processor, and how many of its cores and how much memory this process may really use."""

import math
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil


def processor_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def usable_cores() -> int:
    """Physical cores, within the process's affinity and its container's quota."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    cores = max(cores, min(2, os.cpu_count() or 1))  # A small cloud machine's two threads are still worth using.
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    return min([cores, *(math.ceil(quota) for quota in cpu_quotas(Path("/")))])


def usable_memory_bytes() -> int:
    """The machine's memory, within its container's limit."""
    return min([psutil.virtual_memory().total, *memory_limits(Path("/"))])


def cpu_quotas(root: Path) -> Iterator[float]:
    """The cores that each control group around this process allows it."""
    for quota, period in _limits(root, "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], "cpu.max"):
        yield quota / period


def memory_limits(root: Path) -> Iterator[int]:
    """The bytes that each control group around this process allows it."""
    for (limit,) in _limits(root, "memory", ["memory.limit_in_bytes"], "memory.max"):
        yield limit


def _limits(root: Path, controller: str, first_names: list[str], second_name: str) -> Iterator[list[int]]:
    """The numbers in a controller's files, which have other names in each version of Linux's interface."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controllers, group in (line.split(":", 2) for line in memberships):
        if controllers and controller not in controllers.split(","):
            continue
        names, own = first_names if controllers else [second_name], Path(group.lstrip("/"))
        for level in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            # A group with no limit has no such file, or has "max" or -1 in it.
            with suppress(OSError, ValueError):
                numbers = [int(word) for name in names for word in (folder / name).read_text().split()]
                if numbers and numbers[0] > 0:
                    yield numbers
