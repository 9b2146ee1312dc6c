"""The letters of words: what two spellings have in common, and the first one's capital."""

import re


def letters_of(text: str) -> str:
    """The letters and digits alone, in one case."""
    return "".join(filter(str.isalnum, text)).casefold()


def with_capital(text: str) -> str:
    """Any space or mark before the first letter stays, and so does the case of the others."""
    return re.sub(r"\w", lambda letter: letter[0].upper(), text, count=1)
