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

    vad: Vad
    streams: list[StreamState]
    batch: list[tuple[VadState, Floats]]
    started_s: float
    stage = "vad"

    def run(self) -> list[Floats]:
        return self.vad.listen(self.batch)


class VadBatcher:
    """One batch runs at a time. One of many streams costs far less than many of one, so routine needs wait a little."""

    def __init__(self, vad: Vad) -> None:
        self._vad = vad
        self._wanting: dict[StreamState, None] = {}
        self._running: Detection | None = None
        self._gathered_s = -math.inf  # When the wanting streams have waited long enough.

    @property
    def next_s(self) -> float:
        return self._gathered_s if self._wanting and self._running is None else math.inf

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
        self._gathered_s = now_s + _GATHER_S
        self._running = Detection(
            self._vad, streams, [(stream.vad, stream.track.unheard()) for stream in streams], now_s
        )
        return [self._running]

    def finish(self) -> None:
        self._running = None
