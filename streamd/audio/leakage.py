"""Silences a microphone while all that it hears is the voice at another one.

Leakage is a copy of another channel, a little later and weaker. The cross-correlation of two channels' whitened spectra
(GCC-PHAT) finds such a copy, and the frames in which it does teach the coupling: how loud one channel is in the other,
band by band. A channel is muted while the couplings and its noise explain all its sound. Channels that share no sound
have no coupling, so they pass unchanged however quiet they are.
"""

from collections import deque

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from streamd.audio import SAMPLE_RATE, Floats

_HOP_SAMPLES = 256
_HOP_S = _HOP_SAMPLES / SAMPLE_RATE
_MAX_BLOCK_SAMPLES = 16 * _HOP_SAMPLES  # This bounds the memory that spectra take.
_FADE = np.minimum(np.arange(1, _HOP_SAMPLES + 1) / 64, 1).astype(np.float32)[:, None]

_COPY_WINDOW = np.hanning(1_024)
_COPY_HZ = np.fft.rfftfreq(len(_COPY_WINDOW), 1 / SAMPLE_RATE)
_COPY_BINS = (_COPY_HZ >= 150) & (_COPY_HZ <= 3_600)  # Even a telephone has these.
_LAGS = np.arange(-320, 321)  # Sound goes seven metres in 320 samples.
_COPY_CORRELATION = 0.3
_COPY_HOPS = 5  # Two voices may be alike by chance, but not at one lag for this long.
_ONSET_HOPS = 8
_ONSET_RISE = 10 ** (20 / 10)
_SUSPECT_CORRELATION = 0.45
_PURE_COPY_CORRELATION = 0.7  # At this, nobody else is speaking.
_LEAST_LEAD_SAMPLES = 8
_OTHER_VOICE_RISE = 10 ** (24 / 10)  # A copy that is this far above the coupling is another voice than the one learnt.
_HINT_DB = 12.0  # Gains may be unequal, so another sign of whose voice it is counts as much as this much level.
_LEAST_ADVANTAGE_DB = 3.0  # With less, a voice belongs to neither channel, and stays on both.

_LEVEL_WINDOW = np.hanning(512)
_BAND_STARTS = np.array([100, 400, 800, 1_300, 2_000, 3_000, 4_500]) * len(_LEVEL_WINDOW) // SAMPLE_RATE
_LEAST_POWER = 1e-6  # Rounding to 16 bits makes this much noise, though digital silence does not show it.
_REVERBERATION_DECAY = 10 ** (-120 * _HOP_S / 10)  # Sound dies away by 60 dB in half a second.
_NOISE_RISE = 10 ** (6 * _HOP_S / 10)
_NOISE_MARGIN = 10.0  # The noise floor is a minimum, and noise swings this far above it.

_LEARNING_STEP = 10 ** (1 / 10)  # A coupling moves by 1 dB in a hop, so it follows the median of what is seen.
_REFUTED_SHARE = 0.1  # A coupling falls whenever a channel holds less than this share of the leakage that it predicts.
_LEAKAGE_MARGIN = 4.0
_OWN_SHARE = 0.2  # A channel has a sound of its own if this share of its power is unexplained.
_OWN_HOLD_HOPS = round(0.13 / _HOP_S)  # The weak end of a word may lie under the leakage.
_DROWNED_SHARE = 0.25
_LEAKAGE_HOLD_HOPS = round(0.4 / _HOP_S)

_Doubles = NDArray[np.float64]


class LeakageFilter:
    """Each hop's gain comes from the audio before it. So no audio is held back, and how it is cut does not matter."""

    def __init__(self, channels: int) -> None:
        self.channels = channels
        self._recent = np.zeros((len(_COPY_WINDOW) - _HOP_SAMPLES, channels), np.float32)  # It ends in the open hop.
        self._gains = np.ones((2, channels), np.float32)  # The open hop fades from the first to the second.
        bands = len(_BAND_STARTS)
        self._envelope = np.zeros((channels, bands))
        self._noise = np.full((channels, bands), np.inf)
        self._coupling = np.zeros((channels, channels, bands))  # The power in a channel for each unit in a source.
        self._hop = 0
        self._totals = deque([np.full(channels, np.inf)], _ONSET_HOPS)  # The latest envelopes, over all bands.
        self._lags = np.zeros(channels, int)
        self._copy_hops = np.zeros(channels, int)  # How long each channel has been a copy at its lag.
        self._own_power = np.zeros(channels)
        self._own_until = np.zeros(channels, int)
        self._leaks_until = np.zeros(channels, int)

    def filtered(self, block: Floats) -> Floats:
        """Takes and gives [samples, channels] at the engine's rate."""
        if self.channels == 1 or not len(block):
            return block
        starts = range(0, len(block), _MAX_BLOCK_SAMPLES)
        return np.concatenate([self._filtered(block[start : start + _MAX_BLOCK_SAMPLES]) for start in starts])

    def _filtered(self, block: Floats) -> Floats:
        audio = np.concatenate([self._recent, np.nan_to_num(block, posinf=0, neginf=0)])
        offset = len(self._recent) % _HOP_SAMPLES
        hops = (offset + len(block)) // _HOP_SAMPLES
        gains = list(self._gains)
        if hops:
            frames = sliding_window_view(audio, len(_COPY_WINDOW), axis=0)[::_HOP_SAMPLES]
            powers = _band_powers(frames)
            loudest = powers.sum(axis=2).argmax(axis=1)
            gains += map(self._judge, powers, loudest, *_copies(frames, loudest))
        self._recent, self._gains = audio[hops * _HOP_SAMPLES :], np.array(gains[-2:])
        levels = np.array(gains)[:, None]
        faded = levels[:-1] + (levels[1:] - levels[:-1]) * _FADE
        result: Floats = block * faded.reshape(-1, self.channels)[offset : offset + len(block)]
        return result

    def _judge(self, power: _Doubles, loudest: int, correlations: _Doubles, lags: NDArray[np.intp]) -> Floats:
        """Takes one hop's [channels, bands], and gives each channel's next gain."""
        self._hop += 1
        self._envelope = np.maximum(power, self._envelope * _REVERBERATION_DECAY)
        if self._hop * _HOP_SAMPLES >= len(_LEVEL_WINDOW):  # Until then, part of the window lies before the audio.
            self._noise = np.minimum(self._envelope, self._noise * _NOISE_RISE)
        noise = self._noise * _NOISE_MARGIN
        self._copy_hops = (correlations > _COPY_CORRELATION) * (1 + self._copy_hops * (abs(lags - self._lags) <= 1))
        self._lags = lags
        for channel in np.flatnonzero(self._copy_hops >= _COPY_HOPS).tolist():
            self._learn(loudest, channel, correlations[channel], noise)
        passes = ~self._suspects(loudest, correlations)
        if self._coupling.any():
            passes &= self._follow_couplings(power, noise)
        return passes.astype(np.float32)

    def _suspects(self, loudest: int, correlations: _Doubles) -> NDArray[np.bool_]:
        """A copy that begins with its source is muted before it is proved, or a talk's first syllable would leak."""
        totals = self._envelope.sum(axis=1)
        begins = totals > self._totals[0] * _ONSET_RISE
        self._totals.append(totals)
        is_weak = 10 * np.log10(totals[loudest] / totals) > _LEAST_ADVANTAGE_DB
        is_unknown = ~self._coupling[:, loudest].any(axis=1)
        follows = (correlations > _SUSPECT_CORRELATION) & (self._lags > -_LEAST_LEAD_SAMPLES)
        suspects: NDArray[np.bool_] = follows & is_weak & is_unknown & begins & begins[loudest]
        return suspects

    def _follow_couplings(self, power: _Doubles, noise: _Doubles) -> NDArray[np.bool_]:
        """Gives the channels that hold more than leakage, or none."""
        sound = np.maximum(self._envelope - noise, 0)
        predicted = self._coupling * sound
        self._coupling[predicted * _REFUTED_SHARE > self._envelope[:, None]] /= _LEARNING_STEP
        leakage = predicted.sum(axis=1) * _LEAKAGE_MARGIN
        own = np.maximum(power - leakage - noise, 0).sum(axis=1)
        has_own = own > _OWN_SHARE * power.sum(axis=1)
        self._own_power = np.maximum(own, self._own_power * _REVERBERATION_DECAY)
        # A breath does not hold a channel open for leakage that drowns it.
        self._own_until[self._own_power < _DROWNED_SHARE * predicted.sum(axis=(1, 2))] = 0
        self._own_until[has_own] = self._hop + _OWN_HOLD_HOPS
        # Only a channel with a sound of its own can mute another, so a voice is never muted everywhere.
        is_open = self._own_until > self._hop
        hears_other = (predicted[:, is_open].sum(axis=1) > self._noise).any(axis=1)
        self._leaks_until[hears_other] = self._hop + _LEAKAGE_HOLD_HOPS
        return is_open | (self._leaks_until <= self._hop)

    def _learn(self, loudest: int, other: int, correlation: float, noise: _Doubles) -> None:
        """Two channels hold one sound. It belongs to the one that hears it louder and first."""
        totals = self._envelope.sum(axis=1)
        advantage_db = 10 * np.log10(totals[loudest] / totals[other])
        known = self._coupling[other, loudest] @ self._envelope[loudest]
        if abs(self._lags[other]) >= _LEAST_LEAD_SAMPLES:
            advantage_db += _HINT_DB * np.sign(self._lags[other])
        elif known and totals[other] > known * _OTHER_VOICE_RISE and advantage_db < _HINT_DB:
            if correlation < _PURE_COPY_CORRELATION:
                return
            advantage_db -= _HINT_DB
        source, hearer = (loudest, other) if advantage_db > 0 else (other, loudest)
        is_loud = self._envelope[source] > noise[source]
        if abs(advantage_db) < _LEAST_ADVANTAGE_DB or not is_loud.any():
            return
        coupling = self._coupling[hearer, source]
        if not coupling.any():
            self._own_until[hearer] = self._own_power[hearer] = 0  # What it has just heard was not its own after all.
            coupling[:] = totals[hearer] / totals[source]
        seen = self._envelope[hearer] / self._envelope[source]
        coupling[is_loud] = seen.clip(coupling / _LEARNING_STEP, coupling * _LEARNING_STEP)[is_loud]


def _band_powers(frames: Floats) -> _Doubles:
    """From [hops, channels, samples] to [hops, channels, bands]."""
    spectra = np.fft.rfft(frames[..., -len(_LEVEL_WINDOW) :] * _LEVEL_WINDOW)
    return np.add.reduceat(np.abs(spectra) ** 2, _BAND_STARTS, axis=-1) + _LEAST_POWER


def _copies(frames: Floats, loudest: NDArray[np.intp]) -> tuple[_Doubles, NDArray[np.intp]]:
    """For each hop and channel, how like the loudest channel it is, and how many samples behind that it is."""
    hops = np.arange(len(frames))
    phases = np.sign(np.fft.rfft(frames * _COPY_WINDOW)) * _COPY_BINS
    correlations = np.fft.irfft(phases * phases[hops, loudest, None].conj())[..., _LAGS]
    strengths = np.abs(correlations) * len(_COPY_WINDOW) / (2 * _COPY_BINS.sum())  # Either polarity counts.
    strengths[hops, loudest] = 0
    return strengths.max(axis=-1), _LAGS[strengths.argmax(axis=-1)]
