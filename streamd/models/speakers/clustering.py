"""Groups one stream's phrases by voice."""

import numpy as np

from streamd.audio import Floats
from streamd.models.speakers.embedding import unit

MAX_SPEAKERS = 20
REMEMBERED_PHRASES = 400

_SAME_VOICE = 0.35
_LEAST_S = 0.8


class Voices:
    """Phrases are numbered from 0 as they are heard."""

    def __init__(self, count: int | None) -> None:
        self._most = count or MAX_SPEAKERS
        self._sums: list[Floats] = []

    def enrol(self, embedding: Floats, seconds: float) -> None:
        """Add a voice that is known beforehand. It takes the next label."""
        self._sums.append(embedding * seconds)

    def hear(self, embedding: Floats, seconds: float, change: float) -> list[int]:
        """Returns the first labels of the oldest phrases that have had none."""
        likeness = [float(unit(total) @ embedding) for total in self._sums]
        if not likeness or (max(likeness) < _SAME_VOICE and seconds >= _LEAST_S and len(likeness) < self._most):
            self.enrol(embedding, seconds)
            return [len(likeness)]
        self._sums[label := int(np.argmax(likeness))] += embedding * seconds
        return [label]

    def close(self) -> list[int]:
        """Speech has ended, so every phrase gets its first label."""
        return []

    def changes(self) -> dict[int, int]:
        """The phrases whose labels have changed since the last call."""
        return {}
