"""Several channels to one, without letting a channel of reversed polarity cancel the others."""

import numpy as np

from streamd.audio import Floats

_MEMORY = 0.975  # of the channels' covariance, per block
_OPPOSED = -0.7  # a correlation that rooms do not produce and miswired cables do


class Mixdown:
    """Averages channels in fixed blocks, turning over any that opposes the loudest."""

    def __init__(self, channels: int, block_samples: int) -> None:
        self._block_samples = block_samples
        self._covariance = np.zeros((channels, channels))
        self._rest: Floats = np.zeros((0, channels), np.float32)

    def push(self, samples: Floats, *, drain: bool = False) -> Floats:
        """Mix [samples, channels]. Less than a block is held back, unless `drain` is set."""
        samples = np.concatenate([self._rest, samples])
        ready = len(samples) if drain else len(samples) - len(samples) % self._block_samples
        self._rest = samples[ready:]
        mono = np.empty(ready, np.float32)
        for first in range(0, ready, self._block_samples):
            block = samples[first : first + self._block_samples]
            mono[first : first + len(block)] = self._mix(block)
        return mono

    def _mix(self, block: Floats) -> Floats:
        self._covariance = _MEMORY * self._covariance + block.T @ block
        energy = self._covariance.diagonal()
        loudest = energy.argmax()
        opposed = self._covariance[loudest] < _OPPOSED * np.sqrt(energy * energy[loudest])
        # Relative to the first channel, so that the mix keeps its sign when another becomes the loudest.
        signs = np.where(opposed == opposed[0], 1, -1)
        return block @ (signs / len(signs)).astype(np.float32)
