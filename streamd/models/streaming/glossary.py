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
from streamd.text.scripts import HAN_CHARACTER, UNSPACED_UTF8, ChineseScript
from streamd.text.sentences import CLAUSE_MARKS, SENTENCE_MARKS

_SPARE_WORDS = 2  # A term may have been heard as this many more words than it has.
_ALIKE = 0.6  # Words that share this much of their spelling with a term suggest it.
TRIALS = 3  # At one word.
_REMEMBERED = 1_024  # Spellings whose nearest terms are kept.

_SYMBOL_NAMES = {"#": "sharp", "+": "plus", ".": "dot"}
_SAID_SYMBOL = re.compile(r"(?<=\w)#|\+|^\.(?=\w)")
_AROUND_WORD = "".join([*SENTENCE_MARKS, *CLAUSE_MARKS, ":\"'()«»“”"])


class Speller(Protocol):
    """What a glossary needs of a model's vocabulary."""

    pieces: list[bytes]

    def encode_word(self, text: str) -> list[int]: ...


class SpeltTerm(NamedTuple):
    given: str
    text: str
    letters: str
    tokens: list[int]


def sound_of(text: str) -> str:
    """The letters by which words are compared with terms, which are the same in either Chinese script."""
    letters = letters_of(text)
    return ChineseScript.SIMPLIFIED.convert(letters) if HAN_CHARACTER.search(letters) else letters


def _alike(terms: Sequence[str], letters: str) -> list[tuple[float, int]]:
    """The terms that are spelt like this, each with how alike it is."""
    found = process.extract(letters, terms, scorer=Indel.normalized_similarity, score_cutoff=_ALIKE, limit=TRIALS)
    return [(likeness, index) for _, likeness, index in found]


def _spoken(term: str) -> str:
    """A term with the names of the symbols that are said in it, as in "C sharp" or "dot NET"."""
    return _SAID_SYMBOL.sub(lambda symbol: f" {_SYMBOL_NAMES[symbol[0]]} ", term)


def may_replace(term: str, heard: str, vocabulary: Speller) -> bool:
    """Whether a term may be favoured over what was heard. It may not if that is an ordinary word with its letters.

    `IT` is not said like "it", nor `C#` like "C". A word is ordinary if the vocabulary has it as one token.
    """
    if letters_of(heard) != letters_of(term):
        return True
    if letters_of(_spoken(term)) != letters_of(_spoken(heard.strip())):
        return False
    word = heard.strip().strip(_AROUND_WORD)
    is_plain = word.isalpha() and word[1:].islower()
    return not (term.isupper() and is_plain and len(vocabulary.encode_word(word.lower())) == 1)


def _most_words_in(term: str) -> int:
    """A bound that needs no tokens."""
    return len(term) if re.search(UNSPACED_UTF8, term.encode(errors="replace")) else len(term.split())


class Glossary:
    """One stream's terms, prepared for a vocabulary.

    Nothing here refers back to the glossary, so it is freed at once with its stream.
    """

    def __init__(self, terms: Sequence[str], vocabulary: Speller) -> None:
        self._vocabulary = vocabulary
        lettered = [(term, sound_of(_spoken(term))) for term in terms if letters_of(term)]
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
        """A term in lower case takes a capital where the model wrote one. Any other is written as given.

        Chinese has no capitals, and its second spelling is that in its other script.
        """
        text = self.terms[index]
        if capital and HAN_CHARACTER.match(text):
            simplified = ChineseScript.SIMPLIFIED.convert(text)
            text = ChineseScript.TRADITIONAL.convert(text) if text == simplified else simplified
        elif capital and text.islower():
            text = text[0].upper() + text[1:]
        return SpeltTerm(self.terms[index], text, self._letters[index], self._vocabulary.encode_word(text))

    def joins(self, first: str, second: str) -> bool:
        """Whether words with these letters follow each other in some term."""
        first, second = sound_of(first), sound_of(second)
        holders = (index for index, letters in enumerate(self._letters) if first + second in letters)
        return any((first, second) in pairwise(map(sound_of, self._words(index))) for index in holders)

    def keep_whole(self, words: Sequence[TokenWord], count: int) -> int:
        """The most words, up to `count`, that can settle without splitting a term."""
        least = max(0, count - self.most_words)
        while least < count < len(words) and self.joins(words[count - 1].letters, words[count].letters):
            count -= 1
        return count
