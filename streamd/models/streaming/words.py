"""Groups tokens into words, without splitting a character that spans tokens."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from streamd.text.letters import letters_of
from streamd.text.scripts import UNSPACED_UTF8

REMEMBERED_WORDS = 4_096
"""A word is looked at again in every update until it settles, so what follows from its spelling is remembered."""

_REMEMBERED_TEXTS = 2  # Several rules of one update split the same tokens.
_NO_TOKENS = (0,), (b"",), (0.0,), (0,), (0,)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
_OPENS_UNSPACED, _ENDS_UNSPACED = re.compile(UNSPACED_UTF8), re.compile(UNSPACED_UTF8 + rb"[\x80-\xbf]+$")


class Token(NamedTuple):
    id: int
    piece: bytes
    probability: float
    peak: int  # Where the model heard it, in the model's own units.
    start: int  # Where a word that it opens begins.


@dataclass(slots=True)
class TokenWord:
    """A word with the punctuation after it. It must not be changed."""

    tokens: Sequence[Token]
    text: str = field(init=False)  # With no control characters, which could break a line or steer a terminal.
    letters: str = field(init=False)  # What two spellings of one word share; empty for bare punctuation.
    spoken: Sequence[Token] = field(init=False)
    start: int = field(init=False)
    last_peak: int = field(init=False)
    confidence: float = field(init=False)

    def __post_init__(self) -> None:
        tokens = self.tokens
        if len(tokens) == 1:
            _, piece, probability, self.last_peak, self.start = tokens[0]
            self.text, self.letters, _ = _spelling((piece,))
            self.spoken, self.confidence = tokens, float(probability)
            return
        _, pieces, probabilities, peaks, starts = zip(*tokens, strict=False) if tokens else _NO_TOKENS
        self.text, self.letters, places = _spelling(pieces)
        if places:
            tokens = [tokens[place] for place in places]
            _, _, probabilities, peaks, starts = zip(*tokens, strict=False)
        self.spoken, self.start, self.last_peak = tokens, starts[0], max(peaks)
        self.confidence = float(math.prod(probabilities) ** (1 / len(probabilities)))


@lru_cache(maxsize=REMEMBERED_WORDS)
def _spelling(pieces: tuple[bytes, ...]) -> tuple[str, str, list[int]]:
    """A word's text and letters, and which pieces are spoken, unless all are or none is."""
    text = _CONTROL.sub(" ", b"".join(pieces).decode(errors="ignore"))
    places = [place for place, piece in enumerate(pieces) if is_spoken(piece)]
    return text, letters_of(text), places if len(places) < len(pieces) else []


@lru_cache(maxsize=REMEMBERED_WORDS)
def is_spoken(piece: bytes) -> bool:
    """Whether a token is more than punctuation. Part of a character counts as spoken."""
    try:
        return any(map(str.isalnum, piece.decode()))
    except UnicodeDecodeError:
        return True


@lru_cache(maxsize=REMEMBERED_WORDS)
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
    return list(_split(tuple(tokens)))


@lru_cache(maxsize=_REMEMBERED_TEXTS)
def _split(tokens: tuple[Token, ...]) -> list[TokenWord]:
    words: list[TokenWord] = []
    starts, spelt = [], b""
    for index, token in enumerate(tokens):
        if not index or _starts_word(spelt, token.piece):
            starts.append(index)
            spelt = b""
        spelt += token.piece
    for start, end in pairwise([*starts, len(tokens)]):
        word = TokenWord(list(tokens[start:end]))
        # Punctuation that was split across tokens shows itself only when it is whole.
        if not word.letters and words and word.text and not word.text.startswith(" "):
            word = TokenWord([*words.pop().tokens, *word.tokens])
        words.append(word)
    return words
