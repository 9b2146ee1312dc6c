"""Parakeet's tokens."""

import re
from pathlib import Path

import numpy as np

from streamd.errors import ModelError
from streamd.models.weights import read_json

_SPECIAL = re.compile(r"<[^<>]+>")


class Pieces:
    def __init__(self, folder: Path, blank: int) -> None:
        vocabulary = read_json(folder / "tokenizer.json").get("model", {}).get("vocab")
        if not isinstance(vocabulary, dict):
            raise ModelError(f"{folder / 'tokenizer.json'} holds no BPE vocabulary")
        symbols = {token: symbol for symbol, token in vocabulary.items() if not _SPECIAL.fullmatch(symbol)}
        self.texts = [symbols.get(token, "").replace("▁", " ") for token in range(blank)]
        self.pieces = [text.encode() for text in self.texts]
        self.opens_word = np.array([text.startswith(" ") for text in self.texts])
