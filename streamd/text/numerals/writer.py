"""Rewrites words as they arrive. However they are cut into pieces, the result is the same."""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from streamd.text.languages import UNDETERMINED
from streamd.text.numerals import calendar, quantities, spelling
from streamd.text.numerals.digits import REPEATS, digit_string
from streamd.text.numerals.reading import Form, FormKind, Reading
from streamd.text.numerals.redaction import CONTEXT_WORDS, HIDDEN, Redaction, count_digits, is_secret
from streamd.text.scripts import primary_tag

_CARD_DIGITS = 16
_LEADING_ON = frozenset({*REPEATS, "dot", "dash", "hyphen", "slash", "underscore"})

Rule = Callable[[Reading, int], Form | None]


def _other_figures(words: Reading, first: int) -> Form | None:
    """They stay as the model wrote them, but may have to be hidden."""
    return Form(first + 1, words[first].core, FormKind.NUMBER) if count_digits(words[first].core) else None


_ENGLISH: Sequence[Rule] = (
    spelling.email_address,
    spelling.web_address,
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


class Rewriting(NamedTuple):
    stable: list[Written]  # No later word can change these.
    tentative: list[Written]
    is_unfinished: bool  # Whether the words end in a number or a code that could go on after a pause.


class NumeralWriter:
    """One text's writer. Words keep their leading space. Without `numerals`, it changes only what it hides."""

    def __init__(self, *, numerals: bool = True, redact: Collection[Redaction] = ()) -> None:
        self._numerals, self._redact = numerals, redact
        self._earlier: deque[str] = deque(maxlen=CONTEXT_WORDS)
        self._opens_segment = True

    def write(self, words: Sequence[str], tentative: Sequence[str], language: str, *, closes: bool) -> Rewriting:
        """`words` are settled, and those of them that do not become stable must be given again.

        With `closes`, the segment ends after them.
        """
        language = "en" if language in ("auto", UNDETERMINED) else primary_tag(language)
        stable: list[Written] = []
        reading, first = Reading(words, self._earlier, language, opens_segment=self._opens_segment), 0
        while first < len(words):
            form = _form(reading, first)
            is_hidden = is_secret(reading, form, self._redact)
            if reading.wants_more and not closes:
                break
            stable += self._written(reading, words, first, form, is_hidden=is_hidden)
            self._earlier.append(reading.wrote(_with_marks(reading, first, form, HIDDEN if is_hidden else form.text)))
            first = form.end
        self._opens_segment = closes or reading.opens_segment

        rest, shown, is_unfinished = [*words, *tentative], [], False
        reading = Reading(rest, self._earlier, language, opens_segment=self._opens_segment)
        while first < len(rest):
            form = _form(reading, first)
            # Nobody can tell yet what an open number will turn out to be.
            is_hidden = bool(self._redact and count_digits(form.text))
            shown += self._written(reading, rest, first, form, is_hidden=is_hidden)
            is_unfinished = _could_go_on(form)
            reading.wrote(_with_marks(reading, first, form, form.text))
            first = form.end
        return Rewriting(stable, shown, is_unfinished)

    def _written(
        self, reading: Reading, words: Sequence[str], first: int, form: Form, *, is_hidden: bool
    ) -> list[Written]:
        if is_hidden or self._numerals:
            return [Written(first, form.end, _with_marks(reading, first, form, HIDDEN if is_hidden else form.text))]
        return [Written(index, index + 1, words[index]) for index in range(first, form.end)]


def _form(reading: Reading, first: int) -> Form:
    forms = (rule(reading, first) for rule in (_ENGLISH if reading.language == "en" else _ANY_LANGUAGE))
    return next(filter(None, forms), None) or Form(first + 1, reading[first].core)


def _with_marks(reading: Reading, first: int, form: Form, text: str) -> str:
    opening = reading[first].opening
    if form.end > first + 1 and any(")" in reading[index].closing for index in range(first, form.end - 1)):
        opening = opening.replace("(", "")  # An area code's brackets go together.
    return opening + text + (reading[form.end - 1].closing if form.closing is None else form.closing)


def _could_go_on(form: Form) -> bool:
    if form.kind is FormKind.WHOLE:
        return form.text.lower() in _LEADING_ON
    return count_digits(form.text) != _CARD_DIGITS
