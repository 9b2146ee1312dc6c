"""Finds speech for which the model wrote nothing, and fits the words of a second hearing into the gap."""

import unicodedata
from collections.abc import Container, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from streamd.models.parakeet.tuning import ParakeetTuning
from streamd.models.streaming.window import Window
from streamd.models.streaming.words import REMEMBERED_WORDS, TokenWord
from streamd.text.letters import with_capital
from streamd.text.sentences import ends_sentence

_TWIN_FRAMES = 4  # A word that is really said twice takes longer to begin again.


class SpeechHole(NamedTuple):
    words_before: int
    start: int
    end: int


class Holes:
    """Keeps account of one stream's speech. Positions are frames."""

    def __init__(self, window: Window, tuning: ParakeetTuning) -> None:
        self._window, self._tuning = window, tuning
        self._accounted = 0  # Speech before this has its words, or has been heard again for the last time.
        self._tried = 0  # A hole that is still growing has been heard again as far as this.
        self.last_word: TokenWord | None = None  # The last that has settled in the open segment.

    def find(self, words: Sequence[TokenWord], *, closes: bool) -> SpeechHole | None:
        """The first hole among the words that follow the settled ones, or after them."""
        window, tuning, start = self._window, self._tuning, self._accounted
        usual = window.span(tuning.hole_ms)
        least = usual if self.last_word else window.span(tuning.first_hole_ms)
        for index, word in enumerate(words):
            if word.start - start >= least and window.count_voiced(start, word.start) >= least:
                return SpeechHole(index, start, word.start)
            start, least = max(start, self._own_end(word)), usual
        if closes:
            least_ms = tuning.last_hole_ms if words or self.last_word else tuning.only_hole_ms
            is_hole = self._speaks(start, window.end, least_ms)
        else:
            is_hole = self._speaks(max(start, self._tried), window.end, tuning.open_hole_ms)
        return SpeechHole(len(words), start, window.end) if is_hole else None

    def settled(self, word: TokenWord) -> None:
        self.last_word = word
        self.give_up(self._own_end(word))

    def tried(self) -> None:
        """The newest speech has given no words alone either. It gets another hearing when there is more of it."""
        self._tried = self._window.end
        self.give_up(self._tried - self._window.span(self._tuning.longest_try_ms - self._tuning.open_hole_ms))

    def give_up(self, end: int) -> None:
        self._accounted = max(self._accounted, end)

    def close(self) -> None:
        self._accounted, self.last_word = self._window.end, None

    def _speaks(self, start: int, end: int, least_ms: int) -> bool:
        return self._window.count_voiced(start, end) >= self._window.span(least_ms)

    def _own_end(self, word: TokenWord) -> int:
        """A figure is written before it has all been said, and "$5" stands for a further word that has no token."""
        tuning = self._tuning
        if _is_amount(word.text):
            own_ms = tuning.amount_ms
        else:
            own_ms = tuning.figure_ms if word.letters[-1:].isdigit() else tuning.token_ms
        return word.last_peak + self._window.span(own_ms)


@lru_cache(maxsize=REMEMBERED_WORDS)
def _is_amount(text: str) -> bool:
    return any(character == "%" or unicodedata.category(character) == "Sc" for character in text)


def opening(found: Sequence[TokenWord]) -> list[TokenWord]:
    """A stream's first words. The model gives them no capital if they sound like the middle of a sentence."""
    words = list(found)
    if words and words[0].text.islower():
        tokens = list(words[0].tokens)
        at = tokens.index(words[0].spoken[0])
        capitalised = with_capital(tokens[at].piece.decode())
        tokens[at] = tokens[at]._replace(piece=capitalised.encode())
        words[0] = TokenWord(tokens)
    return words


def continuing(found: Sequence[TokenWord], before: TokenWord | None, pieces: Container[bytes]) -> list[TokenWord]:
    """Words that were heard alone, as they are written after the word `before`.

    That word's sound can reach into the hole, and is then written twice. Alone, the words also seemed to open a
    sentence. The first loses its capital if it is common enough to be one of the model's `pieces`, and so no name.
    """
    words = list(found[1:] if found and before and _is_twin(before, found[0]) else found)
    if words and before and not ends_sentence(before.text):
        (first, *rest), spoken = words[0].tokens, b"".join(token.piece for token in words[0].spoken).decode()
        if spoken.istitle() and spoken != " I" and spoken.lower().encode() in pieces:
            words[0] = TokenWord([first._replace(piece=first.piece.decode().lower().encode()), *rest])
    return words


def leading(found: Sequence[TokenWord], after: TokenWord | None) -> list[TokenWord]:
    """Words that were heard alone, as they are written before the word `after`."""
    words = list(found[:-1] if found and after and _is_twin(found[-1], after) else found)
    if words and after and after.text.islower() and words[-1].letters and words[-1].tokens[-1].piece == b".":
        words[-1] = TokenWord(words[-1].tokens[:-1])
    return words


def without_twins(words: Sequence[TokenWord]) -> list[TokenWord]:
    """A search that resumes on frames which were encoded again can find the last word once more, a little later."""
    return [*words[:1], *(word for before, word in pairwise(words) if not _is_twin(before, word))]


def _is_twin(first: TokenWord, second: TokenWord) -> bool:
    return first.letters == second.letters and second.start - first.last_peak <= _TWIN_FRAMES
