"""Scores labels by voice against who really spoke when. Labels are matched to people one to one, in the best way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamd.events import Final

Spoken = tuple[str, float, float]
"""A person, and when they began and stopped."""

_FRAME_S = 0.01


def best_match(gains: NDArray[np.int64]) -> int:
    """The largest sum of entries of which no two share a row or a column, by the Hungarian method."""
    size = max(gains.shape)
    costs = -np.pad(gains, [(0, size - each) for each in gains.shape]).astype(float)
    row_prices, column_prices = np.zeros(size), np.zeros(size + 1)
    owners = np.full(size + 1, -1)  # Each column's row. The last column is where a new row starts.
    for row in range(size):
        owners[column := size] = row
        slack, came_from, seen = np.full(size, np.inf), np.zeros(size, int), np.zeros(size + 1, bool)
        while owners[column] >= 0:
            seen[column] = True
            reduced = costs[owners[column]] - row_prices[owners[column]] - column_prices[:size]
            nearer = ~seen[:size] & (reduced < slack)
            slack[nearer], came_from[nearer] = reduced[nearer], column
            step = slack[column := int(np.where(seen[:size], np.inf, slack).argmin())]
            row_prices[owners[seen]] += step
            column_prices[seen] -= step
            slack -= step
        while column != size:
            owners[column], column = owners[came_from[column]], int(came_from[column])
    return int(-costs[owners[:size], np.arange(size)].sum())


def _frame(at_s: float) -> int:
    return max(0, round(at_s / _FRAME_S))


def _activity(stretches: Sequence[tuple[object, float, float]], frames: int) -> NDArray[np.int64]:
    """Whether each person or label is speaking, as [people, frames]."""
    rows = {who: row for row, who in enumerate(dict.fromkeys(who for who, _, _ in stretches))}
    active = np.zeros((len(rows), frames), np.int8)
    for who, start_s, end_s in stretches:
        active[rows[who], _frame(start_s) : _frame(end_s)] = 1
    return active.astype(np.int64)


@dataclass
class SpeakerTally:
    """Sums over recordings."""

    words: int = 0
    wrong_words: int = 0
    speech_frames: int = 0
    wrong_frames: int = 0

    def add(self, turns: Sequence[Spoken], finals: Sequence[Final], labels: Mapping[int, int]) -> None:
        """`labels` has one for the segment of each final."""
        frames = 1 + _frame(max([0, *(end for _, _, end in turns), *(final.end for final in finals)]))
        people = _activity(turns, frames)
        given = _activity([(labels[final.segment], final.start, final.end) for final in finals], frames)
        speaking = people.sum(axis=0)
        self.speech_frames += int(speaking.sum())
        self.wrong_frames += int(np.maximum(speaking, given.sum(axis=0)).sum()) - best_match(people @ given.T)

        counts = np.zeros((len(people), max(labels.values(), default=0) + 1), np.int64)
        for final in finals:
            for word in final.words:
                if speaking[middle := _frame((word.start + word.end) / 2)] == 1:
                    counts[:, labels[final.segment]] += people[:, middle]
        self.words += int(counts.sum())
        self.wrong_words += int(counts.sum()) - best_match(counts)

    def summary(self) -> dict[str, object]:
        """A word counts if just one person speaks at its middle. The error rate counts overlap, and has no collar."""
        return {
            "words": self.words,
            "wrong_words": self.wrong_words,
            "wrong_word_rate": round(100 * self.wrong_words / self.words, 2) if self.words else None,
            "der": round(100 * self.wrong_frames / self.speech_frames, 2) if self.speech_frames else None,
        }
