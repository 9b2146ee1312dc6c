"""Takes mains hum out of a stream, with no delay. Audio that has none passes unchanged."""

import numpy as np

from streamd.audio import SAMPLE_RATE, Floats

_HERTZ = np.array([50, 100, 150, 200, 250, 60, 120, 180, 240])
_BLOCK_SAMPLES = SAMPLE_RATE // 10  # It holds whole cycles of each tone, so none leaks into another.
_BLOCK_TIMES = np.arange(_BLOCK_SAMPLES) / _BLOCK_SAMPLES
_ANGLES = 2 * np.pi * _HERTZ[:, None] * np.arange(_BLOCK_SAMPLES) / SAMPLE_RATE
_ANALYSIS = (np.stack([np.cos(_ANGLES), -np.sin(_ANGLES)]) * 2 / _BLOCK_SAMPLES).astype(np.float32)

_FAINTEST = 0.002  # An amplitude.
_STEADY_BLOCKS = 4  # A tone is hum once it has kept its amplitude and phase this long, as a voice does not.
# These are shares of a tone's amplitude.
_STEADY = 0.3
_GONE = 0.3
_MOST_ERROR = 0.15  # Any more in one block is speech.
# These are the shares of each error that correct a tone.
_AMPLITUDE_GAIN = 0.4
_DRIFT_GAIN = 0.1


class HumFilter:
    """Follows each tone from block to block, and subtracts what it predicts. Any chunking gives the same samples."""

    def __init__(self) -> None:
        self._block: Floats = np.zeros(_BLOCK_SAMPLES, np.float32)
        self._filled = 0
        self._hum: Floats | None = None  # What the block that is being filled is expected to hold.
        # Each of these has an entry for each tone. Complex amplitudes are those at the middle of a block.
        self._last = np.zeros(len(_HERTZ), complex)
        self._expected = np.zeros(len(_HERTZ), complex)  # It is zero for a tone that is not hum.
        self._drift = np.zeros(len(_HERTZ))  # In radians a block, because the mains is never exactly in tune.
        self._steady_blocks = np.zeros(len(_HERTZ), int)

    def push(self, samples: Floats) -> Floats:
        cleaned, start = samples, 0
        while start < len(samples):
            first, count = self._filled, min(_BLOCK_SAMPLES - self._filled, len(samples) - start)
            self._block[first : first + count] = samples[start : start + count]
            if self._hum is not None:
                cleaned = samples.copy() if cleaned is samples else cleaned
                cleaned[start : start + count] -= self._hum[first : first + count]
            start, self._filled = start + count, (first + count) % _BLOCK_SAMPLES
            if not self._filled:
                self._learn()
        return cleaned

    def _learn(self) -> None:
        real, imaginary = np.einsum("ptn,n->pt", _ANALYSIS, self._block)
        heard = real + 1j * imaginary
        last, self._last = self._last, heard
        is_steady = (abs(heard - last) < _STEADY * abs(heard)) & (abs(heard) > _FAINTEST)
        self._steady_blocks = (self._steady_blocks + 1) * is_steady
        if self._hum is None and self._steady_blocks.max() < _STEADY_BLOCKS:
            return
        expected, drift = self._expected, self._drift
        expected[abs(heard) < _GONE * abs(expected)] = 0
        known = expected != 0
        error = heard[known] / expected[known] - 1
        error *= _MOST_ERROR / np.maximum(abs(error), _MOST_ERROR)
        expected[known] *= 1 + _AMPLITUDE_GAIN * error
        drift[known] += _DRIFT_GAIN * error.imag
        new = ~known & (self._steady_blocks >= _STEADY_BLOCKS)
        expected[new], drift[new] = heard[new], np.angle(heard[new] / last[new])
        expected *= np.exp(1j * drift)
        tones = np.flatnonzero(expected)
        phases = _ANGLES[tones] + np.angle(expected[tones, None]) + drift[tones, None] * (_BLOCK_TIMES - 0.5)
        waves = abs(expected[tones, None]) * np.cos(phases.astype(np.float32))
        self._hum = waves.sum(axis=0, dtype=np.float32) if len(tones) else None
