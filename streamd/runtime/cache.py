"""Folders of built files. One is either whole or absent, whenever its builder is killed."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from streamd.errors import ModelError

_INDEX = "sizes.json"


def fingerprint(*parts: object) -> str:
    """A short, stable name for whatever a built folder depends on."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _sizes(folder: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in folder.iterdir() if file.name != _INDEX}


def _is_whole(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / _INDEX).read_bytes()).items() <= _sizes(folder).items())
    except (OSError, ValueError):
        return False


def built_folder(folder: Path, build: Callable[[Path], None]) -> Path:
    """Return `folder`, first filling it with `build` if it is missing or damaged. Processes take turns."""
    if _is_whole(folder):
        return folder
    draft = folder.with_name(folder.name + ".partial")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(folder.name + ".lock")):
            if not _is_whole(folder):
                for stale in (draft, folder):
                    shutil.rmtree(stale, ignore_errors=True)
                draft.mkdir()
                build(draft)
                (draft / _INDEX).write_text(json.dumps(_sizes(draft)))
                for path in draft.iterdir():
                    with path.open("ab") as file:
                        os.fsync(file.fileno())
                draft.rename(folder)
    except OSError as error:
        raise ModelError(f"cannot write the cache at {folder.parent} ({error}); set cache_dir elsewhere") from error
    return folder
