"""Finds a model's files: a folder as given, or a hub repository, which is downloaded once."""

import logging
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import LocalEntryNotFoundError
from huggingface_hub.hf_api import RepoFile

from streamd.errors import ModelError, one_line
from streamd.models.blobs import verify
from streamd.models.families import FAMILIES, SHORT_NAMES
from streamd.runtime.damage import DamageError

log = logging.getLogger(__name__)

_PATTERNS = [pattern for family in FAMILIES for pattern in family.patterns]


def fetch(name: str) -> Path:
    """The folder that holds `name`. The network is used only when the local copy is missing or not whole."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    name = SHORT_NAMES.get(name, name)
    if name.count("/") != 1 or name.startswith((".", "/", "~")):
        raise ModelError(f"model {name!r} is neither a folder, a size ({', '.join(SHORT_NAMES)}) nor a hub id")
    try:
        if not is_here(name):
            log.info("downloading %s", name)
            _download(name)
        return _local_copy(name)
    except DamageError:
        raise
    except Exception as error:  # the hub client lets its HTTP library's errors through
        raise ModelError(
            f"cannot download {name}: check the name and the network, or give a folder ({one_line(error)})"
        ) from error


def is_here(repository: str) -> bool:
    """A download may have been cut short, or another program may have fetched only some of the files."""
    with suppress(LocalEntryNotFoundError):
        folder = _local_copy(repository)
        return any(family.is_whole(folder) for family in FAMILIES)
    return False


def _local_copy(repository: str) -> Path:
    return Path(huggingface_hub.snapshot_download(repository, allow_patterns=_PATTERNS, local_files_only=True))


def _download(repository: str) -> None:
    """Files are asked for by branch, because a mirror may not know commits by their hashes.

    The largest come last, so that a download that was cut short lacks weights and is seen not to be whole.
    """
    entries = huggingface_hub.list_repo_tree(repository, recursive=True)
    sizes = {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)}
    for path in sorted(sizes, key=lambda path: sizes[path]):
        if any(fnmatch(path, pattern) for pattern in _PATTERNS):
            huggingface_hub.hf_hub_download(repository, path)


def fetch_file(repository: str, name: str) -> Path | None:
    """One file that streamd can do without, from the local cache or else the hub."""
    for local in (True, False):
        try:
            path = Path(huggingface_hub.hf_hub_download(repository, name, local_files_only=local))
        except Exception:  # The hub client lets its HTTP library's errors through.
            continue
        verify(path)
        return path
    return None
