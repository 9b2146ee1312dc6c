"""Which language a stream speaks, judged by its words, and whether it is one that the model has at all."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from streamd.audio import Floats
from streamd.models.parakeet.guiding.lexicon import UNLISTED, Lexicon
from streamd.models.streaming.words import REMEMBERED_WORDS, TokenWord
from streamd.text.hesitations import hesitations
from streamd.text.languages import UNDETERMINED

# Evidence for a language is counted in nats.
_MOST_PER_WORD = 7.0
_ENGLISH_HEAD_START = 3.0  # Every language has borrowed "OK" and "Stop".
_ESTABLISHED = 6.0  # A lead over all the others.
_CHANGE_AT_PAUSE = 9.0  # More than any one word gives.
_CHANGE_IN_SPEECH = 16.0
_HESITATION = re.compile(rf"\W*(?:{hesitations('en')})\W*")

# Speech in a language that the model lacks comes out as doubtful words, which do not add up to any language.
_FAIR_WORD = 0.58  # A word of this quality says nothing either way.
_FIRST_DOUBT = 0.25  # What a stream's first words must fall short of that by, in all, to be withheld.
_DOUBT_AT_PAUSE = 0.7
_DOUBT_IN_SPEECH = 1.1


@lru_cache(maxsize=REMEMBERED_WORDS)
def _evidence(lexicon: Lexicon, text: str) -> Floats | None:
    """How far a word puts each language behind its likeliest, if it says anything."""
    if (shares := lexicon.shares(text)) is None or _HESITATION.fullmatch(text):
        return None
    return np.asarray(np.maximum(shares - shares.max(), -_MOST_PER_WORD))


@lru_cache(maxsize=REMEMBERED_WORDS)
def _evidence_against(lexicon: Lexicon, text: str, language: str) -> float:
    evidence = _evidence(lexicon, text)
    return 0.0 if evidence is None else -float(evidence[lexicon.languages.index(language)])


class Identifier:
    """Keeps how far each language is behind the likeliest. That is bounded, so that any of them can catch up."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self._at_pause = np.array([0 if code == "en" else -_ENGLISH_HEAD_START for code in lexicon.languages])
        self._odds: Floats = self._at_pause
        self._has_words = False
        self.established = self._established()  # The language of the settled words, once there is little doubt of it.

    def _established(self) -> str | None:
        if (self._odds > self._odds.max(initial=0) - _ESTABLISHED).sum() != 1:
            return None
        return self._lexicon.languages[self._odds.argmax()]

    def likeliest(self, tentative: Sequence[TokenWord] = ()) -> str:
        if not self._lexicon.languages or not (self._has_words or tentative):
            return UNDETERMINED
        if self.established and self._stays(self.established, tentative):
            return self.established
        return self._lexicon.languages[self._after(tentative).argmax()]

    def learn(self, words: Sequence[TokenWord]) -> None:
        self._odds, self._has_words = self._after(words), self._has_words or bool(words)
        self.established = self._established()

    def pause(self) -> None:
        """A segment that did not change the language leaves no doubt behind, or many a "Yes." would add up."""
        if self._lexicon.languages:
            odds = np.maximum(self._odds, -_CHANGE_AT_PAUSE)
            is_same = self._at_pause.argmax() == odds.argmax()
            self._odds = self._at_pause = np.minimum(odds, self._at_pause) if is_same else odds
            self.established = self._established()

    def _stays(self, established: str, words: Sequence[TokenWord]) -> bool:
        """Whether all that these words say against the language is less than its lead. That is quick to add up."""
        against = sum(word.confidence * _evidence_against(self._lexicon, word.text, established) for word in words)
        return against < _ESTABLISHED

    def _after(self, words: Sequence[TokenWord]) -> Floats:
        odds = self._odds
        for word in words:
            if (evidence := _evidence(self._lexicon, word.text)) is not None:
                odds = odds + word.confidence * evidence
                odds = np.maximum(odds - odds[odds.argmax()], -_CHANGE_IN_SPEECH)
        return odds


class Nonsense:
    """Finds the runs of words that the model made of a language that it lacks."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self._doubt = _FIRST_DOUBT  # The cost of opening with such a run.

    def find(self, words: Sequence[TokenWord], language: str) -> list[bool]:
        """For each word, whether it is nonsense: the best path through two states, where a change has a cost."""
        real: tuple[float, list[bool]] = (0.0, [])
        unreal: tuple[float, list[bool]] = (-self._doubt, [])
        for index, word in enumerate(words):
            cost = _DOUBT_IN_SPEECH if index else np.inf
            to_real, to_unreal = max(real, (unreal[0] - cost, unreal[1])), max(unreal, (real[0] - cost, real[1]))
            real = (to_real[0] + self._quality(word, language) - _FAIR_WORD, [*to_real[1], False])
            unreal = (to_unreal[0], [*to_unreal[1], True])
        return max(real, unreal)[1]

    def learn(self, words: Sequence[TokenWord]) -> None:
        if words:
            self._doubt = _DOUBT_IN_SPEECH

    def pause(self, *, after_nonsense: bool) -> None:
        self._doubt = 0.0 if after_nonsense else min(self._doubt, _DOUBT_AT_PAUSE)

    def _quality(self, word: TokenWord, language: str) -> float:
        is_known = self._lexicon.share(word.text, language) > UNLISTED
        return word.confidence if is_known else word.confidence**2
