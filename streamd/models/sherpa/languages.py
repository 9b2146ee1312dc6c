"""What is known of the languages of a transducer that cannot be told one. Its graphs do not say."""

import re
from pathlib import Path

from streamd.models.streaming.languages import listed_languages
from streamd.text.languages import ENGLISH_NAMES

# In any other name, "it" or "my" may be a plain word.
_PUBLISHED_NAME = re.compile(r"sherpa-onnx-.*-(?:\d{4}-\d\d-\d\d|\d+ms)(?:-int8)?")
_CODES = {code: code for code in ENGLISH_NAMES} | {name: code for code, name in ENGLISH_NAMES.items()}


def _named(name: str) -> list[str]:
    """sherpa-onnx names each model that it publishes for its languages."""
    name = Path(name).name.lower()
    parts = re.split("[-_]", name) if _PUBLISHED_NAME.fullmatch(name) else []
    return [_CODES[part] for part in parts if part in _CODES]


def stated_languages(name: str, folder: Path) -> set[str]:
    return listed_languages(folder) or set(_named(name))
