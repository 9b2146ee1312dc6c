"""Raises quiet audio for the voice detector, which would miss it. The models get the audio as it came."""

from dataclasses import dataclass

import numpy as np

from streamd.audio import Floats

_TARGET_PEAK = 0.25
_MAX_GAIN = 100.0
_PEAK_DECAY = 0.99  # For each block, which makes 2.7 dB a second.


@dataclass
class Leveller:
    """One stream's gain."""

    peak: float = 0.0

    def levelled(self, blocks: Floats) -> Floats:
        """`blocks` is [blocks, samples]."""
        centred: Floats = blocks - blocks.mean(axis=1, keepdims=True)  # An offset would pass for loudness.
        gains = np.empty((len(blocks), 1), np.float32)
        for index, peak in enumerate(np.abs(centred).max(axis=1).tolist()):
            self.peak = max(peak, self.peak * _PEAK_DECAY, _TARGET_PEAK / _MAX_GAIN)
            gains[index] = min(max(_TARGET_PEAK, self.peak), 1.0) / self.peak
        return centred * gains
