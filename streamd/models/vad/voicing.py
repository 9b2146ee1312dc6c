"""The voice detector's opinion of each word, for models that have none of their own on whether they heard speech."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.models.contract import Chunk, Piece

_STRIDE_SAMPLES = SAMPLE_RATE // 50
_KEPT_SAMPLES = 30 * SAMPLE_RATE  # A word settles within this much audio.
_LATE_SAMPLES = SAMPLE_RATE // 2  # A model may place a word this long after it was said.


class Voicing:
    """One stream's recent probabilities of speech. Live streams report none, so they keep none."""

    def __init__(self) -> None:
        self._probabilities: Floats = np.zeros(0, np.float32)  # There is one for each stride, up to the newest audio.
        self._samples = 0

    def hear(self, chunk: Chunk) -> None:
        if not chunk.live:
            new = chunk.speech[-self._samples % _STRIDE_SAMPLES :: _STRIDE_SAMPLES]
            self._probabilities = np.concatenate([self._probabilities[-_KEPT_SAMPLES // _STRIDE_SAMPLES :], new])
        self._samples += len(chunk.samples)

    def judged(self, pieces: Sequence[Piece]) -> list[Piece]:
        """Each piece keeps its own probability of no speech, if it has a higher one."""
        if not len(self._probabilities):
            return list(pieces)
        return [
            replace(each, no_speech_probability=max(each.no_speech_probability or 0, self._doubt(each)))
            for each in pieces
        ]

    def _doubt(self, piece: Piece) -> float:
        """The probability of no speech where the word is most like speech."""
        oldest = -(-self._samples // _STRIDE_SAMPLES) - len(self._probabilities)
        ends = np.array([piece.start_sample - _LATE_SAMPLES, piece.end_sample]) // _STRIDE_SAMPLES - oldest
        first, last = ends.clip(0, len(self._probabilities) - 1)
        return 1 - float(self._probabilities[first : last + 1].max())
