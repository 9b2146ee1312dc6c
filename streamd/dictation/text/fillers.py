"""Takes hesitations and stammers out of a finished segment."""

import re

from streamd.dictation.text.english import STAMMERED
from streamd.text.hesitations import HALT, hesitations
from streamd.text.scripts import primary_tag

_ALONE_BEFORE, _ALONE_AFTER = r"(?<![\w'.@/-])", r"(?![\w'@/]|[.-]\w)"

_MAY_END_CLAUSE = ("it", "you", "this", "to", "for", "with")
_FALSE_START = re.compile(rf"{_ALONE_BEFORE}(\w{{1,3}})-+\s+(?=\1)", re.IGNORECASE)
_SMALL_WORD = "|".join(sorted(STAMMERED))
_REPEAT = re.compile(
    rf"{_ALONE_BEFORE}((?:{_SMALL_WORD})(?:\s[^\W\d]+){{0,2}}?)(?:(?:{HALT}?\s+|-)\1{_ALONE_AFTER})+", re.IGNORECASE
)


def _without_hesitations(text: str, sounds: str) -> str:
    sound = rf"{_ALONE_BEFORE}(?:{sounds}){_ALONE_AFTER}"
    # One that opens a sentence hands on its capital, and takes its own mark away with it.
    opening = rf"(^\s*|[.?!]\s+)(?:{sound}(?:{HALT}|[.?!])?\s*)+(\w?)"
    text = re.sub(opening, lambda found: found[1] + _capital_like(found[0][len(found[1])], found[2]), text)
    return re.sub(rf"{HALT}?\s+{sound}{HALT}?", "", text)


def _capital_like(model: str, letter: str) -> str:
    return letter.upper() if model.isupper() else letter


def _once(found: re.Match[str]) -> str:
    """Leaves alone what only looks like a repeat, such as "plan A, a good one"."""
    first = found[1].split()[0]
    is_name = first.isupper() and first != "I" and (len(first) > 1 or found.start() > 0)
    # In "if you like it, it is yours", the comma ends a clause, and the word after it begins the next.
    spans_clauses = first in _MAY_END_CLAUSE and found[0].startswith(f"{first},")
    return found[0] if is_name or spans_clauses else found[1]


def without_fillers(text: str, language: str) -> str:
    if primary_tag(language) != "en":
        return _without_hesitations(text, hesitations(language)).rstrip()
    text = _FALSE_START.sub("", _without_hesitations(text, hesitations(language)))
    return _REPEAT.sub(_once, text).rstrip()
