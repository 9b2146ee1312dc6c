"""Who holds each slot of a model's state. A stream needs one only while it is in the middle of a segment."""

import heapq
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

Owner = TypeVar("Owner")


class Slots(Generic[Owner]):
    """A holder that rests between segments keeps its slot, and so its context, until another stream needs it.

    Live streams are served before background ones, and `reserved` slots are never given to the background.
    """

    def __init__(self, count: int, reserved: int = 0) -> None:
        self._free, self._most_in_background = list(range(count)), count - reserved
        self._busy: OrderedDict[Owner, int] = OrderedDict()
        self._resting: OrderedDict[Owner, int] = OrderedDict()
        self._background: set[Owner] = set()  # These are the holders that are not live.
        self._waiting: dict[bool, dict[Owner, None]] = {True: {}, False: {}}  # The key says whether they are live.
        self._newcomers: set[Owner] = set()

    @property
    def held(self) -> int:
        return len(self._busy) + len(self._resting)

    @property
    def has_waiters(self) -> bool:
        return any(self._waiting.values())

    def acquire(self, owner: Owner, *, live: bool) -> bool:
        """Whether `owner` has a slot now. If not, it waits its turn, and `grant` will name it."""
        if owner in self._resting:
            self._busy[owner] = self._resting.pop(owner)
        self._waiting[not live].pop(owner, None)
        if owner in self._busy:
            (self._background.discard if live else self._background.add)(owner)
        elif self._waiting[True] or self._waiting[live] or not self._give(owner, live):
            self._waiting[live][owner] = None
        return owner in self._busy

    def grant(self) -> list[Owner]:
        """The waiting streams that have just been given slots."""
        granted: list[Owner] = []
        for live, waiting in self._waiting.items():
            while waiting and self._give(owner := next(iter(waiting)), live):
                granted.append(owner)
                del waiting[owner]
        return granted

    def _give(self, owner: Owner, live: bool) -> bool:
        may_grow = live or len(self._background) < self._most_in_background
        if not (may_grow and self._free):
            givers = [each for each in self._resting if each in self._background]
            if not (givers := givers or (list(self._resting) if may_grow else [])):
                return False
            self.release(givers[0])
        # The lowest slot's memory is the likeliest to be in use already.
        self._busy[owner] = heapq.heappop(self._free)
        self._newcomers.add(owner)
        if not live:
            self._background.add(owner)
        return True

    def occupy(self, owner: Owner) -> tuple[int, bool]:
        """The slot that `owner` has acquired, and whether it holds nothing of that stream's yet."""
        is_new = owner in self._newcomers
        self._newcomers.discard(owner)
        return self._busy[owner], is_new

    def rest(self, owner: Owner) -> None:
        self._resting[owner] = self._busy.pop(owner)

    def is_resting(self, owner: Owner) -> bool:
        return owner in self._resting

    def release(self, owner: Owner) -> None:
        for waiting in self._waiting.values():
            waiting.pop(owner, None)
        self._newcomers.discard(owner)
        self._background.discard(owner)
        for holders in (self._busy, self._resting):
            if owner in holders:
                heapq.heappush(self._free, holders.pop(owner))

    def next_to_yield(self, is_idle: Callable[[Owner], bool]) -> Owner | None:
        """The holder that should end its segment for a waiting stream. Each is named in turn.

        Ending a segment early can cut a word. So the background waits for a holder that is being decoded, and asks
        only one that `is_idle`, which might otherwise never let go.
        """
        background = [each for each in self._busy if each in self._background]
        holders = [each for each in background if is_idle(each)]
        if self._waiting[True] or not background:
            holders = holders or background or list(self._busy)
        if not holders:
            return None
        self._busy.move_to_end(holders[0])
        return holders[0]
