"""A list of terms as tokens and as letters, and which of them resemble what a model wrote."""

import re
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple, Protocol

from rapidfuzz import process
from rapidfuzz.distance import Indel

from streamd.models.streaming.words import Token, TokenWord, split_words
from streamd.text.letters import letters_of
from streamd.text.scripts import UNSPACED_UTF8

_SPARE_WORDS = 2  # A term may have been heard as this many more words than it has.
_ALIKE = 0.6  # Words that share this much of their spelling with a term suggest it.
TRIALS = 3  # At one word.
_REMEMBERED = 1_024  # Spellings whose nearest terms are kept.


class Speller(Protocol):
    """What a glossary needs of a model's vocabulary."""

    pieces: list[bytes]

    def encode_word(self, text: str) -> list[int]: ...


class SpeltTerm(NamedTuple):
    given: str
    text: str
    letters: str
    tokens: list[int]


def _alike(terms: Sequence[str], letters: str) -> list[tuple[float, int]]:
    """The terms that are spelt like this, each with how alike it is."""
    found = process.extract(letters, terms, scorer=Indel.normalized_similarity, score_cutoff=_ALIKE, limit=TRIALS)
    return [(likeness, index) for _, likeness, index in found]


def _most_words_in(term: str) -> int:
    """A bound that needs no tokens."""
    return len(term) if re.search(UNSPACED_UTF8, term.encode(errors="replace")) else len(term.split())


class Glossary:
    """One stream's terms, prepared for a vocabulary.

    Nothing here refers back to the glossary, so it is freed at once with its stream.
    """

    def __init__(self, terms: Sequence[str], vocabulary: Speller) -> None:
        self._vocabulary = vocabulary
        lettered = [(term, letters) for term in terms if (letters := letters_of(term))]
        self.terms = [" ".join(term.split()) for term, _ in lettered]
        self._letters = [letters for _, letters in lettered]
        self.alike = lru_cache(maxsize=_REMEMBERED)(partial(_alike, self._letters))
        self.most_words = self._longest_in_words() + _SPARE_WORDS

    def _longest_in_words(self) -> int:
        most = 0
        for bound, index in sorted(((_most_words_in(term), at) for at, term in enumerate(self.terms)), reverse=True):
            if bound <= most:
                break
            most = max(most, len(self._words(index)))
        return most

    def _words(self, index: int) -> list[str]:
        """The letters of each word of a term, as the model's words are split."""
        tokens = [Token(token, self._vocabulary.pieces[token], 1, 0, 0) for token in self.spelling(index, False).tokens]
        return [word.letters for word in split_words(tokens)]

    def spelling(self, index: int, capital: bool) -> SpeltTerm:
        """A term in lower case takes a capital where the model wrote one. Any other is written as given."""
        text = self.terms[index]
        if capital and text.islower():
            text = text[0].upper() + text[1:]
        return SpeltTerm(self.terms[index], text, self._letters[index], self._vocabulary.encode_word(text))

    def joins(self, first: str, second: str) -> bool:
        """Whether words with these letters follow each other in some term."""
        holders = (index for index, letters in enumerate(self._letters) if first + second in letters)
        return any((first, second) in pairwise(self._words(index)) for index in holders)

    def keep_whole(self, words: Sequence[TokenWord], count: int) -> int:
        """The most words, up to `count`, that can settle without splitting a term."""
        least = max(0, count - self.most_words)
        while least < count < len(words) and self.joins(words[count - 1].letters, words[count].letters):
            count -= 1
        return count
