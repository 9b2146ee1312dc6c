"""Keeps one stream's search to its language, and favours its terms."""

from collections.abc import Sequence

from streamd.audio import Floats
from streamd.models.contract import Guidance
from streamd.models.parakeet.requests import Routine
from streamd.models.parakeet.search import GreedySearch, Point
from streamd.models.streaming.words import TokenWord
from streamd.text.languages import UNDETERMINED


class Steering:
    def __init__(self, search: GreedySearch, guidance: Guidance) -> None:
        self._search = search
        self.language = UNDETERMINED if guidance.language == "auto" else guidance.language

    def retune(self, guidance: Guidance) -> None:
        """Take new terms. This runs on the event loop."""

    def begin(self, frame: int) -> list[Point]:
        """The trail of a text that starts at this frame."""
        return [self._search.begin(frame)]

    def extend(self, trail: list[Point], frames: Floats, first: int) -> Routine[list[Point]]:
        """The trail as far as `frames` reach, which begin with frame `first`. Any step but its first may change."""
        return trail + (yield from self._search.run(trail[-1], frames, first, None))

    def keep_whole(self, words: Sequence[TokenWord], count: int) -> int:
        """The most words, up to `count`, that can settle without splitting a term."""
        return count

    def learn(self, words: Sequence[TokenWord]) -> None:
        """Take note of words that are settling."""

    def pause(self) -> None:
        """A segment has ended, and its language has been reported."""
