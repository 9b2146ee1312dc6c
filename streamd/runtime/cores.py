"""How many cores this process may really use."""

import math
import os
from contextlib import suppress
from pathlib import Path

import psutil


def usable_cores() -> int:
    """Physical cores, within the process's affinity and its container's quota."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    cores = max(cores, min(2, os.cpu_count() or 1))  # a small cloud machine's two threads are still worth using
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores
