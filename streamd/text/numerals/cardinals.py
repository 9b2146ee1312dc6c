"""One number, in words or in figures. `text2num` knows the words of each language."""

import re
from typing import NamedTuple

from text_to_num import alpha2digit

from streamd.text.numerals.reading import WordReader

LANGUAGES = frozenset({"da", "de", "en", "es", "fr", "it", "nl", "pt"})
LARGE_SCALES = frozenset({"million", "billion", "trillion"})

_SCALES = LARGE_SCALES | {"hundred", "thousand"}
_ENGLISH = _SCALES | frozenset(
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety".split()
)
_JOINING = {
    "da": ("og", "komma"),
    "de": ("und", "komma"),
    "en": ("and",),
    "es": ("y", "coma"),
    "fr": ("et", "virgule"),
    "it": ("e", "virgola"),
    "nl": ("en", "komma"),
    "pt": ("e", "vírgula"),
}
_MOST_WORDS = 24
_NUMBER = re.compile(r"[0-9]+(?:,[0-9]+)?")
_FIGURES = re.compile(r"[0-9]+")
_ORDINAL = re.compile(r"([0-9]{1,4})(?:st|nd|rd|th)")
_ORDINAL_WORD = re.compile(r"[a-z-]*(?:first|second|third|th)")


class Numeral(NamedTuple):
    end: int
    figures: str


def cardinal(words: WordReader, first: int) -> Numeral | None:
    if _FIGURES.fullmatch(words[first].core):
        return Numeral(first + 1, words[first].core)
    if words.language not in LANGUAGES:
        return None
    is_english, said = words.language == "en", []
    found: list[Numeral] = []
    for index in range(first, first + _MOST_WORDS):
        word = words[index].plain
        if is_english and index == first and word == "a" and words.after(index).plain in ("hundred", "thousand"):
            said.append("one")
            continue
        said.append(word)
        if not found or word not in _JOINING[words.language]:
            if is_english and (not _ENGLISH.issuperset(word.split("-")) or said[0] in _SCALES):
                break
            figures = alpha2digit(" ".join(said), words.language, 0)
            if not _NUMBER.fullmatch(figures) or _FIGURES.match(word):
                # In "one hundred and two hundred", the two belongs to the second number.
                del found[max(1, len(found) - (word in _SCALES)) :]
                break
            found.append(Numeral(index + 1, figures))
            if figures == "0" and is_english:
                break
        if words[index].closing and not (words[index].closing == "," and word in _SCALES - {"hundred"}):
            break
    return found[-1] if found else None


def ordinal(words: WordReader, first: int) -> Numeral | None:
    """An English one of up to two words, with its ending."""
    said = [words[first].plain]
    if _ORDINAL.fullmatch(said[0]):
        return Numeral(first + 1, said[0])
    if said[0] in _ENGLISH and said[0].endswith("ty"):
        said.append(words.after(first).plain)
    if _ORDINAL_WORD.fullmatch(said[-1]) and _ORDINAL.fullmatch(figures := alpha2digit(" ".join(said), "en", 0)):
        return Numeral(first + len(said), figures)
    return None
