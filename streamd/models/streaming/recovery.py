"""Keeps account of which speech has been given words, and says what must be heard again."""

from collections.abc import Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from streamd.models.streaming.window import Window
from streamd.models.streaming.words import TokenWord

# These count only the audio that the voice detector took for speech.
_LOST_MS = 1_500  # This much with no word is a fault.
_LOST_BETWEEN_MS = 1_000  # So is this much, once words follow it.
_LOST_AT_CLOSE_MS = 500
_GIVE_UP_MS = 2_000  # Speech that gives no words even in a window of its own is skipped, this much at a time.
_GIVE_UP_CHOICE_MS = 500  # The skip may be this much shorter, to end at a quiet place.

# These count audio of any kind.
SHORTEST_TAIL_MS = 80  # A word lasts at least this long after its last peak.
_LONGEST_TAIL_MS = 800
_TOKEN_TAIL_MS = 300
_DIGIT_TAIL_MS = 300  # A number may last this much longer for each digit.
_LEAD_IN_MS = 240  # A word begins at most this long before the model places it.

_STRAY = 0.2  # A word that is less sure than this, just before lost speech, is part of the loss.


class Trust(Enum):
    DOUBTED = auto()  # No word has settled since the last pause, so the sound may not be speech.
    BELIEVED = auto()


class Loss(NamedTuple):
    """Speech that must be heard again."""

    words_before: int
    start: int
    end: int | None  # None if it runs on to the end of the audio.


class Recovery:
    """Positions count as the window's do."""

    def __init__(self, window: Window) -> None:
        self._window, self._span = window, window.span
        self.since = 0  # Speech before this is accounted for.
        self._tail = 0  # How long after `since` the last word may have lasted.
        self.trust = Trust.DOUBTED
        self.doubt_from = 0  # Where the doubted sound began.

    @property
    def speech_is_waiting(self) -> bool:
        return bool(len(self._window.voiced(self.since, self._window.end)))

    def account_for(self, position: int) -> None:
        if position > self.since:
            self.since, self._tail = position, 0

    def believe(self, word: TokenWord) -> None:
        self.account_for(word.last_peak)
        self._tail, self.trust = self._tail_of(word), Trust.BELIEVED

    def doubt(self, position: int) -> None:
        self.trust, self.doubt_from = Trust.DOUBTED, position

    def close(self) -> None:
        self.since, self._tail = self._window.end, 0
        self.doubt(self._window.end)

    def find_loss(self, words: Sequence[TokenWord], *, closes: bool, has_context: bool) -> Loss | None:
        """The first speech that has no words and deserves a window of its own."""
        window, peak = self._window, self.since
        tail = self._tail if peak > window.start else 0
        trusted = (0, peak, tail)  # The words up to the last that is no stray, with that word's peak and tail.
        for count, word in enumerate(words):
            if (end := self._gap_before(word, peak, tail)) is not None:
                before, peak, tail = trusted
                # If it is still passed by at the start of a window, the words that follow must be hidden from it.
                opens_window = peak <= window.start and not has_context
                return Loss(before, self._after(peak, tail), self._before(end) if opens_window else None)
            peak, tail = max(peak, word.last_peak), self._tail_of(word)
            if word.confidence >= _STRAY:
                trusted = (count + 1, peak, tail)
        least = self._span(_LOST_AT_CLOSE_MS if closes else _LOST_MS)
        voiced = window.voiced(peak + tail, window.end)
        if len(voiced) < least:
            return None
        if peak > window.start or has_context:
            return Loss(len(words), self._after(peak, tail), None)
        # It has had its own window, but its start may be hiding later speech.
        skip, choice = self._span(_GIVE_UP_MS), self._span(_GIVE_UP_CHOICE_MS)
        if len(voiced) < skip + least:
            return None
        return Loss(len(words), window.quietest(voiced[skip - choice], voiced[skip]), None)

    def _tail_of(self, word: TokenWord, tail_ms: int = _LONGEST_TAIL_MS) -> int:
        return self._span(tail_ms + _DIGIT_TAIL_MS * sum(map(str.isdigit, word.text)))

    def _gap_before(self, word: TokenWord, peak: int, tail: int) -> int | None:
        """The end of any wordless speech between `peak` and this word, or between the tokens of this word."""
        gaps, least = [(peak + tail, word.start)], self._span(_LOST_BETWEEN_MS)
        for token, following in pairwise(word.spoken):
            gaps.append((max(peak, token.peak) + self._tail_of(word, _TOKEN_TAIL_MS), following.start))
        return next((end for start, end in gaps if len(self._window.voiced(start, end)) >= least), None)

    def _after(self, peak: int, tail: int) -> int:
        return self._window.first_lull(peak + self._span(SHORTEST_TAIL_MS), peak + tail) if tail else peak

    def _before(self, start: int) -> int:
        return self._window.quietest(start - self._span(_LEAD_IN_MS), start + 1)
