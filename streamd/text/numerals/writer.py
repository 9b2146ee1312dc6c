"""Rewrites words as they arrive. However they are cut into pieces, the result is the same."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from streamd.text.languages import UNDETERMINED
from streamd.text.numerals import calendar, quantities, spelling
from streamd.text.numerals.cardinals import cardinal
from streamd.text.numerals.digits import REPEATS, digit_string
from streamd.text.numerals.reading import CONTEXT_WORDS, FormKind, WordReader, WrittenForm
from streamd.text.numerals.redaction import HIDDEN, Redaction, count_digits, is_secret
from streamd.text.scripts import primary_tag

_CARD_DIGITS = 16
_BEFORE_A_NUMBER = frozenset({"is", "was", "it's", "that's", "on", "at", "call"})
_LEADING_ON = frozenset({*REPEATS, "dot", "dash", "hyphen", "slash", "underscore"})

Rule = Callable[[WordReader, int], WrittenForm | None]


def _other_figures(words: WordReader, first: int) -> WrittenForm | None:
    """They stay as the model wrote them, but may have to be hidden."""
    return WrittenForm(first + 1, words[first].core, FormKind.NUMBER) if count_digits(words[first].core) else None


_ENGLISH: Sequence[Rule] = (
    spelling.email_address,
    spelling.web_address,
    calendar.month,
    calendar.day,
    calendar.time_of_day,
    quantities.amount,
    calendar.year,
    quantities.rank,
    spelling.code,
    digit_string,
    quantities.plain_number,
    _other_figures,
)
_ANY_LANGUAGE: Sequence[Rule] = (digit_string, quantities.plain_number, _other_figures)


class Written(NamedTuple):
    """What stands in place of the words from `first` up to `end`."""

    first: int
    end: int
    text: str


class NumeralWriter:
    """One text's writer. Words keep their leading space. Without `numerals`, it changes only what it hides."""

    def __init__(self, *, numerals: bool = True, redact: Collection[Redaction] = ()) -> None:
        self.numerals, self.redact = numerals, redact
        self._earlier: deque[str] = deque(maxlen=CONTEXT_WORDS)
        self._opens_segment = True

    def settle(self, words: Sequence[str], language: str, *, closes: bool) -> list[Written]:
        """The forms that no later word can change. The words after those must be given again.

        With `closes`, the segment ends after `words`.
        """
        stable: list[Written] = []
        reading, first = self._reading(words, language), 0
        while first < len(words):
            form = _form(reading, first)
            is_hidden = is_secret(reading, form, self.redact)
            if reading.wants_more and not closes:
                break
            stable += self._written(reading, words, first, form, is_hidden=is_hidden)
            self._earlier.append(reading.wrote(_with_marks(reading, first, form, HIDDEN if is_hidden else form.text)))
            first = form.end
        self._opens_segment = closes or reading.opens_segment
        return stable

    def preview(self, words: Sequence[str], language: str) -> list[Written]:
        """The words after the settled forms. Nobody can tell yet what a number here will become, so all are hidden."""
        shown: list[Written] = []
        reading = self._reading(words, language)
        for first, form in _forms(reading, len(words)):
            shown += self._written(reading, words, first, form, is_hidden=bool(self.redact and count_digits(form.text)))
        return shown

    def could_go_on(self, words: Sequence[str], language: str) -> bool:
        """Whether the words after the settled forms end in a number, a code or an address that may not be whole."""
        reading = self._reading(words, language)
        if not (forms := list(_forms(reading, len(words)))):
            return False
        first, last = forms[-1]
        if last.kind is not FormKind.WHOLE:
            return count_digits(last.text) != _CARD_DIGITS
        if last.text.isalpha() and (digit := cardinal(reading, first)):
            # It has stayed a word, but may yet prove to be the first of many. "The blue one" does not.
            return digit.figures != "1" or reading.before(2).plain in _BEFORE_A_NUMBER
        return last.text.lower() in _LEADING_ON

    def _reading(self, words: Sequence[str], language: str) -> WordReader:
        language = "en" if language in ("auto", UNDETERMINED) else primary_tag(language)
        return WordReader(words, self._earlier, language, opens_segment=self._opens_segment)

    def _written(
        self, reading: WordReader, words: Sequence[str], first: int, form: WrittenForm, *, is_hidden: bool
    ) -> list[Written]:
        if is_hidden or self.numerals:
            return [Written(first, form.end, _with_marks(reading, first, form, HIDDEN if is_hidden else form.text))]
        return [Written(index, index + 1, words[index]) for index in range(first, form.end)]


def _forms(reading: WordReader, count: int) -> Iterator[tuple[int, WrittenForm]]:
    first = 0
    while first < count:
        yield first, (form := _form(reading, first))
        reading.wrote(_with_marks(reading, first, form, form.text))
        first = form.end


def _form(reading: WordReader, first: int) -> WrittenForm:
    forms = (rule(reading, first) for rule in (_ENGLISH if reading.language == "en" else _ANY_LANGUAGE))
    return next(filter(None, forms), None) or WrittenForm(first + 1, reading[first].core)


def _with_marks(reading: WordReader, first: int, form: WrittenForm, text: str) -> str:
    opening = reading[first].opening
    if form.end > first + 1 and any(")" in reading[index].closing for index in range(first, form.end - 1)):
        opening = opening.replace("(", "")  # An area code's brackets go together.
    return opening + text + (reading[form.end - 1].closing if form.closing is None else form.closing)
