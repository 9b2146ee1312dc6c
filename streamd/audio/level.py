"""Brings floating-point audio that is far beyond full scale back within it."""

import numpy as np

from streamd.audio import Floats

_OVERSHOOT = 2.0  # Audio whose level stays below this is left as it is.
_SPIKE = 8.0  # A sample this far beyond full scale is no sound, and would drown the speech around it.
_TURNED_DOWN_TO = 0.25
_WINDOWS_PER_S = 10
_LOUD_SHARE = 0.1  # The level is what this share of a window exceeds, so that a few spikes do not count.
_KEPT_PER_S = 0.9  # The gain comes back by about 1 dB a second.


class Limiter:
    """Turns down audio that is scaled like integers, and silences single huge samples. It holds nothing back."""

    def __init__(self, sample_rate: int) -> None:
        self._sample_rate, self._window = sample_rate, sample_rate // _WINDOWS_PER_S
        self._scale = 1.0
        self._recent: Floats = np.zeros(0, np.float32)

    def push(self, samples: Floats, peak: float) -> Floats:
        """`peak` is the largest magnitude in [samples, channels]."""
        if self._scale == 1 and peak <= _OVERSHOOT:
            self._recent = self._recent[len(samples) :]
            return samples
        blocks = np.split(samples, range(self._window, len(samples), self._window))
        return np.concatenate([self._limited(block) for block in blocks])

    def _limited(self, block: Floats) -> Floats:
        self._recent = recent = np.concatenate([self._recent, np.abs(block).max(axis=1)])[-self._window :]
        rank = round(_LOUD_SHARE * self._window)
        level = float(np.partition(recent, -rank)[-rank]) if len(recent) >= rank else 0.0
        self._scale = max(1.0, self._scale * _KEPT_PER_S ** (len(block) / self._sample_rate))
        if level > _OVERSHOOT:
            self._scale = max(self._scale, level / _TURNED_DOWN_TO)
        elif 0 < level < 1:
            self._scale = 1.0  # These are ordinary samples again, after a burst of nonsense.
        scaled = block / np.float32(self._scale)
        return np.where(np.abs(scaled) > _SPIKE, np.float32(0), scaled)
