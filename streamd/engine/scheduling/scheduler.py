"""Which streams step next, and together. It is a policy only, with no I/O, threads or clock.

A step takes all the audio that its stream has waiting. Under load streams wait longer for a worker, so their steps
grow longer and fewer, which costs less for each second of audio. That is how lag stays bounded.

Each stream is owed the model's time at the pace of real time. One that has had more than that is ahead, and gets only
the workers that nobody else wants.

Streams that nobody is following live, such as recordings, are the background. Admission does not count them, so however
many there are, they get the time that live streams leave, and together a small share of one worker if none is left.
"""

import math
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from heapq import merge
from itertools import islice
from typing import Generic, TypeVar

from streamd.audio import SAMPLE_RATE
from streamd.engine.scheduling.deadlines import Deadlines

Owner = TypeVar("Owner")

_FINAL_HEAD_START_S = 0.5  # It is bounded, so that a client that flushes without end cannot starve the partials.
_LONG_STEP_SAMPLES = 4 * SAMPLE_RATE
_BULK_BATCH_SAMPLES = 2 * SAMPLE_RATE  # While anyone speaks live, such a batch takes no more streams once it has this.
_LEAST_CHARGE_S = 0.16  # A shorter step costs as much as this one.
_AHEAD_S = 5.0
_CREDIT_S = 30.0  # A stream saves up this much of its share, for the backlog that follows a lost connection.
_CATCH_UP_SPEED = 3  # Long steps cost a third as much as live ones, so a live backlog may run this much faster.
_BRIEF_HEAD_START_S = 10.0  # Someone may be waiting for a short recording, such as a spoken command.
_BACKGROUND_SHARE = 0.2


class Queue(Enum):
    FINAL = auto()
    PARTIAL = auto()
    LONG = auto()  # A batch returns as a whole, so long steps are kept apart from short ones.
    BRIEF_BACKGROUND = auto()
    LONG_BACKGROUND = auto()
    AHEAD = auto()


SHORT = (Queue.FINAL, Queue.PARTIAL)
_BACKGROUND = (Queue.BRIEF_BACKGROUND, Queue.LONG_BACKGROUND)
_HEAD_START_S = {Queue.FINAL: _FINAL_HEAD_START_S, Queue.BRIEF_BACKGROUND: _BRIEF_HEAD_START_S}


@dataclass(slots=True)
class Claim(Generic[Owner]):
    """A stream that is due a step."""

    owner: Owner
    samples: int
    closes: bool
    live: bool
    since_s: float
    model: Hashable  # Only claims on the same model make a batch.
    queue: Queue = Queue.PARTIAL

    @property
    def is_bulk(self) -> bool:
        """Whether its step may keep a worker from the short steps of live streams."""
        return self.queue not in SHORT


def _turn_s(claim: Claim[Owner]) -> float:
    return claim.since_s - _HEAD_START_S.get(claim.queue, 0.0)


class Scheduler(Generic[Owner]):
    def __init__(self, workers: int, max_batches: dict[Hashable, int]) -> None:
        """`max_batches` has the most streams that each model steps together."""
        self.workers = self.free_workers = workers
        self.max_batches = max_batches
        self._bulk_workers = 0
        self._background_turn_s = -math.inf  # Against live streams, the background has waited only since then.
        self._claims: dict[Owner, Claim[Owner]] = {}
        self._queues: dict[Queue, OrderedDict[Owner, Claim[Owner]]] = {queue: OrderedDict() for queue in Queue}
        self._served_until_s: dict[Owner, float] = {}  # When real time will have caught up with what it was given.
        self._ahead: Deadlines[Owner] = Deadlines()

    @property
    def next_s(self) -> float:
        """When a stream may stop being ahead."""
        return self._ahead.next_s

    @property
    def has_short_claims(self) -> bool:
        return bool(self._queues[Queue.FINAL] or self._queues[Queue.PARTIAL])

    def has_claim(self, owner: Owner) -> bool:
        return owner in self._claims

    def offer(self, owner: Owner, model: Hashable, samples: int, now_s: float, *, closes: bool, live: bool) -> None:
        """Say that a stream is due, or that its step has grown. It keeps its place."""
        claim = self._claims.setdefault(owner, Claim(owner, samples, closes, live, now_s, model))
        claim.samples, claim.closes, claim.live = samples, closes, live
        self._file(claim, now_s)

    def _file(self, claim: Claim[Owner], now_s: float) -> None:
        in_turn_s = self._served_until_s.setdefault(claim.owner, now_s) - _AHEAD_S
        if in_turn_s > now_s:
            queue = Queue.AHEAD
            self._ahead.set(claim.owner, in_turn_s)
        elif claim.samples > _LONG_STEP_SAMPLES:
            queue = Queue.LONG if claim.live else Queue.LONG_BACKGROUND
        elif not claim.live:
            queue = Queue.BRIEF_BACKGROUND
        else:
            queue = Queue.FINAL if claim.closes else Queue.PARTIAL
        if queue is not claim.queue:
            self._queues[claim.queue].pop(claim.owner, None)
        claim.queue = queue
        self._queues[queue][claim.owner] = claim

    def withdraw(self, owner: Owner) -> None:
        if claim := self._claims.pop(owner, None):
            del self._queues[claim.queue][owner]
            self._ahead.clear(owner)

    def forget(self, owner: Owner) -> None:
        self.withdraw(owner)
        self._served_until_s.pop(owner, None)

    def catch_up(self, now_s: float) -> None:
        """Give their turns back to the streams that are no longer ahead."""
        for owner in self._ahead.expired(now_s):
            self._file(self._claims[owner], now_s)

    def next_batch(self, now_s: float, *, anyone_live: bool) -> list[Claim[Owner]]:
        """The batch for one free worker, or none. The worker is busy until `finish`."""
        self.catch_up(now_s)
        if not self.free_workers:
            return []
        # While anyone speaks live, long steps leave a worker for the short ones.
        bulk_fits = not anyone_live or self._bulk_workers < max(1, self.workers - 1)
        first = self._next_of_all() if bulk_fits else self._first(SHORT)
        if first is None:
            return []
        queues = [first.queue] if first.is_bulk else SHORT
        share = math.ceil(sum(len(self._queues[queue]) for queue in queues) / self.free_workers)
        batch: list[Claim[Owner]] = []
        waiting = merge(*(self._queues[queue].values() for queue in queues), key=_turn_s)
        alike = (claim for claim in waiting if claim.model is first.model)
        for claim in list(islice(alike, min(share, self.max_batches[first.model]))):
            self.withdraw(claim.owner)
            self._charge(claim, now_s)
            batch.append(claim)
            if claim.is_bulk and anyone_live and sum(each.samples for each in batch) >= _BULK_BATCH_SAMPLES:
                break
        self.free_workers -= 1
        if first.is_bulk:
            self._bulk_workers += 1
        return batch

    def finish(self, queue: Queue, started_s: float, now_s: float) -> None:
        """A batch from `queue` has returned."""
        self.free_workers += 1
        if queue not in SHORT:
            self._bulk_workers -= 1
        if queue in _BACKGROUND:
            self._background_turn_s = started_s + (now_s - started_s) / _BACKGROUND_SHARE

    def _next_of_all(self) -> Claim[Owner] | None:
        live, background = self._first([*SHORT, Queue.LONG]), self._first(_BACKGROUND)
        if live and background:
            return background if max(background.since_s, self._background_turn_s) < _turn_s(live) else live
        return live or background or self._first([Queue.AHEAD])

    def _first(self, queues: Sequence[Queue]) -> Claim[Owner] | None:
        heads = [next(iter(self._queues[queue].values())) for queue in queues if self._queues[queue]]
        return min(heads, key=_turn_s, default=None)

    def _charge(self, claim: Claim[Owner], now_s: float) -> None:
        if claim.queue is Queue.AHEAD:
            return  # Time that nobody else wanted is free.
        charge_s = max(claim.samples / SAMPLE_RATE, _LEAST_CHARGE_S)
        if claim.queue is Queue.LONG:
            charge_s /= _CATCH_UP_SPEED
        self._served_until_s[claim.owner] = max(self._served_until_s[claim.owner], now_s - _CREDIT_S) + charge_s
