"""Greedy search, which can resume from any of its steps when later frames have been encoded again."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol, cast

import numpy as np

from streamd.audio import Floats
from streamd.models.parakeet.checkpoint import Architecture
from streamd.models.parakeet.requests import FRAME_MS, Frames, Join, Predict, Routine
from streamd.models.parakeet.tuning import ParakeetTuning
from streamd.models.parakeet.vocabulary import Pieces
from streamd.models.streaming.words import Token

_JOINED_FRAMES = 5  # A blank moves on by four frames at most, and more rows cost a pass over the weights little.


class Prefix(Protocol):
    """The predictor after some tokens."""

    def then(self, token: int) -> Routine["Prefix"]: ...


class HostPrefix:
    """Updates mostly find the same tokens again, so what follows is remembered."""

    def __init__(self, output: Floats, state: Floats) -> None:
        self.output, self._state = output, state
        self._longer: dict[int, HostPrefix] = {}

    def then(self, token: int) -> Routine["HostPrefix"]:
        if token not in self._longer:
            self._longer[token] = HostPrefix(*(yield Predict(token, self._state)))
        return self._longer[token]

    def alone(self) -> "HostPrefix":
        """The same prefix, without what is remembered."""
        return HostPrefix(self.output, self._state)


class Point(NamedTuple):
    """Where the search stands after a step."""

    frame: int  # The next one to score.
    prefix: Prefix
    token: Token | None = None  # What the step wrote.
    spoke: int | None = None  # The frame of the last token since the predictor began.
    score: float = 0.0  # The logarithm of the probability of all the steps so far.
    is_steered: bool = False  # Whether the search left its own way here, to keep to a language.
    heard: Token | None = None  # What the step wrote, if `token` has been rewritten or withheld.


class ParakeetSearch(Protocol):
    def begin(self, frame: int, tokens: Sequence[int]) -> Routine[Point]:
        """Where a text starts, or goes on after these tokens."""

    def run(
        self, point: Point, frames: Frames, first: int, bias: Floats | None, *, refused: int | None = None
    ) -> Routine[list[Point]]:
        """The steps from `point` to the end of `frames`, which begin with frame `first`.

        `bias` is added to the tokens' logits. It chooses among them, and never makes a blank of one. The first token
        is not `refused`.
        """

    def weigh(self, point: Point, frames: Frames, first: int) -> Routine[tuple[Floats, int]]:
        """The log probability of each next token, with the blank last, and how many frames the step takes."""


class GreedySearch:
    """The search on the host. `resident/search_graph.py` follows the same rules on a GPU."""

    def __init__(self, sizes: Architecture, pieces: Pieces, tuning: ParakeetTuning, opening: HostPrefix) -> None:
        self._sizes, self._pieces, self._tuning, self._opening = sizes, pieces, tuning, opening

    def begin(self, frame: int, tokens: Sequence[int]) -> Routine[Point]:
        prefix = self._opening.alone()
        for token in tokens:
            prefix = yield from prefix.then(token)
        return Point(frame, prefix)

    def run(
        self, point: Point, frames: Frames, first: int, bias: Floats | None, *, refused: int | None = None
    ) -> Routine[list[Point]]:
        sizes, trail, stays = self._sizes, [], 0
        logits, scored_from = np.zeros((0, sizes.logits), np.float32), 0
        while (frame := point.frame) < first + len(frames):
            if frame >= scored_from + len(logits):
                logits = yield _join(frames[frame - first :][:_JOINED_FRAMES], point)
                scored_from = frame
            scores, duration = self._read(logits[frame - scored_from])
            token = self._choose(scores, point, bias, refused)
            score = point.score + float(scores[token.id if token else -1])
            stays = 0 if duration else stays + 1
            if not duration and (token is None or stays >= sizes.tokens_per_frame):
                duration, stays = 1, 0
            if token is None:
                point = Point(frame + duration, point.prefix, None, point.spoke, score)
            else:
                point = Point(frame + duration, (yield from point.prefix.then(token.id)), token, frame, score)
                logits, refused = logits[:0], None
            trail.append(point)
        return trail

    def weigh(self, point: Point, frames: Frames, first: int) -> Routine[tuple[Floats, int]]:
        (row,) = yield _join(frames[point.frame - first :][:1], point)
        return self._read(row)

    def _read(self, row: Floats) -> tuple[Floats, int]:
        sizes = self._sizes
        logits = row[: sizes.blank + 1] - row[: sizes.blank + 1].max()
        return logits - np.log(np.exp(logits).sum()), sizes.durations[row[sizes.blank + 1 :].argmax()]

    def _choose(self, logits: Floats, point: Point, bias: Floats | None, refused: int | None) -> Token | None:
        """The token that a frame gives, or None for the blank."""
        tuning, best = self._tuning, int(logits[:-1].argmax())
        if point.spoke is None and self._pieces.goes_on[best]:
            # The last word before a pause has gone out, so nothing can be added to it.
            best = int(np.where(self._pieces.goes_on, -np.inf, logits[:-1]).argmax())
        # Before a text's first token, favouring words would turn noise into text.
        is_overdue = point.spoke is not None and (point.frame - point.spoke) * FRAME_MS >= tuning.patience_ms
        if logits[-1] > logits[best] + (tuning.nudge if is_overdue and self._pieces.opens_word[best] else 0):
            return None
        if bias is not None:
            biased = logits[:-1] + bias
            if point.spoke is None:
                biased[self._pieces.goes_on] = -np.inf
            if refused is not None:
                biased[refused] = -np.inf
            best = int(biased.argmax())
        return Token(best, self._pieces.pieces[best], math.exp(logits[best]), point.frame, point.frame)


def _join(frames: Frames, point: Point) -> Join:
    return Join(cast(Floats, frames), cast(HostPrefix, point.prefix).output)
