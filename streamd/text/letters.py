"""What two spellings of the same words have in common."""


def letters_of(text: str) -> str:
    """The letters and digits alone, in one case."""
    return "".join(filter(str.isalnum, text)).casefold()
