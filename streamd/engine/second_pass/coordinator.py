"""The larger model's side of the core: its pool, and the streams that use it. It has no I/O, threads or clock."""

import math
from collections import Counter
from enum import StrEnum, auto

from streamd.config import Settings
from streamd.engine.loading import Loaded
from streamd.engine.observer import Observer, Outcome
from streamd.engine.scheduling.deadlines import Deadlines
from streamd.engine.scheduling.pool import ModelPool, Step
from streamd.engine.second_pass.reviser import Reviser
from streamd.engine.stream.options import Passes
from streamd.engine.stream.state import Captioned, StreamPhase, StreamState, Work
from streamd.engine.stream.track import Due
from streamd.errors import SettingsError
from streamd.models.contract import Guidance, Update


class Readiness(StrEnum):
    ABSENT = auto()  # None is set, or it has failed.
    LOADING = auto()
    READY = auto()


class SecondPass:
    """It revises the finals of some streams, and writes those of others. Any other stream costs it nothing."""

    def __init__(self, settings: Settings, observer: Observer) -> None:
        self.readiness = Readiness.ABSENT if settings.refine_model is None else Readiness.LOADING
        self._max_streams, self._observer = settings.max_streams, observer
        self._pool: ModelPool | None = None
        self._revisers: dict[StreamState, Reviser] = {}
        self._written: set[StreamState] = set()  # The larger model alone writes these.
        self._checked: dict[StreamState, Guidance] = {}  # The guidance that the larger model is known to take.
        self._deadlines: Deadlines[StreamState] = Deadlines()
        self._changed: list[StreamState] = []

    @property
    def slots_held(self) -> int:
        return self._pool.slots_held if self._pool else 0

    @property
    def next_s(self) -> float:
        return min(self._deadlines.next_s, self._pool.next_s if self._pool else math.inf)

    def start(self, loaded: Loaded) -> None:
        """The larger model has loaded."""
        self.readiness, self._pool = Readiness.READY, ModelPool("refine", self, loaded, self._max_streams)
        self._changed += [*self._revisers, *self._written]

    def retire(self) -> list[StreamState]:
        """Returns the streams that the larger model has begun to write. The first model takes over all others."""
        begun = list(self._written) if self._pool else []
        for stream in [*self._revisers, *self._written]:
            self.give_up(stream)
        self.readiness, self._pool = Readiness.ABSENT, None
        return begun

    def stop_revising(self) -> None:
        """Time has run out, so the finals that still wait keep their text."""
        for stream in list(self._revisers):
            self.give_up(stream, Outcome.BEHIND)

    def check(self, guidance: Guidance) -> None:
        if self._pool:
            self._pool.check(guidance)

    def enter(self, stream: StreamState, passes: Passes) -> None:
        if self.readiness is Readiness.ABSENT:
            return
        if passes is Passes.BOTH:
            self._revisers[stream] = Reviser(patient=not stream.is_live)
        elif passes is Passes.BEST:
            self._written.add(stream)

    def leave(self, stream: StreamState) -> None:
        self._revisers.pop(stream, None)
        self._checked.pop(stream, None)
        self._written.discard(stream)
        self._deadlines.clear(stream)
        if self._pool:
            self._pool.remove(stream)

    def give_up(self, stream: StreamState, outcome: Outcome = Outcome.FAILED) -> None:
        if stream in self._revisers and (waiting := self._revisers[stream].waiting_finals):
            self._observer.refined(outcome, waiting)
        self.leave(stream)
        self._changed.append(stream)

    def passes_of(self, stream: StreamState) -> Passes:
        """Which models have work to do for the stream now."""
        if stream in self._revisers:
            return Passes.BOTH
        return Passes.BEST if stream in self._written else Passes.FIRST

    def holds_back(self, stream: StreamState) -> bool:
        return stream in self._revisers and self._revisers[stream].is_full

    def follow(self, stream: StreamState, captioned: Captioned, now_s: float) -> None:
        """The first model has decoded a chunk."""
        if reviser := self._revisers.get(stream):
            reviser.follow(captioned, stream.guidance.current, now_s)

    def must_end_segment(self, now_s: float) -> list[StreamState]:
        """Streams that it writes, whose slots others have waited for too long."""
        holder = self._pool.must_yield(now_s) if self._pool else None
        if holder in self._revisers:
            self._revisers[holder].close()
            self._changed.append(holder)
        return [holder] if holder in self._written else []

    def changed(self, now_s: float) -> list[StreamState]:
        """The streams that need a review for its sake."""
        changed, self._changed = self._changed, []
        return [*changed, *self._deadlines.expired(now_s), *(self._pool.grant_slots() if self._pool else [])]

    def review(self, stream: StreamState, due: Due | None, now_s: float, *, live: bool) -> None:
        """`due` is the step of the stream's own audio. Raises `SettingsError` if it cannot write the stream."""
        if stream in self._written and self._pool:
            self._check_once(stream)
            self._pool.offer(stream, due, now_s, live=live)
        elif stream in self._revisers:
            try:
                self._check_once(stream)
            except SettingsError:
                self.give_up(stream)
            else:
                self._review_reviser(stream, self._revisers[stream], now_s)

    def _check_once(self, stream: StreamState) -> None:
        newest = stream.guidance.newest
        if self._pool and self._checked.get(stream) is not newest:
            self._pool.check(stream.guidance.current)
            self._pool.check(newest)
            self._checked[stream] = newest

    def _review_reviser(self, stream: StreamState, reviser: Reviser, now_s: float) -> None:
        stepping = self._pool is not None and self._pool.is_stepping(stream)
        if given_up := reviser.expire(now_s, stepping=stepping):
            self._observer.refined(Outcome.BEHIND, given_up)
        if stream.phase is StreamPhase.REVISING:
            if not reviser.waiting_finals:
                self.leave(stream)
                return
            reviser.close()
        if (next_s := reviser.next_s(stepping=stepping)) < math.inf:
            self._deadlines.set(stream, next_s)
        if self._pool:
            self._pool.offer(stream, reviser.due(), now_s, live=stream.is_live and reviser.waiting_finals > 0)

    def plan(self, now_s: float) -> list[Step]:
        return self._pool.plan(now_s, anyone_live=bool(self._revisers)) if self._pool else []

    def take(self, stream: StreamState, due: Due) -> Work:
        return stream.take(due) if stream in self._written else self._revisers[stream].take(due)

    def apply(self, step: Step, updates: list[Update], now_s: float) -> None:
        for (stream, _, chunk, end, _), update in zip(step.parts, updates, strict=True):
            if stream in self._written:
                stream.caption(chunk, update)
            elif reviser := self._revisers.get(stream):
                results = reviser.apply(update, end, closes=chunk.closes)
                stream.deliver(revision for _, revision in results if revision)
                for outcome, segments in Counter(outcome for outcome, _ in results).items():
                    self._observer.refined(outcome, segments)

    def fail(self, step: Step) -> list[StreamState]:
        """A stream that was only being revised goes on with its first text."""
        for stream in step.streams:
            if stream not in self._written:
                self.give_up(stream)
        return [stream for stream in step.streams if stream in self._written]
