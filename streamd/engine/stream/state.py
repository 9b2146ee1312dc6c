"""The one record of a stream. The core owns it, and nothing else changes it."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

from streamd.engine.stream.captions import Captions
from streamd.engine.stream.cues import Notice, Quiet
from streamd.engine.stream.guidance import GuidanceSchedule
from streamd.engine.stream.track import Track
from streamd.errors import StreamdError
from streamd.events import Partial
from streamd.models.vad.detector import VadState

MAX_UNREAD_EVENTS = 4_096
_MAX_UNANSWERED_FLUSHES = 64


class StreamPhase(Enum):
    OPEN = auto()
    ENDING = auto()  # All its audio has come, and some is still to be decoded.
    REVISING = auto()  # It has had its last final, and waits for the second pass.
    CLOSED = auto()


@dataclass(eq=False)
class StreamState:
    track: Track  # The audio, until a model has decoded it.
    captions: Captions  # The words, until they are in a final.
    guidance: GuidanceSchedule
    is_live: bool  # Whether its audio is being spoken now, and is not a recording.
    ends_at_stalls: bool
    vad: VadState = field(default_factory=VadState)
    events: deque[Notice] = field(default_factory=deque)  # Those that the caller has not read.
    phase: StreamPhase = StreamPhase.OPEN
    error: StreamdError | None = None  # It is raised once the stream has closed, and its events have been read.

    @property
    def is_closed(self) -> bool:
        return self.phase is StreamPhase.CLOSED

    @property
    def received_samples(self) -> int:
        return self.track.received_samples

    @property
    def waiting_samples(self) -> int:
        return self.track.waiting_samples

    @property
    def reader_is_behind(self) -> bool:
        return len(self.events) >= MAX_UNREAD_EVENTS

    def has_room_for_audio(self) -> bool:
        return self.track.has_room

    def has_room_for_mark(self) -> bool:
        return self.track.unanswered < _MAX_UNANSWERED_FLUSHES and not self.reader_is_behind

    def deliver(self, events: Iterable[Notice]) -> None:
        for event in events:
            # A reader that is behind needs only the newest of these.
            if isinstance(event, Partial | Quiet) and self.events and type(self.events[-1]) is type(event):
                self.events.pop()
            self.events.append(event)
