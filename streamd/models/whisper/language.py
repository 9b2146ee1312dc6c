"""Chooses a stream's language: slow to leave one that it has heard, but never stuck on it."""

from collections.abc import Sequence

import numpy as np

from streamd.audio import Floats

_OPEN_MIND = 0.02  # the prior of a language not yet heard, where one heard at length has 1
_ENOUGH_S = 3.0
_SOONEST_S = 1.2
_SURE = 0.9


class LanguageJudge:
    """Weighs Whisper's guess for the latest speech against the speech before it."""

    def __init__(self, languages: Sequence[str]) -> None:
        self._languages = list(languages)
        self._heard = np.zeros(len(languages))

    def first_guess(self, chances: Floats) -> str:
        return self._languages[chances.argmax()]

    def weigh(self, chances: Floats, speech_s: float, *, last_call: bool) -> tuple[str, bool]:
        """The best language, and whether that is decided. Only decided guesses bear on later ones."""
        weight = min(speech_s, _ENOUGH_S) / _ENOUGH_S
        guess = (chances.astype(float) + 1e-12) / (chances.sum() + 1e-12)
        odds = guess ** (0.3 + 1.7 * weight) * (self._heard + _OPEN_MIND)
        odds /= odds.sum()
        decided = last_call or speech_s >= _ENOUGH_S or (speech_s >= _SOONEST_S and odds.max() >= _SURE)
        if decided:
            self._heard += (odds - self._heard) * weight * 0.7
        return self._languages[odds.argmax()], bool(decided)
