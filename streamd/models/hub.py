"""Finds a model's files: a folder as given, or a hub repository, which is downloaded once."""

import json
import logging
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import LocalEntryNotFoundError
from huggingface_hub.hf_api import RepoFile

from streamd.errors import ModelError, one_line
from streamd.models.blobs import verify
from streamd.runtime.damage import DamageError

log = logging.getLogger(__name__)

# A repository often holds its weights several times over, in formats that are of no use here.
_MODEL_FILES = ["*.json", "merges.txt", "model.safetensors", "model-*.safetensors", "*tokens.txt", "encoder*data"]
_PARTS = ("encoder", "decoder", "joiner")
_MODEL_FILES += [f"{part}*.onnx" for part in _PARTS]
_BARE_GRAPH_BYTES = 100_000_000  # A graph that keeps its weights in another file is smaller than this.

SHORT_NAMES = {size: f"openai/whisper-{size}" for size in ("tiny", "base", "small", "medium", "large-v3")}
SHORT_NAMES["turbo"] = "openai/whisper-large-v3-turbo"


def fetch(name: str) -> Path:
    """The folder that holds `name`. The network is used only when the local copy is missing or not whole."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    name = SHORT_NAMES.get(name, name)
    if name.count("/") != 1 or name.startswith((".", "/", "~")):
        raise ModelError(f"model {name!r} is neither a folder, a size ({', '.join(SHORT_NAMES)}) nor a hub id")
    try:
        with suppress(LocalEntryNotFoundError):
            folder = _local_copy(name)
            if _is_whole(folder):
                return folder
        log.info("downloading %s", name)
        _download(name)
        return _local_copy(name)
    except DamageError:
        raise
    except Exception as error:  # the hub client lets its HTTP library's errors through
        raise ModelError(
            f"cannot download {name}: check the name and the network, or give a folder ({one_line(error)})"
        ) from error


def _local_copy(repository: str) -> Path:
    return Path(huggingface_hub.snapshot_download(repository, allow_patterns=_MODEL_FILES, local_files_only=True))


def _download(repository: str) -> None:
    """Files are asked for by branch, because a mirror may not know commits by their hashes.

    The largest come last, so that a download that was cut short lacks weights and is seen not to be whole.
    """
    entries = huggingface_hub.list_repo_tree(repository, recursive=True)
    sizes = {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)}
    for path in sorted(sizes, key=lambda path: sizes[path]):
        if _is_wanted(path):
            huggingface_hub.hf_hub_download(repository, path)


def _is_wanted(name: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in _MODEL_FILES)


def _is_whole(folder: Path) -> bool:
    """A download may have been cut short, or another program may have fetched only some of the files."""
    return _is_whole_checkpoint(folder) or _is_whole_transducer(folder)


def _is_whole_checkpoint(folder: Path) -> bool:
    def has(*names: str) -> bool:
        return all((folder / name).exists() for name in names)

    index = folder / "model.safetensors.index.json"
    verify(index)
    shards = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else ["model.safetensors"]
    has_weights = has("model.safetensors") or has(*shards)
    return has_weights and has("config.json") and (has("tokenizer.json") or has("vocab.json", "merges.txt"))


def _is_whole_transducer(folder: Path) -> bool:
    from streamd.models.sherpa.links import weight_files  # Importing ONNX is slow, and Whisper may not need it.

    if not all(any(folder.glob(f"{part}*.onnx")) for part in _PARTS) or not any(folder.rglob("tokens.txt")):
        return False
    verify(*(path for path in folder.rglob("*") if path.is_symlink() and not path.exists() and _is_wanted(path.name)))
    bare = [graph for graph in folder.glob("encoder*.onnx") if graph.stat().st_size < _BARE_GRAPH_BYTES]
    verify(*bare)
    return all(path.exists() for graph in bare for path in weight_files(graph))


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
