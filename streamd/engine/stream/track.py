"""One stream's audio on its way to a model. It has no I/O, threads or clock."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.hum import HumFilter
from streamd.audio.ring import RingBuffer
from streamd.engine.stream.captions import Place, seconds
from streamd.engine.stream.notices import Notice, Turns
from streamd.engine.stream.segmenter import PRE_ROLL_SAMPLES, Segmenter, Span
from streamd.events import Done, Flushed
from streamd.models.contract import MAX_DECLINED_SAMPLES, Chunk
from streamd.models.vad.detector import BLOCK_SAMPLES

BUFFER_SAMPLES = 30 * SAMPLE_RATE
MAX_STEP_SAMPLES = 10 * SAMPLE_RATE
MAX_WRITE_SAMPLES = 2 * SAMPLE_RATE
_MAX_DETECTION_BLOCKS = 32  # This keeps one upload from holding the voice detector while live streams wait.
_MIN_DETECTION_BLOCKS = 4
_FIRST_STEP_SAMPLES = PRE_ROLL_SAMPLES + SAMPLE_RATE // 8


class Due(NamedTuple):
    """A step that could start now."""

    samples: int
    closes: bool


@dataclass(frozen=True, slots=True)
class Suspended(Done):
    """Ends a stream whose client will send the open segment's audio again, so that segment gets no final."""


@dataclass(frozen=True, slots=True)
class Stalled:
    """A mark that only the engine sees. The audio has stopped for longer than a segment or a turn can be held open."""


Reply = Flushed | Done | Stalled


class Need(Enum):
    """Why a track wants the voice detector."""

    NONE = auto()
    ROUTINE = auto()  # Nothing waits for the answer, so it can be put off a little to share a batch.
    STEP = auto()  # A step would come due.
    BACKLOG = auto()


class Track:
    """Audio is written, then read by the voice detector, then taken by a model in steps.

    It is kept until all its `readers` are past it, each of which gives the first sample that it may still ask for.

    Without `update_samples` there are no partials, and steps are cut by the audio alone. The result then does not
    depend on when or in what pieces the audio arrived.
    """

    def __init__(self, update_samples: int | None, silence_samples: int | None) -> None:
        self._hum_filter = HumFilter()
        self._audio = RingBuffer(BUFFER_SAMPLES)
        self._probabilities = RingBuffer(BUFFER_SAMPLES // BLOCK_SAMPLES + 2)  # It holds one for each block.
        self._segmenter = segmenter = Segmenter(silence_samples)
        self.readers: list[Callable[[], int]] = [lambda: segmenter.position, lambda: segmenter.needed_from]
        self._update_samples = update_samples
        # A mark is where a segment must close. It waits for the voice detector, and then its reply waits for the model.
        self._marks: deque[tuple[int, Reply | None]] = deque()
        self._replies: deque[tuple[int, Reply]] = deque()
        self._taken = 0  # The end of the last chunk.
        self.heard_samples = 0  # How much of the audio before that was given to the model.
        self._span_start: int | None = None  # The start of the span that the model is in the middle of.
        self._suspended: Span | None = None
        self.alarm = math.inf  # Something happens if it is still quiet at this sample.

    @property
    def gives_partials(self) -> bool:
        return self._update_samples is not None

    @property
    def received_samples(self) -> int:
        return self._audio.end

    @property
    def has_room(self) -> bool:
        return self._audio.free >= MAX_WRITE_SAMPLES

    @property
    def has_speech(self) -> bool:
        """Whether speech is going on, or waits to be decoded."""
        return self._segmenter.has_speech

    @property
    def has_paused(self) -> bool:
        """Whether the speech that waits to be decoded has come to an end."""
        return bool(self._segmenter.spans) and self._segmenter.spans[0].closed

    @property
    def is_suspended(self) -> bool:
        """Whether the model has reached the span that `Suspended` cut off."""
        return self.has_paused and self._segmenter.spans[0] is self._suspended

    @property
    def is_flushed(self) -> bool:
        """Whether a flush came just where the decoded audio ends."""
        return any(at == self._taken and isinstance(reply, Flushed) for at, reply in self._replies)

    @property
    def begins_speech(self) -> bool:
        """Whether the next step is the first of its span."""
        return self._span_start is None

    @property
    def step_start(self) -> int:
        return self._segmenter.spans[0].start

    @property
    def span_start(self) -> int:
        """Where the span that the next step is in began."""
        return self.step_start if self._span_start is None else self._span_start

    @property
    def quiet_from(self) -> int:
        """Where the speech ends in the span that the next step is in."""
        return self._segmenter.spans[0].quiet_from

    def quiet_until(self) -> tuple[int, Reply | None]:
        """How far the quiet after the decoded speech is known to last, and the reply that is due there, if any."""
        spans = self._segmenter.spans
        return self._replies[0] if self._reply_is_due else (spans[0].onset if spans else self._segmenter.position, None)

    @property
    def _reply_is_due(self) -> bool:
        spans = self._segmenter.spans
        return bool(self._replies) and not (spans and spans[0].closed and spans[0].end <= self._replies[0][0])

    @property
    def waiting_samples(self) -> int:
        """Speech that the model has not decoded."""
        return sum(span.end - span.start for span in self._segmenter.spans)

    @property
    def unanswered(self) -> int:
        return len(self._marks) + len(self._replies)

    def write(self, samples: Floats) -> None:
        self._audio.write(self._hum_filter.push(samples))

    def read(self, start: int, end: int) -> Floats:
        return self._audio.read(start, end)

    def release(self) -> None:
        """Give the audio's memory back. Only positions may be used after this."""
        self._audio.release()

    def set_pause(self, silence_samples: int | None) -> None:
        self._segmenter.silence_samples = silence_samples

    def hurry(self, silence_samples: int | None) -> None:
        """Have a shorter pause close a span too, or with None no longer."""
        self._segmenter.brief_samples = silence_samples

    def allow_declining(self) -> None:
        """Keep the audio that a model may give back."""
        self.readers.append(self._declinable_from)

    def _declinable_from(self) -> int:
        if self._span_start is None:
            return self._audio.end
        return max(self._span_start, self._taken - MAX_DECLINED_SAMPLES)

    def mark(self, reply: Reply | None) -> None:
        """Close the open segment at the end of the audio so far, then give `reply`."""
        self._marks.append((self._audio.end, reply))
        self._pass_marks()

    def _pass_marks(self) -> None:
        while self._marks and self._marks[0][0] < self._segmenter.position + BLOCK_SAMPLES:
            position, reply = self._marks.popleft()
            span = self._segmenter.close(position)
            if isinstance(reply, Suspended):
                self._suspended = span
            if reply is not None:
                self._replies.append((position, reply))

    def notices(self, turns: Turns | None) -> list[Notice]:
        """The answers to marks whose audio is all decoded. With `turns`, also where speech and turns start and stop."""
        spans, edges = self._segmenter.spans, self._segmenter.take_edges()
        due: list[Notice] = []
        if turns and spans:
            due += turns.quiet_until(seconds(spans[0].onset))
        if turns:
            due += edges
        while self._reply_is_due:
            if not isinstance(reply := self._replies.popleft()[1], Stalled):
                due.append(reply)
            if isinstance(reply, Done):
                return due
        if turns and not spans:
            due += turns.quiet_until(seconds(self._segmenter.position))
        return due

    @property
    def _undetected_blocks(self) -> int:
        return (self._audio.end - self._segmenter.position) // BLOCK_SAMPLES

    def need(self) -> Need:
        """A call of the voice detector costs more than a block does, so it waits until its answer could matter."""
        blocks, segmenter = self._undetected_blocks, self._segmenter
        if blocks >= _MAX_DETECTION_BLOCKS:
            return Need.BACKLOG
        if not blocks:
            return Need.NONE
        if self._marks or segmenter.could_close_within(blocks):
            return Need.STEP
        if not segmenter.is_open and segmenter.position < self.alarm <= segmenter.position + blocks * BLOCK_SAMPLES:
            return Need.STEP
        if segmenter.is_open and self._passes_update(segmenter.position, segmenter.position + blocks * BLOCK_SAMPLES):
            return Need.STEP
        # An onset must be noticed soon, and a live step that waits for a worker should take the newest audio along.
        watching = not segmenter.is_open or (self.gives_partials and self.due() is not None)
        return Need.ROUTINE if watching and blocks >= _MIN_DETECTION_BLOCKS else Need.NONE

    def undetected(self) -> Floats:
        start = self._segmenter.position
        return self.read(start, start + min(self._undetected_blocks, _MAX_DETECTION_BLOCKS) * BLOCK_SAMPLES)

    def detected(self, probabilities: Floats) -> None:
        self._probabilities.write(probabilities)
        for probability in probabilities.tolist():
            self._segmenter.push(probability)
            self._pass_marks()
        self.discard()

    def discard(self) -> None:
        """A reader has moved on, so there may be room for more audio."""
        needed = min(reader() for reader in self.readers)
        self._audio.discard(needed)
        self._probabilities.discard(needed // BLOCK_SAMPLES - 1)

    def _passes_update(self, start: int, end: int) -> bool:
        """Updates fall on a grid, so that streams which started together come due together."""
        return self._update_samples is not None and end // self._update_samples > start // self._update_samples

    def due(self) -> Due | None:
        if not self._segmenter.spans:
            return None
        span = self._segmenter.spans[0]
        waiting = span.end - span.start
        if waiting > MAX_STEP_SAMPLES:
            return Due(MAX_STEP_SAMPLES, closes=False)
        if span.closed:
            return Due(waiting, closes=True)
        # An upload is ahead of the detector, and is better served by one long step than by many short ones.
        if self._undetected_blocks >= _MAX_DETECTION_BLOCKS:
            return None
        after = span.start if self._span_start is not None else span.start + _FIRST_STEP_SAMPLES
        return Due(waiting, closes=False) if self._passes_update(after, span.end) else None

    def take(self, due: Due) -> Chunk:
        """The track keeps the chunk's audio until `advance`."""
        start = self.step_start
        # A mark may close a span inside the block after the last one that has a probability.
        blocks = np.minimum(np.arange(start, start + due.samples) // BLOCK_SAMPLES, self._probabilities.end - 1)
        probabilities = self._probabilities.read(self._probabilities.start, self._probabilities.end)
        speech = (
            probabilities[blocks - self._probabilities.start]
            if len(probabilities)
            else np.zeros(due.samples, np.float32)
        )
        samples = self.read(start, start + due.samples)
        return Chunk(samples, speech, start - self._taken, due.closes, self.gives_partials)

    def advance(self, chunk: Chunk, declined_from: int | None = None) -> Place:
        """The model has decoded `chunk`, or only what came before a heard sample. Returns where that lies."""
        span, floor = self._segmenter.spans[0], self.span_start
        gained = len(chunk.samples) if declined_from is None else declined_from - self.heard_samples
        self._taken = span.start = span.start + gained
        self.heard_samples += gained
        self._span_start = floor
        if chunk.closes and declined_from is None:
            self._span_start = None
            self._segmenter.spans.popleft()
        self.discard()
        return Place(self._taken - self.heard_samples, floor, self._taken)
