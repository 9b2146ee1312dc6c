"""Takes "um" and "uh" out of any model's updates, before anything else sees them."""

import re
from collections.abc import Sequence
from dataclasses import replace

from streamd.models.contract import Guidance, Piece, Update
from streamd.text.hesitations import HALT, hesitations
from streamd.text.languages import UNDETERMINED
from streamd.text.letters import with_capital
from streamd.text.sentences import ends_sentence

_ANSWER = re.compile(r"\s*(?:(?:uh|um|mm+|hm+)\s+(?:huh|hum)|mm+\s+hm+|uh\s+oh)\W*", re.IGNORECASE)  # "Uh huh."
_LAST_HALT = re.compile(rf"{HALT}$")
_MOST_HELD = 8  # Settled words that may wait for the fillers after them.


class FillerDropper:
    """A filler may bring the full stop of the word before it, so that word stays tentative until the filler settles."""

    def __init__(self) -> None:
        self._held: list[Piece] = []
        self._owes_capital = False
        self._writes_small_letters = self._hesitates = False

    def apply(self, update: Update, guidance: Guidance, *, closes: bool) -> Update:
        if guidance.fillers == "keep":
            return update
        pieces = [*self._held, *update.settled, *update.tentative]
        language = guidance.language if update.language == UNDETERMINED else update.language
        sounds = self._sounds(pieces, "en" if guidance.translate else language, guidance.terms)
        count = settled = len(pieces) - len(update.tentative)
        while not closes and count > max(settled - _MOST_HELD, 0) and _must_wait(pieces, sounds, count):
            count -= 1
        self._held = pieces[count:settled]
        stable, self._owes_capital = _without(pieces[:count], sounds[:count], self._owes_capital)
        tentative, _ = _without(pieces[count:], sounds[count:], self._owes_capital)
        hesitates = bool(sounds[-1]) if sounds else self._hesitates
        self._hesitates = hesitates and not closes and not update.tentative
        return replace(update, settled=stable, tentative=tentative, hesitates=hesitates)

    def _sounds(self, pieces: Sequence[Piece], language: str, terms: Sequence[str]) -> list[re.Match[str] | None]:
        """For each filler, its sound and the mark after it."""
        texts = [piece.text for piece in pieces]
        self._writes_small_letters = self._writes_small_letters or any(text != text.upper() for text in texts)
        if not self._writes_small_letters:
            texts = [text if text.strip(" ,.?!") in ("ER", "MM") else text.lower() for text in texts]
        pattern = re.compile(rf"\s*(?P<sound>{hesitations(language)})(?:(?P<halt>{HALT})|(?P<stop>[.?!]))?")
        sounds = [None if (sound := pattern.fullmatch(text)) and sound["sound"] in terms else sound for text in texts]
        for index in range(1, len(texts)):
            if (sounds[index - 1] or sounds[index]) and _ANSWER.fullmatch(texts[index - 1] + texts[index]):
                sounds[index - 1] = sounds[index] = None
        return sounds


def _must_wait(pieces: Sequence[Piece], sounds: Sequence[re.Match[str] | None], count: int) -> bool:
    """Whether the way in which the last of `count` pieces is written depends on the next."""
    last = pieces[count - 1].text
    if count == len(pieces):
        return last.endswith(",") or (bool(sounds[-1]) and last[-1].isalpha())
    if _ANSWER.fullmatch(last + pieces[count].text):
        return True
    return bool(sounds[count]) and not ends_sentence(last)


def _without(
    pieces: Sequence[Piece], sounds: Sequence[re.Match[str] | None], owes_capital: bool
) -> tuple[list[Piece], bool]:
    """The pieces that are no fillers, and whether the next word is to take a filler's capital."""
    kept: list[Piece] = []
    for piece, sound in zip(pieces, sounds, strict=True):
        if sound is None:
            if owes_capital and piece.text.islower():
                piece = replace(piece, text=with_capital(piece.text))
            kept.append(piece)
            owes_capital = False
        elif not kept or ends_sentence(kept[-1].text):
            owes_capital = owes_capital or sound["sound"][0].isupper()
        elif sound["halt"] or sound["stop"]:
            text = _LAST_HALT.sub("", kept[-1].text)
            kept[-1] = replace(kept[-1], text=text + (sound["stop"] or ""))
    return kept, owes_capital
