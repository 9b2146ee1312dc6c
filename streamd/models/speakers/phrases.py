"""Cuts words into phrases, each of which is taken to have one voice.

A change of speaker nearly always falls between two words, and mostly at a sentence's end or a pause. So phrases are cut
there, and each says how likely a change is at its start.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from streamd.audio import SAMPLE_RATE
from streamd.models.contract import Piece
from streamd.text.sentences import ends_clause, ends_sentence

_PAUSE_SAMPLES = int(0.3 * SAMPLE_RATE)
_LONGEST_SAMPLES = 2 * SAMPLE_RATE
_LEAST_SAMPLES = int(0.6 * SAMPLE_RATE)  # Running speech is not cut into anything shorter.
_CLAUSE_WORTH_SAMPLES = SAMPLE_RATE // 4  # As a place to cut, a comma is as good as a gap of this length.

# The chance of a change of speaker at each kind of boundary.
_AFTER_SENTENCE_AND_PAUSE = 0.5
_AFTER_SENTENCE = 0.25
_AFTER_PAUSE = 0.1
_AFTER_CLAUSE = 0.04
_WITHIN_CLAUSE = 0.01


@dataclass(frozen=True, slots=True)
class Phrase:
    pieces: Sequence[Piece]
    change: float  # The chance, from the words alone, that another voice said the phrase before.

    @property
    def start(self) -> int:
        return self.pieces[0].start_sample

    @property
    def end(self) -> int:
        return max(self.start, self.pieces[-1].end_sample)


class PhraseCutter:
    """The phrases depend only on the words and on where `close` is called, and not on when the words arrive."""

    def __init__(self) -> None:
        self.open: list[Piece] = []
        self._previous: Piece | None = None  # The last word before those, unless the speech has ended since.

    def push(self, piece: Piece) -> list[Phrase]:
        phrases = []
        if self.open and piece.start_sample - self.open[-1].end_sample >= _PAUSE_SAMPLES:
            phrases.append(self._cut(len(self.open)))
        self.open.append(piece)
        while len(self.open) > 1 and piece.end_sample - self.open[0].start_sample > _LONGEST_SAMPLES + _LEAST_SAMPLES:
            phrases.append(self._cut(max(range(1, len(self.open)), key=self._merit)))
        if ends_sentence(piece.text):
            phrases.append(self._cut(len(self.open)))
        return phrases

    def close(self) -> list[Phrase]:
        phrases = [self._cut(len(self.open))] if self.open else []
        self._previous = None
        return phrases

    def _merit(self, count: int) -> tuple[bool, int, int]:
        """How good a phrase the first `count` words make."""
        last, length = self.open[count - 1], self.open[count - 1].end_sample - self.open[0].start_sample
        gap = self.open[count].start_sample - last.end_sample + _CLAUSE_WORTH_SAMPLES * ends_clause(last.text)
        return _LEAST_SAMPLES <= length <= _LONGEST_SAMPLES, gap, length

    def _cut(self, count: int) -> Phrase:
        pieces, self.open = self.open[:count], self.open[count:]
        previous, self._previous = self._previous, pieces[-1]
        return Phrase(pieces, _AFTER_SENTENCE_AND_PAUSE if previous is None else _change(previous, pieces[0]))


def _change(before: Piece, after: Piece) -> float:
    has_pause = after.start_sample - before.end_sample >= _PAUSE_SAMPLES
    if ends_sentence(before.text):
        return _AFTER_SENTENCE_AND_PAUSE if has_pause else _AFTER_SENTENCE
    if has_pause:
        return _AFTER_PAUSE
    return _AFTER_CLAUSE if ends_clause(before.text) else _WITHIN_CLAUSE
