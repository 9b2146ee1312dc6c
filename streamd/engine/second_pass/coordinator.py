"""The streams whose finals the larger model revises. It has no I/O, threads or clock."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from streamd.engine.observer import Observer, Outcome
from streamd.engine.scheduling.deadlines import Deadlines
from streamd.engine.scheduling.ensemble import Ensemble, Readiness, Role
from streamd.engine.scheduling.pool import ModelPool, Part
from streamd.engine.second_pass.reviser import Reviser
from streamd.engine.stream.state import Captioned, StreamPhase, StreamState, Work
from streamd.engine.stream.track import Due
from streamd.errors import SettingsError
from streamd.events import Revision
from streamd.models.contract import Guidance, Update


class SecondPass:
    """Any other stream costs it nothing."""

    def __init__(
        self, ensemble: Ensemble, observer: Observer, labelled: Callable[[StreamState, Revision], Revision]
    ) -> None:
        self._ensemble, self._observer, self._labelled = ensemble, observer, labelled
        self._revisers: dict[StreamState, Reviser] = {}
        self._checked: dict[StreamState, Guidance] = {}  # The guidance that the larger model is known to take.
        self._deadlines: Deadlines[StreamState] = Deadlines()
        self._changed: list[StreamState] = []

    def __contains__(self, stream: StreamState) -> bool:
        return stream in self._revisers

    def __len__(self) -> int:
        return len(self._revisers)

    @property
    def _pool(self) -> ModelPool | None:
        return self._ensemble.pools.get(Role.REFINE)

    @property
    def next_s(self) -> float:
        return self._deadlines.next_s

    def stop_revising(self, outcome: Outcome = Outcome.BEHIND) -> None:
        """The finals that still wait keep their text."""
        for stream in list(self._revisers):
            self._give_up(stream, outcome)

    def enter(self, stream: StreamState) -> None:
        if self._ensemble.readiness(Role.REFINE) is not Readiness.ABSENT:
            self._revisers[stream] = Reviser(patient=not stream.is_live, written=stream.written)

    def leave(self, stream: StreamState) -> None:
        self._checked.pop(stream, None)
        self._deadlines.clear(stream)
        if self._revisers.pop(stream, None) and self._pool:
            self._pool.remove(stream)

    def _give_up(self, stream: StreamState, outcome: Outcome = Outcome.FAILED) -> None:
        if stream in self._revisers and (waiting := self._revisers[stream].waiting_finals):
            self._observer.refined(outcome, waiting)
        self.leave(stream)
        self._changed.append(stream)

    def holds_back(self, stream: StreamState) -> bool:
        return stream in self._revisers and self._revisers[stream].is_full

    def follow(self, stream: StreamState, captioned: Captioned, now_s: float) -> None:
        """The stream's own model has decoded a chunk."""
        if reviser := self._revisers.get(stream):
            reviser.follow(captioned, stream.guidance.current, now_s)

    def end_text(self, stream: StreamState) -> None:
        """Others have waited too long for the stream's slot."""
        self._revisers[stream].close()
        self._changed.append(stream)

    def changed(self, now_s: float) -> list[StreamState]:
        """The streams that need a review for its sake."""
        changed, self._changed = self._changed, []
        return [*changed, *self._deadlines.expired(now_s)]

    def review(self, stream: StreamState, now_s: float) -> None:
        if (reviser := self._revisers.get(stream)) is None:
            return
        try:
            self._check_once(stream)
        except SettingsError:
            self._give_up(stream)
            return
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
            self._pool.offer(stream, self, reviser.due(), now_s, live=stream.is_live and reviser.waiting_finals > 0)

    def _check_once(self, stream: StreamState) -> None:
        newest = stream.guidance.newest
        if self._pool and self._checked.get(stream) is not newest:
            self._pool.model.check(stream.guidance.current)
            self._pool.model.check(newest)
            self._checked[stream] = newest

    def take(self, stream: StreamState, due: Due) -> Work:
        return self._revisers[stream].take(due)

    def apply(self, part: Part, update: Update, model: str, now_s: float) -> None:
        if reviser := self._revisers.get(part.stream):
            results = reviser.apply(update, part.end, closes=part.chunk.closes)
            revisions = (replace(revision, model=model) for _, revision in results if revision)
            part.stream.deliver(self._labelled(part.stream, revision) for revision in revisions)
            for outcome, segments in Counter(outcome for outcome, _ in results).items():
                self._observer.refined(outcome, segments)

    def survives_failure(self, stream: StreamState) -> bool:
        """It goes on with its first text."""
        self._give_up(stream)
        return True
