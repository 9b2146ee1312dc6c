"""Facts about languages that do not depend on a model."""

import re

UNSPACED = frozenset({"zh", "yue", "ja", "th", "lo", "my", "km", "bo"})
"""Written with no spaces between words."""


def primary_tag(language: str) -> str:
    """`en` for `en-US`, `en_GB.UTF-8` or `EN`."""
    return re.split("[-_.]", language.strip().lower())[0]
