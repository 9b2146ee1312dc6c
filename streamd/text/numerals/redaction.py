"""Which numbers are hidden. A card's number may be misheard or said slowly, so doubt counts against a number."""

from collections.abc import Collection, Iterable
from typing import Literal, cast, get_args

from streamd.errors import SettingsError
from streamd.text.numerals.digits import EXPIRY_CUES
from streamd.text.numerals.reading import CONTEXT_WORDS, FormKind, MarkedWord, WordReader, WrittenForm

Redaction = Literal["pci", "ssn", "numbers"]

HIDDEN = "[REDACTED]"

_CUES = {
    "pci": EXPIRY_CUES | {"card", "visa", "mastercard", "amex", "cvv", "cvc", "security", "pin"},
    "ssn": frozenset({"social", "ssn"}),
}
_LEAST_CARD_DIGITS = 11
_SSN_DIGITS = 9
_PART_DIGITS = {"pci": (3, 4, 6, 8), "ssn": (3, 4, 5, 6)}  # A long pause can leave this many in a segment.
_SAME_NUMBER_WORDS = 3  # So few words after a hidden number may be its own digits, misheard.


def redactions(names: Iterable[str]) -> frozenset[Redaction]:
    """Raises `SettingsError`."""
    asked = frozenset(names)
    if unknown := asked.difference(get_args(Redaction)):
        raise SettingsError(f"streamd cannot redact {min(unknown)[:40]!r}; use pci, ssn or numbers")
    return cast(frozenset[Redaction], asked)


def count_digits(text: str) -> int:
    return sum(sign.isdigit() for sign in text)


def is_secret(words: WordReader, form: WrittenForm, asked: Collection[Redaction]) -> bool:
    digits = count_digits(form.text)
    if not digits or not asked:
        return False
    if "numbers" in asked or ("pci" in asked and digits >= _LEAST_CARD_DIGITS):
        return True
    if form.text[0] in "$€£" or form.text.endswith("%"):
        return False
    if ("ssn" in asked and digits == _SSN_DIGITS) or any(words.follows(_CUES[each], CONTEXT_WORDS) for each in asked):
        return True
    if form.kind is FormKind.WHOLE and not words.opens_segment:
        return False
    if words.follows([MarkedWord.of(HIDDEN).plain], _SAME_NUMBER_WORDS):
        return True
    may_be_part = any(digits in _PART_DIGITS[each] for each in asked)
    return may_be_part and (words.opens_segment or not words[form.end].core)
