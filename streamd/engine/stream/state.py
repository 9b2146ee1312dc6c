"""The one record of a stream. The core owns it, and only the core and its jobs change it."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

from streamd.engine.stream.captions import Captions, Place, seconds
from streamd.engine.stream.guidance import GuidanceSchedule
from streamd.engine.stream.notices import Notice, SpeechEnded, Turns
from streamd.engine.stream.track import Due, Track
from streamd.errors import StreamdError
from streamd.events import Final, Partial
from streamd.models.contract import Chunk, Guidance, Piece, Update
from streamd.models.vad.detector import VadState

MAX_UNREAD_EVENTS = 4_096
_MAX_UNANSWERED_FLUSHES = 64


class StreamPhase(Enum):
    OPEN = auto()
    ENDING = auto()  # All its audio has come, and some is still to be decoded.
    REVISING = auto()  # It has had its last final, and waits for the second pass.
    CLOSED = auto()


class Work(NamedTuple):
    """What a stream brings to a step."""

    chunk: Chunk
    guidance: Guidance
    start: int  # Where the chunk lies, in heard samples: those of the stream that models are given.


class Captioned(NamedTuple):
    """What came of a step."""

    chunk: Chunk
    start: int  # In heard samples. Audio that one model has declined comes again.
    place: Place
    finals: list[Final]
    words_follow: bool  # Whether words have settled after those finals.


@dataclass(eq=False)
class StreamState:
    track: Track  # The audio, until all its readers are past it.
    captions: Captions  # The words, until they are in a final.
    guidance: GuidanceSchedule
    turns: Turns | None  # It is None for a stream that gets only the public events.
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
    def reader_is_behind(self) -> bool:
        return len(self.events) >= MAX_UNREAD_EVENTS

    def has_room_for_audio(self) -> bool:
        return self.track.has_room

    def has_room_for_mark(self) -> bool:
        return self.track.unanswered < _MAX_UNANSWERED_FLUSHES and not self.reader_is_behind

    def guidance_for(self, due: Due) -> Guidance:
        start = self.track.step_start
        return self.guidance.for_step(start, start + due.samples, begins_speech=self.track.begins_speech)

    def take(self, due: Due) -> Work:
        return Work(self.track.take(due), self.guidance_for(due), self.track.heard_samples)

    def caption(self, chunk: Chunk, update: Update, model: str) -> Captioned:
        """A model has decoded the chunk that `take` gave."""
        closes, start = chunk.closes and update.declined_from is None, self.track.heard_samples
        is_suspended = closes and self.track.is_suspended
        place = self.track.advance(chunk, update.declined_from)
        events = [] if is_suspended else self.captions.apply(update, place, model, closes=closes)
        self.deliver(events)
        finals = [event for event in events if isinstance(event, Final)]
        if self.turns:
            self.turns.said(finals)
            if closes:
                at_s = seconds(place.end)
                self.deliver([SpeechEnded(at_s), *([] if self.track.is_flushed else self.turns.paused(at_s))])
        return Captioned(replace(chunk, closes=closes), start, place, finals, is_suspended or self.captions.has_words)

    def preview(self, chunk: Chunk, words: list[Piece]) -> None:
        """Show the words of the chunk that `take` gave, while `caption` has to wait."""
        start = self.track.step_start
        place = Place(start - self.track.heard_samples, self.track.span_start, start + len(chunk.samples))
        if not self.track.is_suspended:
            self.deliver(self.captions.apply(Update([], words, ""), place, "", closes=False))

    def deliver(self, events: Iterable[Notice]) -> None:
        for event in events:
            # A reader that is behind needs only the newest partial.
            if isinstance(event, Partial) and self.events and isinstance(self.events[-1], Partial):
                self.events.pop()
            self.events.append(event)
