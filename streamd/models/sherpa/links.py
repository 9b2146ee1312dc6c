"""Gives a graph whose weights lie in other files a folder in which none of them is a symbolic link.

ONNX Runtime refuses weights that lie outside their graph's folder, and the hub's cache keeps every file elsewhere.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from streamd.errors import ModelError
from streamd.models.blobs import find_blob, identity, verify
from streamd.models.sherpa.layout import read_graph
from streamd.runtime.cache import built_folder, fingerprint


def weight_files(graph: Path) -> list[Path]:
    """The files beside `graph` in which it keeps weights."""
    entries = (entry for tensor in read_graph(graph).graph.initializer for entry in tensor.external_data)
    return [graph.parent / name for name in sorted({entry.value for entry in entries if entry.key == "location"})]


def with_plain_files(graph: Path, cache: Path) -> Path:
    """`graph` itself, or the same in the cache. A download takes no more room if the cache is on the same disk."""
    files = [graph, *weight_files(graph)]
    if missing := [path.name for path in files if not path.exists()]:
        raise ModelError(f"{graph.parent} lacks {', '.join(missing)}; fetch it again")
    beside = all(path.parent == graph.parent for path in files)
    if len(files) == 1 or not beside or not any(path.is_symlink() for path in files):
        return graph

    def build(draft: Path) -> None:
        verify(*files)
        for path in files:
            _link_or_copy(path, draft / path.name)

    key = fingerprint([(path.name, identity(path)) for path in files])
    return built_folder(cache / f"unlinked-{key}", build) / graph.name


def _link_or_copy(source: Path, target: Path) -> None:
    """Damage to a hard link is damage to its source, so only a file that can be downloaded again is linked."""
    if find_blob(source):
        with suppress(OSError):
            os.link(source.resolve(), target)
            return
    shutil.copyfile(source, target)
