"""The words along a trail, and the trail as the search first found it."""

from collections.abc import Sequence
from typing import NamedTuple

from streamd.models.parakeet.search import Point, tokens_of
from streamd.models.streaming.words import TokenWord, is_spoken, split_words


class Placed(NamedTuple):
    """A word, with indices into its trail."""

    word: TokenWord
    steps: list[int]  # Those that wrote its letters.
    end: int  # After the step that wrote its last token.

    @property
    def start(self) -> int:
        return self.steps[0]


def place_words(trail: Sequence[Point]) -> list[Placed]:
    """The words that have letters. A trail's first step belongs to the text before it."""
    indices = (index for index, point in enumerate(trail) if index and point.token)
    placed = []
    for word in split_words(tokens_of(trail[1:])):
        own = [(next(indices), token) for token in word.tokens]
        if spoken := [index for index, token in own if is_spoken(token.piece)]:
            # A word may open with a token that is only a space.
            placed.append(Placed(word, [index for index, _ in own if index <= spoken[-1]], own[-1][0] + 1))
    return placed


def rewritten(point: Point, piece: bytes | None) -> Point:
    """The step with other text for its token, or with none. The predictor still follows what was heard."""
    assert point.token
    return point._replace(token=None if piece is None else point.token._replace(piece=piece), heard=point.token)


def as_heard(trail: Sequence[Point]) -> list[Point]:
    return [trail[0], *(each._replace(token=each.heard, heard=None) if each.heard else each for each in trail[1:])]


def loss(heard: Sequence[Point], other: Sequence[Point]) -> float:
    """How much less likely `other` is than a longer trail, as far as it goes. Both come from one point."""
    return next((point for point in heard if point.frame >= other[-1].frame), heard[-1]).score - other[-1].score
