"""Runs requests from several streams as one batch, against state that stays in pools on the device."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import islice, product
from pathlib import Path

import numpy as np

from streamd.models.whisper.checkpoint import Checkpoint
from streamd.models.whisper.onnx import graphs
from streamd.models.whisper.onnx.layers import pool_dtype
from streamd.models.whisper.onnx.packing import decoder_inputs, encoder_inputs, padded_frames
from streamd.models.whisper.onnx.pages import SPARE_PAGE, Pages
from streamd.models.whisper.onnx.shapes import Shapes
from streamd.models.whisper.onnx.unfolding import Unfolder
from streamd.models.whisper.requests import PAGE_CELLS, STEM_FRAMES, Decode, Encode, Precision, Prediction, View
from streamd.models.whisper.vocabulary import Vocabulary
from streamd.runtime.cache import built_folder, fingerprint
from streamd.runtime.ladder import MAX_BATCH, groups
from streamd.runtime.picking import Picker
from streamd.runtime.providers import Range, Runtime
from streamd.runtime.tensors import Tensors

log = logging.getLogger(__name__)

_CPU_BATCH = 2  # a larger one saves little more, and its first stream waits for its last
_WORK_SHARE = 0.25  # of the memory that the weights leave free on a GPU
_USUAL_BATCH = 16  # the one for which TensorRT chooses its kernels

# More than two busy workers on a CPU ever run at once.
_LONG_ENCODE = (2, 448)
_LONG_DECODE = (6, 24)


class OnnxBackend:
    name = "onnx"

    def __init__(
        self, checkpoint: Checkpoint, vocabulary: Vocabulary, runtime: Runtime, precision: Precision, audio_cells: int
    ) -> None:
        def build(draft: Path) -> None:
            log.info("building %s graphs, once", precision)
            checkpoint.verify()
            graphs.build_graphs(draft, checkpoint, vocabulary, precision)

        key = fingerprint(graphs.VERSION, checkpoint.identity(), vocabulary.suppressed, vocabulary.watched)
        self.graphs = folder = built_folder(runtime.cache / f"whisper-{precision}-{key}", build)
        self._runtime, self._mel_bins, self._replay = runtime, checkpoint.mel_bins, runtime.fixed_shapes
        self.pages = Pages(checkpoint, audio_cells, pool_dtype(precision), runtime.device)
        self.slot_bytes, self.max_batch = self.pages.slot_bytes, MAX_BATCH if runtime.on_gpu else _CPU_BATCH
        self.shapes = Shapes()
        if runtime.fixed_shapes:
            weight_bytes = sum(path.stat().st_size for path in folder.glob("*.weights"))
            self.shapes = Shapes.fixed(
                checkpoint,
                vocabulary.no_timestamps,
                audio_cells,
                np.dtype(pool_dtype(precision)).itemsize,
                int((runtime.memory_bytes - weight_bytes) * _WORK_SHARE),
                boxed=runtime.provider == "tensorrt",
            )
        self._encoder = runtime.encoder(folder / "encoder.onnx", self.profile() if runtime.fixed_shapes else {})
        self._store = runtime.session("store", folder / "store.onnx", captured=True)
        self._decoder = runtime.session("decoder", folder / "decoder.onnx", heavy=True, captured=True)
        self._picker = Picker(runtime)
        most_rows = max((count * rows for count, rows in self.shapes.encoder.needed_for(MAX_BATCH)), default=0)
        self._frames = Unfolder(runtime, self._mel_bins, most_rows).unfold if runtime.fixed_shapes else padded_frames

    def profile(self) -> dict[str, Range]:
        """Every shape that the encoder's inputs can have."""

        def inputs(batch: int, rows: int, pages: int, slots: int) -> dict[str, tuple[int, ...]]:
            return {
                "frames": (batch, rows, STEM_FRAMES, self._mel_bins),
                "positions": (batch, rows),
                "row_bias": (batch, rows),
                "pages": (batch, pages),
                "page_bias": (batch, pages, PAGE_CELLS),
                **self.pages.shapes("encoder", slots),
            }

        rows, pages = self.shapes.encoder.rows.allowed, self.shapes.audio_pages.allowed
        batch, slots = self.shapes.encoder.most(rows[0]), self.pages.most_gpu_slots
        corners = (
            inputs(1, rows[0], pages[0], 1),
            inputs(min(batch, _USUAL_BATCH), rows[0], pages[len(pages) // 2], min(slots, MAX_BATCH)),
            inputs(batch, rows[-1], pages[-1], slots),
        )
        return {name: Range(*(corner[name] for corner in corners)) for name in corners[0]}

    def reserve(self, slots: int) -> None:
        self._runtime.forget_replays()
        self.pages.reserve(slots)
        if not self._runtime.on_gpu:
            return
        # Running every shape grows the GPU's memory arenas and captures its graphs. The largest come first, so that
        # the others fit in the memory that they leave.
        shapes = self.shapes
        audio_pages, token_pages = shapes.audio_pages.allowed[::-1], shapes.token_pages.allowed[::-1]
        for (count, rows), pages in product(shapes.encoder.needed_for(slots), audio_pages):
            self._runtime.in_turn(partial(self._encode, self._idle_encodes(count, rows, pages)))
        for (count, rows), pages, cached in product(shapes.decoder.needed_for(slots), audio_pages, token_pages):
            self._runtime.in_turn(partial(self._decode, self._idle_decodes(count, rows, pages, cached)))

    def claim_memory(self) -> None:
        """The runtime keeps the most memory that it has ever needed.

        Left to rare long steps, that would go on rising for hours, and look like a leak.
        """
        if not self._runtime.fixed_shapes:
            pages = self.pages.per_slot["encoder"]
            self._encode(self._idle_encodes(*_LONG_ENCODE, pages // 2))
            self._decode(self._idle_decodes(*_LONG_DECODE, pages, self.pages.per_slot["decoder"] // 4))

    def _idle_encodes(self, count: int, rows: int, pages: int) -> list[tuple[int, Encode]]:
        """Requests that change no stream's state."""
        spare = np.full(rows, (SPARE_PAGE - self.pages.first("encoder", 0)) * PAGE_CELLS)
        frames, zeros = np.zeros((rows, STEM_FRAMES, self._mel_bins), np.float32), np.zeros(rows, np.float32)
        return [(0, Encode(frames, np.zeros(rows, np.int64), spare, zeros, self._idle_view(pages)))] * count

    def _idle_decodes(self, count: int, rows: int, pages: int, token_pages: int) -> list[tuple[int, Decode]]:
        return [(0, Decode([0] * rows, token_pages * PAGE_CELLS, rows, self._idle_view(pages), keep=False))] * count

    def _idle_view(self, pages: int) -> View:
        return View(np.arange(pages), np.zeros((pages, PAGE_CELLS), np.float32))

    def encode(self, batch: Sequence[tuple[int, Encode]], threads: int = 1) -> None:
        """A session's threads are fixed when it loads, so `threads` plays no part."""
        for group in groups(batch, self.shapes.encoder):
            self._runtime.in_turn(partial(self._encode, group))

    def decode(self, batch: Sequence[tuple[int, Decode]], threads: int = 1) -> list[list[Prediction]]:
        answers: dict[int, list[Prediction]] = {}
        for group in groups(batch, self.shapes.decoder):
            predictions = self._runtime.in_turn(partial(self._decode, group))
            answers.update(zip((slot for slot, _ in group), predictions, strict=True))
        return [answers[slot] for slot, _ in batch]

    def _encode(self, batch: Sequence[tuple[int, Encode]]) -> None:
        (inputs, cells), pools = encoder_inputs(batch, self.shapes, self.pages), self.pages.pools
        frames: Tensors = {"frames": self._frames([request for _, request in batch], cells.shape)}
        rows = self._encoder.run(
            {**frames, **inputs, **pools["encoder"]}, keep=self._encoder.outputs, replay=self._replay
        )
        self._store.run(
            {**rows, "cells": cells, **pools["encoder"], **pools["cross"]},
            into=self.pages.written("encoder", "cross"),
            replay=self._replay,
        )

    def _decode(self, batch: Sequence[tuple[int, Decode]]) -> list[list[Prediction]]:
        inputs, pools = decoder_inputs(batch, self.shapes, self.pages), self.pages.pools
        out = self._decoder.run(
            {**inputs, **pools["decoder"], **pools["cross"]},
            into=self.pages.written("decoder"),
            keep=["probabilities"],
            replay=self._replay,
        )
        owners = [entry for entry in batch for _ in range(entry[1].wanted)]
        asked = self._picker.pick(
            out["probabilities"], [(row, request.asked) for row, (_, request) in enumerate(owners)]
        )
        token, probability, peak, sound, watched = (
            out[name][: len(owners)] for name in ("token", "probability", "peak", "sound", "watched")
        )
        # A NaN would stay in its slot's hidden cells, and spoil every later stream there. So the slot is wiped, and
        # the row ends the text.
        for row in np.flatnonzero(np.isnan(watched[:, 0])):
            token[row] = probability[row] = peak[row] = sound[row] = watched[row] = 0
            watched[row, 0], asked[row] = 1, np.zeros_like(asked[row])
            self.pages.wipe(owners[row][0])
        columns = (token, probability, peak, watched[:, 0], sound, watched[:, 1])
        predictions = map(Prediction, *(column.ravel().tolist() for column in columns), watched[:, 2:], asked)
        return [list(islice(predictions, request.wanted)) for _, request in batch]
