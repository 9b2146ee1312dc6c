"""Spelled names, codes of letters and digits, and addresses for e-mail and the web, in English."""

import re
from typing import NamedTuple

from streamd.text.numerals.digits import CUE_WORDS, NUMBER_CUES, REPEATS, UNITS, ZEROS, group
from streamd.text.numerals.reading import MAX_FORM_WORDS, FormKind, WordReader, WrittenForm

_CODE_CUES = NUMBER_CUES | {"spelled", "spelt", "spell", "spelling", "plate", "flight"}
_LEAST_SIGNS = 3
_LETTER = re.compile(r"[A-Za-z]")
_SPELLED = re.compile(r"[A-Za-z\d](?:-[A-Za-z\d]){2,}|[A-Z](?:[.,][A-Z]){3,}", re.ASCII)
_MIXED = re.compile(r"[a-z]{1,3}\d{2,}[a-z\d]*", re.ASCII | re.IGNORECASE)
_CAPITALS = re.compile(r"(?!OK$|ID$|PIN$|SSN$|CV[VC]$|ZIP$)[A-Z\d]+(?:[-.,][A-Z\d]+)*", re.ASCII)

_MAIL_CUES = frozenset({"email", "e-mail", "mail", "address"})
_MAIL_CUE_WORDS = 8
_MAIL_HOSTS = ("gmail", "googlemail", "yahoo", "outlook", "hotmail", "icloud", "aol", "protonmail", "proton", "gmx")
_SYMBOLS = {"dot": ".", "period": ".", "underscore": "_", "dash": "-", "hyphen": "-", "plus": "+"}
_TOP_LEVEL = frozenset("com org net edu gov io co uk ca au de fr nl es eu ie nz ai app dev info biz tv".split())
_NO_NAMES = frozenset(
    "a an the this that it is are was be am me us you him her them my our your at and or to of in on for with look "
    "looking looked work works account address email e-mail mail one available online here there out up dot".split()
)
_NAME = re.compile(r"[a-z\d]+(?:[._+-][a-z\d]+)*", re.ASCII)


class _Sign(NamedTuple):
    first: int
    end: int
    text: str


def _sign(words: WordReader, first: int, *, is_cued: bool) -> _Sign | None:
    """A letter or some digits. After a cue, capitals that the model has joined count too."""
    token = words[first]
    if _LETTER.fullmatch(token.core):
        is_named = words.after(first).plain == "as" and words.after(first + 1).plain == "in"
        is_named = is_named and words.after(first + 2).plain.startswith(token.plain)
        return _Sign(first, first + (4 if is_named else 1), token.core.upper())
    if token.plain in REPEATS and _LETTER.fullmatch(letter := words.after(first).core):
        return _Sign(first, first + 2, letter.upper() * REPEATS[token.plain])
    if digits := group(words, first):
        return None if words.after(digits.end - 1).plain in UNITS else _Sign(first, digits.end, digits.figures)
    is_joined = is_cued and (
        _MIXED.fullmatch(token.core) or (words.has_small_letters and _CAPITALS.fullmatch(token.core))
    )
    if is_joined or _SPELLED.fullmatch(token.core):
        return _Sign(first, first + 1, re.sub(r"\W", "", token.core).upper())
    return None


def _is_a_word(words: WordReader, sign: _Sign) -> bool:
    """At either end of a code, "a" and "I" are words if they lead straight on to another."""
    is_single = sign.end - sign.first == 1
    return is_single and words[sign.first].plain in ("a", "i") and not words.ends_phrase(sign.end)


def code(words: WordReader, first: int) -> WrittenForm | None:
    is_cued, end = words.follows(_CODE_CUES, CUE_WORDS), first
    signs: list[_Sign] = []
    while end < first + MAX_FORM_WORDS and (sign := _sign(words, end, is_cued=is_cued)):
        is_zero = sign.text == "O" and bool(signs) and signs[-1].text[-1].isdigit() and sign.end == end + 1
        signs.append(sign._replace(text="0") if is_zero else sign)
        end = sign.end
    while signs and _is_a_word(words, signs[-1]):
        signs.pop()
    if not signs or (words[first].core in ("a", "I") and not is_cued and _is_a_word(words, signs[0])):
        return None
    text, end = "".join(sign.text for sign in signs), signs[-1].end
    letters = {letter.lower() for letter in text if letter.isalpha()}
    if letters <= {*ZEROS} or (letters <= {"a", "i", *ZEROS} and not is_cued):
        return None
    if len(signs) == 1:
        is_spelled = _SPELLED.fullmatch(words[first].core) or (len(text) >= _LEAST_SIGNS and text != words[first].core)
        return WrittenForm(end, text, FormKind.CODE) if is_spelled or not text.isalpha() else None
    has_stops = text.isalpha() and all(words[sign.first].closing == "." for sign in signs)
    are_initials = has_stops and len(signs) == _LEAST_SIGNS and words[end].core[:1].isupper()
    return (
        WrittenForm(end, text, FormKind.CODE) if is_cued or (len(signs) >= _LEAST_SIGNS and not are_initials) else None
    )


def _name(words: WordReader, first: int) -> _Sign | None:
    """Words, letters and digits with the symbols that are said between them."""
    text, index, may_be_word, found = "", first, True, None
    while index < first + MAX_FORM_WORDS:
        token = words[index]
        if sign := _sign(words, index, is_cued=False):
            part, end = sign.text.lower(), sign.end
        elif may_be_word and _NAME.fullmatch(token.plain) and token.plain != "at":
            part, end = token.plain, index + 1
        else:
            break
        text += part
        found, index, may_be_word = _Sign(first, end, text), end, False
        if words[end - 1].closing not in ("", ",") and not sign:
            break
        if symbol := _SYMBOLS.get(words[index].plain):
            text, index, may_be_word = text + symbol, index + 1, True
    return found


def _domain(words: WordReader, first: int) -> _Sign | None:
    text, index, found = words[first].plain, first + 1, None
    while _NAME.fullmatch(text) and index < first + MAX_FORM_WORDS:
        if "." in text and text.rpartition(".")[2] in _TOP_LEVEL:
            found = _Sign(first, index, text)
        if words[index - 1].closing not in ("", ",") or words[index].plain not in ("dot", "dash", "hyphen"):
            break
        text, index = text + _SYMBOLS[words[index].plain] + words[index + 1].plain, index + 2
    return found if words[first].plain not in _NO_NAMES else None


def email_address(words: WordReader, first: int) -> WrittenForm | None:
    # A model may have written the end of the address itself.
    index, text = first, ""
    while index < first + MAX_FORM_WORDS and "@" not in words[index].core and words.after(index).plain in _SYMBOLS:
        index, text = index + 2, text + words[index].plain + _SYMBOLS[words[index + 1].plain]
    if re.fullmatch(r"[\w.+-]+@[\w.-]+", words[index].core) and words[first].plain not in _NO_NAMES:
        return WrittenForm(index + 1, text + words[index].plain)
    name = None if words[first].plain in _NO_NAMES - {"a"} else _name(words, first)
    if not name or name.text == "a" or words[name.end - 1].closing not in ("", ",") or words[name.end].plain != "at":
        return None
    if not (domain := _domain(words, name.end + 1)):
        return None
    is_sure = not name.text.isalpha() and not name.text.isdigit()
    if is_sure or domain.text.partition(".")[0] in _MAIL_HOSTS or words.follows(_MAIL_CUES, _MAIL_CUE_WORDS):
        return WrittenForm(domain.end, f"{name.text}@{domain.text}")
    return None


def web_address(words: WordReader, first: int) -> WrittenForm | None:
    domain = _domain(words, first)
    return WrittenForm(domain.end, domain.text) if domain and domain.end > first + 1 else None
