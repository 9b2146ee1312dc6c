"""Groups tokens into words, without splitting a character that spans tokens."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streamd.models.languages import UNSPACED

_PEAK_LAG = 3  # positions from a word's start to its first peak, as measured against forced alignments
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")


class Token(NamedTuple):
    id: int
    piece: bytes
    chance: float
    peak: int  # the position that it attended to, counted like `Window.start`


@dataclass(frozen=True, slots=True)
class TokenWord:
    """A word with the punctuation after it."""

    tokens: Sequence[Token]

    @property
    def text(self) -> str:
        """With no control characters, which could break a line or steer a terminal."""
        return _CONTROL.sub(" ", b"".join(token.piece for token in self.tokens).decode(errors="ignore"))

    @property
    def letters(self) -> str:
        """What two spellings of one word share; empty for bare punctuation."""
        return "".join(filter(str.isalnum, self.text)).casefold()

    @property
    def spoken(self) -> Sequence[Token]:
        return [token for token in self.tokens if is_spoken(token.piece)] or self.tokens

    @property
    def start(self) -> int:
        return self.spoken[0].peak - _PEAK_LAG

    @property
    def last_peak(self) -> int:
        return max(token.peak for token in self.spoken)

    @property
    def confidence(self) -> float:
        chances = [token.chance for token in self.spoken]
        return float(math.prod(chances) ** (1 / len(chances)))


def is_spoken(piece: bytes) -> bool:
    """Whether a token is more than punctuation. Part of a character counts as spoken."""
    try:
        return any(map(str.isalnum, piece.decode()))
    except UnicodeDecodeError:
        return True


def _starts_word(word: bytes, piece: bytes, language: str) -> bool:
    if piece.startswith(b" "):
        return piece.strip()[:1] not in (b"?", b"!", b":", b";", b",", b"%") and piece != " »".encode()
    if language not in UNSPACED or not is_spoken(piece) or not word.strip():
        return False
    continues_character = piece[0] & 0xC0 == 0x80
    return not continues_character and not (word[-1:].isascii() and piece[:1].isascii())


def split_words(tokens: Sequence[Token], language: str) -> list[TokenWord]:
    groups: list[list[Token]] = []
    for token in tokens:
        if not groups or _starts_word(b"".join(each.piece for each in groups[-1]), token.piece, language):
            groups.append([])
        groups[-1].append(token)
    words: list[TokenWord] = []
    for word in map(TokenWord, groups):
        # Punctuation that was split across tokens shows itself only when it is whole.
        if words and word.text and not word.letters and not word.text.startswith(" "):
            word = TokenWord([*words.pop().tokens, *word.tokens])
        words.append(word)
    return words
