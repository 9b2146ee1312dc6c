"""Numbers that are said digit by digit or in groups, such as those of cards and telephones."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from streamd.text.hesitations import hesitations
from streamd.text.numerals.cardinals import LARGE_SCALES, cardinal
from streamd.text.numerals.reading import MAX_FORM_WORDS, FormKind, WordReader, WrittenForm

NUMBER_CUES = frozenset(
    "number account card code pin zip postcode phone telephone mobile extension digits reference id social ssn cvv cvc "
    "routing confirmation policy".split()
)
EXPIRY_CUES = frozenset({"expires", "expire", "expiry", "expiration", "expiring"})
CUE_WORDS = 5
REPEATS = {"double": 2, "triple": 3, "treble": 3}
ZEROS = ("oh", "o")
UNITS = LARGE_SCALES | {
    "dollar",
    "dollars",
    "euro",
    "euros",
    "pounds",
    "cents",
    "percent",
    "o'clock",
    "pm",
    "p.m",
    "a.m",
}

_DIGITS = dict(zip("o oh zero one two three four five six seven eight nine".split(), "000123456789", strict=True))
_SEPARATORS = {"dash": "-", "hyphen": "-", "slash": "/"}
_LEAST_SINGLES = 3
_PHONE_DIGITS = 7
_CARD_DIGITS = 13
_HESITATION = re.compile(hesitations("en"))
_YEAR = re.compile(r"1[5-9]\d\d|20\d\d")
_EXPIRY = re.compile(r"(0?[1-9]|1[0-2])((?:20)?[2-4]\d)")
# Models join the groups of one number in these ways. Two groups may be a range, and three a date.
_JOINED = re.compile(r"(?!\d{4}-\d\d-\d\d$|\d\d?-\d\d?-\d{4}$)\d+(?:-\d+){2,}|\d{3}-\d{4}|\d(?:[,.]\d){2,}", re.ASCII)
_SHORT_PAIR = re.compile(r"\d-\d|\d{3}-\d{3}", re.ASCII)
_PAIR = re.compile(r"\d+-\d+|\d{1,3}(?:,\d{3})+|\d+(?:[,.]\d+){2,}", re.ASCII)


class Group(NamedTuple):
    first: int
    end: int
    figures: str
    singles: int  # How many of its digits were said one by one.


def group(words: WordReader, first: int, *, in_number: bool = False) -> Group | None:
    token = words[first]
    if words.language == "en":
        if token.plain in ZEROS:
            return Group(first, first + 1, "0", 1)
        if (count := REPEATS.get(token.plain)) and words[first + 1].plain not in REPEATS:
            digit = group(words, first + 1, in_number=True) if token.closing in ("", ",") else None
            if digit and (digit.singles or (in_number and words[first + 1].core.isdigit())):
                return Group(
                    first, digit.end, digit.figures[0] * (count - 1) + digit.figures, count - 1 + len(digit.figures)
                )
        if "-" in token.plain and (chain := _chain(words, first)):
            return chain
    if _JOINED.fullmatch(token.core) or (_PAIR.fullmatch(token.core) and (in_number or _leads_on(words, first))):
        figures = re.sub(r"\D", "", token.core)
        return Group(first, first + 1, figures, len(figures))
    number = cardinal(words, first)
    if not number or not number.figures.isdigit():
        return None
    is_spelled = len(number.figures) == 1 or number.figures[0] == "0"
    return Group(first, number.end, number.figures, len(number.figures) if is_spelled else 0)


def _leads_on(words: WordReader, first: int) -> bool:
    """Whether two short groups with a hyphen begin a longer number, and so are no range."""
    return bool(_SHORT_PAIR.fullmatch(words[first].core) and cardinal(words, first + 1))


def _chain(words: WordReader, first: int) -> Group | None:
    """Digits that a model has joined with hyphens, as in "two-oh-double eight"."""
    figures, count = "", 1
    for part in words[first].plain.split("-"):
        if part in REPEATS:
            count = REPEATS[part]
        elif part in _DIGITS:
            figures, count = figures + _DIGITS[part] * count, 1
        else:
            return None
    if count == 1 and not figures.strip("0"):
        return None  # "Oh-oh" is an exclamation.
    if count == 1:
        return Group(first, first + 1, figures, len(figures))
    last = _DIGITS.get(words.after(first).plain)
    return Group(first, first + 2, figures + last * count, len(figures) + count) if last else None


def _groups(words: WordReader, first: int, *, is_cued: bool) -> list[Group]:
    """Marks do not part them, because a model writes one wherever the speaker pauses."""
    found: list[Group] = []
    index = first
    while index < first + MAX_FORM_WORDS:
        in_number = is_cued or sum(each.singles for each in found) >= _LEAST_SINGLES
        if each := group(words, index, in_number=in_number):
            if found and words.after(each.end - 1).plain in UNITS:
                break
            separator = _SEPARATORS.get(words[index - 1].plain, "") if found else ""
            found.append(each._replace(figures=separator + each.figures))
            index = each.end
            if "?" in words[index - 1].closing and not in_number:
                break
        elif found and (words[index].plain in _SEPARATORS or _HESITATION.fullmatch(words[index].plain)):
            index += 1
        else:
            break
    while len(found) > 1 and _begins_something_else(words, found[-1]):
        found.pop()
    return found


def _begins_something_else(words: WordReader, last: Group) -> bool:
    """As in "1234. Two people called", "1234, one of them" and "1234. Oh, and"."""
    word, mark = words[last.first].plain, words[last.first - 1].closing
    if word in ZEROS:
        return bool(mark) and words[last.first].closing in ("", ",") and words[last.end].core != "" and mark != ","
    following = words.after(last.end - 1).plain
    is_one_word = last.end - last.first == 1 and word.isalpha()
    return is_one_word and bool(following) and ("." in mark or (word == "one" and following in ("of", "more")))


def _is_exclamation(words: WordReader, groups: Sequence[Group]) -> bool:
    """Whether a leading "oh" is no digit. In a number, the digits after it are set apart in the same way."""
    token = words[groups[0].first]
    if token.plain not in ZEROS:
        return False
    if len(groups) == 1:
        return True
    opens_sentence = words.opens_segment or bool(words.before().closing)
    is_listed = len(groups) > 2 and len(groups[1].figures) == 1 and words[groups[1].end - 1].closing == token.closing
    if token.closing:
        return opens_sentence and not is_listed
    return opens_sentence and len(groups) == 2 and not words.ends_phrase(groups[1].end)


def _is_one_number(words: WordReader, groups: Sequence[Group], *, is_cued: bool) -> bool:
    figures = [each.figures for each in groups]
    singles, length = sum(each.singles for each in groups), sum(map(len, figures))
    if len(groups) == 1:
        return singles > 1
    if is_cued or singles >= _LEAST_SINGLES or not "".join(figures).isdigit():
        return True
    if length >= _PHONE_DIGITS:
        is_list = all(map(_YEAR.fullmatch, figures)) or all(each.endswith("0") for each in figures)
        return length >= _CARD_DIGITS or not is_list
    is_unbroken = not any(words[each.end - 1].closing for each in groups[:-1])
    return (is_unbroken and words.ends_phrase(groups[-1].end)) or words.is_alone(groups[-1].end)


def digit_string(words: WordReader, first: int) -> WrittenForm | None:
    is_expiry = words.follows(EXPIRY_CUES, CUE_WORDS)
    is_cued = is_expiry or words.follows(NUMBER_CUES, CUE_WORDS)
    groups = _groups(words, first, is_cued=is_cued)
    if not groups or _is_exclamation(words, groups):
        return None
    figures = "".join(each.figures for each in groups)
    is_year = len(groups) == 1 and _YEAR.fullmatch(figures)
    if is_expiry and not is_year and (date := _EXPIRY.fullmatch(figures)):
        return WrittenForm(groups[-1].end, f"{date[1]}/{date[2]}")
    return (
        WrittenForm(groups[-1].end, figures, FormKind.NUMBER)
        if _is_one_number(words, groups, is_cued=is_cued)
        else None
    )
