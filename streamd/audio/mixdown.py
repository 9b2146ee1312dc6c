"""Several channels to one, without letting a channel of reversed polarity cancel the others."""

from collections.abc import Sequence

import numpy as np

from streamd.audio import Floats

_MEMORY = 0.975  # This share of the channels' covariance is kept from one block to the next.
_OPPOSED = -0.7  # Rooms do not produce such a correlation, and miswired cables do.
_CENTRE = "FC"
_BESIDE_CENTRE = 0.3


def channel_gains(names: Sequence[str]) -> Floats:
    """What to multiply channels by before they are averaged, given FFmpeg's names for their loudspeakers.

    Surround sound has its dialogue in the centre, so the other channels are turned down by 10 dB. None is left out,
    because some formats call any six channels 5.1, even if each is one person's microphone.
    """
    if _CENTRE not in names:
        return np.ones(len(names), np.float32)
    gains = np.array([1 if name == _CENTRE else _BESIDE_CENTRE for name in names], np.float32)
    gains /= gains.mean()
    return gains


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
        # Signs are relative to the first channel, so that the mix keeps its own when another gets louder.
        signs = np.where(opposed == opposed[0], 1, -1)
        return block @ (signs / len(signs)).astype(np.float32)
