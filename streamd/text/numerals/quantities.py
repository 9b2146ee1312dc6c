"""Plain numbers, and in English also decimals, money and percentages."""

import re

from streamd.text.numerals.cardinals import LARGE_SCALES, Numeral, cardinal, ordinal
from streamd.text.numerals.digits import NUMBER_CUES, UNITS, group
from streamd.text.numerals.reading import MAX_FORM_WORDS, FormKind, WordReader, WrittenForm

_SIGNS = {"dollar": "$", "dollars": "$", "euro": "€", "euros": "€", "pound": "£", "pounds": "£"}
_CENTS = ("cent", "cents", "pence")
_WRITTEN = re.compile(r"([$€£]?)(\d{1,3}(?:,\d{3})+|\d+)(\.\d+)?", re.ASCII)
_FRACTION = re.compile(r"half|halves|(?:third|quarter|fourth|fifth|sixth|seventh|eighth|ninth|tenth)s?")
_LABELS = NUMBER_CUES | frozenset("press dial option page chapter room line step gate floor version level".split())
_POINTING = ("the", "these", "those", "no", "any", "every", "some", "which", "this", "that")
_LEAST_ORDINAL = 10
_SEPARATED_FROM = 10_000  # Without a comma, a smaller number may be a year.


def amount(words: WordReader, first: int) -> WrittenForm | None:
    """A number with a currency, a percent sign, a decimal point or a word such as "million"."""
    sign = decimals = ""
    if written := _WRITTEN.fullmatch(words[first].core):
        end, (sign, whole, decimals) = first + 1, written.groups("")
    elif number := cardinal(words, first):
        end, whole = number.end, f"{int(number.figures):,}"
    else:
        return None
    if not decimals and words.after(end - 1).plain == "point" and (places := _places(words, end)):
        end, decimals = places.end, f".{places.figures}"
    figures = whole + decimals
    if (scale := words.after(end - 1).plain) in LARGE_SCALES:
        end, figures = end + 1, f"{figures} {scale}"
    elif not written and not decimals and words[end - 1].plain in LARGE_SCALES and end - first <= 3:
        figures = f"{re.sub('(,000)+$', '', whole)} {words[end - 1].plain}"
    unit = words.after(end - 1).plain
    if unit == "percent" or (unit == "per" and words.after(end).plain == "cent"):
        return WrittenForm(end + 1 + (unit == "per"), f"{figures}%")
    if not sign and unit in _SIGNS:
        # Pounds are a weight too, unless pence follow.
        if _SIGNS[unit] == "£" and not _cents(words, end + 1, needs_unit=True):
            return None
        sign, end = _SIGNS[unit], end + 1
    if sign and figures == whole and (cents := _cents(words, end, needs_unit=words[end - 1].plain not in _SIGNS)):
        return WrittenForm(cents.end, f"{sign}{whole}.{cents.figures:0>2}")
    return WrittenForm(end, sign + figures) if sign or figures != whole else None


def _places(words: WordReader, point: int) -> Numeral | None:
    end, figures = point + 1, ""
    while end < point + MAX_FORM_WORDS and not words[end - 1].closing and words[end].plain not in LARGE_SCALES:
        if not (each := group(words, end)):
            break
        if words[each.end - 1].plain in LARGE_SCALES:  # In "one point five million", the million is no decimal.
            return Numeral(each.end - 1, figures + re.sub("(000)+$", "", each.figures))
        end, figures = each.end, figures + each.figures
    return Numeral(end, figures) if figures else None


def _cents(words: WordReader, first: int, *, needs_unit: bool) -> Numeral | None:
    if words[first - 1].closing not in ("", ","):
        return None
    has_and = words[first].plain == "and"
    number = cardinal(words, first + has_and)
    if not number or len(number.figures) > 2:
        return None
    if words.after(number.end - 1).plain in _CENTS:
        return Numeral(number.end + 1, number.figures)
    is_bare = not (needs_unit or has_and or words[first - 1].closing) and len(number.figures) == 2
    return number if is_bare and words.ends_phrase(number.end) else None


def rank(words: WordReader, first: int) -> WrittenForm | None:
    """ "A tenth" is a fraction, and "a twenty second wait" no rank at all."""
    found = ordinal(words, first)
    if not found or int(found.figures[:-2]) < _LEAST_ORDINAL or words.before().plain in ("a", "an", "one"):
        return None
    return WrittenForm(found.end, found.figures)


def plain_number(words: WordReader, first: int) -> WrittenForm | None:
    number = cardinal(words, first)
    if not number:
        return None
    figures, is_spoken = number.figures, not words[first].core.isdigit()
    if is_spoken and len(figures) == 1 and _stays_a_word(words, number):
        return None
    if is_spoken and words.language == "en" and int(figures) >= _SEPARATED_FROM:
        figures = f"{int(figures):,}"
    return WrittenForm(number.end, figures, FormKind.NUMBER)


def _stays_a_word(words: WordReader, digit: Numeral) -> bool:
    """Many languages have digits that are also other words, as "one" is in English."""
    if words.is_alone(digit.end):
        return False
    if words.language != "en":
        return True
    last, following = words.before(), words.after(digit.end - 1).plain
    previous = "" if last.closing else last.plain
    if previous in _LABELS or following in UNITS or (previous not in _POINTING and group(words, digit.end)):
        return False
    if previous in _POINTING or following == "of" or _FRACTION.fullmatch(following):
        return True
    if digit.figures != "1":
        return False
    if following in ("or", "to") and cardinal(words, digit.end + 1):
        return False
    return not (previous == "is" and words.follows(_LABELS, 3) and not following)
