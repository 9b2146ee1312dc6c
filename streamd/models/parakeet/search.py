"""Greedy search, which can resume from any of its steps when later frames have been encoded again."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamd.audio import Floats
from streamd.models.parakeet.checkpoint import Architecture
from streamd.models.parakeet.requests import FRAME_MS, Join, Predict, Routine
from streamd.models.parakeet.tuning import ParakeetTuning
from streamd.models.parakeet.vocabulary import Pieces
from streamd.models.streaming.words import Token

_JOINED_FRAMES = 5  # A blank moves on by four frames at most, and more rows cost a pass over the weights little.


class Prefix:
    """The predictor after some tokens. Updates mostly find the same tokens again, so what follows is remembered."""

    def __init__(self, output: Floats, state: Floats) -> None:
        self.output, self._state = output, state
        self._longer: dict[int, Prefix] = {}

    def then(self, token: int) -> Routine["Prefix"]:
        if token not in self._longer:
            self._longer[token] = Prefix(*(yield Predict(token, self._state)))
        return self._longer[token]

    def alone(self) -> "Prefix":
        """The same prefix, without what is remembered."""
        return Prefix(self.output, self._state)


class Point(NamedTuple):
    """Where the search stands after a step."""

    frame: int  # The next one to score.
    prefix: Prefix
    token: Token | None = None  # What the step wrote.
    spoke: int | None = None  # The frame of the last token since the predictor began.


class GreedySearch:
    """It keeps no state, so all of a model's streams share it."""

    def __init__(self, sizes: Architecture, pieces: Pieces, tuning: ParakeetTuning, opening: Prefix) -> None:
        self._sizes, self._pieces, self._tuning, self._opening = sizes, pieces, tuning, opening

    def begin(self, frame: int) -> Point:
        """Where a text starts."""
        return Point(frame, self._opening.alone())

    def run(self, point: Point, frames: Floats, first: int, bias: Floats | None) -> Routine[list[Point]]:
        """The steps from `point` to the end of `frames`, which begin with frame `first`.

        `bias` is added to the tokens' logits. It chooses among them, and never makes a blank of one.
        """
        sizes, trail, stays = self._sizes, [], 0
        logits, scored_from = np.zeros((0, sizes.logits), np.float32), 0
        while (frame := point.frame) < first + len(frames):
            if frame >= scored_from + len(logits):
                logits = yield Join(frames[frame - first :][:_JOINED_FRAMES], point.prefix.output)
                scored_from = frame
            row = logits[frame - scored_from]
            token = self._choose(row[: sizes.blank + 1], point, bias)
            duration = sizes.durations[row[sizes.blank + 1 :].argmax()]
            stays = 0 if duration else stays + 1
            if not duration and (token is None or stays >= sizes.tokens_per_frame):
                duration, stays = 1, 0
            if token is None:
                point = Point(frame + duration, point.prefix, None, point.spoke)
            else:
                point, logits = Point(frame + duration, (yield from point.prefix.then(token.id)), token, frame), logits[:0]
            trail.append(point)
        return trail

    def _choose(self, logits: Floats, point: Point, bias: Floats | None) -> Token | None:
        """The token that a frame gives, or None for the blank."""
        tuning, best = self._tuning, int(logits[:-1].argmax())
        # Before a text's first token, favouring words would turn noise into text.
        is_overdue = point.spoke is not None and (point.frame - point.spoke) * FRAME_MS >= tuning.patience_ms
        if logits[-1] > logits[best] + (tuning.nudge if is_overdue and self._pieces.opens_word[best] else 0):
            return None
        if bias is not None:
            best = int((logits[:-1] + bias).argmax())
        top = logits.max()
        probability = math.exp(logits[best] - top) / float(np.exp(logits - top).sum())
        return Token(best, self._pieces.pieces[best], probability, point.frame, point.frame)


def tokens_of(trail: Sequence[Point]) -> list[Token]:
    return [point.token for point in trail if point.token]
