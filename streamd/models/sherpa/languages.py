"""What is known of the languages of a transducer that cannot be told one. Its graphs do not say."""

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from streamd.errors import ModelError, SettingsError, one_line
from streamd.text.languages import ENGLISH_NAMES, OTHER_CODES, UNDETERMINED
from streamd.text.scripts import primary_tag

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


def _code(tag: str) -> str:
    return OTHER_CODES.get(code := primary_tag(tag), code)


def _listed(path: Path) -> list[str]:
    try:
        codes = [_code(tag) for tag in path.read_text(encoding="utf-8-sig").split()]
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


def _unwritable(pieces: Collection[bytes]) -> set[str]:
    """The languages whose script is in no token. A model with tokens for single bytes can write any."""
    try:
        letters = {letter for piece in pieces for letter in piece.decode()}
    except UnicodeDecodeError:
        return set()
    scripts = {unicodedata.name(letter, "").partition(" ")[0] for letter in letters}
    return {code for script, codes in _SCRIPTS.items() if script not in scripts for code in codes.split()}


class Languages:
    def __init__(self, name: str, folder: Path, pieces: Collection[bytes]) -> None:
        self._name = name
        self._stated = set(_listed(folder / _LIST) if (folder / _LIST).exists() else _named(name))
        self._unwritable = _unwritable(pieces)

    def written_for(self, asked: str) -> str:
        """The language to report, which asking cannot change. Raises `SettingsError` for one that the model lacks."""
        code = _code(asked)
        if self._stated and code not in {"auto", *self._stated}:
            choices = " ".join(sorted(self._stated))
            raise SettingsError(f"{self._name} has no language {code[:40]!r}; use auto or one of {choices}")
        if not self._stated and code in self._unwritable:
            raise SettingsError(f"{self._name} has no language {code!r}, because it lacks its script; use auto")
        return next(iter(self._stated)) if len(self._stated) == 1 else UNDETERMINED
