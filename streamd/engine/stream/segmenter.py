"""Endpointing: turns speech probabilities into the spans of audio that the model should hear."""

from collections import deque
from dataclasses import dataclass

from streamd.audio import SAMPLE_RATE
from streamd.engine.stream.captions import seconds
from streamd.engine.stream.notices import Notice, SpeechStarted, SpeechStopped
from streamd.models.vad.detector import BLOCK_SAMPLES

PRE_ROLL_SAMPLES = SAMPLE_RATE // 2
_STARTS = 0.5  # A block with this probability of speech opens a span.
_CONTINUES = 0.3  # A block with this probability keeps a span open.


@dataclass(slots=True)
class Span:
    """Speech with the quiet around it. The engine moves `start` on as the model takes it."""

    start: int
    end: int
    onset: int  # Where the speech itself begins.
    closed: bool = False
    quiet_from: int = 0  # Where the speech itself ends, so far.


class Segmenter:
    """Positions are samples. With no `silence_samples`, all audio is one span, until `close` is called."""

    def __init__(self, silence_samples: int | None) -> None:
        self.silence_samples = silence_samples
        self.brief_samples: int | None = None  # While it is set, a pause this long closes a span too.
        self._quiet_samples = 0
        self._speech_until = 0
        self._floor = 0  # No span may start before this, because the last one ended here.
        self._edges: list[Notice] = []
        self.spans: deque[Span] = deque()
        self.position = 0

    @property
    def is_open(self) -> bool:
        return bool(self.spans) and not self.spans[-1].closed

    @property
    def has_speech(self) -> bool:
        """Whether speech is going on, or waits to be decoded. With no `silence_samples` a span may hold none."""
        return bool(self.spans) and (self.silence_samples is not None or self._speech_until > self.spans[0].start)

    @property
    def needed_from(self) -> int:
        """Audio before this will never be asked for."""
        return self.spans[0].start if self.spans else self._next_start

    @property
    def _next_start(self) -> int:
        return max(self._floor, self.position - PRE_ROLL_SAMPLES)

    def could_close_within(self, blocks: int) -> bool:
        """Whether that many more blocks would close the open span, if all were quiet."""
        if not self.is_open or self.silence_samples is None:
            return False
        least_samples = min(self.silence_samples, self.brief_samples or self.silence_samples)
        return self._quiet_samples + blocks * BLOCK_SAMPLES >= least_samples

    def take_edges(self) -> list[Notice]:
        """Where speech has started and stopped since the last call."""
        edges, self._edges = self._edges, []
        return edges

    def push(self, probability: float) -> None:
        """Take the next block."""
        end = self.position + BLOCK_SAMPLES
        if not self.is_open and (probability >= _STARTS or self.silence_samples is None):
            self._open(Span(self._next_start, end, max(self._floor, self.position)))
        self.position = end
        if probability >= _STARTS:
            self._speech_until = end
        if self.is_open:
            self.spans[-1].end = end
            self._quiet_samples = 0 if probability >= _CONTINUES else self._quiet_samples + BLOCK_SAMPLES
            self.spans[-1].quiet_from = end - self._quiet_samples
            if self.could_close_within(0):
                self.close(end)

    def _open(self, span: Span) -> None:
        self.spans.append(span)
        self._edges.append(SpeechStarted(seconds(span.onset)))

    def close(self, end: int) -> Span | None:
        """End and return the open span, if there is one. `end` may lie inside the next block."""
        if not self.is_open and self.silence_samples is None and end > self._floor:
            self._open(Span(self._floor, end, self._floor))
        if not self.is_open:
            return None
        self.spans[-1].end, self.spans[-1].closed = end, True
        self._floor = end
        self._edges.append(SpeechStopped(seconds(end)))
        return self.spans[-1]
