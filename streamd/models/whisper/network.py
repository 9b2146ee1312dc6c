"""Runs requests from several streams as one batch, against state that stays in pools on the device."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from streamd.audio import Floats
from streamd.models.whisper.checkpoint import Checkpoint, Stack
from streamd.models.whisper.layers import MASKED, PAGE_CELLS, Precision, blocks_per_page, pool_dtype
from streamd.models.whisper.requests import Decode, Encode, Ints, Prediction, View
from streamd.runtime.session import Array, DeviceTensor, Session


def pages_for(cells: int) -> int:
    return -(-cells // PAGE_CELLS)


class Network:
    """Page 0 of each pool belongs to no slot: padding reads it, hidden, and writes to it."""

    def __init__(
        self, folder: Path, checkpoint: Checkpoint, precision: Precision, *, slots: int, audio_cells: int, threads: int
    ) -> None:
        self._encoder = Session(folder / "encoder.onnx", threads)
        self._store = Session(folder / "store.onnx")
        self._decoder = Session(folder / "decoder.onnx", threads)
        self._audio_pages, self._token_pages = pages_for(audio_cells), pages_for(checkpoint.decoder.positions)
        self.slot_bytes = 0

        def pool(stack: Stack, pages: int) -> DeviceTensor:
            blocks, dtype = blocks_per_page(stack), pool_dtype(precision)
            self.slot_bytes += pages * blocks * PAGE_CELLS * stack.head_width * np.dtype(dtype).itemsize
            shape = ((1 + slots * pages) * blocks, PAGE_CELLS, stack.head_width)
            return DeviceTensor.zeros(shape, dtype, self._decoder.device)

        self._encoder_pool = pool(checkpoint.encoder, self._audio_pages)
        self._cross_pool = pool(checkpoint.decoder, self._audio_pages)
        self._decoder_pool = pool(checkpoint.decoder, self._token_pages)

    def _views(self, views: Sequence[tuple[int, View]]) -> tuple[Ints, Floats]:
        pages = np.zeros((len(views), max(1, *(len(view.pages) for _, view in views))), np.int64)
        bias = np.full((*pages.shape, PAGE_CELLS), MASKED, np.float32)
        for index, (slot, view) in enumerate(views):
            pages[index, : len(view.pages)] = 1 + slot * self._audio_pages + view.pages
            bias[index, : len(view.pages)] = view.bias
        return pages, bias

    def encode(self, batch: Sequence[tuple[int, Encode]]) -> None:
        """Each request comes with its stream's slot."""
        shape = (len(batch), max(request.rows for _, request in batch))
        frames = np.zeros((*shape, *batch[0][1].frames.shape[1:]), np.float32)
        positions, cells = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        row_bias = np.full(shape, MASKED, np.float32)
        for index, (slot, request) in enumerate(batch):
            rows = np.s_[index, : request.rows]
            frames[rows], positions[rows], row_bias[rows] = request.frames, request.positions, request.bias
            cells[rows] = (1 + slot * self._audio_pages) * PAGE_CELLS + request.cells
        pages, page_bias = self._views([(slot, request.past) for slot, request in batch])
        inputs: dict[str, Array] = {
            "frames": frames,
            "positions": positions,
            "row_bias": row_bias,
            "pages": pages,
            "page_bias": page_bias,
        }
        encoded = self._encoder.run({**inputs, "encoder_pool": self._encoder_pool}, keep=self._encoder.outputs)
        self._store.run(
            {**encoded, "cells": cells, "encoder_pool": self._encoder_pool, "cross_pool": self._cross_pool},
            into={"new_encoder_pool": self._encoder_pool, "new_cross_pool": self._cross_pool},
        )

    def decode(self, batch: Sequence[tuple[int, Decode]]) -> list[list[Prediction]]:
        rows = max(request.rows for _, request in batch)
        tokens, positions, cells = np.zeros((3, len(batch), rows), np.int64)
        pages = np.zeros((len(batch), max(1, *(pages_for(request.cached) for _, request in batch))), np.int64)
        wanted: list[int] = []
        for index, (slot, request) in enumerate(batch):
            first_page, count = 1 + slot * self._token_pages, request.rows
            tokens[index, :count] = request.tokens
            # Padding must come after every real row, or the causal mask would show it to them.
            positions[index] = np.minimum(request.cached + np.arange(rows), self._token_pages * PAGE_CELLS - 1)
            if request.keep:
                cells[index, :count] = first_page * PAGE_CELLS + positions[index, :count]
            pages[index] = first_page + np.arange(pages.shape[1])
            wanted += range(index * rows + count - request.wanted, index * rows + count)
        audio_pages, audio_bias = self._views([(slot, request.audio) for slot, request in batch])
        inputs: dict[str, Array] = {
            "tokens": tokens,
            "positions": positions,
            "cells": cells,
            "pages": pages,
            "wanted": np.array(wanted),
        }
        audio: dict[str, Array] = {"audio_pages": audio_pages, "audio_bias": audio_bias}
        out = self._decoder.run(
            {**inputs, **audio, "decoder_pool": self._decoder_pool, "cross_pool": self._cross_pool},
            into={"new_decoder_pool": self._decoder_pool},
        )
        watched = out["watched"]
        columns = (out["token"], out["chance"], out["peak"], watched[:, 0], out["sound"], watched[:, 1])
        predictions = map(Prediction, *(column.ravel().tolist() for column in columns), watched[:, 2:])
        return [[next(predictions) for _ in range(request.wanted)] for _, request in batch]
