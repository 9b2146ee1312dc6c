"""Groups tokens into words, without splitting a character that spans tokens."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from streamd.text.letters import letters_of
from streamd.text.scripts import UNSPACED_UTF8

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
_OPENS_UNSPACED, _ENDS_UNSPACED = re.compile(UNSPACED_UTF8), re.compile(UNSPACED_UTF8 + rb"[\x80-\xbf]+$")


class Token(NamedTuple):
    id: int
    piece: bytes
    probability: float
    peak: int  # Where the model heard it, in the model's own units.
    start: int  # Where a word that it opens begins.


@dataclass(frozen=True)
class TokenWord:
    """A word with the punctuation after it."""

    tokens: Sequence[Token]

    @cached_property
    def text(self) -> str:
        """With no control characters, which could break a line or steer a terminal."""
        return _CONTROL.sub(" ", b"".join(token.piece for token in self.tokens).decode(errors="ignore"))

    @cached_property
    def letters(self) -> str:
        """What two spellings of one word share; empty for bare punctuation."""
        return letters_of(self.text)

    @cached_property
    def spoken(self) -> Sequence[Token]:
        return [token for token in self.tokens if is_spoken(token.piece)] or self.tokens

    @property
    def start(self) -> int:
        return self.spoken[0].start

    @property
    def last_peak(self) -> int:
        return max(token.peak for token in self.spoken)

    @property
    def confidence(self) -> float:
        probabilities = [token.probability for token in self.spoken]
        return float(math.prod(probabilities) ** (1 / len(probabilities)))


@lru_cache(maxsize=4_096)
def is_spoken(piece: bytes) -> bool:
    """Whether a token is more than punctuation. Part of a character counts as spoken."""
    try:
        return any(map(str.isalnum, piece.decode()))
    except UnicodeDecodeError:
        return True


def _starts_word(word: bytes, piece: bytes) -> bool:
    if piece.startswith(b" "):
        return (
            not word.isspace()
            and piece.strip()[:1] not in (b"?", b"!", b":", b";", b",", b"%")
            and piece != " »".encode()
        )
    if not is_spoken(piece) or not word.strip() or piece[0] & 0xC0 == 0x80:  # the last is the rest of a character
        return False
    return bool(_OPENS_UNSPACED.match(piece) or _ENDS_UNSPACED.search(word))


def split_words(tokens: Sequence[Token]) -> list[TokenWord]:
    groups: list[list[Token]] = []
    for token in tokens:
        if not groups or _starts_word(b"".join(each.piece for each in groups[-1]), token.piece):
            groups.append([])
        groups[-1].append(token)
    words: list[TokenWord] = []
    for word in map(TokenWord, groups):
        # Punctuation that was split across tokens shows itself only when it is whole.
        if words and word.text and not word.letters and not word.text.startswith(" "):
            word = TokenWord([*words.pop().tokens, *word.tokens])
        words.append(word)
    return words
