"""Gathers the streams that need voice detection into batches."""

import math
from dataclasses import dataclass

from streamd.audio import Floats
from streamd.engine.stream.state import StreamState
from streamd.engine.stream.track import Need
from streamd.models.vad.detector import Vad, VadState

_GATHER_S = 0.04


@dataclass(eq=False)
class Detection:
    """A job: one batch of voice detection."""

    batcher: "VadBatcher"
    streams: list[StreamState]
    batch: list[tuple[VadState, Floats]]
    started_s: float
    stage = "vad"

    def run(self) -> list[Floats]:
        return self.batcher.vad.detect(self.batch)

    def apply(self, results: list[Floats], now_s: float) -> None:
        self.batcher.is_busy = False
        for stream, probabilities in zip(self.streams, results, strict=True):
            if not stream.is_closed:
                stream.track.detected(probabilities)

    def fail(self, now_s: float) -> list[StreamState]:
        self.batcher.is_busy = False
        return self.streams


class VadBatcher:
    """One batch runs at a time. One of many streams costs far less than many of one, so routine needs wait a little."""

    def __init__(self, vad: Vad) -> None:
        self.vad, self.is_busy = vad, False
        self._wanting: dict[StreamState, None] = {}
        self._gathered_s = -math.inf  # When the wanting streams have waited long enough.

    @property
    def next_s(self) -> float:
        return self._gathered_s if self._wanting and not self.is_busy else math.inf

    def review(self, stream: StreamState, *, worker_is_free: bool) -> None:
        need = Need.NONE if stream.is_closed else stream.track.need()
        if need is Need.NONE:
            self._wanting.pop(stream, None)
            return
        self._wanting[stream] = None
        if need is Need.BACKLOG or (need is Need.STEP and worker_is_free):
            self._gathered_s = -math.inf

    def plan(self, now_s: float) -> list[Detection]:
        if now_s < self.next_s:
            return []
        streams = list(self._wanting)
        self._wanting.clear()
        self._gathered_s, self.is_busy = now_s + _GATHER_S, True
        return [Detection(self, streams, [(stream.vad, stream.track.undetected()) for stream in streams], now_s)]
