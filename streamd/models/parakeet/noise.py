"""Keeps out the words that Parakeet makes of a cough, a laugh or a chord, such as "Yeah"."""

from statistics import fmean

from streamd.models.contract import Chunk, Piece

_CLEAR_SPEECH = 0.9  # The voice detector reaches this on nearly any word, and seldom on a noise that it lets through.
_BELIEVED = 0.7  # A mean confidence that needs no such support.
_MOST_HELD = 8  # No noise gives more words.


class NoiseGate:
    """Holds a segment's words back while both the model and the voice detector doubt them."""

    def __init__(self) -> None:
        self._is_open = False
        self._held: list[Piece] = []

    def admit(self, chunk: Chunk, settled: list[Piece], tentative: list[Piece]) -> tuple[list[Piece], list[Piece]]:
        """The settled and the tentative words that may be shown, now that `chunk` has been heard."""
        settled, self._held = self._held + settled, []
        is_believed = self._is_believed(settled + tentative)
        self._is_open |= chunk.speech.max(initial=0) >= _CLEAR_SPEECH or (is_believed and bool(settled))
        if not (self._is_open or is_believed):
            self._held, settled, tentative = settled, [], []
        if chunk.closes:
            self._is_open, self._held = False, []
        return settled, tentative

    @staticmethod
    def _is_believed(words: list[Piece]) -> bool:
        return len(words) > _MOST_HELD or (bool(words) and fmean(each.confidence for each in words) >= _BELIEVED)
