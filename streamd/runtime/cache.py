"""Folders of built files. One is either whole or absent, whenever its builder is killed, and is checked at each use."""

import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from xxhash import xxh3_128

from streamd.disk import sync
from streamd.errors import ModelError
from streamd.runtime.damage import DamageError, announce_repair

_FORMAT = 2  # It is part of every folder's name, so versions that share a cache leave each other's folders alone.
_CHECKSUMS = "checksums.json"


def fingerprint(*parts: object) -> str:
    """A short, stable name for whatever a built folder depends on."""
    return hashlib.sha256(repr((_FORMAT, parts)).encode()).hexdigest()[:20]


def built_folder(folder: Path, build: Callable[[Path], None]) -> Path:
    """Return `folder`, first filling it with `build` if it is missing or damaged. Processes take turns.

    An intact folder is only read. A damaged one is unlinked and never written over, as a process may have it mapped.
    """
    if not (fault := _fault(folder)):
        return folder
    was_there = folder.exists()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(folder.name + ".lock")):
            if fault := _fault(folder):
                if folder.exists():
                    announce_repair(f"rebuilding {folder}, because {fault}")
                _publish(folder, build)
    except OSError as error:
        if was_there:
            raise DamageError(
                f"{folder} is damaged ({fault}) and cannot be rebuilt ({error}); "
                "run streamd download as a user who can write there, or set cache_dir elsewhere"
            ) from error
        raise ModelError(f"cannot write the cache at {folder.parent} ({error}); set cache_dir elsewhere") from error
    return folder


def _checksum(path: Path) -> str:
    """It reads through a small buffer, at several gigabytes a second."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()


def _fault(folder: Path) -> str | None:
    """What is wrong with `folder`. Damage to the list itself leaves it unreadable, or at odds with a file."""
    name = _CHECKSUMS
    try:
        for name, checksum in json.loads((folder / _CHECKSUMS).read_bytes()).items():
            if _checksum(folder / name) != checksum:
                return f"{name} does not match its checksum"
    except FileNotFoundError:
        return f"{name} is missing"
    except (OSError, ValueError, AttributeError):
        return f"{name} cannot be read"
    return None


def _publish(folder: Path, build: Callable[[Path], None]) -> None:
    draft = folder.with_name(folder.name + ".partial")
    for stale in (draft, folder):
        shutil.rmtree(stale, ignore_errors=True)
    draft.mkdir()
    try:
        build(draft)
        (draft / _CHECKSUMS).write_text(json.dumps({path.name: _checksum(path) for path in draft.iterdir()}))
        for path in (*draft.iterdir(), draft):
            sync(path)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    sync(folder.parent)
