"""A list of terms as tokens and as letters, and which of them resemble what the decoder wrote."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Indel

from streamd.models.streaming.words import Token, split_words
from streamd.models.whisper.requests import MAX_ASKED, Ints, Prediction
from streamd.models.whisper.vocabulary import Vocabulary
from streamd.text.letters import letters_of
from streamd.text.scripts import UNSPACED_UTF8

_SPARE_WORDS = 2  # A term may have been heard as this many more words than it has.
_ALIKE = 0.6  # Words that share this much of their spelling with a term suggest it.
_SUGGESTS = 0.02  # So does a token that leads into the term, when it has this probability.
TRIALS = 3  # At one word.
_REMEMBERED = 1_024  # Spellings whose nearest terms are kept.
_STOP = -1  # It stands for the end of a spelling, and for any token that is not asked about.


class Spelling(NamedTuple):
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

    Any client may bring 200,000 tokens of terms, so they lie in one array, and the rest is worked out when needed.
    Nothing here refers back to the glossary, so it is freed at once with its stream.
    """

    def __init__(self, terms: Sequence[str], vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        lettered = [(term, letters) for term in terms if (letters := letters_of(term))]
        self.terms = [" ".join(term.split()) for term, _ in lettered]
        self._letters = [letters for _, letters in lettered]
        self.alike = lru_cache(maxsize=_REMEMBERED)(partial(_alike, self._letters))
        self._index_tokens()
        self.most_words = self._longest_in_words() + _SPARE_WORDS

    def _index_tokens(self) -> None:
        """Lay out two spellings of each term end to end, with each token given as its place among the asked ones."""
        vocabulary, both = self._vocabulary, (False, True)
        spellings = [[*self.spelling(index, each).tokens, _STOP] for index in range(len(self.terms)) for each in both]
        lengths = np.fromiter(map(len, spellings), np.int64)
        tokens = np.fromiter(chain.from_iterable(spellings), np.int64)
        self._starts = np.cumsum(lengths) - lengths
        depths = np.arange(len(tokens)) - np.repeat(self._starts, lengths)
        # If there are too many tokens to ask about, those that come earliest in a term matter most.
        distinct, numbers = np.unique(tokens, return_inverse=True)
        earliest = np.full(len(distinct), len(tokens))
        np.minimum.at(earliest, numbers, depths)
        order = np.argsort(earliest, kind="stable")
        order = order[distinct[order] != _STOP][: MAX_ASKED - len(vocabulary.marks)]
        asked = distinct[order].tolist()
        self.asked: Ints = np.array([*asked, *vocabulary.marks], np.int64)
        self._places = {token: place for place, token in enumerate(asked)}
        places = np.full(len(distinct), _STOP, np.int16)
        places[order] = np.arange(len(order))
        self._spelt = places[numbers]

    def _longest_in_words(self) -> int:
        most = 0
        for bound, index in sorted(((_most_words_in(term), at) for at, term in enumerate(self.terms)), reverse=True):
            if bound <= most:
                break
            most = max(most, len(self._words(index)))
        return most

    def _words(self, index: int) -> list[str]:
        """The letters of each word of a term, as the decoder's words are split."""
        tokens = [Token(token, self._vocabulary.pieces[token], 1, 0, 0) for token in self.spelling(index, False).tokens]
        return [word.letters for word in split_words(tokens)]

    def spelling(self, index: int, capital: bool) -> Spelling:
        """A term in lower case takes a capital where the decoder wrote one. Any other is written as given."""
        text = self.terms[index]
        if capital and text.islower():
            text = text[0].upper() + text[1:]
        return Spelling(self.terms[index], text, self._letters[index], self._vocabulary.encode_word(text))

    def joins(self, first: str, second: str) -> bool:
        """Whether words with these letters follow each other in some term."""
        holders = (index for index, letters in enumerate(self._letters) if first + second in letters)
        return any((first, second) in pairwise(self._words(index)) for index in holders)

    def runners_up(self, tokens: Sequence[Token], predictions: Sequence[Prediction]) -> Iterator[int]:
        """The terms that the decoder nearly wrote in place of these tokens."""
        spellings = np.arange(len(self._starts))  # These have agreed with every token so far.
        for depth, (token, prediction) in enumerate(zip(tokens, predictions, strict=True)):
            places = self._spelt[self._starts[spellings] + depth]
            spellings, places = spellings[places != _STOP], places[places != _STOP]
            agrees = places == self._places.get(token.id, _STOP)
            yield from (spellings[~agrees & (prediction.asked_probabilities[places] >= _SUGGESTS)] // 2).tolist()
            if not len(spellings := spellings[agrees]):
                return

    def probability_of(self, token: int, prediction: Prediction) -> float:
        """The most that this token's probability can be."""
        return float(prediction.asked_probabilities[self._places[token]]) if token in self._places else 1.0
