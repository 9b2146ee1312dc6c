"""Favours a stream's terms in a transducer's greedy search.

The model alone decides whether a frame gives a token. If it does, a token that begins or continues a term competes
with a raised probability. So a term can replace what sounds like it, and is never written where nothing was said.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from streamd.audio import Floats
from streamd.text.scripts import UNSPACED_UTF8

# What a token's probability is multiplied by. Many words begin as some term does, so a beginning counts for little.
_BEGINNING_FAVOUR = 2.0
_CONTINUING_FAVOUR = 12.0


def _folded(text: bytes) -> bytes:
    """Many transducers write only capitals, or only small letters."""
    return text.decode(errors="surrogateescape").lower().encode(errors="surrogateescape")


class Spellings:
    """A model's tokens by their text. All its streams share this."""

    def __init__(self, pieces: Mapping[int, bytes]) -> None:
        self._tokens: dict[bytes, list[int]] = defaultdict(list)
        for token, piece in pieces.items():
            self._tokens[_folded(piece)].append(token)
        self._longest = max(map(len, self._tokens), default=0)

    def beginning(self, texts: Iterable[bytes]) -> set[int]:
        """The tokens with which any of `texts` can begin."""
        heads = {text[:length] for text in texts for length in range(1, min(len(text), self._longest) + 1)}
        return {token for head in heads for token in self._tokens.get(head, ())}


class TermBoost:
    """One stream's terms, and how far into any of them its text has come."""

    def __init__(self, terms: Collection[str], spellings: Spellings) -> None:
        self._spellings = spellings
        texts = [_folded(term.encode(errors="replace")) for term in terms]
        self._whole = [b" " + text for text in texts] + [text for text in texts if re.match(UNSPACED_UTF8, text)]
        self._beginnings = dict.fromkeys(spellings.beginning(self._whole), _BEGINNING_FAVOUR)
        self._rests: set[bytes] = set()
        self._expect()

    def _expect(self) -> None:
        favours = self._beginnings | dict.fromkeys(self._spellings.beginning(self._rests), _CONTINUING_FAVOUR)
        self.asked = np.fromiter(favours, np.int64)
        self._favours = np.fromiter(favours.values(), np.float32)

    def choose(self, token: int, probability: float, asked_probabilities: Floats) -> tuple[int, float]:
        """The best token and its own probability, given the model's choice and the probabilities of `asked`."""
        scores = asked_probabilities * self._favours
        if not len(scores) or not scores.max() > probability:
            return token, probability
        best = scores.argmax()
        return int(self.asked[best]), float(asked_probabilities[best])

    def follow(self, piece: bytes) -> None:
        """Go on after a token that was written."""
        piece = _folded(piece)
        rests = {text[len(piece) :] for text in (*self._whole, *self._rests) if text.startswith(piece)} - {b""}
        if rests != self._rests:
            self._rests = rests
            self._expect()
