"""The stretch of a stream's audio that a model may still encode, and where it holds speech and pauses."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.mel import HOP_SAMPLES
from streamd.models.streaming.freezing import Freezer
from streamd.models.streaming.pacing import Pacing

_SPEECH = 0.5
_PAUSE_MS = 500
_LULL = 0.3  # A share of the way from a stretch's quietest frame to its loudest.


class FrontEnd(Protocol):
    bins: int

    def push(self, samples: Floats) -> Floats:
        """The log-mel frames that `samples` complete, one for each hop."""


class Window:
    """A position is one row of the encoder's output. Positions count from the start of the stream's heard audio."""

    def __init__(self, front_end: FrontEnd, position_samples: int, pacing: Pacing) -> None:
        self._front_end, self.position_samples, self.pacing = front_end, position_samples, pacing
        self._stride = position_samples // HOP_SAMPLES  # The frames in a position.
        self._position_ms = 1_000 * position_samples // SAMPLE_RATE
        self.frames: Floats = np.zeros((0, front_end.bins), np.float32)
        self._speech: Floats = np.zeros(0, np.float32)  # By position. It may run a little past the frames.
        self._is_voiced = b""  # The same as ones and zeros, which are far quicker to search.
        self._samples = self.start = 0
        self.is_live = True
        self.freezer = Freezer(pacing, self._position_ms)

    @property
    def end(self) -> int:
        return self.start + len(self.frames) // self._stride

    def span(self, ms: int) -> int:
        """How many positions it takes to cover this much time."""
        return -(-ms // self._position_ms)

    def append(self, samples: Floats, speech: Floats, *, live: bool = True) -> None:
        self.is_live, size = live, self.position_samples
        self.frames = np.concatenate([self.frames, self._front_end.push(samples)])
        self._speech = np.concatenate([self._speech, speech[-self._samples % size :: size]])
        self._is_voiced = (self._speech >= _SPEECH).tobytes()
        self._samples += len(samples)

    def restart(self, start: int) -> None:
        """Forget the audio before `start`. All the rest is then encoded afresh."""
        self.forget_before(start)
        self.freezer = Freezer(self.pacing, self._position_ms)

    def forget_before(self, start: int) -> None:
        dropped = min(max(start, self.start), self.end) - self.start
        self.frames, self._speech = self.frames[self._stride * dropped :], self._speech[dropped:]
        self._is_voiced = self._is_voiced[dropped:]
        self.start += dropped

    @contextmanager
    def cut_at(self, end: int) -> Iterator[None]:
        """Hide the audio after `end` for a while. The window must restart both before and after."""
        self.frames, hidden = np.split(self.frames, [self._stride * max(end - self.start, 0)])
        yield
        self.frames = np.concatenate([self.frames, hidden])

    def voiced(self, start: int, end: int) -> np.ndarray[tuple[int], np.dtype[np.intp]]:
        """The positions from `start` to `end` that the voice detector took for speech."""
        start = max(start, self.start)
        return start + np.flatnonzero(self._speech[start - self.start : max(end - self.start, 0)] >= _SPEECH)

    def count_voiced(self, start: int, end: int) -> int:
        first = self.start
        return self._is_voiced.count(1, start - first if start > first else 0, end - first) if end > first else 0

    def voice_end(self, start: int, end: int) -> int:
        """The end of the last speech from `start` to `end`, or `end` if there is none."""
        first = self.start
        last = self._is_voiced.rfind(1, start - first if start > first else 0, end - first) if end > first else -1
        return end if last < 0 else first + last + 1

    def pauses(self, start: int, least_ms: int) -> list[int]:
        """The middle of each pause of at least this length, between the speech from `start` on."""
        voiced = self.voiced(start, self.end)
        before = np.flatnonzero(np.diff(voiced) > self.span(least_ms))
        return [int(middle) for middle in (voiced[before] + voiced[before + 1]) // 2]

    def _loudness(self, start: int, end: int) -> tuple[int, Floats]:
        """The place in the window that is nearest to `start`, and each frame's loudness from there up to `end`."""
        start = min(max(start, self.start), self.end)
        first, last = self._stride * (start - self.start), self._stride * (max(start, end) - self.start)
        return start, self.frames[first:last].mean(axis=1)

    def quietest(self, start: int, end: int) -> int:
        """The best place to cut, from `start` up to `end`."""
        start, loudness = self._loudness(start, end)
        return start + int(loudness.argmin()) // self._stride if len(loudness) else start

    def first_lull(self, start: int, end: int) -> int:
        """The first place from `start` up to `end` that is nearly as quiet as any. Quiet speech may follow it."""
        start, loudness = self._loudness(start, end)
        if not len(loudness):
            return start
        return start + int(np.argmax(loudness <= loudness.min() + _LULL * np.ptp(loudness))) // self._stride

    def clearest_pause(self, start: int, end: int) -> int:
        """The middle of the stretch that is least like speech, from `start` up to `end`."""
        (start, loudness), pause = self._loudness(start, end), self.span(_PAUSE_MS)
        likeness = self._speech[start - self.start : end - self.start] + loudness[:: self._stride]
        return start + int(np.convolve(likeness, np.hanning(pause), "valid").argmin()) + pause // 2
