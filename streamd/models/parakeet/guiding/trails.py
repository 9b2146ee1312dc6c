"""The words along a trail, and the trail as the search first found it."""

from collections.abc import Sequence
from typing import NamedTuple

from streamd.models.parakeet.search import Point
from streamd.models.streaming.words import TokenWord, is_spoken, split_words


class Placed(NamedTuple):
    """A word, with indices into its trail."""

    word: TokenWord
    steps: list[int]  # Those that wrote its letters.
    end: int  # After the step that wrote its last token.

    @property
    def start(self) -> int:
        return self.steps[0]


def words_of(trail: Sequence[Point]) -> list[TokenWord]:
    """A trail's first step belongs to the text before it."""
    return split_words([point.token for point in trail[1:] if point.token])


def place_words(trail: Sequence[Point]) -> list[Placed]:
    """The words that have letters."""
    indices = [index for index, point in enumerate(trail) if index and point.token]
    placed, end = [], 0
    for word in words_of(trail):
        start, end = end, end + len(word.tokens)
        # A word may open with a token that is only a space, and may end with marks.
        last = end
        while last > start and not is_spoken(word.tokens[last - start - 1].piece):
            last -= 1
        if last > start:
            placed.append(Placed(word, indices[start:last], indices[end - 1] + 1))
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
