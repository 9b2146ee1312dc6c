"""Puts the finals of a recording's channels, which are separate streams, into one order."""

import heapq
import math
from dataclasses import replace

from streamd.events import Final


def channel_name(channel: int) -> str:
    return f"Channel {channel}"


class Merger:
    """Orders finals by their start, and numbers their segments in that order.

    A final is held until every other channel has passed it or has finished.
    """

    def __init__(self, channels: int) -> None:
        self._reached_s = [-math.inf] * channels  # No final that is still to come starts before these times.
        self._held: list[tuple[float, int, int, Final]] = []
        self._segment = 0

    def add(self, final: Final) -> list[Final]:
        """Returns the finals whose place is now certain. One with no channel needs no merging."""
        if final.channel is None:
            return [final]
        heapq.heappush(self._held, (final.start, final.channel, final.segment, final))
        self._reached_s[final.channel] = final.end
        return self._release()

    def finish(self, channel: int) -> list[Final]:
        """The channel has no more finals. Once all have finished, nothing is held."""
        self._reached_s[channel] = math.inf
        return self._release()

    def _release(self) -> list[Final]:
        released = []
        while self._held and self._held[0][0] < min(self._reached_s):
            released.append(replace(heapq.heappop(self._held)[-1], segment=self._segment))
            self._segment += 1
        return released
