"""Languages as other protocols name them."""

from collections import Counter
from collections.abc import Iterable

from streamd.events import Final
from streamd.text.languages import UNDETERMINED


def known(language: str) -> str | None:
    """A transducer may not know its language. Clients that check a code against their own list fail on its `und`."""
    return None if language in ("", UNDETERMINED) else language


def main_language(finals: Iterable[Final]) -> str | None:
    """The language in which most words were said."""
    counts = Counter(final.language for final in finals for _ in final.words)
    return known(counts.most_common(1)[0][0]) if counts else None
