"""Deepgram's changes to recognised words: punctuation, `replace` and `profanity_filter`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from streamd.config import MAX_TERM_CHARACTERS, MAX_TERMS
from streamd.errors import SettingsError
from streamd.events import Word
from streamd.server.protocols.deepgram.profanity import is_profane
from streamd.text.numerals.redaction import HIDDEN
from streamd.text.scripts import joined
from streamd.text.sentences import CLAUSE_MARKS, SENTENCE_MARKS

_CLOSING_MARKS = "".join([*SENTENCE_MARKS, *CLAUSE_MARKS, " :\"'”’»)]…-"])
_OPENING_MARKS = re.compile(r"[^\w$€£*]*")


def _apart(word: str) -> tuple[str, str, str]:
    """The marks before a word, the word itself, and the marks after it."""
    if HIDDEN in word:
        return word.partition(HIDDEN)
    opening = _OPENING_MARKS.match(word)
    start = opening.end() if opening else 0
    core = word[start:].rstrip(_CLOSING_MARKS)
    return (word[:start], core, word[start + len(core) :]) if core else ("", word, "")


def bare(word: str) -> str:
    return _apart(word)[1]


def plain(word: str) -> str:
    return HIDDEN if HIDDEN in word else bare(word).lower()


class Wording:
    def __init__(self, *, punctuated: bool, masks_profanity: bool, replacements: Sequence[str]) -> None:
        """Each replacement is `find:replacement`. One with no replacement removes what it finds."""
        self.punctuated, self.masks_profanity = punctuated, masks_profanity
        pairs = [each.partition(":")[::2] for each in replacements]
        if len(pairs) > MAX_TERMS or any(len(part) > MAX_TERM_CHARACTERS for pair in pairs for part in pair):
            raise SettingsError(f"replace takes {MAX_TERMS} pairs, with {MAX_TERM_CHARACTERS} characters on each side")
        self._replacements = {joined(map(plain, find.split())): new.split() for find, new in pairs}
        self._beginnings = {find[:end] for find in self._replacements for end in range(1, len(find) + 1)}

    def apply(self, text: str, words: Sequence[Word], language: str | None) -> tuple[str, list[Word]]:
        if not self.punctuated:
            text = " ".join(map(plain, text.split()))
            words = [replace(word, word=plain(word.word)) for word in words]
        changed = list(self._replaced(words) if self._replacements else words)
        if self.masks_profanity:
            changed = [_masked(word, language) for word in changed]
        return (text if changed == list(words) else joined(word.word for word in changed)), changed

    def _replaced(self, words: Sequence[Word]) -> Iterator[Word]:
        first = 0
        while first < len(words):
            if found := self._longest_match(words, first):
                yield from _in_place_of(words[first : found[0]], found[1])
                first = found[0]
            else:
                yield words[first]
                first += 1

    def _longest_match(self, words: Sequence[Word], first: int) -> tuple[int, list[str]] | None:
        """Where the phrase ends, and its replacement."""
        phrase, found = "", None
        for index in range(first, len(words)):
            phrase = joined([phrase, plain(words[index].word)])
            if phrase not in self._beginnings:
                break
            if phrase in self._replacements:
                found = index + 1, self._replacements[phrase]
        return found


def _in_place_of(old: Sequence[Word], new: Sequence[str]) -> Iterator[Word]:
    """The new words share the time of the old ones evenly, and keep the marks around them."""
    start_s, span_s, confidence = old[0].start, old[-1].end - old[0].start, min(word.confidence for word in old)
    for index, text in enumerate(new):
        opening = _apart(old[0].word)[0] if index == 0 else ""
        closing = _apart(old[-1].word)[2] if index == len(new) - 1 else ""
        start, end = (round(start_s + span_s * share / len(new), 3) for share in (index, index + 1))
        yield replace(old[0], word=opening + text + closing, start=start, end=end, confidence=confidence)


def _masked(word: Word, language: str | None) -> Word:
    opening, core, closing = _apart(word.word)
    return replace(word, word=opening + "*" * len(core) + closing) if is_profane(core, language) else word
