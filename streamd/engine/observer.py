"""How the engine reports what it does, for metrics and logs."""

import logging
from enum import StrEnum

log = logging.getLogger(__name__)


class Outcome(StrEnum):
    """What the second pass made of a segment."""

    REVISED = "revised"
    UNCHANGED = "unchanged"
    REJECTED = "rejected"  # The larger model's text looked like a loop, an invention or an omission.
    BEHIND = "behind"  # The second pass did not reach it in time.
    FAILED = "failed"


class Observer:
    """This one only logs. The daemon's metrics extend it."""

    def ran(self, stage: str, streams: int, duration_s: float) -> None:
        """A batch went through `vad`, `model`, `speakers` or `refine`."""

    def decoded(self, audio_s: float, lag_s: float | None) -> None:
        """A step that writes captions finished, `lag_s` after it came due. A file's steps have no lag."""

    def wrote(self, model: str) -> None:
        """A model has written a final."""

    def lost(self, audio_s: float) -> None:
        """A stream was dropped or failed with this much audio still to decode."""

    def refined(self, outcome: Outcome, segments: int) -> None:
        """The second pass has finished with this many of a stream's segments."""
        if outcome is Outcome.BEHIND:
            log.warning("the second pass is behind, so %d segments keep their first text", segments)
