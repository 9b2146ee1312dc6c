"""When a publisher's words were said. Nobody tells the daemon, so it goes by when their audio arrives."""

import math
import time
from bisect import bisect
from dataclasses import replace

from streamd.rooms.captions import Caption

_PAUSE_S = 2


class WallClock:
    """`began_at` is the Unix time of the start of the publisher's audio, as if it had never paused.

    Audio cannot arrive before it is spoken, but it can arrive late, as after a lost connection. So the clock only moves
    forward when a living connection has sent nothing for a while, and moves back if the missing audio comes after all.
    """

    def __init__(self) -> None:
        self.began_at = time.time()
        self._earliest: float | None = None  # An upload runs ahead of real time, and must not move the clock back.
        self._taken_at: float | None = None

    @property
    def is_set(self) -> bool:
        return self._earliest is not None

    def carry_on(self, began_at: float | None) -> None:
        """For a talk that began in an earlier stream, at that time if it is known."""
        self._earliest = -math.inf if began_at is None else began_at
        self.began_at = self.began_at if began_at is None else began_at

    def link_changed(self) -> None:
        self._taken_at = None

    def audio_arrives(self, position_s: float) -> None:
        """`position_s` is where in the talk the new audio starts."""
        now = time.time()
        if self._earliest is None:
            self.began_at = self._earliest = now - position_s
        elif self._taken_at is not None and now - self._taken_at > _PAUSE_S:
            self.began_at = max(self.began_at, now - position_s)

    def audio_taken(self, position_s: float) -> None:
        """`position_s` is where it ends."""
        assert self._earliest is not None
        self._taken_at = time.time()
        self.began_at = max(self._earliest, min(self.began_at, self._taken_at - position_s))


class Hindsight:
    """Corrects the times of captions whose audio came late, which the clock took for a pause until it had all come.

    A pause cannot be undone, so the lowest `began_at` that a talk shows later on holds for its earlier captions too.
    """

    def __init__(self) -> None:
        # For each talk, the segments from which its `began_at` is higher than before, each with that value.
        self._rises: dict[str, list[tuple[int, float]]] = {}

    def see(self, caption: Caption) -> None:
        """Captions must come in order."""
        if caption.at is None or caption.is_added or caption.mic:  # The room's times for these follow the wall.
            return
        rises = self._rises.setdefault(caption.publisher, [])
        segment, began_at = caption.final.segment, caption.at - caption.span[0]
        while rises and rises[-1][1] >= began_at:
            segment = rises.pop()[0]
        rises.append((segment, began_at))

    def corrected(self, caption: Caption) -> Caption:
        rises = self._rises.get(caption.publisher, [])
        index = bisect(rises, (caption.final.segment, math.inf))
        if caption.at is None or caption.is_added or not index:
            return caption
        return replace(caption, at=round(rises[index - 1][1] + caption.span[0], 3))
