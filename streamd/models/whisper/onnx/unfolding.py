"""Sends each of a batch's log-mel frames to a GPU once. Rows overlap, and many of them are silence or padding."""

from collections.abc import Sequence

import numpy as np

from streamd.models.whisper.requests import STEM_FRAMES, Encode
from streamd.runtime.graph import Graph
from streamd.runtime.providers import Runtime
from streamd.runtime.tensors import DeviceTensor

_STRIDE = 2  # The frames from one position to the next.


class Unfolder:
    """Only the device's thread may run it."""

    def __init__(self, runtime: Runtime, bins: int, most_rows: int) -> None:
        g = Graph()
        table = g.input("table", np.float32, ["frames", bins])
        rows = g("Gather", table, g.input("places", np.int32, ["batch", "rows", STEM_FRAMES]))
        g.output("rows", rows, np.float32, ["batch", "rows", STEM_FRAMES, bins])
        self._session = runtime.session("unfolder", g.serialised(), captured=True)
        self._padding = np.zeros((1, bins), np.float32)
        self._table = DeviceTensor.zeros((1 + most_rows * STEM_FRAMES, bins), np.float32, runtime.device)

    def unfold(self, requests: Sequence[Encode], shape: tuple[int, ...]) -> DeviceTensor:
        """The requests' frames, padded to this batch and these rows."""
        parts, size, places = [self._padding], 1, np.zeros((*shape, STEM_FRAMES), np.int32)
        for own, request in zip(places, requests, strict=False):
            frames, heard = request.frames, request.heard_rows
            if heard:
                new = [frames[:heard, :_STRIDE], frames[heard - 1, _STRIDE:], frames[heard : heard + 1, 0]]
                own[:heard] = size + _STRIDE * np.arange(heard)[:, None] + np.arange(STEM_FRAMES)
                own[heard : len(frames)] = own[heard - 1, -1] + 1
            else:
                new = [frames]
                own[: len(frames)] = size + np.arange(len(frames) * STEM_FRAMES).reshape(-1, STEM_FRAMES)
            parts += (new := [part.reshape(-1, frames.shape[2]) for part in new])
            size += sum(map(len, new))
        self._table.write(np.concatenate(parts))
        rows: DeviceTensor = self._session.run({"table": self._table, "places": places}, keep=["rows"], replay=True)[
            "rows"
        ]
        return rows
