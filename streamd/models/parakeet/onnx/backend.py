"""Runs requests from several streams as one batch, against a past that stays in pools on the device."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamd.audio import Floats
from streamd.models.parakeet.checkpoint import ParakeetCheckpoint
from streamd.models.parakeet.onnx import graphs
from streamd.models.parakeet.onnx.layers import pool_dtype
from streamd.models.parakeet.onnx.packing import Packed, pack
from streamd.models.parakeet.onnx.rings import Rings
from streamd.models.parakeet.onnx.shapes import ParakeetShapes, Shape
from streamd.models.parakeet.requests import EncodeFrames
from streamd.models.weights import Precision
from streamd.runtime.cache import built_folder, fingerprint
from streamd.runtime.ladder import MAX_BATCH, groups
from streamd.runtime.providers import Range, Runtime
from streamd.runtime.session import DeviceTensor, Tensors

log = logging.getLogger(__name__)

_CPU_BATCH = 4  # A larger one saves little more, and its first stream waits for its last.
_WORK_SHARE = 0.25  # Of the memory that the weights leave free on a GPU.
_USUAL_BATCH = 16  # The one for which TensorRT chooses its kernels.
_LONG_ROWS = 160  # A stream's first deep update, or a stretch of a file.


class OnnxEncoder:
    """The encoder's graphs, with their shapes and every stream's past."""

    def __init__(self, checkpoint: ParakeetCheckpoint, runtime: Runtime, precision: Precision, cells: int) -> None:
        def build(draft: Path) -> None:
            log.info("building %s graphs, once", precision)
            checkpoint.verify()
            graphs.build_graphs(draft, checkpoint, precision, cells)

        key = fingerprint(graphs.VERSION, checkpoint.identity(), cells)
        self.graphs = folder = built_folder(runtime.cache / f"parakeet-{precision}-{key}", build)
        self._runtime, self._replay = runtime, runtime.fixed_shapes
        self.rings = Rings(checkpoint.sizes, cells, pool_dtype(precision), runtime)
        self.slot_bytes, self.max_batch = self.rings.slot_bytes, MAX_BATCH if runtime.on_gpu else _CPU_BATCH
        self.shapes = ParakeetShapes()
        if runtime.fixed_shapes:
            weight_bytes = sum(path.stat().st_size for path in folder.glob("*.weights"))
            work_bytes = int((runtime.memory_bytes - weight_bytes) * _WORK_SHARE)
            number_bytes, boxed = np.dtype(self.rings.dtype).itemsize, runtime.provider == "tensorrt"
            self.shapes = ParakeetShapes.fixed(checkpoint.sizes, cells, number_bytes, work_bytes, boxed=boxed)
        self._encoder = runtime.encoder(folder / "encoder.onnx", self.profile() if runtime.fixed_shapes else {})
        self._store = runtime.session("store", folder / "store.onnx", captured=True)

    def profile(self) -> dict[str, Range]:
        """Every shape that the encoder's inputs can have."""

        def inputs(shape: Shape, slots: int) -> dict[str, tuple[int, ...]]:
            sent = {name: array.shape for name, array in pack([], shape, self.rings).inputs.items()}
            return {**sent, **self.rings.shapes(slots)}

        rows, past = self.shapes.encoder.rows.allowed, self.shapes.past.allowed
        batch, slots = self.shapes.encoder.most(rows[0]), self.rings.most_gpu_slots
        corners = (
            inputs(Shape(1, rows[0], past[0]), 1),
            inputs(Shape(min(batch, _USUAL_BATCH), rows[0], past[0]), min(slots, MAX_BATCH)),
            inputs(Shape(batch, rows[-1], past[-1]), slots),
        )
        return {name: Range(*(corner[name] for corner in corners)) for name in corners[0]}

    def reserve(self, slots: int) -> None:
        self._runtime.forget_replays()
        self.rings.reserve(slots)

    def run(self, packed: Packed, *, mels: DeviceTensor | None = None) -> Any:
        """Encode a batch, and store its rows. Mels that are on the device give frames that stay there."""
        pools, kept = self.rings.pools, self._encoder.outputs.keys() - (() if mels else {"frames"})
        inputs: Tensors = {**packed.inputs, **pools, **({"mels": mels} if mels else {})}
        rows = self._encoder.run(inputs, keep=kept, replay=self._replay)
        frames = rows.pop("frames")
        self._store.run({**rows, "cells": packed.cells, **pools}, into=self.rings.written(), replay=self._replay)
        return frames


class OnnxParakeet(OnnxEncoder):
    """For a search on the host. A session's threads are fixed when it loads, so a call's `threads` plays no part."""

    name = "onnx"

    def __init__(self, checkpoint: ParakeetCheckpoint, runtime: Runtime, precision: Precision, cells: int) -> None:
        super().__init__(checkpoint, runtime, precision, cells)
        self._predictor, self._joiner = (
            runtime.session(name, self.graphs / f"{name}.onnx") for name in ("predictor", "joiner")
        )

    def claim_memory(self) -> None:
        """The runtime keeps the most memory that it has ever needed.

        Left to rare long steps, that would go on rising for hours, and look like a leak.
        """
        if not self._runtime.fixed_shapes:
            self.run(pack([], Shape(2, min(_LONG_ROWS, self.rings.cells), self.rings.cells), self.rings))

    def encode(self, batch: Sequence[tuple[int, EncodeFrames]], threads: int = 1) -> list[Floats]:
        answers: dict[int, Floats] = {}
        for group in groups(batch, self.shapes.encoder):
            packed = pack(group, self.shapes.fit([request for _, request in group]), self.rings)
            frames = self._runtime.in_turn(partial(self.run, packed))
            answers |= {slot: frames[index, : request.rows] for index, (slot, request) in enumerate(group)}
        return [answers[slot] for slot, _ in batch]

    def predict(self, tokens: NDArray[np.int64], states: Floats, threads: int = 1) -> tuple[Floats, Floats]:
        outputs = self._predictor.run({"tokens": np.ascontiguousarray(tokens), "states": np.ascontiguousarray(states)})
        return outputs["predicted"], outputs["new_states"]

    def join(self, frames: Floats, predicted: Floats, threads: int = 1) -> Floats:
        inputs = {"frames": np.ascontiguousarray(frames), "predicted": np.ascontiguousarray(predicted)}
        logits: Floats = self._joiner.run(inputs)["logits"]
        return logits
