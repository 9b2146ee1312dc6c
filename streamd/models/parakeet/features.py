"""Parakeet's log-mel features, from the incremental STFT. They are not yet normalised."""

from functools import cache

import numpy as np

from streamd.audio import Floats
from streamd.audio.mel import FRAME_SAMPLES, HOP_SAMPLES, FilterBank, slaney_filters
from streamd.audio.stft import Framer, rfft

LOG_GUARD = np.float32(2**-24)
LOOKAHEAD_SAMPLES = FRAME_SAMPLES // 2
FFT_SIZE = 512
PRE_EMPHASIS = np.float32(0.97)
WINDOW = np.hanning(FRAME_SAMPLES).astype(np.float32)


@cache
def _filters(bins: int) -> FilterBank:
    return FilterBank(slaney_filters(bins, FFT_SIZE))


class EmphasisedMel:
    """Column t is centred on sample 160 t, with silence before the start."""

    def __init__(self, bins: int) -> None:
        self.bins, self._last = bins, np.zeros(1, np.float32)
        self._framer = Framer(FRAME_SAMPLES, HOP_SAMPLES, 0)
        self._framer.push(np.zeros(LOOKAHEAD_SAMPLES, np.float32))

    def push(self, samples: Floats) -> Floats:
        """The columns that `samples` complete, as [columns, bins]."""
        signal = np.concatenate([self._last, samples])
        self._last = signal[-1:].copy()
        frames = self._framer.push(signal[1:] - PRE_EMPHASIS * signal[:-1])
        padded = np.zeros((len(frames), FFT_SIZE), np.float32)
        padded[:, :FRAME_SAMPLES] = frames * WINDOW
        spectra = rfft(padded)
        features: Floats = np.log(_filters(self.bins)(spectra.real**2 + spectra.imag**2) + LOG_GUARD)
        return features
