"""The probability that a turn has ended, from its last words and the length of the pause after them.

The words set the odds at the start of the pause, and the odds then grow with every moment of quiet. A model's own
expectation of a sentence's end counts through its mark, since the models leave out a full stop that they doubt.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from streamd.models.turns.phrases import is_unfinished
from streamd.text.numerals.reading import MarkedWord
from streamd.text.sentences import ends_sentence

FIRST_LOOK_S = 0.192
"""A pause this long has the model settle its words, so that they can be judged."""

_LEAST_UNFINISHED_S = 1.6  # However eager the client is, an unfinished phrase gets this long.
_LOG_ODDS_PER_S = 2.0


@dataclass(frozen=True)
class TurnPolicy:
    threshold: float = 0.7  # A turn ends at this probability. At 1, only the timeout ends it.
    eager_threshold: float | None = None  # At this one, an adapter is told that it may have ended.
    timeout_s: float = 5.0  # It ends this long after its last word, whatever the probability.


class Ending(Enum):
    """How the words end, with the probability at the first look."""

    QUESTION = 0.9
    SENTENCE = 0.72
    OPEN = 0.35
    UNFINISHED = 0.05

    @classmethod
    def of(cls, words: Sequence[str], language: str, *, hesitates: bool = False) -> "Ending":
        """`hesitates` says that a filler followed the words, and was left out."""
        if hesitates or (words and is_unfinished(words, language)):
            return cls.UNFINISHED
        if not words or not ends_sentence(words[-1]):
            return cls.OPEN
        return cls.QUESTION if set("?？؟") & set(MarkedWord.of(words[-1]).closing) else cls.SENTENCE

    def probability(self, quiet_s: float) -> float:
        log_odds = _log_odds(self.value) + _LOG_ODDS_PER_S * max(0, quiet_s - FIRST_LOOK_S)
        return 1 / (1 + math.exp(-log_odds))

    def wait_s(self, threshold: float) -> float:
        """The pause after which the probability has reached `threshold`."""
        if threshold >= 1:
            return math.inf
        wait_s = FIRST_LOOK_S + max(0, _log_odds(threshold) - _log_odds(self.value)) / _LOG_ODDS_PER_S
        return max(wait_s, _LEAST_UNFINISHED_S) if self is Ending.UNFINISHED else wait_s


def _log_odds(probability: float) -> float:
    return math.log(probability / (1 - probability))
