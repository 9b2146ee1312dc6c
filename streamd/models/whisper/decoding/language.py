"""Chooses a stream's language: slow to leave one that it has heard, but never stuck on it."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from streamd.audio import Floats

# Priors, where a language that has been heard at length has 1.
_OPEN_MIND = 0.02
_ENGLISH = 0.1  # Two thirds of what Whisper learnt from was English, and so is most speech with a foreign accent.
_LITTLE_KNOWN = 0.002
_MISTAKEN_FOR_ENGLISH = ("cy", "nn", "la", "mi", "haw", "jw")  # Whisper's examples of these were often mislabelled.

_ENOUGH_S = 3.0
_SOONEST_S = 1.2
_SURE = 0.9
_BEYOND_DOUBT = 0.9  # A new language that Whisper gives less than this must prove itself against the usual one.
_SECOND_LANGUAGE = 0.05  # A runner-up with this probability suggests that two languages were spoken.
_RIVAL_SHARE = 0.1  # Of the last language's probability. Another with this much may be that of a new speaker.
# Whisper's probabilities are raised to a power, which grows with the length of the speech.
_LEAST_POWER = 0.3
_MOST_POWER = 2.0
_LEARNING_RATE = 0.7


class Ruling(NamedTuple):
    code: str
    is_decided: bool
    weight: float  # From 0 to 1, by the length of the speech.
    rival: str | None  # The usual language, if this one is new and in doubt.


class LanguageJudge:
    """Weighs Whisper's guess for the latest speech against the speech before it."""

    def __init__(self, languages: Sequence[str]) -> None:
        self._languages = list(languages)
        priors = {"en": _ENGLISH} | dict.fromkeys(_MISTAKEN_FOR_ENGLISH, _LITTLE_KNOWN)
        self._priors = np.array([priors.get(code, _OPEN_MIND) for code in languages])
        self._heard = np.zeros(len(languages))

    def first_guess(self, probabilities: Floats) -> str:
        return self._languages[probabilities.argmax()]

    def credible(self, probabilities: Floats) -> Floats:
        """Whisper's guess, less the languages that it names for English with an accent unless it is sure of them."""
        is_credible = (self._priors > _LITTLE_KNOWN) | (probabilities >= _BEYOND_DOUBT)
        return np.asarray(probabilities * is_credible / (probabilities.sum() + 1e-12), np.float32)

    def doubts(self, code: str, probabilities: Floats) -> bool:
        """Whether speech that was encoded after some in this language may be in another, which it would half hide."""
        own = self._languages.index(code)
        rivals = np.where(self._priors > _LITTLE_KNOWN, probabilities, 0)
        rivals[own] = 0
        return self.first_guess(probabilities) != code or bool(rivals.max() >= _RIVAL_SHARE * probabilities[own])

    def hears_two(self, probabilities: Floats) -> bool:
        return bool(np.sort(probabilities[self._priors > _LITTLE_KNOWN])[-2] >= _SECOND_LANGUAGE)

    def weigh(self, probabilities: Floats, speech_s: float, *, last_call: bool) -> Ruling:
        weight = min(speech_s, _ENOUGH_S) / _ENOUGH_S
        guess = (probabilities.astype(float) + 1e-12) / (probabilities.sum() + 1e-12)
        priors = self._heard + self._priors
        odds = guess ** (_LEAST_POWER + (_MOST_POWER - _LEAST_POWER) * weight) * priors
        best, usual = odds.argmax(), priors.argmax()
        decided = last_call or speech_s >= _ENOUGH_S or (speech_s >= _SOONEST_S and odds[best] >= _SURE * odds.sum())
        rival = self._languages[usual] if best != usual and guess[best] < _BEYOND_DOUBT else None
        return Ruling(self._languages[best], bool(decided), weight, rival)

    def learn(self, verdict: Ruling) -> None:
        """Let a decided verdict bear on later ones."""
        heard = np.array([code == verdict.code for code in self._languages], float)
        self._heard += (heard - self._heard) * verdict.weight * _LEARNING_RATE


class Choice(Enum):
    GIVEN = auto()  # The stream named its language.
    OPEN = auto()  # The language of the newest speech is not decided yet.
    DECIDED = auto()


class Language:
    """The language that a stream is written in now."""

    def __init__(self, asked: str, languages: Sequence[str]) -> None:
        self.judge = LanguageJudge(languages)
        self.choice = Choice.OPEN if asked == "auto" else Choice.GIVEN
        self.code = "en" if asked == "auto" else asked
        self.open_from = 0  # The position at which the undecided speech began.
        self.is_mixed = False  # Whether that speech seemed to hold two languages.

    @property
    def is_open(self) -> bool:
        return self.choice is Choice.OPEN

    def reopen(self, position: int) -> None:
        if self.choice is not Choice.GIVEN:
            self.choice, self.open_from = Choice.OPEN, position

    def follow(self, verdict: Ruling, probabilities: Floats) -> bool:
        """Take the verdict on the undecided speech, and return whether the language has changed."""
        self.is_mixed = self.judge.hears_two(probabilities)
        if verdict.is_decided:
            self.judge.learn(verdict)
            self.choice = Choice.DECIDED
        changed, self.code = verdict.code != self.code, verdict.code
        return changed
