"""Holds a search to one language: by the letters of its tokens, and by searching again where a word is foreign."""

from collections.abc import Callable, Sequence
from functools import cache
from statistics import fmean

import numpy as np

from streamd.audio import Floats
from streamd.models.parakeet.guiding.alphabets import ALPHABETS, is_latin, letters_in
from streamd.models.parakeet.guiding.lexicon import COMMON, RARE, UNLISTED, Lexicon
from streamd.models.parakeet.guiding.trails import Placed, loss, place_words, words_of
from streamd.models.parakeet.requests import Frames, Routine
from streamd.models.parakeet.search import ParakeetSearch, Point
from streamd.models.parakeet.vocabulary import Pieces
from streamd.models.streaming.words import TokenWord
from streamd.text.sentences import ends_sentence

_FOREIGN = 4.0  # A word is foreign if it is this many nats commoner in another language, and not common in this one.
_SURE = 0.9  # The confidence at which a word that is spelt in the language's letters is believed.
_REALLY_SAID = 0.8  # The mean confidence at which foreign words are no slip, if no language was given.
_MOST_LOSS = 8.0  # How much less likely than a foreign word the language's own may be, in nats.
_SEQUEL_FRAMES = 8  # Two readings of a word are compared this far past it.
_MOST_DEVIATIONS = 4  # The tokens of one word at which another reading is tried.
_MOST_RETRIED = 8  # Words in one update.


class Letters:
    """Biases that rule out tokens by their letters. All of a model's streams share them."""

    def __init__(self, pieces: Pieces) -> None:
        self._letters = [letters_in(text) for text in pieces.texts]
        self.bias = cache(self._bias)

    def _bias(self, language: str, *, names: bool) -> Floats:
        """With `names`, every Latin letter is allowed, as any language has a "José" or an "iPhone"."""
        allowed = set(ALPHABETS[language])
        if names:
            allowed.update(filter(is_latin, set().union(*self._letters)))
        return np.array([0 if letters <= allowed else -np.inf for letters in self._letters], np.float32)


class Slips:
    """It keeps no state."""

    def __init__(self, search: ParakeetSearch, lexicon: Lexicon, letters: Letters, language: str) -> None:
        self._search, self._lexicon, self._letters, self._language = search, lexicon, letters, language

    @property
    def bias(self) -> Floats:
        """For a first search."""
        return self._letters.bias(self._language, names=True)

    def find(self, trail: Sequence[Point]) -> int | None:
        """The step at which a free search slipped, unless another language is really being spoken."""
        if not self._has_foreign(trail):
            return None
        placed = place_words(trail)
        foreign = [each for each in placed if self._is_foreign(each.word) and not self._is_name(each, placed)]
        confidences = [each.word.confidence for each in foreign]
        if not foreign or fmean(confidences) >= _REALLY_SAID or sum(each >= _SURE for each in confidences) > 1:
            return None
        return foreign[0].start

    def mend(
        self, trail: list[Point], since: int, frames: Frames, first: int, is_term: Callable[[TokenWord], bool]
    ) -> Routine[list[Point]]:
        """The trail with words of the language for the foreign ones that reach step `since`, where those fit."""
        for _ in range(_MOST_RETRIED):
            if not self._has_foreign(trail):
                break
            placed = place_words(trail)
            slips = (each for each in placed if each.end >= since and self._is_slip(each, placed))
            slip = next(
                (each for each in slips if trail[each.start - 1].frame >= first and not is_term(each.word)), None
            )
            if slip is None:
                break
            since = slip.end + 1
            if better := (yield from self._retry(trail, slip, frames, first)):
                rest = yield from self._search.run(better[-1], frames, first, self.bias)
                trail = [*trail[: slip.start], better[1]._replace(is_steered=True), *better[2:], *rest]
                since = slip.start + place_words(better)[0].end
        return trail

    def _is_misspelt(self, word: TokenWord) -> bool:
        return self._lexicon.share(word.text, self._language) < UNLISTED

    def _has_foreign(self, trail: Sequence[Point]) -> bool:
        return any(map(self._is_foreign, words_of(trail)))

    def _is_foreign(self, word: TokenWord) -> bool:
        lexicon, language = self._lexicon, self._language
        if (own := lexicon.share(word.text, language)) >= COMMON or own < UNLISTED:
            return own < UNLISTED
        return language in lexicon.fully_listed and lexicon.share(word.text, "") >= max(own + _FOREIGN, RARE)

    def _is_name(self, word: Placed, placed: Sequence[Placed]) -> bool:
        """A capital that opens a sentence says nothing, but a name is not among a language's common words."""
        index, text = placed.index(word), word.word.text
        if text.islower() or not all(is_latin(each) or each in ALPHABETS[self._language] for each in letters_in(text)):
            return False
        opens = not index or ends_sentence(placed[index - 1].word.text)
        return not opens or self._lexicon.share(text, "") < COMMON

    def _is_slip(self, word: Placed, placed: Sequence[Placed]) -> bool:
        is_doubtful = word.word.confidence < _SURE or self._is_misspelt(word.word)
        return is_doubtful and self._is_foreign(word.word) and not self._is_name(word, placed)

    def _retry(self, trail: Sequence[Point], slip: Placed, frames: Frames, first: int) -> Routine[list[Point] | None]:
        """The best reading that is not foreign, from the step before the word. Each leaves out one of its tokens."""
        horizon = frames[: trail[slip.end - 1].frame + _SEQUEL_FRAMES - first]
        bias, is_misspelt = self._letters.bias(self._language, names=False), self._is_misspelt(slip.word)
        readings = []
        for step in slip.steps[:_MOST_DEVIATIONS]:
            token = trail[step].token
            assert token
            rest = yield from self._search.run(trail[step - 1], horizon, first, bias, refused=token.id)
            reading = [*trail[slip.start - 1 : step], *rest]
            word = next((each.word for each in place_words(reading)), None)
            if word and not self._is_foreign(word):
                is_listed = self._lexicon.share(word.text, self._language) > UNLISTED
                merit = is_listed * _MOST_LOSS - loss(trail[step:], reading)
                if is_misspelt or (is_listed and merit > 0):
                    readings.append((merit, reading))
        return max(readings, key=lambda each: each[0])[1] if readings else None
