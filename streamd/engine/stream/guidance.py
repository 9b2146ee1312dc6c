"""When a change of a stream's language, prompt or terms takes effect. Positions are samples."""

from collections import deque
from dataclasses import replace

from streamd.models.contract import Guidance

_MAX_CHANGES = 16  # A further change takes the place of the newest that waits.


def differs_beyond_terms(one: Guidance, other: Guidance) -> bool:
    """Whether a model must start afresh to go from one to the other."""
    return one is not other and replace(one, terms=other.terms) != other


class GuidanceSchedule:
    """A sender may be ahead of the model, so each change waits until decoding has reached its place."""

    def __init__(self, guidance: Guidance) -> None:
        self.current = guidance
        self._changes: deque[tuple[int, Guidance]] = deque()

    @property
    def newest(self) -> Guidance:
        return self._changes[-1][1] if self._changes else self.current

    def change(self, position: int, guidance: Guidance) -> None:
        if len(self._changes) == _MAX_CHANGES or (self._changes and self._changes[-1][0] == position):
            position = self._changes.pop()[0]
        self._changes.append((position, guidance))

    def for_step(self, start: int, end: int, *, begins_speech: bool) -> Guidance:
        """New terms can apply in the middle of speech. Anything else waits for the next speech."""
        while self._changes:
            position, guidance = self._changes[0]
            fits_now = start >= position and not differs_beyond_terms(self.current, guidance)
            if not (fits_now or (begins_speech and end > position)):
                break
            self.current = self._changes.popleft()[1]
        return self.current
