"""Lays a batch of requests out as the encoder's inputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamd.models.parakeet.onnx.rings import EMPTY_CELL, SPARE_CELL, Rings
from streamd.models.parakeet.onnx.shapes import Shape
from streamd.models.parakeet.requests import MELS_PER_FRAME, EncodeFrames
from streamd.runtime.tensors import Array

SPAN_FIELDS = 5
LEAD_MELS = MELS_PER_FRAME - 1  # The subsampling reaches back this far before a frame.
_MASKED = np.float32(-30_000)  # Half precision still holds this when a score is added.


class Packed(NamedTuple):
    inputs: dict[str, Array]
    cells: Array  # Where the rows are to be stored.


def pack(batch: Sequence[tuple[int, EncodeFrames]], shape: Shape, rings: Rings) -> Packed:
    """An empty batch changes no stream's state."""
    mels = np.zeros((shape.batch, LEAD_MELS + shape.rows * MELS_PER_FRAME, rings.sizes.mel_bins), np.float32)
    spans = np.zeros((shape.batch, SPAN_FIELDS), np.int64)
    for index, (slot, request) in enumerate(batch):
        end = LEAD_MELS + request.rows * MELS_PER_FRAME
        mels[index, max(end - len(request.mels), 0) : end] = request.mels[-end:]
        spans[index] = slot, request.sees, request.first, request.end, request.has_lead
    inputs, cells = tables(spans, shape, rings)
    return Packed({"mels": mels, **inputs}, cells)


def tables(spans: NDArray[np.int64], shape: Shape, rings: Rings) -> Packed:
    """All but the mels. A stream's keys are its past, padding, its rows and more padding.

    A row of `spans` has a request's slot, `sees`, `first`, `end` and `has_lead`. One of zeros is padding.
    """
    size, rows, past = shape
    slots, sees, first, ends, has_lead = spans.T[:, :, None]
    columns = np.arange(-LEAD_MELS, rows * MELS_PER_FRAME)
    real_mels = (columns >= -LEAD_MELS * has_lead) & (columns < (ends - first) * MELS_PER_FRAME)
    own, places, seen = first + np.arange(rows), np.arange(past, dtype=np.int32), (first - sees).astype(np.int32)
    is_past, behind = places < seen, np.broadcast_to(-np.arange(rows, dtype=np.int32), own.shape)
    recent = first + np.arange(-(rings.sizes.taps // 2), 0)
    # How far a row can be ahead of a key. Only padding is farther than the graph's table reaches.
    distances, reach = np.arange(1 - rows, past + rows), rings.cells - 1
    inputs = {
        "real_mels": real_mels.astype(np.float32),
        "real_rows": (own < ends).astype(np.float32),
        "past": np.where(is_past, rings.cells_from(slots, sees, past), EMPTY_CELL),
        "recent": np.where(recent >= sees, rings.cells_of(slots, recent), EMPTY_CELL),
        "key_bias": np.hstack([~is_past, own >= ends]) * _MASKED,
        "distances": reach - distances.clip(-reach, reach),
        # A row's place and a key's add up to that of their distance, in a table of [batch, rows, distances].
        "row_places": np.arange(size * rows).reshape(size, rows) * len(distances) + np.arange(rows) - distances[0],
        "key_places": np.hstack([np.maximum(seen - places, 0), behind]),
    }
    return Packed(inputs, np.where(own < ends, rings.cells_of(slots, own), SPARE_CELL))
