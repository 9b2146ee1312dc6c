"""Finds known phrases in the model's text, in any case, and however the model spaces or hyphenates them."""

import re
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

from streamd.text.scripts import UNSPACED_CHARACTER

Meaning = TypeVar("Meaning")
_BETWEEN = r"[\s,-]*"


def _key(text: str) -> str:
    return re.sub(_BETWEEN, "", text).casefold()


def _parts(phrase: str) -> list[str]:
    if UNSPACED_CHARACTER.search(phrase):
        return list(re.sub(_BETWEEN, "", phrase))
    return re.findall(r"[^\s,-]+", phrase)


def _pattern(spellings: Iterable[list[str]], after: str = "") -> re.Pattern[str]:
    """It matches whole words, and the longest spelling first."""
    choices = []
    for parts in sorted(spellings, key=lambda parts: -len("".join(parts))):
        body = _BETWEEN.join(map(re.escape, parts))
        choices.append(body if UNSPACED_CHARACTER.search(body) else rf"(?<![\w']){body}(?!\w)")
    return re.compile(f"(?:{'|'.join(choices) or '(?!)'}){after}", re.IGNORECASE)


class Phrases(Generic[Meaning]):
    def __init__(self, meanings: Mapping[str, Meaning]) -> None:
        self._meanings = {_key(phrase): meaning for phrase, meaning in meanings.items()}
        spellings = [parts for phrase in meanings if (parts := _parts(phrase))]
        self.whole = _pattern(spellings)
        beginnings = (parts[:count] for parts in spellings for count in range(1, len(parts)))
        self._begun = _pattern(beginnings, f"{_BETWEEN}$")

    def meaning(self, found: re.Match[str]) -> Meaning | None:
        return self._meanings.get(_key(found[0]))

    def undecided_from(self, text: str) -> int:
        """Where a phrase begins that later words may complete, or else the end of `text`."""
        begun = self._begun.search(text)
        return begun.start() if begun else len(text)
