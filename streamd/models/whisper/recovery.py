"""Keeps account of which speech has been given words, and says where to listen again for what has not."""

from collections.abc import Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from streamd.models.streaming.words import TokenWord
from streamd.models.whisper.window import Window
from streamd.text.sentences import ends_sentence

# These count positions that the voice detector took for speech.
_LOST = 75  # This much with no word is a fault.
_LOST_BETWEEN = 50  # So is this much, once words follow it.
_LOST_AT_CLOSE = 25
_ONE_WORD = 8
_GIVE_UP = 100  # Speech that gives no words even in a window of its own is skipped, this much at a time.
_GIVE_UP_CHOICE = 25  # The skip may be this much shorter, to end at a quiet place.
_SENTENCE = 50

# These count positions of any kind.
_SHORTEST_TAIL = 4  # A word lasts at least this long after its last peak.
_LONGEST_TAIL = 40
_TOKEN_TAIL = 15
_DIGIT_TAIL = 15  # A number may last this much longer for each digit.
_LEAD_IN = 12  # A word begins at most this long before the decoder places it.
_SAME_PLACE = 1

_STRAY = 0.2  # A word that is less sure than this, just before lost speech, is part of the loss.


class Trust(Enum):
    DOUBTED = auto()  # No word has settled since the last pause, so the sound may not be speech.
    BELIEVED = auto()


class Loss(NamedTuple):
    """Speech that must be heard again."""

    words_before: int
    start: int
    end: int | None  # None if it runs on to the end of the audio.


def _tail(word: TokenWord) -> int:
    return _LONGEST_TAIL + _digits_tail(word)


def _digits_tail(word: TokenWord) -> int:
    return _DIGIT_TAIL * sum(map(str.isdigit, word.text))


class Recovery:
    """Positions count as the window's do."""

    def __init__(self, window: Window) -> None:
        self._window = window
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
        self._tail, self.trust = _tail(word), Trust.BELIEVED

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
            peak, tail = max(peak, word.last_peak), _tail(word)
            if word.confidence >= _STRAY:
                trusted = (count + 1, peak, tail)
        least = _LOST_AT_CLOSE if closes else _LOST
        voiced = window.voiced(peak + tail, window.end)
        if len(voiced) < least:
            return None
        if peak > window.start or has_context:
            return Loss(len(words), self._after(peak, tail), None)
        # It has had its own window, but its start may be hiding later speech.
        if len(voiced) < _GIVE_UP + least:
            return None
        return Loss(len(words), window.quietest(voiced[_GIVE_UP - _GIVE_UP_CHOICE], voiced[_GIVE_UP]), None)

    def _gap_before(self, word: TokenWord, peak: int, tail: int) -> int | None:
        """The end of any wordless speech between `peak` and this word, or between the tokens of this word."""
        gaps = [(peak + tail, word.start)]
        for token, following in pairwise(word.spoken):
            gaps.append((max(peak, token.peak) + _TOKEN_TAIL + _digits_tail(word), following.start))
        return next((end for start, end in gaps if len(self._window.voiced(start, end)) >= _LOST_BETWEEN), None)

    def _after(self, peak: int, tail: int) -> int:
        return self._window.first_lull(peak + _SHORTEST_TAIL, peak + tail) if tail else peak

    def _before(self, start: int) -> int:
        return self._window.quietest(start - _LEAD_IN, start + 1)

    def find_other_language(self, words: Sequence[TokenWord], *, is_mixed: bool) -> Loss | None:
        """A first sentence that may be in another language than the speech after it."""
        count = next((index + 1 for index, word in enumerate(words[:-1]) if ends_sentence(word.text)), 0)
        if not count or not is_mixed or self.trust is Trust.BELIEVED:
            return None
        window, last = self._window, words[count - 1]
        end = window.quietest(last.last_peak + _SHORTEST_TAIL, words[count].start + 1)
        if min(len(window.voiced(self.since, end)), len(window.voiced(end, window.end))) < _SENTENCE:
            return None
        return Loss(0, self.since, end)

    def repeats_the_past(self, words: Sequence[TokenWord], last: TokenWord | None) -> bool:
        """Whether a segment has one word twice for the same audio, as happens when much the same is said again."""
        if self.trust is Trust.BELIEVED or self.doubt_from <= self._window.start:
            return False
        spoken = [word for word in (last, *words) if word and word.letters]
        return any(
            word.letters == following.letters and following.start - word.start <= _SAME_PLACE
            for word, following in pairwise(spoken)
        )

    @property
    def may_hide_a_word(self) -> bool:
        """A lone word is hard to believe as the sequel of other speech, and easy on its own."""
        window = self._window
        follows_speech = self.trust is Trust.DOUBTED and self.doubt_from > window.start
        return follows_speech and len(window.voiced(self.doubt_from, window.end)) >= _ONE_WORD
