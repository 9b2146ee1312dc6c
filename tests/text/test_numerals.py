"""Written forms and redaction, on words alone."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamd.errors import SettingsError
from streamd.text.numerals.redaction import redactions
from streamd.text.numerals.writer import NumeralWriter

FORMS = {
    "Two.": "2.",
    "One.": "1.",
    "Press one for sales.": "Press 1 for sales.",
    "It expires 0 9 27": "It expires 09/27",
    "It expires oh nine twenty seven.": "It expires 09/27.",
    "It expires in 2027.": "It expires in 2027.",
    "4, 1, 1, 1 One, one, one, one": "41111111",
    "It is five five five. Double two, oh, nine. Triple eight.": "It is 5552209888.",
    "Oh, seven, seven, one.": "0771.",
    "Call (555) 222-2288 now.": "Call 5552222288 now.",
    "My card is 4111 1111. 1111, 1111.": "My card is 4111111111111111.",
    "The account is twelve thirty four, um, fifty six.": "The account is 123456.",
    "The code is 1 2 3 4. Two people know it.": "The code is 1234. 2 people know it.",
    "The number is one two three, one of them said.": "The number is 123, one of them said.",
    "Oh, two people came.": "Oh, 2 people came.",
    "Wait two three days.": "Wait 2 3 days.",
    "One or two days.": "1 or 2 days.",
    "between one hundred and two hundred people": "between 100 and 200 people",
    "a hundred and five": "105",
    "twenty-five thousand, three hundred miles": "25,300 miles",
    "three million people": "3 million people",
    "one point five million dollars": "$1.5 million",
    "three point one four": "3.14",
    "forty two dollars and five cents.": "$42.05.",
    "It was $1,250 and 50 cents.": "It was $1,250.50.",
    "one thousand two hundred fifty euros": "€1,250",
    "ten dollars and two tickets": "$10 and 2 tickets",
    "six pounds and twenty pence": "£6.20",
    "It weighs six pounds.": "It weighs 6 pounds.",
    "fifteen per cent": "15%",
    "on March third nineteen eighty five.": "on March 3rd, 1985.",
    "the twenty second of May twenty oh five": "the 22nd of May 2005",
    "in June twenty twenty four": "in June 2024",
    "the twenty first century": "the 21st century",
    "at three thirty p.m. on Friday": "at 3:30 PM on Friday",
    "at 3.05 p.m. Then we left.": "at 3:05 PM. Then we left.",
    "Is nine oh five a.m.?": "Is 9:05 AM?",
    "Come at ten fifteen.": "Come at 10:15.",
    "born on may first, nineteen ninety, or the third of march": "born on May 1st, 1990, or the 3rd of March",
    "Call six two-four-three-double eight. Zero two.": "Call 62438802.",
    "at seven forty, five A. M. on Friday": "at 7:45 AM on Friday",
    "Call 026-048 7, 1. Double 1-5-9. Oh, double 5-9.": "Call 0260487111590559.",
    "The code is jj3869": "The code is JJ3869",
    "It is nine-nine-o-o. Eight": "It is 99008",
    "at one o' five AM": "at 1:05 AM",
    "The code is cX52, three, O, one": "The code is CX52301",
    "THE CODE IS FOUR TWO": "THE CODE IS 42",
    "Smith, S-M-I-T-H.": "Smith, SMITH.",
    "M, I, double L, E, R. I said.": "MILLER. I said.",
    "The code is B as in boy, X, four, two.": "The code is BX42.",
    "John dot smith at gmail.com": "john.smith@gmail.com",
    "My email is j smith.": "My email is j smith.",
    "It is mary underscore jones nineteen at example dot co dot uk.": "It is mary_jones19@example.co.uk.",
    "Write to John dot Smith@Example.com.": "Write to john.smith@example.com.",
    "Look at example dot com.": "Look at example.com.",
}
UNCHANGED = (
    "One of them said that no one came.",
    "Meet me at the dot.",
    "We met at the dot com party.",
    "Oh, I see. Oh well. Oh-oh.",
    "The two of us ate two thirds, and a tenth was left.",
    "First, wait a second.",
    "You may first try a double room.",
    "I work at google.com now.",
    "Hundreds came, a few hundred left.",
    "I I I think a B is fine.",
    "In 1990, 25 people came.",
    "It ran in 1990, 1991, 1992 and 2001-2005.",
    "Sizes are 10, 20, 30, 40 or more.",
    "On March 3, 1985, it cost $4.50.",
    "It was J. R. R. Tolkien in the U.S.A. on 2024-01-15.",
)


def pieces(text):
    return [f" {word}" for word in text.split()]


def written(text, language="en", **options):
    return "".join(each.text for each in NumeralWriter(**options).settle(pieces(text), language, closes=True)).strip()


def word_by_word(text, **options):
    """The final text, and each text that was shown on the way."""
    writer, waiting, stable, shown, words = NumeralWriter(**options), [], "", [], pieces(text)
    for index, word in enumerate(words):
        waiting.append(word)
        forms = writer.settle(waiting, "en", closes=index == len(words) - 1)
        stable += "".join(each.text for each in forms)
        del waiting[: forms[-1].end if forms else 0]
        shown.append(
            stable + "".join(each.text for each in writer.preview(waiting + words[index + 1 : index + 3], "en"))
        )
    return stable.strip(), shown


@pytest.mark.parametrize(("said", "expected"), [*FORMS.items(), *((text, text) for text in UNCHANGED)])
def test_english_is_written_as_a_person_would(said, expected):
    assert written(said) == word_by_word(said)[0] == expected


@pytest.mark.parametrize(
    ("language", "said", "expected"),
    [
        ("de", "Eine Frau kaufte einundzwanzig Äpfel.", "Eine Frau kaufte 21 Äpfel."),
        ("de", "drei Komma fünf Meter", "3,5 Meter"),
        ("es", "Tengo treinta y dos años y una casa.", "Tengo 32 años y una casa."),
        ("fr-CA", "un livre neuf à quatre-vingt-dix euros", "un livre neuf à 90 euros"),
        ("fr", "zéro six, douze, trente-quatre, cinquante-six", "06123456"),
        ("it", "Sei.", "6."),
        ("pl", "one 4, 1, 1, 1", "one 4111"),
    ],
)
def test_other_languages_get_plain_numbers(language, said, expected):
    assert written(said, language) == expected


VOCABULARY = sorted({word for text in [*FORMS, *UNCHANGED] for word in text.split()} | {"…", "²", "٣", "-"})


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(VOCABULARY), min_size=1, max_size=14), st.sampled_from([(), ("pci",), ("ssn",)]))
def test_streaming_gives_the_same_text(words, redact):
    text = " ".join(words)
    assert word_by_word(text, redact=redact)[0] == written(text, redact=redact)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 9), st.booleans(), st.sampled_from(["", ",", "."])), min_size=3, max_size=19))
def test_no_digit_changes(digits):
    names = "zero one two three four five six seven eight nine".split()
    said = " ".join((names[digit] if is_word else str(digit)) + mark for digit, is_word, mark in digits)
    assert written(f"It is {said}").rstrip(",.") == "It is " + "".join(str(digit) for digit, _, _ in digits)


@pytest.mark.parametrize(
    ("kind", "said", "expected"),
    [
        ("pci", "Use 4111 1111 1111 1111 for $25 today.", "Use [REDACTED] for $25 today."),
        ("pci", "My card is four one one won one one two, okay", "My card is [REDACTED] won [REDACTED], okay"),
        ("pci", "The security code is one two three.", "The security code is [REDACTED]."),
        ("pci", "Four one one one.", "[REDACTED]."),
        ("pci", "Call 555-222-2288 about two seats in 1985.", "Call 555-222-2288 about two seats in 1985."),
        ("ssn", "It is 123-45-6789, I think.", "It is [REDACTED], I think."),
        ("numbers", "Pay forty dollars by May third.", "Pay [REDACTED] by May [REDACTED]."),
    ],
)
def test_redaction_hides_what_was_asked_and_changes_nothing_else(kind, said, expected):
    assert written(said, numerals=False, redact=[kind]) == expected


def test_a_card_never_shows_while_it_is_said():
    text, shown = word_by_word("Use four, five, 3, 2, 0151 one two eight three. 0366 please", redact=["pci"])
    assert text == "Use [REDACTED] please"
    assert not re.search(r"\d|four|five|one|two|eight|three", "".join(shown))


@pytest.mark.parametrize(
    ("language", "said", "expected"),
    [
        ("en", "The total is one.", True),
        ("en", "I want the blue one.", False),
        ("en", "It is 4111 1111 1111", True),
        ("en", "It is 4111 1111 1111 1111", False),
        ("en", "It is five, double", True),
        ("en", "It is five dollars.", False),
        ("de", "Die Nummer ist vier.", True),
    ],
)
def test_a_number_could_go_on(language, said, expected):
    assert NumeralWriter().could_go_on(pieces(said), language) == expected


def test_a_number_without_end_is_written_in_parts():
    assert NumeralWriter().settle(pieces("seven " * 200), "en", closes=False)[-1].end > 100


def test_an_unknown_redaction_is_named():
    with pytest.raises(SettingsError, match="'pii'; use pci"):
        redactions(["pci", "pii"])
