"""What a model's folder and tokens say of its languages."""

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from streamd.errors import ModelError, SettingsError, one_line
from streamd.models.contract import language_code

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


def listed_languages(folder: Path) -> set[str]:
    """Those in the folder's `languages.txt`, or none if it has no such file."""
    if not (path := folder / "languages.txt").exists():
        return set()
    try:
        codes = {language_code(tag) for tag in path.read_text(encoding="utf-8-sig").split()}
    except (OSError, UnicodeError) as error:
        raise ModelError(f"cannot read {path}: {one_line(error)}") from error
    if not codes or not all(re.fullmatch("[a-z]{2,3}", code) for code in codes):
        raise ModelError(f"{path} must hold language codes between spaces, such as 'zh en'")
    return codes


def unwritable_languages(pieces: Collection[bytes]) -> set[str]:
    """The languages whose script is in no token. A model with tokens for single bytes can write any."""
    try:
        letters = {letter for piece in pieces for letter in piece.decode()}
    except UnicodeDecodeError:
        return set()
    scripts = {unicodedata.name(letter, "").partition(" ")[0] for letter in letters}
    return {code for script, codes in _SCRIPTS.items() if script not in scripts for code in codes.split()}


def check_script(name: str, language: str, unwritable: Collection[str]) -> None:
    if (code := language_code(language)) in unwritable:
        raise SettingsError(f"{name} has no language {code!r}, because it lacks its script; use auto")
