"""Parakeet's tokens."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from streamd.errors import ModelError
from streamd.models.weights import read_json
from streamd.text.letters import letters_of

_SPECIAL = re.compile(r"<[^<>]+>")
_JOINTS = (" ", "-", "'", ".")  # These may come between the letters of a term.


def bare_letters(text: str) -> str:
    """The letters and digits in one case, and with no accents."""
    return letters_of(unicodedata.normalize("NFD", text))


class Pieces:
    def __init__(self, folder: Path, blank: int) -> None:
        vocabulary = read_json(folder / "tokenizer.json").get("model", {}).get("vocab")
        if not isinstance(vocabulary, dict):
            raise ModelError(f"{folder / 'tokenizer.json'} holds no BPE vocabulary")
        symbols = {token: symbol for symbol, token in vocabulary.items() if not _SPECIAL.fullmatch(symbol)}
        self.texts = [symbols.get(token, "").replace("▁", " ") for token in range(blank)]
        self.pieces = [text.encode() for text in self.texts]
        self.opens_word = np.array([text.startswith(" ") for text in self.texts])
        self.goes_on = np.array([text[:1].isalnum() or text[:1] in "'-" for text in self.texts])  # With a word.
        self._tokens = {text: token for token, text in enumerate(self.texts)}
        self._longest = max(map(len, self.texts))
        self._by_letters: dict[str, list[int]] = defaultdict(list)
        for token, text in enumerate(self.texts):
            if (letters := bare_letters(text)) or text in _JOINTS:
                self._by_letters[letters].append(token)

    def encode_word(self, text: str) -> list[int]:
        """The longest tokens that spell a word after a space. A character that no token has is left out."""
        rest, tokens = f" {text}", []
        while rest:
            length = next((length for length in range(self._longest, 1, -1) if rest[:length] in self._tokens), 1)
            if rest[:length] in self._tokens:
                tokens.append(self._tokens[rest[:length]])
            rest = rest[length:]
        return tokens

    def leading(self, letters: str) -> Iterator[tuple[int, int]]:
        """Each token with which these bare letters can begin, and how many of them it writes."""
        for length in range(min(len(letters), self._longest) + 1):
            yield from ((token, length) for token in self._by_letters.get(letters[:length], ()))
