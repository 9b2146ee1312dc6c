"""The levels of a microphone's recent sound, by which its neighbours know what has leaked from it. No I/O."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from streamd.audio import SAMPLE_RATE, Floats

HOP_SAMPLES = 256
HOP_S = HOP_SAMPLES / SAMPLE_RATE
NOISE_MARGIN = 10.0  # The noise floor is a minimum, and noise swings this far above it.

_KEPT_HOPS = round(660 / HOP_S)  # A neighbour may come back with ten minutes of audio. This takes 8 MB.
_WINDOW = np.hanning(512).astype(np.float32)
_BAND_STARTS = np.array([100, 400, 800, 1_300, 2_000, 3_000, 4_500]) * len(_WINDOW) // SAMPLE_RATE
_PATTERN_BINS = slice(0, 120)  # They reach 3,750 Hz, which even a telephone nearly does.
_PATTERN_RANGE_DB = 40
_SMOOTHED_BINS = 9
_LEAST_POWER = 1e-6
_FIRST_NOISE_DB = -25.0
_NOISE_RISE_DB = 6 * HOP_S
_REVERBERATION_DECAY_DB = 120 * HOP_S  # Sound dies away by 60 dB in half a second.

_PATTERN_SCALE = 127  # A pattern is stored as bytes.


def _held(peaks_db: Floats, last_db: Floats, fall_db: float) -> Floats:
    """Follows `peaks_db` upward at once, and downward by `fall_db` in a hop."""
    falls = fall_db * np.arange(1, len(peaks_db) + 1, dtype=np.float32)[:, None]
    held: Floats = np.maximum(np.maximum.accumulate(peaks_db + falls), last_db) - falls
    return held


def _patterns(spectra: Floats) -> Floats:
    """The fine shape of each spectrum, of length 1. No gain or tone control changes it."""
    levels_db = 10 * np.log10(spectra[:, _PATTERN_BINS])
    levels_db = np.maximum(levels_db - levels_db.max(axis=1, keepdims=True), -_PATTERN_RANGE_DB)
    edge = _SMOOTHED_BINS // 2
    shapes = levels_db[:, edge:-edge] - sliding_window_view(levels_db, _SMOOTHED_BINS, axis=1).mean(axis=-1)
    patterns: Floats = shapes / (np.linalg.norm(shapes, axis=1, keepdims=True) + 1)
    return patterns


class Trace:
    """Hops count from the first sample. One that has not come yet, or is too old, reads as silence."""

    def __init__(self) -> None:
        self.hops = 0
        self._unread = np.zeros(len(_WINDOW) - HOP_SAMPLES, np.float32)
        self._patterns = np.zeros((_KEPT_HOPS, _PATTERN_BINS.stop - _SMOOTHED_BINS + 1), np.int8)
        self._levels = np.zeros((3, _KEPT_HOPS, len(_BAND_STARTS)), np.float32)
        self._envelope_db = np.full(len(_BAND_STARTS), -np.inf, np.float32)
        self._noise_db = np.full(len(_BAND_STARTS), _FIRST_NOISE_DB, np.float32)

    def add(self, samples: Floats) -> None:
        audio = self._unread = np.concatenate([self._unread, samples.clip(-1, 1)])
        if len(audio) < len(_WINDOW):
            return
        frames = sliding_window_view(audio, len(_WINDOW))[::HOP_SAMPLES]
        self._unread = audio[len(frames) * HOP_SAMPLES :]
        spectra = np.abs(np.fft.rfft(frames * _WINDOW)) ** 2 + _LEAST_POWER
        powers_db = 10 * np.log10(np.add.reduceat(spectra, _BAND_STARTS, axis=-1))
        envelope_db = _held(powers_db, self._envelope_db, _REVERBERATION_DECAY_DB)
        noise_db = -_held(-powers_db, -self._noise_db, _NOISE_RISE_DB)
        self._envelope_db, self._noise_db = envelope_db[-1], noise_db[-1]
        places = np.arange(self.hops, self.hops + len(frames)) % _KEPT_HOPS
        self._patterns[places] = np.round(_PATTERN_SCALE * _patterns(spectra))
        self._levels[:, places] = 10 ** (np.stack([powers_db, envelope_db, noise_db]) / 10)
        self.hops += len(frames)

    def levels(self, first: int, end: int) -> Floats:
        """[3, hops, bands]: the power, the power with its reverberation, and the noise floor."""
        places, is_held = self._places(first, end)
        return self._levels[:, places] * is_held

    def patterns(self, first: int, end: int) -> Floats:
        """[hops, bins]"""
        places, is_held = self._places(first, end)
        return (self._patterns[places] * is_held).astype(np.float32) / np.float32(_PATTERN_SCALE)

    def _places(self, first: int, end: int) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        hops = np.arange(first, end)
        return hops % _KEPT_HOPS, ((hops >= max(0, self.hops - _KEPT_HOPS)) & (hops < self.hops))[:, None]
