"""Favours names and jargon: where a term may have been said, the decoder is asked how well it fits the audio.

A term only ever takes the place of words that were heard, or of a mark between two, so it cannot be invented for
silence or noise.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Indel

from streamd.models.streaming.glossary import TRIALS, Glossary, SpeltTerm, may_replace, sound_of
from streamd.models.streaming.words import Token, TokenWord, is_spoken, split_words
from streamd.models.whisper.decoding.asked import Asked
from streamd.models.whisper.decoding.search import Search
from streamd.models.whisper.requests import Decode, Routine
from streamd.models.whisper.vocabulary import Vocabulary
from streamd.text.scripts import HAN_CHARACTER, joint
from streamd.text.sentences import ends_sentence

# A term wins if it is no more than its favour less likely than what was heard. These are natural logarithms.
_FAVOUR = 1.5
_FAVOUR_PER_LETTER = 1.2  # For each letter that the two share, less half of those in which they differ.
_MOST_OVER_COMMON = 3.0  # Over common words, which the decoder knows as single tokens.
_MOST_OVER_RARE = 6.5
_NAME_FAVOUR = 5.0  # In place of `_FAVOUR`, for a name where the decoder also heard a name.
_MOST_FAVOUR = 11.0
_FAVOUR_PER_CHARACTER = 3.0  # In Chinese, over as many other characters.
_MOST_FOR_CHARACTERS = 12.0

_NEVER = 1e-12


class _Swap(NamedTuple):
    merit: float
    end: int  # The index of the first token that stays.
    tokens: list[Token]


def _log(probability: float) -> float:
    return math.log(max(probability, _NEVER))


def _inside_sentence(search: Search, start: int) -> bool:
    before = [*search.settled, *search.found[:start]][-1:]
    return bool(before) and not ends_sentence(TokenWord(before).text)


def _favour(term: SpeltTerm, search: Search, start: int, end: int) -> float:
    """How much less likely a term may be than the tokens found from `start` to `end`."""
    heard = TokenWord(search.found[start:end])
    letters, text = sound_of(heard.text), heard.text.strip()
    if not may_replace(term.given, text, search.vocabulary):
        return 0.0
    if letters == term.letters:
        # A common word often differs from a name only by its capital.
        return _FAVOUR if text[1:] == term.text[1:] else _MOST_FAVOUR
    if term.letters in letters:
        return 0.0  # This is the term with an ending, or with another word.
    if HAN_CHARACTER.match(term.letters) and HAN_CHARACTER.match(letters):
        # Characters that sound alike need share nothing, but each is one syllable.
        if (surplus := abs(len(letters) - len(term.letters))) > 0:
            return _FAVOUR if surplus == 1 else -math.inf
        most = _MOST_OVER_COMMON if len(heard.tokens) == 1 else _MOST_FOR_CHARACTERS
        return min(_FAVOUR_PER_CHARACTER * len(letters), most)
    differing = Indel.distance(letters, term.letters)
    shared = (len(letters) + len(term.letters) - differing) / 2
    likeness = _FAVOUR_PER_LETTER * max(shared - differing / 2, 0)
    if likeness and _inside_sentence(search, start) and text[:1].isupper() and not term.given.islower():
        return min(_NAME_FAVOUR + likeness, _MOST_FAVOUR)
    is_common = len(heard.tokens) == len(text.split())
    return min(_FAVOUR + likeness, _MOST_OVER_COMMON if is_common else _MOST_OVER_RARE)


class Terms:
    """One stream's terms. They are prepared by its first step, so that opening a stream stays cheap."""

    def __init__(self, terms: tuple[str, ...], vocabulary: Vocabulary) -> None:
        self._terms, self._vocabulary = terms, vocabulary

    @cached_property
    def glossary(self) -> Glossary:
        return Glossary(self._terms, self._vocabulary)

    @cached_property
    def asked(self) -> Asked:
        return Asked(self.glossary, self._vocabulary.marks)

    def corrects(self, former: "Terms", text: str) -> bool:
        """Whether `text` holds one of the former terms, which a new one that is spelt like it has replaced."""
        old, text = set(former._terms), text.casefold()
        withdrawn = (term for term in old.difference(self._terms) if (joint(term, term) + term).casefold() in text)
        glossary = self.glossary
        return any(glossary.terms[at] not in old for term in withdrawn for _, at in glossary.alike(sound_of(term)))

    def favour(self, search: Search) -> Routine[list[Token]]:
        """The tokens that a finished search found, with terms in the places where they fit."""
        if not self.glossary.terms:
            return search.found
        swaps: dict[int, _Swap] = {}
        for start, ends in self._places(search.found):
            for term in self._suggested(search, start, ends):
                swap = yield from self._try(term, search, start, ends)
                if swap and (start not in swaps or swap.merit > swaps[start].merit):
                    swaps[start] = swap
        tokens = list(search.found)
        chosen: list[int] = []
        for start in sorted(swaps, key=lambda start: -swaps[start].merit):
            if all(swaps[start].end <= other or swaps[other].end <= start for other in chosen):
                chosen.append(start)
        for start in sorted(chosen, reverse=True):
            tokens[start : swaps[start].end] = swaps[start].tokens
        return tokens

    def _places(self, found: Sequence[Token]) -> Iterator[tuple[int, list[int]]]:
        """Each token at which a term could start, with those at which it could then end."""
        words, start = split_words(found), 0
        for index, word in enumerate(words):
            yield start, list(self._ends(words[index : index + self.glossary.most_words], start))
            start += len(word.tokens)
            # Whisper may write "," for a spoken "comma". The next word is needed to show that a term fits there.
            if start < len(found) and word.letters and not is_spoken(word.tokens[-1].piece):
                yield start - 1, [start]

    @staticmethod
    def _ends(words: Sequence[TokenWord], start: int) -> Iterator[int]:
        """Where a term that starts with these words could end: after a word's letters, or before its "'s"."""
        for word in words:
            if not word.letters:
                return
            last = word.tokens.index(word.spoken[-1])
            if last and word.tokens[last].piece == b"'s":
                yield start + last
            yield start + last + 1
            start += len(word.tokens)

    def _suggested(self, search: Search, start: int, ends: Sequence[int]) -> list[SpeltTerm]:
        """The few terms that are worth a call of the decoder here."""
        if not ends:
            return []
        glossary, found = self.glossary, search.found
        spans = [TokenWord(found[start:end]) for end in ends]
        indices = {index for span in spans for _, index in glossary.alike(sound_of(span.text))}
        indices.update(self.asked.runners_up(found[start : ends[-1]], search.predictions[start : ends[-1]]))
        hopes, is_chinese = [], self._vocabulary.languages.get("zh") in search.forced
        for index in indices:
            is_han = bool(HAN_CHARACTER.match(glossary.terms[index]))
            term = glossary.spelling(index, not is_han and spans[0].text.lstrip()[:1].isupper())
            if any(span.text.strip() == term.text for span in spans):
                return []
            hopes.append((self._hope(term, search, start, spans), term))
            # The capital may only show that a plain word was taken for a name.
            may_be_plain = term.text != term.given and _inside_sentence(search, start)
            # Whisper writes Chinese in either script, and the text is converted later.
            if may_be_plain or (is_han and is_chinese):
                other = glossary.spelling(index, is_han)
                if other != term:
                    hopes.append((self._hope(other, search, start, spans), other))
        return [term for hope, term in sorted(hopes, reverse=True)[:TRIALS] if hope > 0]

    def _hope(self, term: SpeltTerm, search: Search, start: int, spans: Sequence[TokenWord]) -> float:
        """The most merit that a trial could find, judging by the term's tokens up to the first that was not heard."""
        likelihood = 0.0
        for token, heard, prediction in zip(
            term.tokens, search.found[start:], search.predictions[start:], strict=False
        ):
            likelihood += _log(self.asked.probability_of(token, prediction))
            if token != heard.id:
                break
        if HAN_CHARACTER.match(term.letters):
            alike = min(spans, key=lambda span: abs(len(span.letters) - len(term.letters)))
        else:
            alike = max(spans, key=lambda span: Indel.normalized_similarity(span.letters, term.letters))
        return (
            likelihood
            + _favour(term, search, start, start + len(alike.tokens))
            - sum(_log(token.probability) for token in alike.tokens)
        )

    def _try(self, term: SpeltTerm, search: Search, start: int, ends: Sequence[int]) -> Routine[_Swap | None]:
        """Feed the term in place of the token at `start`, and find the words that it would best replace."""
        found, cached = search.found, len(search.forced) + start - 1
        if cached + len(term.tokens) >= search.max_tokens:
            return None
        before = found[start - 1].id if start else search.forced[-1]
        sequels = [token.id for token in found[start : ends[-1] + 1]]
        asked, rows = np.array([*term.tokens, *sequels], np.int64), len(term.tokens) + 1
        *own, after = yield Decode([before, *term.tokens], cached, rows, search.window.view(), keep=False, asked=asked)
        likelihood = sum(_log(prediction.asked_probabilities[index]) for index, prediction in enumerate(own))
        merits = []
        for end in ends:
            merit = likelihood + _favour(term, search, start, end)
            merit -= sum(_log(token.probability) for token in found[start : end + 1])
            # Unless the next token still follows, the term has swallowed a word or left part of one.
            if end < len(found):
                merit += _log(after.asked_probabilities[len(term.tokens) + end - start])
            merits.append((merit, end))
        merit, end = max(merits)
        if merit <= 0:
            return None
        heard, pieces = TokenWord(found[start:end]), self._vocabulary.pieces
        peaks = np.linspace(found[start].peak, heard.last_peak, len(term.tokens)).round().astype(int).tolist()
        lag = found[start].peak - found[start].start
        tokens = [
            Token(token, pieces[token], heard.confidence, peak, peak - lag)
            for token, peak in zip(term.tokens, peaks, strict=True)
        ]
        return _Swap(merit, end, tokens)
