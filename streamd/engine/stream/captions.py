"""Turns a model's updates into `Partial` and `Final` events."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from streamd.audio import SAMPLE_RATE
from streamd.engine.stream.notices import Draft, ScoredFinal
from streamd.engine.stream.numerals import Numerals
from streamd.events import Final, Partial, Word
from streamd.models.contract import Piece, Update
from streamd.text.sentences import ends_clause, ends_sentence

# Speech with no pause is still cut into segments, at the best place that its length allows.
_SENTENCE_SAMPLES = 6 * SAMPLE_RATE
_CLAUSE_SAMPLES = 20 * SAMPLE_RATE
MAX_SEGMENT_SAMPLES = 30 * SAMPLE_RATE


class Place(NamedTuple):
    """Where a step lies in its stream, in samples."""

    offset: int  # Adding this to a heard sample gives the stream's, because models are not given long pauses.
    floor: int  # The start of the span of speech.
    end: int  # The end of what has been decoded.


@dataclass(frozen=True, slots=True)
class LabelledPiece(Piece):
    speaker: int = 0


def speaker_of(piece: Piece) -> int | None:
    return piece.speaker if isinstance(piece, LabelledPiece) else None


def seconds(samples: int) -> float:
    return round(samples / SAMPLE_RATE, 3)


def text_of(pieces: Iterable[Piece]) -> str:
    return "".join(piece.text for piece in pieces).strip()


def words_of(pieces: Iterable[Piece]) -> tuple[Word, ...]:
    return tuple(
        Word(
            piece.text.strip(),
            seconds(piece.start_sample),
            seconds(piece.end_sample),
            round(piece.confidence, 3),
            speaker=speaker_of(piece),
        )
        for piece in pieces
    )


def placed(pieces: Iterable[Piece], offset: int, floor: int, end: int) -> Iterator[Piece]:
    """At the stream's times, in order, and between `floor` and `end`."""
    for piece in pieces:
        start = min(max(piece.start_sample + offset, floor), end)
        floor = min(max(piece.end_sample + offset, start), end)
        yield replace(piece, start_sample=start, end_sample=floor)


class Captions:
    """The open segment of one stream. Cutting a segment here does not cut the model's context."""

    def __init__(self, *, partials: bool, cut_at_phrases: bool, drafts: bool = False) -> None:
        self._drafts = drafts
        self._partials, self._cut_at_phrases = partials, cut_at_phrases
        self._segment = 0
        self._stable: list[Piece] = []
        self._shown: tuple[str, str] | None = None  # The last partial's text and stable text.
        self._last_end = 0
        self._model = self._language = ""
        self._audio_end = 0
        self.numerals: Numerals | None = None

    @property
    def has_words(self) -> bool:
        """Whether words have settled since the last final."""
        return self._last_settled is not None

    @property
    def _last_settled(self) -> Piece | None:
        pieces = (self.numerals and self.numerals.waiting) or self._stable
        return pieces[-1] if pieces else None

    def settle(self, update: Update, place: Place, model: str) -> list[Final]:
        """No segment has words of two voices or models, so one that declines the rest of its audio ends it too."""
        finals = self.close() if model != self._model and self.has_words else []
        self._model, self._language, self._audio_end = model, update.language, place.end
        self._last_end = max(self._last_end, place.floor)
        for piece in placed(update.settled, place.offset, self._last_end, place.end):
            if (last := self._last_settled) and speaker_of(piece) != speaker_of(last):
                finals += self.close()
            self._last_end = piece.end_sample
            for written in self.numerals.settle([piece], closes=False) if self.numerals else [piece]:
                self._stable.append(written)
                if self._is_full():
                    finals.append(self._cut())
        return finals + (self.close() if update.declined_from is not None and self.has_words else [])

    def show(self, tentative: list[Piece], place: Place) -> list[Partial]:
        """A partial, if there is anything new."""
        if not self._partials:
            return []
        pieces = list(placed(tentative, place.offset, max(self._last_end, place.floor), place.end))
        pieces = [*self._stable, *(self.numerals.preview(pieces) if self.numerals else pieces)]
        shown = (text_of(pieces), text_of(self._stable))
        if shown == (self._shown or ("", "")):
            return []
        self._shown = shown
        fields = (self._segment, *shown, seconds(place.end))
        return [Draft(*fields, words_of(pieces)) if self._drafts else Partial(*fields)]

    def close(self) -> list[Final]:
        """A final, unless the segment has had neither words nor a partial."""
        if self.numerals:
            self._stable += self.numerals.settle([], closes=True)
        return [self._cut()] if self._stable or self._shown else []

    def _is_full(self) -> bool:
        last = self._stable[-1]
        length = last.end_sample - self._stable[0].start_sample
        at_phrase = (length >= _SENTENCE_SAMPLES and ends_sentence(last.text)) or (
            length >= _CLAUSE_SAMPLES and ends_clause(last.text)
        )
        return length >= MAX_SEGMENT_SAMPLES or bool(self._cut_at_phrases and at_phrase)

    def _cut(self) -> Final:
        words = words_of(self._stable)
        start, end = (words[0].start, words[-1].end) if words else (seconds(self._last_end), seconds(self._audio_end))
        fields = (self._segment, text_of(self._stable), start, end, self._language, words)
        doubts = [piece.no_speech_probability for piece in self._stable if piece.no_speech_probability is not None]
        final = ScoredFinal(*fields, fmean(doubts)) if self._drafts and doubts else Final(*fields)
        final = replace(final, model=self._model, speaker=words[0].speaker if words else None)
        self._segment, self._stable, self._shown = self._segment + 1, [], None
        return final
