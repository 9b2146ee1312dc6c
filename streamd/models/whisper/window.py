"""The stretch of audio that Whisper sees, and which of its positions must be encoded next."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from streamd.audio import Floats
from streamd.audio.mel import DYNAMIC_RANGE, LOG_FLOOR, LogMel, normalise
from streamd.models.whisper.requests import MASKED, PAGE_CELLS, STEM_FRAMES, Encode, View, pages_for
from streamd.models.whisper.tuning import POSITION_SAMPLES, Tuning

_QUIETEST_PEAK = 0.0  # Quieter audio is raised to this log-mel peak, about that of speech at -35 dBFS
_SPEECH = 0.5
_PAUSE_POSITIONS = 25
_LULL = 0.3  # A share of the way from a stretch's quietest frame to its loudest.
_STEPS_PER_DEEP = 4


def _fold_runs(positions: int, tuning: Tuning) -> int:
    return -(-positions // tuning.fold_run) if tuning.fold_run else 0


def _real_cells(positions: int, tuning: Tuning) -> int:
    return min(positions, tuning.longest + tuning.silence) if tuning.fold_run else positions


def audio_cells(positions: int, tuning: Tuning) -> int:
    """The cells that a window needs: one for each position, then the fold's, on pages of their own."""
    return (pages_for(_real_cells(positions, tuning)) + pages_for(_fold_runs(positions, tuning))) * PAGE_CELLS


class Window:
    """Positions in arguments and attributes count from the start of the stream's heard audio."""

    def __init__(self, log_mel: LogMel, positions: int, tuning: Tuning) -> None:
        self._tuning, self._size = tuning, positions
        self._log_mel = log_mel
        self._frames: Floats = np.zeros((0, log_mel.bins), np.float32)
        self._speech: Floats = np.zeros(0, np.float32)  # by position; it may run a little past the frames
        self._samples = 0
        self.is_live = True
        self._bias = np.full(audio_cells(positions, tuning), MASKED, np.float32)
        self._fold_cell = pages_for(_real_cells(positions, tuning)) * PAGE_CELLS
        self._runs = np.arange(_fold_runs(positions, tuning)) * tuning.fold_run
        self.start = 0
        self._encoded = self._frozen = self._last_deep = 0  # these count from `start`

    @property
    def end(self) -> int:
        return self.start + len(self._frames) // 2

    @property
    def is_deep(self) -> bool:
        """Whether the last update was."""
        return self._last_deep == self._encoded

    @property
    def capacity(self) -> int:
        return _real_cells(self._size, self._tuning) - self._tuning.silence

    def append(self, samples: Floats, speech: Floats, *, live: bool = True) -> None:
        self.is_live = live
        self._frames = np.concatenate([self._frames, self._log_mel.push(samples)])
        self._speech = np.concatenate([self._speech, speech[-self._samples % POSITION_SAMPLES :: POSITION_SAMPLES]])
        self._samples += len(samples)

    def restart(self, start: int) -> None:
        """Forget the audio before `start`. The rest moves to new positions, so all of it is encoded afresh."""
        dropped = min(max(start, self.start), self.end) - self.start
        self._frames, self._speech = self._frames[2 * dropped :], self._speech[dropped:]
        self.start += dropped
        self._encoded = self._frozen = self._last_deep = 0

    @contextmanager
    def cut_at(self, end: int) -> Iterator[None]:
        """Hide the audio after `end` for a while. The window must restart both before and after."""
        length = 2 * max(end - self.start, 0)
        self._frames, hidden = self._frames[:length], self._frames[length:]
        yield
        self._frames = np.concatenate([self._frames, hidden])

    def voiced(self, start: int, end: int) -> np.ndarray[tuple[int], np.dtype[np.intp]]:
        """The positions from `start` to `end` that the voice detector took for speech."""
        start = max(start, self.start)
        return start + np.flatnonzero(self._speech[start - self.start : max(end - self.start, 0)] >= _SPEECH)

    def quietest(self, start: int, end: int) -> int:
        """The best place to cut, from `start` up to `end`."""
        start = min(max(start, self.start), self.end)
        frames = self._frames[2 * (start - self.start) : 2 * (max(start, end) - self.start)]
        return start + int(frames.mean(axis=1).argmin()) // 2 if len(frames) else start

    def first_lull(self, start: int, end: int) -> int:
        """The first place from `start` up to `end` that is nearly as quiet as any. Quiet speech may follow it."""
        start = min(max(start, self.start), self.end)
        loudness = self._frames[2 * (start - self.start) : 2 * (max(start, end) - self.start)].mean(axis=1)
        if not len(loudness):
            return start
        return start + int(np.argmax(loudness <= loudness.min() + _LULL * np.ptp(loudness))) // 2

    def clearest_pause(self, start: int, end: int) -> int:
        """The middle of the stretch that is least like speech, from `start` up to `end`."""
        start, end = start - self.start, end - self.start
        loudness = self._frames[2 * start : 2 * end : 2].mean(axis=1)
        likeness = np.convolve(self._speech[start:end] + loudness, np.hanning(_PAUSE_POSITIONS), "valid")
        return self.start + start + int(likeness.argmin()) + _PAUSE_POSITIONS // 2

    def _freezing(self, step: int, *, deep: bool) -> int | None:
        """If this update is deep, how much audio must follow a position for it to freeze."""
        tuning = self._tuning
        # A long step brings its own context, so it is cheapest to make it deep and to freeze most of it at once.
        if step >= tuning.long_step:
            return tuning.long_step_freeze_after if self.is_live else tuning.file_freeze_after
        if deep or not self._encoded:
            return tuning.freeze_after
        # Longer steps mean a busy machine. Deep updates are then further apart, which also gives most positions more
        # audio to follow them.
        spacing = min(max(tuning.deep_every, _STEPS_PER_DEEP * step), tuning.deep_at_least_every)
        if self.end - self.start - self._last_deep < spacing:
            return None
        return max(tuning.freeze_after - (spacing - tuning.deep_every), tuning.busy_freeze_after)

    def encode(self, *, deep: bool) -> Encode:
        """The rows that bring the encoder's state up to date. A deep update takes all that is not frozen."""
        tuning, length = self._tuning, self.end - self.start
        first = max(0, self._encoded - tuning.overlap)
        freeze_after = self._freezing(length - self._encoded, deep=deep)
        if freeze_after is not None:
            first = min(first, self._frozen)
            self._frozen, self._last_deep = max(self._frozen, length - freeze_after), length
        afresh, self._encoded = freeze_after is not None and first == 0, length

        # Never less than at the last deep update, because the runs before that have no folded cell.
        real = max(self._last_deep + tuning.silence, length + tuning.quick_silence)
        real = min(real, self._size) if tuning.fold_run else self._size
        positions = cells = np.arange(first, real)
        self._bias[:] = MASKED
        self._bias[:real] = 0
        # The rest of the padding is folded: the middle of each run stands for what the audio has left of it.
        ends = np.minimum(self._runs + tuning.fold_run, self._size)
        left = ends - np.maximum(self._runs, real)
        live = np.flatnonzero(left > 0)
        self._bias[self._fold_cell + live] = np.log(left[live])
        audio_rows = len(positions)
        if afresh:
            positions = np.concatenate([positions, (self._runs + ends)[live] // 2])
            cells = np.concatenate([cells, self._fold_cell + live])
        past = self._bias.copy()
        past[cells] = MASKED
        frames = self._stem_frames(first, audio_rows, len(positions))
        return Encode(frames, positions, cells, self._bias[cells], _view(past))

    def _stem_frames(self, first: int, audio_rows: int, rows: int) -> Floats:
        """Normalised frames for the rows from `first` on; rows past `audio_rows` are silence."""
        peak = float(self._frames.max(initial=LOG_FLOOR))
        gain = min(max(_QUIETEST_PEAK - peak, 0), DYNAMIC_RANGE)
        indices = 2 * (first + np.arange(audio_rows))[:, None] + np.arange(STEM_FRAMES) - STEM_FRAMES // 2
        heard = (indices >= 0) & (indices < len(self._frames))
        frames = np.full((rows, STEM_FRAMES, self._frames.shape[1]), LOG_FLOOR, np.float32)
        frames[:audio_rows][heard] = self._frames[indices[heard]] + np.float32(gain)
        frames = normalise(frames, peak + gain)
        frames[:audio_rows][(indices < 0) | (indices >= 2 * self._size)] = 0  # the first convolution's padding
        return frames

    def view(self, since: int = 0, until: int | None = None) -> View:
        """What the decoder attends to. Its cells begin with the window's positions, unless `since` hides some."""
        bias = self._bias.copy()
        bias[: max(since - self.start, 0)] = MASKED
        if until is not None:
            bias[max(until - self.start, 1) :] = MASKED
        return _view(bias)


def _view(bias: Floats) -> View:
    by_page = bias.reshape(-1, PAGE_CELLS)
    pages = np.flatnonzero((by_page > MASKED).any(axis=1))
    return View(pages, by_page[pages])
