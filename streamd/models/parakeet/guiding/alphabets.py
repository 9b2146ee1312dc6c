"""The letters of each language that Parakeet was trained for, and so which of them a vocabulary can write."""

import string
import unicodedata
from collections.abc import Sequence

_BEYOND_ASCII = {
    "cs": "áčďéěíňóřšťúůýž",
    "da": "åæéø",
    "de": "äöüß",
    "en": "",
    "es": "áéíñóúü",
    "et": "äõöüšž",
    "fi": "äöåšž",
    "fr": "àâçèéêëîïôùûœ",
    "hr": "čćđšž",
    "hu": "áéíóöőúüű",
    "it": "àèéìòù",
    "lt": "ąčęėįšųūž",
    "lv": "āčēģīķļņšūž",
    "mt": "àèìòùċġħż",
    "nl": "èéëïóöü",
    "pl": "ąćęłńóśźż",
    "pt": "àáâãçéêíóôõú",
    "ro": "ăâîșț",
    "sk": "áäčďéíĺľňóôŕšťúýž",
    "sl": "čšž",
    "sv": "åäéö",
}
_FORMS = str.maketrans("ςё", "σе")
_SHARED_CYRILLIC = "абвгдежзийклмнопрстуфхцчшщьюя"

ALPHABETS = {code: frozenset(string.ascii_lowercase + letters) for code, letters in _BEYOND_ASCII.items()} | {
    "bg": frozenset(_SHARED_CYRILLIC + "ъ"),
    "el": frozenset("αβγδεζηθικλμνξοπρστυφχψωάέήίόύώϊ"),
    "ru": frozenset(_SHARED_CYRILLIC + "ъыэ"),
    "uk": frozenset(_SHARED_CYRILLIC + "ґєії"),
}


def letters_in(text: str) -> set[str]:
    """In small letters. A letter that is only a form of another counts as that."""
    return set(filter(str.isalpha, text.lower().translate(_FORMS)))


def is_latin(letter: str) -> bool:
    return unicodedata.name(letter, "").startswith("LATIN")


def written_languages(texts: Sequence[str]) -> set[str]:
    """The languages for which a vocabulary was made, or none if it was also made for one that is not known here.

    Any vocabulary has some stray letters. Those of its own languages also come in longer tokens.
    """
    letters = letters_in("".join(texts))
    usual = letters_in("".join(text for text in texts if sum(map(str.isalpha, text)) > 1))
    if usual.difference(*ALPHABETS.values()):
        return set()
    marks = {code: alphabet - ALPHABETS["en"] or alphabet for code, alphabet in ALPHABETS.items()}
    return {code for code, alphabet in ALPHABETS.items() if alphabet <= letters and marks[code] & usual}
