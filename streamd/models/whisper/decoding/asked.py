"""The tokens of a stream's terms, whose probabilities every call of the decoder is asked for."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from streamd.models.streaming.glossary import Glossary
from streamd.models.streaming.words import Token
from streamd.models.whisper.requests import MAX_ASKED, Ints, Prediction
from streamd.text.scripts import HAN_CHARACTER

_SUGGESTS = 0.02  # A token that leads into a term suggests it, when it has this probability.
_SUGGESTS_HAN = 0.0005  # Dozens of Chinese characters share the probability of one sound.
_STOP = -1  # It stands for the end of a spelling, and for any token that is not asked about.


class Asked:
    """Any client may bring 200,000 tokens of terms, so they lie in one array. The `marks` are asked about last."""

    def __init__(self, glossary: Glossary, marks: Sequence[int]) -> None:
        """Lay out two spellings of each term end to end, with each token given as its place among the asked ones."""
        terms, both = range(len(glossary.terms)), (False, True)
        spellings = [[*glossary.spelling(index, each).tokens, _STOP] for index in terms for each in both]
        self._least = np.array([_SUGGESTS_HAN if HAN_CHARACTER.match(term) else _SUGGESTS for term in glossary.terms])
        lengths = np.fromiter(map(len, spellings), np.int64)
        tokens = np.fromiter(chain.from_iterable(spellings), np.int64)
        self._starts = np.cumsum(lengths) - lengths
        depths = np.arange(len(tokens)) - np.repeat(self._starts, lengths)
        # If there are too many tokens to ask about, those that come earliest in a term matter most.
        distinct, numbers = np.unique(tokens, return_inverse=True)
        earliest = np.full(len(distinct), len(tokens))
        np.minimum.at(earliest, numbers, depths)
        order = np.argsort(earliest, kind="stable")
        order = order[distinct[order] != _STOP][: MAX_ASKED - len(marks)]
        asked = distinct[order].tolist()
        self.tokens: Ints = np.array([*asked, *marks], np.int64)
        self._places = {token: place for place, token in enumerate(asked)}
        places = np.full(len(distinct), _STOP, np.int16)
        places[order] = np.arange(len(order))
        self._spelt = places[numbers]

    def runners_up(self, tokens: Sequence[Token], predictions: Sequence[Prediction]) -> Iterator[int]:
        """The terms that the decoder nearly wrote in place of these tokens."""
        spellings = np.arange(len(self._starts))  # These have agreed with every token so far.
        for depth, (token, prediction) in enumerate(zip(tokens, predictions, strict=True)):
            places = self._spelt[self._starts[spellings] + depth]
            spellings, places = spellings[places != _STOP], places[places != _STOP]
            agrees = places == self._places.get(token.id, _STOP)
            is_likely = prediction.asked_probabilities[places] >= self._least[spellings // 2]
            yield from (spellings[~agrees & is_likely] // 2).tolist()
            if not len(spellings := spellings[agrees]):
                return

    def probability_of(self, token: int, prediction: Prediction) -> float:
        """An upper bound, which is exact for a token that was asked about."""
        return float(prediction.asked_probabilities[self._places[token]]) if token in self._places else 1.0
