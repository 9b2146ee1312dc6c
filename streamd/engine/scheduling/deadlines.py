"""Things that fall due at a time, found without looking at those that do not."""

import heapq
import itertools
import math
from typing import Generic, TypeVar

Owner = TypeVar("Owner")


class Deadlines(Generic[Owner]):
    """Each owner has at most one deadline. Putting one off, which happens with every frame, costs next to nothing."""

    def __init__(self) -> None:
        self._wanted_s: dict[Owner, float] = {}
        self._alarms: list[tuple[float, int]] = []
        self._owners: dict[int, Owner] = {}
        self._alarm_of: dict[Owner, tuple[float, int]] = {}
        self._numbers = itertools.count()

    def __len__(self) -> int:
        return len(self._wanted_s)

    def __contains__(self, owner: Owner) -> bool:
        return owner in self._wanted_s

    @property
    def next_s(self) -> float:
        """No deadline falls before this."""
        return self._alarms[0][0] if self._alarms else math.inf

    def set(self, owner: Owner, at_s: float) -> None:
        alarm = self._alarm_of.get(owner)
        if alarm is None or at_s < alarm[0]:
            self.clear(owner)
            alarm = self._alarm_of[owner] = (at_s, next(self._numbers))
            self._owners[alarm[1]] = owner
            heapq.heappush(self._alarms, alarm)
        self._wanted_s[owner] = at_s

    def clear(self, owner: Owner) -> None:
        if alarm := self._alarm_of.pop(owner, None):
            del self._owners[alarm[1]], self._wanted_s[owner]

    def expired(self, now_s: float) -> list[Owner]:
        """Remove and return the owners whose time has come."""
        due = []
        while self.next_s <= now_s:
            owner = self._owners.get(heapq.heappop(self._alarms)[1])
            if owner is None:
                continue
            wanted_s = self._wanted_s[owner]
            self.clear(owner)
            if wanted_s <= now_s:
                due.append(owner)
            else:
                self.set(owner, wanted_s)
        return due
