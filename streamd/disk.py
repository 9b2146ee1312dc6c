"""Makes what was written outlast a power cut."""

import os
import sys
from pathlib import Path


def sync(path: Path) -> None:
    """Takes a file or a folder. Windows cannot open a folder, and flushes only a file that is open for writing."""
    is_windows = sys.platform == "win32"
    if is_windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if is_windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
