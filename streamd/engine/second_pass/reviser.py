"""One stream's second pass: the audio that the larger model has yet to hear, and the finals that wait for its words.

The larger model hears what the first one heard, as one running text. It is not stopped at a final, or at a pause after
which speech goes on, so it punctuates with the words that follow in view. Positions are heard samples.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import mode

import numpy as np

from streamd.audio import SAMPLE_RATE
from streamd.engine.observer import Outcome
from streamd.engine.second_pass.seams import is_credible, may_change_language, seam
from streamd.engine.stream.captions import Place, placed, text_of, words_of
from streamd.engine.stream.guidance import differs_beyond_terms
from streamd.engine.stream.state import Captioned, Work
from streamd.engine.stream.track import MAX_STEP_SAMPLES, Due
from streamd.events import Final, Revision, as_revision
from streamd.models.contract import Chunk, Guidance, Piece, Update

MAX_WAIT_S = 30.0
"""Audio of a live stream that has waited this long for the larger model is given up."""

MAX_BACKLOG_SAMPLES = 180 * SAMPLE_RATE
"""Only a sender that is far ahead of real time can reach this, and it then waits."""

_KEPT_WAIT_S = 10.0  # Giving up keeps only audio as new as this, so that the pass does not fall behind again at once.
_PAUSE_S = 1.0  # When speech has not gone on this long after a segment closed, the larger model closes too.
_PAUSE_SAMPLES = SAMPLE_RATE // 2  # The same, as audio left out between two spans.
_LOOK_AHEAD_SAMPLES = 5 * SAMPLE_RATE // 2
_LEAST_STEP_SAMPLES = 2 * SAMPLE_RATE
_SEAM_SAMPLES = SAMPLE_RATE // 4  # A word that starts this far past a segment shows that the segment has all its words.
_WORDLESS_SAMPLES = 10 * SAMPLE_RATE  # So does this much audio with no word.


@dataclass(slots=True)
class _Waiting:
    """Audio that the first model has decoded."""

    chunk: Chunk
    guidance: Guidance
    since_s: float


@dataclass(slots=True)
class _Segment:
    final: Final | None  # It is None for a span in which the first model found no words.
    place: Place
    until: int
    is_bounded: bool  # It is False while the span may still close with no further word, which would extend it.


class Reviser:
    def __init__(self, *, patient: bool, written: Callable[[list[Piece], str], list[Piece]]) -> None:
        """A `patient` one gives nothing up, because its stream is a file that can wait.

        `written` gives a segment's words, in a language, the forms that the stream has asked for.
        """
        self._patient, self._written = patient, written
        self._backlog: deque[_Waiting] = deque()
        self._segments: deque[_Segment] = deque()
        self._words: list[Piece] = []  # The larger model has settled these, and no segment has taken them yet.
        self._given = self._received = 0  # The backlog's two ends.
        self._whole_from = 0  # A segment that starts before this has lost audio.
        self._revised_until = 0
        self._closes_at_s = math.inf
        self._close_at: int | None = None
        self._last_guidance: Guidance | None = None  # It is set while the larger model is in the middle of a text.

    @property
    def is_full(self) -> bool:
        return self._received - self._given >= MAX_BACKLOG_SAMPLES

    @property
    def waiting_finals(self) -> int:
        return sum(segment.final is not None for segment in self._segments)

    def next_s(self, *, stepping: bool) -> float:
        """When `expire` has something to do."""
        return min(self._closes_at_s, self._gives_up_at_s(stepping))

    def _gives_up_at_s(self, stepping: bool) -> float:
        if self._patient or not self._backlog:
            return math.inf
        # A step in flight gets longer, because giving up wastes it.
        return self._backlog[0].since_s + (2 * MAX_WAIT_S if stepping else MAX_WAIT_S)

    def follow(self, captioned: Captioned, guidance: Guidance, now_s: float) -> None:
        """Take a chunk that the first model has decoded, and its finals."""
        chunk, start, place, finals, words_follow = captioned
        if known := self._received - start:
            chunk = replace(chunk, samples=chunk.samples[known:], speech=chunk.speech[known:])
        self._backlog.append(_Waiting(chunk, guidance, now_s))
        self._received += len(chunk.samples)
        self._closes_at_s = now_s + _PAUSE_S if chunk.closes and not self._patient else math.inf
        for final in finals:
            self._bound_last()
            until = max(round(final.end * SAMPLE_RATE), place.floor)  # A held segment may end before this span.
            self._segments.append(_Segment(final, place, until - place.offset, False))
        if words_follow:
            self._bound_last()
        if chunk.closes:
            if not self._segments or self._segments[-1].is_bounded:
                self._segments.append(_Segment(None, place, 0, True))
            self._segments[-1] = _Segment(self._segments[-1].final, place, place.end - place.offset, True)

    def _bound_last(self) -> None:
        if self._segments:
            self._segments[-1].is_bounded = True

    def close(self) -> None:
        """Have the larger model settle all that it has been given, without waiting for more."""
        self._close_at, self._closes_at_s = self._received, math.inf

    def expire(self, now_s: float, *, stepping: bool) -> int:
        """Act on the passing of time. Returns how many finals were given up."""
        if now_s >= self._closes_at_s:
            self.close()
        if now_s < self._gives_up_at_s(stepping):
            return 0
        while self._backlog and self._backlog[0].since_s < now_s - _KEPT_WAIT_S:
            self._given += len(self._backlog.popleft().chunk.samples)
        self._whole_from, self._words, self._last_guidance = self._given, [], None
        waiting = self.waiting_finals
        while self._segments and self._segments[0].until <= self._whole_from:
            self._revised_until = self._segments.popleft().until
        return waiting - self.waiting_finals

    def due(self) -> Due | None:
        samples, guidance = 0, self._last_guidance
        for entry in self._backlog:
            if guidance is not None and (
                entry.chunk.pause_samples >= _PAUSE_SAMPLES
                or differs_beyond_terms(entry.guidance, guidance)
                or self._close_at == self._given + samples
            ):
                return Due(samples, closes=True)
            if samples and samples + len(entry.chunk.samples) > MAX_STEP_SAMPLES:
                return Due(samples, closes=False)
            samples, guidance = samples + len(entry.chunk.samples), entry.guidance
        if guidance is not None and self._close_at == self._received:
            return Due(samples, closes=True)
        if self._patient or samples < _LEAST_STEP_SAMPLES or not self._segments:
            return None
        return Due(samples, closes=False) if self._received >= self._segments[0].until + _LOOK_AHEAD_SAMPLES else None

    def take(self, due: Due) -> Work:
        start, entries = self._given, []
        while self._backlog and self._given + len(self._backlog[0].chunk.samples) <= start + due.samples:
            entries.append(self._backlog.popleft())
            self._given += len(entries[-1].chunk.samples)
        guidance = entries[-1].guidance if entries else self._last_guidance
        assert guidance is not None
        self._last_guidance = None if due.closes else guidance
        nothing = np.zeros(0, np.float32)
        samples = np.concatenate([nothing, *(entry.chunk.samples for entry in entries)])
        speech = np.concatenate([nothing, *(entry.chunk.speech for entry in entries)])
        pause_samples = entries[0].chunk.pause_samples if entries else 0
        return Work(Chunk(samples, speech, pause_samples, due.closes, live=False), guidance, start)

    def apply(self, update: Update, end: int, *, closes: bool) -> list[tuple[Outcome, Revision | None]]:
        """Take the larger model's words up to `end`. Returns what became of each final that they complete."""
        if end != self._given:
            return []  # Its audio was given up while the step ran.
        self._words += [replace(piece, language=piece.language or update.language) for piece in update.settled]
        results = []
        while self._segments and self._is_complete(self._segments[0], end, closes):
            segment = self._segments.popleft()
            count = seam(self._words, segment.final.text if segment.final else "", segment.until)
            if closes and segment.until == end:
                count = len(self._words)
            own, self._words = self._words[:count], self._words[count:]
            if segment.final:
                results.append(self._revise(segment, segment.final, own))
            self._revised_until = segment.until
        return results

    def _is_complete(self, segment: _Segment, end: int, closes: bool) -> bool:
        if not segment.is_bounded or end < segment.until:
            return False
        has_passed = bool(self._words) and self._words[-1].start_sample >= segment.until + _SEAM_SAMPLES
        return closes or has_passed or end >= segment.until + _WORDLESS_SAMPLES

    def _revise(self, segment: _Segment, final: Final, pieces: list[Piece]) -> tuple[Outcome, Revision | None]:
        place = segment.place
        # The first model may have timed the first word late, so audio that was given up just before it counts too.
        if max(round(final.start * SAMPLE_RATE) - _SEAM_SAMPLES, place.floor) - place.offset < self._whole_from:
            return Outcome.BEHIND, None
        language = mode(piece.language or final.language for piece in pieces) if pieces else final.language
        text = text_of(pieces := self._written(pieces, language))
        if text == final.text:
            return Outcome.UNCHANGED, None
        # The times stay inside the segment, so that they are in order whichever segments are revised.
        floor = min(place.floor, round(final.start * SAMPLE_RATE))
        floor, end = max(floor, self._revised_until + place.offset), segment.until + place.offset
        words = words_of(placed(pieces, place.offset, floor, end))
        if not is_credible(words, final.words):
            return Outcome.REJECTED, None
        if final.language != language and not may_change_language(words, language, final):
            return Outcome.REJECTED, None
        revised = replace(final, text=text, start=words[0].start, end=words[-1].end, language=language, words=words)
        return Outcome.REVISED, as_revision(revised)
