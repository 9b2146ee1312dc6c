"""The sounds that a speaker makes while looking for a word, as models spell them."""

from streamd.text.scripts import primary_tag

# Words in capitals, such as ER, are left alone, and so is the unit "mm".
# In German and Portuguese, "um" and "er" are ordinary words.
_ANY_LANGUAGE = r"[Uu]h+m*|[Ää]h+m*|[Ee]uh+|[Ee]hm+|[Hh]m+|Mm+|mmm+"
_ENGLISH = rf"{_ANY_LANGUAGE}|[Uu]m+|[Ee]rm*"

HALT = r"(?:,|\.\.\.|…|-+(?=\s|$))"
"""A model writes one of these where the speaker falters."""


def hesitations(language: str) -> str:
    """A regular expression for one sound."""
    return _ENGLISH if primary_tag(language) == "en" else _ANY_LANGUAGE
