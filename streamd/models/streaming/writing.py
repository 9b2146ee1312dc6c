"""How a stream's words are written: in one Chinese script, with no ellipsis, and with a capital after a stop."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise

from streamd.models.contract import Guidance, Piece
from streamd.models.streaming.words import REMEMBERED_WORDS
from streamd.text.letters import with_capital
from streamd.text.scripts import ELLIPSES, ChineseScript, chinese_script
from streamd.text.sentences import ends_sentence

_ELLIPSIS = re.compile(rf"(?:{'|'.join(map(re.escape, ELLIPSES))})\.*")
_ABBREVIATION = re.compile(r"(?:\..*|\d|\b(?:\w|etc|vs|bzw|usw|ca))\.$")  # Such as "a.m.", the German "3." or "etc."
_JOINING_MARK = re.compile(r"^[-\u2013,](?=\w)")  # It ties a word to the last segment's. A minus has a space before it.
_REMEMBERED_CHARACTERS = 16


@lru_cache(maxsize=REMEMBERED_WORDS)
def _without_ellipsis(text: str) -> str:
    return _ELLIPSIS.sub("", text)


@lru_cache(maxsize=REMEMBERED_WORDS)
def _asks_for_capital(previous: str, after_pause: bool) -> bool:
    return ends_sentence(previous) and (after_pause or not _ABBREVIATION.search(previous))


class Writer:
    """Remembers the end of the settled text, on which the next words' spelling depends."""

    def __init__(self, guidance: Guidance) -> None:
        self._guidance = guidance
        self._script: ChineseScript | None = None  # It is found when Chinese is first written.
        self._recent = ""
        self._last_word = ""
        self._after_pause = False

    def retune(self, guidance: Guidance) -> None:
        self._guidance, self._script = guidance, None

    def write(self, pieces: Sequence[Piece], language: str) -> list[Piece]:
        """The pieces as they are shown after the settled text."""
        texts = [_without_ellipsis(piece.text) for piece in pieces]
        if texts and self._after_pause:
            texts[0] = _JOINING_MARK.sub(" ", texts[0])
        if language == "zh":
            texts = self._converted(texts)
        previous, after_pause = self._last_word, self._after_pause
        for index, text in enumerate(texts):
            if _asks_for_capital(previous, after_pause) and text.islower():
                texts[index] = with_capital(text)
            previous, after_pause = text, False
        return [
            each if each.text == text else replace(each, text=text) for each, text in zip(pieces, texts, strict=True)
        ]

    def _converted(self, texts: list[str]) -> list[str]:
        """A character's other form can depend on its neighbours, so the words are converted together."""
        if self._script is None:
            guidance = self._guidance
            self._script = chinese_script(guidance.language, " ".join([guidance.prompt, *guidance.terms]))
        whole = ChineseScript.SIMPLIFIED.convert(self._recent) + "".join(texts)
        converted = self._script.convert(whole)
        if len(converted) != len(whole):
            return [self._script.convert(text) for text in texts]
        bounds = accumulate(map(len, texts), initial=len(self._recent))
        return [converted[start:end] for start, end in pairwise(bounds)]

    def settle(self, piece: Piece) -> None:
        self._recent = (self._recent + piece.text)[-_REMEMBERED_CHARACTERS:]
        self._last_word, self._after_pause = piece.text, False

    def pause(self) -> None:
        self._after_pause = True
