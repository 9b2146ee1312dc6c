"""The engine's models, each with its pool. It has no I/O, threads or clock."""

import math
from enum import Enum, StrEnum, auto

from streamd.config import Settings
from streamd.engine.loading import Loaded
from streamd.engine.scheduling.pool import ModelPool, Step, Team
from streamd.engine.stream.state import StreamState


class Role(Enum):
    FIRST = auto()  # The model that was named, or the one that `auto` can always fall back on.
    BETTER = auto()  # `auto` gives it to as many streams as there is room for.
    REFINE = auto()


class Readiness(StrEnum):
    ABSENT = auto()  # There is none, or it has failed.
    LOADING = auto()
    READY = auto()


class Ensemble:
    """The first and the better model share their workers. The second pass has its own, of a lower priority."""

    def __init__(self, loaded: Loaded, settings: Settings) -> None:
        self._max_streams, self._team = settings.max_streams, Team("model", loaded.workers)
        self._second_team: Team | None = None
        self.pools: dict[Role, ModelPool] = {}
        self.loading = set() if settings.refine_model is None else {Role.REFINE}
        self.start(Role.FIRST, loaded)

    @property
    def next_s(self) -> float:
        return min((pool.next_s for pool in self.pools.values()), default=math.inf)

    def readiness(self, role: Role) -> Readiness:
        if role in self.pools:
            return Readiness.READY
        return Readiness.LOADING if role in self.loading else Readiness.ABSENT

    def start(self, role: Role, loaded: Loaded) -> None:
        team = self._team
        if role is Role.REFINE:
            team = self._second_team = Team("refine", loaded.workers)
        self.loading.discard(role)
        self.pools[role] = ModelPool(team, loaded, self._max_streams)

    def retire(self, role: Role) -> None:
        self.loading.discard(role)
        self.pools.pop(role, None)
        if role is Role.REFINE:
            self._second_team = None

    def remove(self, stream: StreamState) -> None:
        for pool in self.pools.values():
            pool.remove(stream)

    def grant_slots(self) -> list[StreamState]:
        return [stream for pool in self.pools.values() for stream in pool.grant_slots()]

    def plan(self, now_s: float, *, anyone_live: bool, anyone_revised: bool) -> list[Step]:
        steps = self._team.plan(now_s, anyone_live=anyone_live)
        if second := self._second_team:
            second.scheduler.catch_up(now_s)
            if not self._team.scheduler.has_short_claims:
                steps += second.plan(now_s, anyone_live=anyone_revised)
        return steps
