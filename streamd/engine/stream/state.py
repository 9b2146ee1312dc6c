"""The one record of a stream. The core owns it, and only the core and its jobs change it."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from streamd.engine.stream.captions import Captions, Place, seconds
from streamd.engine.stream.guidance import GuidanceSchedule
from streamd.engine.stream.notices import Notice, SpeechEnded, Turns
from streamd.engine.stream.numerals import Numerals
from streamd.engine.stream.pauses import Pauses
from streamd.engine.stream.track import Due, Track
from streamd.errors import StreamdError
from streamd.events import Final, Flushed, Partial
from streamd.models.contract import Chunk, Guidance, Piece, Update
from streamd.models.vad.detector import VadState
from streamd.text.languages import UNDETERMINED
from streamd.text.numerals.writer import NumeralWriter
from streamd.text.scripts import primary_tag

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
    pauses: Pauses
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
        """A model has decoded the chunk that `take` gave. It does not count as closing if its segment is held open."""
        closes, start = chunk.closes and update.declined_from is None, self.track.heard_samples
        is_suspended, quiet_from = closes and self.track.is_suspended, self.track.quiet_from
        place = self.track.advance(chunk, update.declined_from)
        language, captions = self._text_language(update.language), self.captions
        events: list[Partial | Final] = []
        if captions.numerals:
            captions.numerals.language = language
        if not is_suspended:
            events += captions.settle(update, place, model)
        self.pauses.hear(update, place, language, live=chunk.live)
        if closes:
            could_go_on = captions.numerals is not None and captions.numerals.could_go_on()
            self.pauses.begin(quiet_from, language, hesitates=update.hesitates, in_number=could_go_on)
            closes = is_suspended or not self.pauses.holds_segment
        if not is_suspended and update.declined_from is None:
            events += captions.close() if closes else captions.show(update.tentative, place)
        finals = self._tell(events, place)
        if closes:
            self._end_speech(place, is_flushed=self.track.is_flushed)
        return Captioned(replace(chunk, closes=closes), start, place, finals, is_suspended or captions.has_words)

    def preview(self, chunk: Chunk, words: list[Piece]) -> None:
        """Show the words of the chunk that `take` gave, while `caption` has to wait."""
        start = self.track.step_start
        place = Place(start - self.track.heard_samples, self.track.span_start, start + len(chunk.samples))
        if not self.track.is_suspended:
            self._tell(self.captions.show(words, place), place)

    def release(self) -> Captioned | None:
        """Close a segment that has been held open for long enough, as a step with no audio would."""
        until, reply = self.track.quiet_until()
        if not self.pauses.releases(until, reply):
            return None
        place, nothing = self.pauses.place, np.zeros(0, np.float32)
        finals = self._tell(self.captions.close(), place)
        self._end_speech(place, is_flushed=isinstance(reply, Flushed))
        return Captioned(Chunk(nothing, nothing, 0, closes=True), self.track.heard_samples, place, finals, False)

    def judge_pause(self) -> None:
        """After `release`, because the end of a turn follows its last final."""
        self.deliver(self.pauses.quiet_until(*self.track.quiet_until()))
        self.track.alarm = self.pauses.alarm
        self.track.set_pause(self.pauses.span_pause_samples)
        if self.turns:
            self.turns.is_held = self.pauses.holds_segment

    def written(self, pieces: list[Piece], language: str) -> list[Piece]:
        """Another hearing of a whole segment, with numerals if the finals have them."""
        if not (self.captions.numerals and self.captions.numerals.writer.numerals):
            return pieces
        numerals = Numerals(NumeralWriter())
        numerals.language = self._text_language(language)
        return numerals.settle(pieces, closes=True)

    def _text_language(self, heard: str) -> str:
        """A primary tag."""
        guidance = self.guidance.current
        language = primary_tag(guidance.language if heard == UNDETERMINED else heard)
        return "en" if guidance.translate or language == "auto" else language

    def _tell(self, events: Sequence[Partial | Final], place: Place) -> list[Final]:
        self.deliver(self.pauses.turns.around(events, place.floor))
        finals = [event for event in events if isinstance(event, Final)]
        if self.turns:
            self.turns.said(finals)
        return finals

    def _end_speech(self, place: Place, *, is_flushed: bool) -> None:
        at_s, spans = seconds(place.end), self.pauses.take_spans()
        if self.turns:
            self.deliver([*[SpeechEnded(at_s)] * spans, *([] if is_flushed else self.turns.paused(at_s))])

    def deliver(self, events: Iterable[Notice]) -> None:
        for event in events:
            # A reader that is behind needs only the newest partial.
            if isinstance(event, Partial) and self.events and isinstance(self.events[-1], Partial):
                self.events.pop()
            self.events.append(event)
