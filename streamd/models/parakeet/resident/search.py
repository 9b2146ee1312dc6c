"""One stream's side of the search on the device: it says where to resume, and makes a trail of what comes down."""

import math
from collections.abc import Callable, Sequence
from typing import cast

from streamd.audio import Floats
from streamd.models.parakeet.requests import Frames, Routine
from streamd.models.parakeet.resident.requests import FRAME_CELLS, NONE, STATE_CELLS, STEPS, Advance, Cursor, Weigh
from streamd.models.parakeet.search import Point
from streamd.models.streaming.words import Token

_REMEMBERED_TOKENS = 32  # A state that has been overwritten is made again from at least this many.


class StoredPrefix:
    """A state in the slot, and the tokens that it has yet to be fed. They go up with the next request."""

    __slots__ = ("serial", "tokens", "unfed")

    def __init__(self, tokens: tuple[int, ...], serial: int, unfed: int) -> None:
        """`serial` counts the stream's states. The last `unfed` of the `tokens` come after that one."""
        self.tokens, self.serial, self.unfed = tokens, serial, unfed

    def then(self, token: int) -> Routine["StoredPrefix"]:
        yield from ()
        return StoredPrefix((*self.tokens, token), self.serial, self.unfed + 1)


class ResidentSearch:
    def __init__(self, pieces: Sequence[bytes], patience: int, bias_row: Callable[[Floats | None], int]) -> None:
        """A word is overdue `patience` frames after the last token. The blank comes after the `pieces`."""
        self._pieces, self._patience, self._bias_row = pieces, patience, bias_row
        self._stored = 0  # How many states there have been.

    def begin(self, frame: int, tokens: Sequence[int]) -> Routine[Point]:
        yield from ()
        return Point(frame, StoredPrefix((len(self._pieces), *tokens), NONE, 1 + len(tokens)))

    def run(
        self, point: Point, frames: Frames, first: int, bias: Floats | None, *, refused: int | None = None
    ) -> Routine[list[Point]]:
        trail: list[Point] = []
        shift, end, stays = cast(range, frames).start - first, first + len(frames), 0
        while (frame := point.frame) < end:
            prefix, opens = cast(StoredPrefix, point.prefix), point.spoke is None
            state, tokens = self._resume(prefix)
            due = 0 if point.spoke is None else point.spoke + self._patience - frame
            place = state, self._stored % STATE_CELLS, (frame + shift) % FRAME_CELLS, end - frame
            cursor = Cursor(*place, opens, due, stays, self._bias_row(bias), NONE if refused is None else refused)
            steps = yield Advance(cursor, tokens)
            self._note_fed(prefix, min(len(tokens), STEPS))
            if prefix.unfed:
                continue
            count = self._follow(point, steps, max(len(tokens) - 1, 0), trail)
            if not count:
                break  # Only a device that computes nothing gives no step, and the self-test refuses that.
            point = trail[-1]
            stays = int(steps[-1][-1])
            if point.prefix is not prefix:
                refused = None
        return trail

    def weigh(self, point: Point, frames: Frames, first: int) -> Routine[tuple[Floats, int]]:
        prefix, frame = cast(StoredPrefix, point.prefix), (cast(range, frames).start + point.frame - first)
        while True:
            state, tokens = self._resume(prefix)
            cursor = Cursor(state, self._stored % STATE_CELLS, frame % FRAME_CELLS)
            if len(tokens) <= 1:
                break
            yield Advance(cursor, tokens)
            self._note_fed(prefix, min(len(tokens), STEPS))
        answer: tuple[Floats, int] = yield Weigh(cursor, tokens[0] if tokens else NONE)
        self._note_fed(prefix, len(tokens))
        return answer

    def _resume(self, prefix: StoredPrefix) -> tuple[int, tuple[int, ...]]:
        """The cell of a state, and the tokens that lead from it to this prefix."""
        if NONE < prefix.serial < self._stored - STATE_CELLS:
            prefix.serial, prefix.unfed = NONE, len(prefix.tokens)
        cell = NONE if prefix.serial == NONE else prefix.serial % STATE_CELLS
        return cell, prefix.tokens[len(prefix.tokens) - prefix.unfed :]

    def _note_fed(self, prefix: StoredPrefix, count: int) -> None:
        if count:
            self._stored += count
            prefix.serial, prefix.unfed = self._stored - 1, prefix.unfed - count

    def _follow(self, point: Point, steps: Sequence[Sequence[float]], start: int, trail: list[Point]) -> int:
        """Add the steps from `start` on to the trail. Returns how many there were."""
        pieces, blank, length = self._pieces, len(self._pieces), len(trail)
        origin = frame = point.frame
        prefix, spoke, score = cast(StoredPrefix, point.prefix), point.spoke, point.score
        (labels, log_probabilities, moves, _), tokens = steps, prefix.tokens[-_REMEMBERED_TOKENS:]
        for index in range(start, STEPS):
            if not (label := labels[index]):
                break
            token, score = None, score + (log_probability := log_probabilities[index])
            if (found := int(label) - 1) != blank:
                token, spoke = Token(found, pieces[found], math.exp(log_probability), frame, frame), frame
                tokens += (found,)
                if index == STEPS - 1:
                    prefix = StoredPrefix(tokens, prefix.serial, 1)
                else:
                    prefix = StoredPrefix(tokens, self._stored, 0)
                    self._stored += 1
            frame = origin + int(moves[index])
            trail.append(Point(frame, prefix, token, spoke, score))
        return len(trail) - length
