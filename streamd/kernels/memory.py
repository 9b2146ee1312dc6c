"""Memory that costs nothing until it is used: mapped files, and zeros that the system commits page by page."""

import math
import mmap
import sys
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from streamd.kernels.records import Pointer

Kind = TypeVar("Kind", bound=Pointer)  # type: ignore[type-arg]

# Unnamed memory is private on Windows anyway, and a copy of it would count twice against the system's limit.
_PRIVATE = mmap.ACCESS_WRITE if sys.platform == "win32" else mmap.ACCESS_COPY


def _prefer_huge_pages(block: mmap.mmap) -> None:
    if sys.platform == "linux":
        with suppress(OSError):  # The system may have been built without them.
            block.madvise(mmap.MADV_HUGEPAGE)


def map_file(path: Path) -> mmap.mmap:
    """Processes that map the same file share its memory."""
    with path.open("rb") as file:
        block = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _prefer_huge_pages(block)
    return block


def zeros(kind: type[Kind], *shape: int, huge_pages: bool = False) -> Kind:
    """Huge pages are faster to reach, but are committed 2 MB at a time."""
    block = mmap.mmap(-1, math.prod(shape) * np.dtype(kind.dtype).itemsize, access=_PRIVATE)
    if huge_pages:
        _prefer_huge_pages(block)
    return kind(np.frombuffer(block, kind.dtype).reshape(shape))
