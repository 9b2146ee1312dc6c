"""Lays a batch of requests out as a graph's inputs."""

from collections.abc import Sequence

import numpy as np

from streamd.audio import Floats
from streamd.models.whisper.onnx.pages import EMPTY_PAGE, SPARE_PAGE, Pages
from streamd.models.whisper.onnx.shapes import Shapes
from streamd.models.whisper.requests import MASKED, PAGE_CELLS, Decode, Encode, Ints, View, pages_for
from streamd.runtime.tensors import Array


def _views(views: Sequence[tuple[int, View]], size: int, shapes: Shapes, pages: Pages) -> tuple[Ints, Floats]:
    shape = size, shapes.audio_pages.fit(max(len(view.pages) for _, view in views))
    table, bias = np.full(shape, EMPTY_PAGE, np.int64), np.full((*shape, PAGE_CELLS), MASKED, np.float32)
    for index, (slot, view) in enumerate(views):
        table[index, : len(view.pages)] = pages.first("cross", slot) + view.pages
        bias[index, : len(view.pages)] = view.bias
    return table, bias


def encoder_inputs(batch: Sequence[tuple[int, Encode]], shapes: Shapes, pages: Pages) -> tuple[dict[str, Array], Ints]:
    """All but the frames. Also returns the cells in which the rows are to be stored."""
    shape = shapes.encoder.fit(len(batch), max(request.rows for _, request in batch))
    table, page_bias = _views([(slot, request.past) for slot, request in batch], shape[0], shapes, pages)
    positions, cells = np.zeros(shape, np.int64), np.full(shape, SPARE_PAGE * PAGE_CELLS, np.int64)
    row_bias = np.full(shape, MASKED, np.float32)
    for index, (slot, request) in enumerate(batch):
        rows = np.s_[index, : request.rows]
        positions[rows], row_bias[rows] = request.positions, request.bias
        cells[rows] = pages.first("encoder", slot) * PAGE_CELLS + request.cells
    return {"positions": positions, "row_bias": row_bias, "pages": table, "page_bias": page_bias}, cells


def padded_frames(requests: Sequence[Encode], shape: tuple[int, ...]) -> Floats:
    frames = np.zeros((*shape, *requests[0].frames.shape[1:]), np.float32)
    for own, request in zip(frames, requests, strict=False):
        own[: request.rows] = request.frames
    return frames


def decoder_inputs(batch: Sequence[tuple[int, Decode]], shapes: Shapes, pages: Pages) -> dict[str, Array]:
    size, rows = shapes.decoder.fit(len(batch), max(request.rows for _, request in batch))
    audio_pages, audio_bias = _views([(slot, request.audio) for slot, request in batch], size, shapes, pages)
    tokens = np.zeros((size, rows), np.int64)
    # The streams that pad the batch read the first slot's tokens, and nobody reads what they give.
    first_pages, cached, kept = np.zeros((3, size, 1), np.int64)
    first_pages[:] = pages.first("decoder", 0)
    wanted: list[int] = []
    for index, (slot, request) in enumerate(batch):
        count = request.rows
        tokens[index, :count] = request.tokens
        first_pages[index], cached[index] = pages.first("decoder", slot), request.cached
        if request.keep:
            kept[index] = count
        wanted += range(index * rows + count - request.wanted, index * rows + count)
    # Padding must come after every real row, or the causal mask would show it to them.
    positions = np.minimum(cached + np.arange(rows), pages.per_slot["decoder"] * PAGE_CELLS - 1)
    scored = np.zeros(size * rows if shapes.decoder.batches else len(wanted), np.int64)
    scored[: len(wanted)] = wanted
    return {
        "tokens": tokens,
        "positions": positions,
        "cells": np.where(np.arange(rows) < kept, first_pages * PAGE_CELLS + positions, SPARE_PAGE * PAGE_CELLS),
        "pages": first_pages + np.arange(shapes.token_pages.fit(pages_for(int(cached.max())))),
        "wanted": scored,
        "audio_pages": audio_pages,
        "audio_bias": audio_bias,
    }
