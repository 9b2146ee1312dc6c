"""Runs Silero VAD over several streams' blocks.

Its makers' graph takes one block of each stream in a call, and a call costs far more than its arithmetic. Only the
recurrent layer needs the blocks in order, so where the weights can be read, a graph of our own takes them all at once.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.errors import ModelError
from streamd.runtime.cache import built_folder, fingerprint
from streamd.runtime.session import Session

BLOCK_SAMPLES = 512
CONTEXT_SAMPLES = 64
MEMORY_WIDTH = 128
HOP_SAMPLES = 128
FRAMES = 4
VERSION = 2  # Of our own graph, which is cached.

_GRAPH = "all-at-once.onnx"


def load_silero(path: Path, cache_dir: Path | None) -> "AllAtOnce | BlockByBlock":
    """The result is called with each stream's blocks, and returns their probabilities of speech and the new memory.

    Each stream brings at least one block with its context before it, and the memory is [2, streams, width].
    """
    stepwise = BlockByBlock(path)  # This refuses a file that is not Silero.
    graph = _cached_graph(path, cache_dir) if cache_dir else _own_graph(path)
    return AllAtOnce(graph) if graph else stepwise


def _own_graph(path: Path) -> bytes | None:
    from streamd.models.vad.silero_graph import build  # It imports `onnx`, which takes a third of a start.

    return build(path)


def _cached_graph(path: Path, cache_dir: Path) -> Path | None:
    def fill(folder: Path) -> None:
        if graph := _own_graph(path):
            (folder / _GRAPH).write_bytes(graph)

    name = fingerprint(VERSION, hashlib.sha256(path.read_bytes()).digest())
    cached = built_folder(cache_dir / f"silero-{name}", fill) / _GRAPH
    return cached if cached.exists() else None


class BlockByBlock:
    """The makers' graph, as it is."""

    def __init__(self, path: Path) -> None:
        self._session = Session(path)
        if set(self._session.inputs) != {"input", "state", "sr"}:
            raise ModelError(f"{path} is not Silero VAD 5 or later; use the package's silero_vad.onnx")

    def __call__(self, blocks: Sequence[Floats], memory: Floats) -> tuple[list[Floats], Floats]:
        counts, memory = np.array([len(own) for own in blocks]), memory.copy()
        probabilities = np.zeros((counts.max(), len(blocks)), np.float32)
        for index, own_probabilities in enumerate(probabilities):
            rows = np.flatnonzero(counts > index)
            heard = np.stack([blocks[row][index] for row in rows.tolist()])
            inputs = {"input": heard, "state": memory.take(rows, 1), "sr": np.array(SAMPLE_RATE, np.int64)}
            out, new_memory = self._session.run(inputs).values()
            memory[:, rows] = new_memory
            own_probabilities[rows] = out[:, 0]
        return [probabilities[:count, row] for row, count in enumerate(counts)], memory


class AllAtOnce:
    def __init__(self, graph: Path | bytes) -> None:
        self._session = Session(graph)

    def __call__(self, blocks: Sequence[Floats], memory: Floats) -> tuple[list[Floats], Floats]:
        counts, joined = np.array([len(own) for own in blocks], np.int32), np.concatenate(blocks)
        mirrored = joined[:, -2 : -2 - CONTEXT_SAMPLES : -1]
        hops = np.concatenate([joined, mirrored], axis=1).reshape(len(joined), FRAMES + 1, HOP_SAMPLES)
        # The places past a stream's last block are never read.
        places = np.minimum(np.arange(counts.max())[:, None] + (counts.cumsum() - counts), len(joined) - 1)
        out = self._session.run({"hops": hops, "places": places, "counts": counts, "memory": memory})
        return [out["probabilities"][:count, 0, row, 0] for row, count in enumerate(counts.tolist())], out["new_memory"]
