"""The last words that show a phrase to be unfinished, whatever mark a model puts after them."""

import re
from collections.abc import Sequence

from streamd.text.hesitations import hesitations
from streamd.text.numerals.digits import NUMBER_CUES
from streamd.text.numerals.reading import MarkedWord
from streamd.text.numerals.writer import NumeralWriter
from streamd.text.scripts import ELLIPSES

LAST_WORDS = 24
"""This many show whether a card's number is whole."""

_NUMBER_WORDS = 3

# Articles, possessives, conjunctions and prepositions that no sentence ends with.
_NEVER_LAST = {
    "de": "und oder aber weil dass der dem den einen einem einer mein meine meinen meinem für von zum zur",
    "en": "a an the my your our their and or but because if i'm i'd i'll i've it's that's there's name's number's than",
    "es": "y o pero porque que el la los las un una mi mis de del a al en con para por es",
    "fr": "et ou mais parce que le la les un une mon ma mes de du des à au pour avec dans est",
    "it": "e o ma che il lo la gli le un una mio mia di del della a al per con",
    "nl": "en of maar omdat de een mijn naar",
    "pt": "e ou mas porque que o a os as um uma meu minha de do da para com em",
}
# A question may end with one of these, as in "What can I help you with?"
_LAST_IN_QUESTIONS = frozenset(
    "to of for with from at in on into about by as is are was were i we they which whether".split()
)


def expects_digits(words: Sequence[str], language: str) -> bool:
    """Whether a number is being said, or has just been announced."""
    plain = [MarkedWord.of(word).plain for word in words[-_NUMBER_WORDS:]]
    if plain[-1:] == ["is"] and not NUMBER_CUES.isdisjoint(plain):
        return True
    return NumeralWriter().could_go_on(words[-_NUMBER_WORDS:], language)


def is_unfinished(words: Sequence[str], language: str) -> bool:
    """`language` is a primary tag."""
    last = MarkedWord.of(words[-1])
    plain = last.plain.replace("’", "'")
    if last.closing.endswith(ELLIPSES) or re.fullmatch(hesitations(language), plain):
        return True
    if plain in _NEVER_LAST.get(language, "").split():
        return True
    if language == "en" and plain in _LAST_IN_QUESTIONS and "?" not in last.closing:
        return True
    return NumeralWriter().could_go_on(words[-LAST_WORDS:], language)
