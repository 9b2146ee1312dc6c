"""What is known of the languages of a transducer that cannot be told one. Its graphs do not say."""

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from streamd.errors import ModelError, one_line
from streamd.models.contract import language_code
from streamd.text.languages import ENGLISH_NAMES

_LIST = "languages.txt"
# In any other name, "it" or "my" may be a plain word.
_PUBLISHED_NAME = re.compile(r"sherpa-onnx-.*-(?:\d{4}-\d\d-\d\d|\d+ms)(?:-int8)?")
_CODES = {code: code for code in ENGLISH_NAMES} | {name: code for code, name in ENGLISH_NAMES.items()}

# The languages that need each script, by the first word of its letters' names in Unicode.
_SCRIPTS = {
    "ARABIC": "ar fa ps ur",
    "ARMENIAN": "hy",
    "BENGALI": "as bn",
    "CJK": "yue zh",
    "CYRILLIC": "ba be bg mk ru uk",
    "DEVANAGARI": "hi mr ne",
    "ETHIOPIC": "am",
    "GEORGIAN": "ka",
    "GREEK": "el",
    "GUJARATI": "gu",
    "HANGUL": "ko",
    "HEBREW": "he yi",
    "HIRAGANA": "ja",
    "KANNADA": "kn",
    "KHMER": "km",
    "LAO": "lo",
    "LATIN": "ca cs da de en es et fi fr hr hu id it lt lv nl no pl pt ro sk sl sv sw tl tr vi",
    "MALAYALAM": "ml",
    "MYANMAR": "my",
    "SINHALA": "si",
    "TAMIL": "ta",
    "TELUGU": "te",
    "THAI": "th",
    "TIBETAN": "bo",
}


def _listed(path: Path) -> list[str]:
    try:
        codes = [language_code(tag) for tag in path.read_text(encoding="utf-8-sig").split()]
    except (OSError, UnicodeError) as error:
        raise ModelError(f"cannot read {path}: {one_line(error)}") from error
    if not codes or not all(re.fullmatch("[a-z]{2,3}", code) for code in codes):
        raise ModelError(f"{path} must hold language codes between spaces, such as 'zh en'")
    return codes


def _named(name: str) -> list[str]:
    """sherpa-onnx names each model that it publishes for its languages."""
    name = Path(name).name.lower()
    parts = re.split("[-_]", name) if _PUBLISHED_NAME.fullmatch(name) else []
    return [_CODES[part] for part in parts if part in _CODES]


def unwritable_languages(pieces: Collection[bytes]) -> set[str]:
    """The languages whose script is in no token. A model with tokens for single bytes can write any."""
    try:
        letters = {letter for piece in pieces for letter in piece.decode()}
    except UnicodeDecodeError:
        return set()
    scripts = {unicodedata.name(letter, "").partition(" ")[0] for letter in letters}
    return {code for script, codes in _SCRIPTS.items() if script not in scripts for code in codes.split()}


def stated_languages(name: str, folder: Path) -> set[str]:
    return set(_listed(folder / _LIST) if (folder / _LIST).exists() else _named(name))
