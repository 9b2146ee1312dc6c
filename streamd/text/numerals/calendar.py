"""English dates and times of day."""

import re

from streamd.text.numerals.cardinals import Numeral, cardinal, ordinal
from streamd.text.numerals.digits import UNITS, ZEROS, group
from streamd.text.numerals.reading import MarkedWord, WordReader, WrittenForm

_MONTHS = frozenset("january february march april may june july august september october november december".split())
_ALSO_VERBS = ("may", "march")
_BEFORE_A_MONTH = ("on", "in", "is", "since", "until", "by")
_BEFORE_A_YEAR = _MONTHS | {"in", "since", "year", "until"}
_BEFORE_A_TIME = frozenset({"at", "around", "until", "till", "by", "before", "after"})
_CLOCK = re.compile(r"(1[0-2]|0?[1-9])(?:[:.-]?([0-5]\d))?(?:([ap])\.?m)?", re.ASCII)
_HALF_DAY = re.compile(r"([ap])\.?m")
_DAY = re.compile(r"(?:0?[1-9]|[12]\d|3[01])(?:st|nd|rd|th)?")
_YEAR = re.compile(r"1\d{3}|20\d\d")
_LAST_USUAL_YEAR = 2029  # "Twenty thirty people" is a guess at a number.


def _is_month(token: MarkedWord) -> bool:
    return token.plain in _MONTHS and (token.plain not in _ALSO_VERBS or token.core[0].isupper())


def _two_digits(words: WordReader, first: int) -> Numeral | None:
    """The minutes of a time or the end of a year, such as "oh five" or "forty"."""
    if words[first].plain in (*ZEROS, "zero", "0"):
        digit = None if words[first].closing.strip("'’") else cardinal(words, first + 1)
        return Numeral(digit.end, f"0{digit.figures}") if digit and len(digit.figures) == 1 else None
    number = cardinal(words, first)
    return number if number and len(number.figures) == 2 else None


def _year(words: WordReader, first: int) -> Numeral | None:
    century = cardinal(words, first)
    if century and _YEAR.fullmatch(century.figures):
        return century
    if not century or century.figures not in ("15", "16", "17", "18", "19", "20") or words[century.end - 1].closing:
        return None
    rest = _two_digits(words, century.end)
    return Numeral(rest.end, century.figures + rest.figures) if rest else None


def year(words: WordReader, first: int) -> WrittenForm | None:
    found = _year(words, first)
    if not found or words.after(found.end - 1).plain in UNITS:
        return None
    is_dated = words.before().plain in _BEFORE_A_YEAR or (
        _is_month(words.before(2)) and words.before().core[0].isdigit()
    )
    if is_dated:
        return WrittenForm(found.end, found.figures)
    is_usual = words[first].plain in ("eighteen", "nineteen", "twenty") and int(found.figures) <= _LAST_USUAL_YEAR
    return WrittenForm(found.end, found.figures) if is_usual and not group(words, found.end) else None


def month(words: WordReader, first: int) -> WrittenForm | None:
    """A model that spells out a date may give its month no capital."""
    word = words[first]
    if word.core not in _MONTHS:
        return None
    if words.before().plain == "of" and _DAY.fullmatch(words.before(2).plain):
        return WrittenForm(first + 1, word.core.title())
    at = first + 1 + (words.after(first).plain == "the")
    number = None if word.closing else ordinal(words, at) or cardinal(words, at)
    if number and (word.core not in _ALSO_VERBS or words.before().plain in _BEFORE_A_MONTH or _year(words, number.end)):
        return WrittenForm(first + 1, word.core.title())
    return None


def day(words: WordReader, first: int) -> WrittenForm | None:
    """The day of a month that comes before it or after it. It keeps the ending that was said."""
    earlier = words.before(2) if words.before().plain == "the" else words.before()
    follows_month = _is_month(earlier) and not earlier.closing
    found = ordinal(words, first) or (cardinal(words, first) if follows_month else None)
    if not found or not _DAY.fullmatch(found.figures):
        return None
    if not follows_month:
        precedes_month = words.after(found.end - 1).plain == "of" and words.after(found.end).plain in _MONTHS
        return WrittenForm(found.end, found.figures) if precedes_month else None
    if _year(words, found.end):
        return WrittenForm(found.end, found.figures, closing=",")
    return None if _year(words, first) else WrittenForm(found.end, found.figures)


def time_of_day(words: WordReader, first: int) -> WrittenForm | None:
    if written := _CLOCK.fullmatch(words[first].plain):
        end, (hour, minutes, half) = first + 1, written.groups("")
    elif (number := cardinal(words, first)) and number.figures.isdigit() and 1 <= int(number.figures) <= 12:
        end, hour, minutes, half = number.end, number.figures, "", ""
    else:
        return None
    is_whole = bool(minutes or half)
    if not is_whole and not words[end - 1].closing and (rest := _two_digits(words, end)) and rest.figures < "60":
        end, minutes = rest.end, rest.figures
    if not is_whole and minutes.endswith("0") and words[end - 1].closing == ",":
        digit = cardinal(words, end)  # A model may part the minutes, as in "seven forty, five a.m."
        if digit and len(digit.figures) == 1 and _half_day(words, digit.end):
            end, minutes = digit.end, minutes[0] + digit.figures
    if not half and (letters := _half_day(words, end)):
        end, half = letters
    clock = f"{hour}:{minutes}" if minutes else hour
    if half:
        return WrittenForm(end, f"{clock} {half.upper()}M", closing=_after_abbreviation(words, end))
    if is_whole or not minutes or words.before().plain not in _BEFORE_A_TIME:
        return None
    following_word = words.after(end - 1)
    is_address = following_word.core[:1].isupper() and following_word.core != "I"
    return None if is_address or following_word.plain in UNITS or group(words, end) else WrittenForm(end, clock)


def _half_day(words: WordReader, first: int) -> tuple[int, str] | None:
    """Where "a.m." or "p.m." ends, and its first letter."""
    word = words.after(first - 1).plain
    if _HALF_DAY.fullmatch(word):
        return first + 1, word[0]
    return (first + 2, word) if word in ("a", "p") and words[first + 1].plain == "m" else None


def _after_abbreviation(words: WordReader, end: int) -> str:
    """The full stop of "p.m." stays only if it also ends the sentence."""
    closing = words[end - 1].closing
    if closing == ".":
        return "" if words[end].core[:1].islower() else closing
    return closing if closing.startswith("..") else closing.removeprefix(".")
