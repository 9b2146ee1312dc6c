"""The words that a rule reads, and the written form that it makes of them."""

import re
from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import NamedTuple

MAX_FORM_WORDS = 64
"""A longer number or code is written in parts, so that the words which wait for it are bounded."""

CONTEXT_WORDS = 10
"""No rule looks further back."""

_PARTS = re.compile(r"([\s\"'“‘«(¿¡]*)(.*?)([.,;:?!…\"'”’»)。，、？！-]*)", re.DOTALL)


class MarkedWord(NamedTuple):
    """A word apart from its marks. It is empty before the first word and after the last."""

    opening: str = ""
    core: str = ""
    closing: str = ""
    plain: str = ""  # The core in small letters.

    @classmethod
    def of(cls, text: str) -> "MarkedWord":
        parts = _PARTS.fullmatch(text)
        assert parts
        opening, core, closing = parts.groups() if parts[2] else ("", text, "")
        return cls(opening, core, closing, core.lower())


class FormKind(Enum):
    NUMBER = auto()  # More digits could follow it after a pause.
    CODE = auto()  # So could more letters.
    WHOLE = auto()  # An amount, a date, a time or an address, which needs nothing more.


class WrittenForm(NamedTuple):
    end: int  # The index of the first word after it.
    text: str
    kind: FormKind = FormKind.WHOLE
    closing: str | None = None  # It takes the place of the last word's marks.


class WordReader:
    """A rule that asks for a word beyond the last could decide otherwise once that word has come, and this notes it."""

    def __init__(self, words: Sequence[str], earlier: Sequence[str], language: str, *, opens_segment: bool) -> None:
        self._tokens = [MarkedWord.of(word) for word in words]
        self._written = [MarkedWord.of(word) for word in earlier]
        self.language = language
        self.opens_segment = opens_segment  # Whether no word of this segment has been written yet.
        self.wants_more = False

    def __getitem__(self, index: int) -> MarkedWord:
        if index < len(self._tokens):
            return self._tokens[index]
        self.wants_more = True
        return MarkedWord()

    def after(self, index: int) -> MarkedWord:
        """The next word, unless a mark comes between them."""
        return MarkedWord() if self[index].closing else self[index + 1]

    def ends_phrase(self, end: int) -> bool:
        return not self.after(end - 1).core

    def is_alone(self, end: int) -> bool:
        """Whether the words up to `end` are all that the segment holds."""
        return self.opens_segment and not self[end].core

    def before(self, count: int = 1) -> MarkedWord:
        """A word that has been written already, counting back from the form that is being read."""
        return self._written[-count] if count <= len(self._written) else MarkedWord()

    def follows(self, cues: Collection[str], within: int) -> bool:
        return any(token.plain in cues for token in self._written[-within:])

    @property
    def has_small_letters(self) -> bool:
        """Some models write nothing but capitals."""
        return any(token.core != token.core.upper() for token in self._written[-CONTEXT_WORDS:])

    def wrote(self, word: str) -> str:
        self._written.append(MarkedWord.of(word))
        self.opens_segment = False
        return word
