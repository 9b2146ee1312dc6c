"""The audio as Whisper sees it: a window, and its padding folded into a few cells."""

import numpy as np

from streamd.audio import Floats
from streamd.audio.mel import DYNAMIC_RANGE, LOG_FLOOR, LogMel, normalise
from streamd.models.streaming.window import Window
from streamd.models.whisper.requests import MASKED, PAGE_CELLS, STEM_FRAMES, Encode, View, pages_for
from streamd.models.whisper.tuning import POSITION_SAMPLES, Tuning

_QUIETEST_PEAK = 0.0  # Quieter audio is raised to this log-mel peak, about that of speech at -35 dBFS


def _fold_runs(positions: int, tuning: Tuning) -> int:
    return -(-positions // tuning.fold_run) if tuning.fold_run else 0


def _real_cells(positions: int, tuning: Tuning) -> int:
    return min(positions, tuning.longest + tuning.silence) if tuning.fold_run else positions


def audio_cells(positions: int, tuning: Tuning) -> int:
    """The cells that a window needs: one for each position, then the fold's, on KV pages of their own."""
    return (pages_for(_real_cells(positions, tuning)) + pages_for(_fold_runs(positions, tuning))) * PAGE_CELLS


class PaddedWindow(Window):
    """A window with the silence that fills it out to the length on which Whisper was trained."""

    def __init__(self, log_mel: LogMel, positions: int, tuning: Tuning) -> None:
        super().__init__(log_mel, POSITION_SAMPLES, tuning)
        self._tuning, self._size = tuning, positions
        self.capacity = _real_cells(positions, tuning) - tuning.silence
        self._bias = np.full(audio_cells(positions, tuning), MASKED, np.float32)
        self._fold_cell = pages_for(_real_cells(positions, tuning)) * PAGE_CELLS
        self._runs = np.arange(_fold_runs(positions, tuning)) * tuning.fold_run

    def encode(self, *, deep: bool) -> Encode:
        """The rows that bring the encoder's state up to date."""
        tuning, length = self._tuning, self.end - self.start
        first, is_deep = self.freezer.advance(length, deep=deep, live=self.is_live)

        # Never less than at the last deep update, because the runs before that have no folded cell.
        real = max(self.freezer.last_deep + tuning.silence, length + tuning.quick_silence)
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
        if is_deep and first == 0:
            positions = np.concatenate([positions, (self._runs + ends)[live] // 2])
            cells = np.concatenate([cells, self._fold_cell + live])
        past = self._bias.copy()
        past[cells] = MASKED
        frames = self._stem_frames(first, audio_rows, len(positions))
        # A few rows past the audio still read it, and the window's last rows read the convolution's padding.
        heard_rows = audio_rows if real == self._size else min(length + STEM_FRAMES // 2 - first, audio_rows)
        return Encode(frames, positions, cells, self._bias[cells], _view(past), heard_rows)

    def _stem_frames(self, first: int, audio_rows: int, rows: int) -> Floats:
        """Normalised frames for the rows from `first` on; rows past `audio_rows` are silence."""
        peak = float(self.frames.max(initial=LOG_FLOOR))
        gain = min(max(_QUIETEST_PEAK - peak, 0), DYNAMIC_RANGE)
        indices = 2 * (first + np.arange(audio_rows))[:, None] + np.arange(STEM_FRAMES) - STEM_FRAMES // 2
        heard = (indices >= 0) & (indices < len(self.frames))
        frames = np.full((rows, STEM_FRAMES, self.frames.shape[1]), LOG_FLOOR, np.float32)
        frames[:audio_rows][heard] = self.frames[indices[heard]] + np.float32(gain)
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
