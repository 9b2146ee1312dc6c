"""Keeps out words that nobody said: "Yeah" for a cough or a chord, and an ending for a sentence that broke off."""

import re
from collections.abc import Sequence
from statistics import fmean

from streamd.models.contract import Chunk, Piece
from streamd.models.parakeet.tuning import ParakeetTuning
from streamd.models.streaming.window import Window
from streamd.models.streaming.words import TokenWord

_CLEAR_SPEECH = 0.9  # The voice detector reaches this on nearly any word, and seldom on a noise that it lets through.
_BELIEVED = 0.7  # A mean confidence that needs no such support.
_LAUGHTER = re.compile(r"\W*(?:(?:ha|heh|hee|hah)\W*)+", re.IGNORECASE)
_GUESS = 0.3  # A lone word that is less likely than this is not believed, whatever the detector heard.
_MOST_HELD = 8  # No noise gives more words.


def said(words: Sequence[TokenWord], window: Window, tuning: ParakeetTuning) -> list[TokenWord]:
    """Where the voice stops, the model may go on by itself. It begins doubtfully, and then grows sure of its text."""
    kept, is_inventing = [], False
    end, within, least = window.end, window.span(tuning.voice_within_ms), window.span(tuning.least_voice_ms)
    for word in words:
        voice = window.count_voiced(word.start + 1, word.start + 1 + within)
        if voice >= least or (voice == max(end - word.start - 1, 0) and window.count_voiced(end - 1, end)):
            is_inventing = False  # It has a voice, or the end of the audio has cut that off.
        elif word.letters:
            sure = tuning.fading_sure if voice else tuning.unvoiced_sure
            is_inventing |= min(token.probability for token in word.spoken) < sure
        if not is_inventing:
            kept.append(word)
    return kept


class NoiseGate:
    """Holds a segment's words back until they are taken for speech. After that, all the rest pass."""

    def __init__(self) -> None:
        self.has_heard_speech = False  # Whether any word of the stream's has passed.
        self._is_open = False
        self._clearest = 0.0  # The segment's highest probability of speech.
        self._held: list[Piece] = []

    def admit(self, chunk: Chunk, settled: list[Piece], tentative: list[Piece]) -> tuple[list[Piece], list[Piece]]:
        """The settled and the tentative words that may be shown, now that `chunk` has been heard."""
        settled, self._held = self._held + settled, []
        if not self._is_open:
            self._clearest = max(self._clearest, float(chunk.speech.max(initial=0)))
            if not self._is_speech(settled + tentative):
                self._held, settled, tentative = settled[-_MOST_HELD:], [], []
        if settled:
            self._is_open = self.has_heard_speech = True
        if chunk.closes:
            self._is_open, self._clearest, self._held = False, 0.0, []
        return settled, tentative

    def _is_speech(self, words: list[Piece]) -> bool:
        if all(_LAUGHTER.fullmatch(each.text) for each in words):
            return False
        confidence = fmean(each.confidence for each in words)
        if self._clearest >= _CLEAR_SPEECH:
            return len(words) > 1 or confidence >= _GUESS
        return len(words) > _MOST_HELD or confidence >= _BELIEVED
