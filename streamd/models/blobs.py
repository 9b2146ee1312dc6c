"""Checks downloaded files. In the hub's cache, a snapshot's file is a link to a blob that is named by its hash."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

import huggingface_hub

from streamd.errors import one_line
from streamd.runtime.damage import DamageError, announce_repair

_SHA256_DIGITS = 64
_PLACE = re.compile(r"(?P<cache>.*)/models--(?P<repository>[^/]+)/snapshots/(?P<commit>[^/]+)/(?P<name>.+)")


class Blob(NamedTuple):
    digest: str
    cache: str
    repository: str
    commit: str
    name: str


def find_blob(path: Path) -> Blob | None:
    """None for a file that has no hash to check, such as one in a folder of the user's own."""
    place = _PLACE.fullmatch((path.parent.resolve() / path.name).as_posix())
    # Only one link is followed, because the blob may be a link too, into a store that names files in another way.
    if not (place and path.is_symlink() and re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", path.readlink().name)):
        return None
    repository = place["repository"].replace("--", "/")
    return Blob(path.readlink().name, place["cache"], repository, place["commit"], place["name"])


def identity(path: Path) -> object:
    """Changes whenever a file's content is meant to, without reading it. Fetching a file again leaves it alone."""
    if blob := find_blob(path):
        return blob.digest
    return str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns


def verify(*paths: Path) -> None:
    """Fetch again each downloaded file that is damaged. Raises `DamageError` if that fails."""
    for path in paths:
        if (blob := find_blob(path)) and not _matches(path, blob.digest):
            announce_repair(f"downloading {blob.name} of {blob.repository} again, because it does not match its hash")
            _fetch_again(path, blob)


def _matches(path: Path, digest: str) -> bool:
    """A large file is named by its SHA-256, and a small one as Git names it, or on some mirrors by its plain SHA-1."""
    try:
        if len(digest) == _SHA256_DIGITS:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == digest
        content = path.read_bytes()
    except OSError:
        return False
    headers = (b"blob %d\0" % len(content), b"")
    return any(hashlib.sha1(header + content, usedforsecurity=False).hexdigest() == digest for header in headers)


def _fetch_again(path: Path, blob: Blob) -> None:
    """The branch may have moved on from the commit, and a mirror may know only the branch."""
    for revision in (blob.commit, "main"):
        try:
            huggingface_hub.hf_hub_download(
                blob.repository, blob.name, revision=revision, cache_dir=blob.cache, force_download=True
            )
        except Exception as error:  # The hub client lets its HTTP library's errors through.
            reason = one_line(error.__cause__ or error)
            continue
        if _matches(path, blob.digest):
            return
        reason = "the new copy does not match its hash either"
    raise DamageError(
        f"{path} is damaged and cannot be downloaded again ({reason}); "
        "run streamd download where the hub can be reached and its cache written"
    )
