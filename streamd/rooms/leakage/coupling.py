"""Finds one microphone's sound in another's, and judges which sound is a microphone's own. No I/O.

Separate connections share no sample clock, so their waveforms cannot be compared as one input's channels are. A copy is
found instead by the shape of its spectra and the course of its level, anywhere within a few seconds. That gives the
coupling: how far apart the two count their time, and how loud one is in the other. Microphones that share no sound have
no coupling, so they pass unchanged however quiet they are.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from streamd.audio import Floats
from streamd.rooms.leakage.trace import HOP_S, NOISE_MARGIN, Trace

SEARCH_HOPS = round(3 / HOP_S)
WINDOW_HOPS = 40
LOOKAHEAD_HOPS = 6
ADVANTAGE = 10 ** (6 / 10)  # A voice belongs to the microphone that hears it this much louder, and otherwise to both.

_LOUD_SHARE = 0.01  # A hop with this share of its window's peak counts as sound.
_LEAST_LOUD_HOPS = 12
# Unrelated speech seldom reaches this likeness at any shift, and then its level does not follow within this spread.
_COPY_SIMILARITY, _LEVEL_SPREAD_DB = 0.3, 2.5
_BAND_SPREAD = 4.0  # A band that the copy hardly used says little, so none may be further than this from the whole.
_LEARNING_RATE = 0.3
_REFUTED_SHARE = 0.05
_LEAKAGE_MARGIN = 4.0
_BLUR_HOPS = 2  # A shift is known to about this.
_OWN_SHARE = 0.2  # A hop has a sound of its own if this share of its power is unexplained.
_OWN_HOPS = 3  # An echo may rise above the margin, but not for this long.
_OWN_HOLD_HOPS = 10  # The weak end of a word may lie under the leakage.
_LEAKAGE_HOLD_HOPS = 25


class Coupling(NamedTuple):
    source: Trace
    shift: int  # Adding this to a hop of the hearer gives the source's hop with the same sound.
    gains: Floats  # These are of power, for each band.

    def leakage(self, first: int, end: int) -> Floats:
        """[hops, bands]: what the hearer should have of the source."""
        envelope = self.source.levels(first + self.shift - _BLUR_HOPS, end + self.shift + _BLUR_HOPS)[1]
        leakage: Floats = sliding_window_view(envelope, 2 * _BLUR_HOPS + 1, axis=0).max(axis=-1) * self.gains
        return leakage

    def is_refuted(self, hearer: Trace, end: int) -> bool:
        """Whether the source has just been loud, and the hearer has had almost none of it."""
        powers, _, noise = self.source.levels(end - WINDOW_HOPS + self.shift, end + self.shift)
        if _loud_hops(powers, noise).sum() < _LEAST_LOUD_HOPS:
            return False
        heard = hearer.levels(end - WINDOW_HOPS - LOOKAHEAD_HOPS, end + LOOKAHEAD_HOPS)[0]
        return bool(heard.sum() < _REFUTED_SHARE * (powers * self.gains).sum())


def _loud_hops(powers: Floats, noise: Floats) -> NDArray[np.bool_]:
    totals = powers.sum(axis=1)
    return np.asarray(totals > np.maximum(NOISE_MARGIN * noise.sum(axis=1), _LOUD_SHARE * totals.max()))


def peak(trace: Trace, first: int, end: int) -> float:
    """The greatest power of any sound above the noise, or 0."""
    powers, _, noise = trace.levels(first, end)
    return float(powers.sum(axis=1)[_loud_hops(powers, noise)].max(initial=0))


def find_copy(hearer: Trace, end: int, source: Trace, about: int, known: Coupling | None) -> Coupling | None:
    """The coupling, if the hearer's window before `end` is a weaker copy of the source at `about` that shift."""
    first = end - WINDOW_HOPS
    powers, envelope, noise = hearer.levels(first, end)
    if len(loud := np.flatnonzero(_loud_hops(powers, noise))) < _LEAST_LOUD_HOPS:
        return None
    shifts = np.arange(about - SEARCH_HOPS, about + SEARCH_HOPS + 1)
    candidates = sliding_window_view(source.patterns(first + shifts[0], end + shifts[-1]), len(shifts), axis=0)
    own = hearer.patterns(first, end)
    # A matrix product would start the threads of BLAS, which then wait for the cores that the model is using.
    likeness = sum((np.einsum("b,bs->s", own[hop], candidates[hop]) for hop in loud), np.zeros(len(shifts))) / len(loud)
    if likeness.max() < _COPY_SIMILARITY:
        return None
    shift = int(shifts[likeness.argmax()])
    if len(loud := loud[first + shift + loud < source.hops]) < _LEAST_LOUD_HOPS:
        return None  # Too little of the source has come yet.
    copy, original = envelope[loud], source.levels(first + shift, end + shift)[1][loud]
    if not original.all() or np.std(10 * np.log10(copy.sum(axis=1) / original.sum(axis=1))) > _LEVEL_SPREAD_DB:
        return None  # It is chance, or the hearer has a voice of its own too.
    copy, original = copy.sum(axis=0), original.sum(axis=0)
    if (gain := copy.sum() / original.sum()) > 1 / ADVANTAGE:
        return None
    gains = (copy / original).clip(gain / _BAND_SPREAD, gain * _BAND_SPREAD)
    return Coupling(source, shift, known.gains * (gains / known.gains) ** _LEARNING_RATE if known else gains)


class LeakageVerdict(NamedTuple):
    """For each hop, whether it is near the sources' sound, and whether it is near the hearer's own."""

    has_leakage: NDArray[np.bool_]
    has_own: NDArray[np.bool_]


def judge(hearer: Trace, first: int, end: int, couplings: Iterable[Coupling]) -> LeakageVerdict:
    span = (first - _LEAKAGE_HOLD_HOPS, end + LOOKAHEAD_HOPS)
    powers, _, noise = hearer.levels(*span)
    leakage = _LEAKAGE_MARGIN * sum((each.leakage(*span) for each in couplings), np.zeros_like(powers))
    unexplained = np.maximum(powers - leakage - NOISE_MARGIN * noise, 0).sum(axis=1)
    is_own = unexplained > _OWN_SHARE * powers.sum(axis=1)
    own_runs = np.convolve(is_own, np.ones(_OWN_HOPS))[: len(is_own)] == _OWN_HOPS
    is_leaking = leakage.sum(axis=1) > NOISE_MARGIN * noise.sum(axis=1)

    def near(hops: NDArray[np.bool_], held: int) -> NDArray[np.bool_]:
        windows = sliding_window_view(hops[_LEAKAGE_HOLD_HOPS - held :], held + LOOKAHEAD_HOPS + 1)
        return np.asarray(windows.any(axis=1))

    return LeakageVerdict(near(is_leaking, _LEAKAGE_HOLD_HOPS), near(own_runs, _OWN_HOLD_HOPS))
