"""The first model's steps: they write the captions, and tell admission what a stream costs."""

from dataclasses import dataclass

from streamd.audio import SAMPLE_RATE
from streamd.engine.observer import Observer
from streamd.engine.scheduling.admission import Admission
from streamd.engine.scheduling.pool import Step
from streamd.engine.scheduling.scheduler import SHORT
from streamd.engine.second_pass.coordinator import SecondPass
from streamd.engine.stream.state import StreamState, Work
from streamd.engine.stream.track import Due
from streamd.models.contract import Update


@dataclass
class FirstPass:
    second: SecondPass
    admission: Admission[StreamState]
    observer: Observer

    def take(self, stream: StreamState, due: Due) -> Work:
        return stream.take(due)

    def apply(self, step: Step, updates: list[Update], now_s: float) -> None:
        lengths_s = [len(part.chunk.samples) / SAMPLE_RATE for part in step.parts]
        for (stream, _, chunk, _, due_s), update, length_s in zip(step.parts, updates, lengths_s, strict=True):
            if not stream.is_closed:
                self.second.follow(stream, stream.caption(chunk, update), now_s)
            self.observer.decoded(length_s, now_s - due_s if chunk.live else None)
        # Only steps like those of a full engine say what a full engine can carry.
        if step.threads == 1 and step.queue in SHORT and all(part.chunk.live for part in step.parts):
            self.admission.measure(lengths_s, now_s - step.started_s, now_s)

    def fail(self, step: Step) -> list[StreamState]:
        return step.streams
