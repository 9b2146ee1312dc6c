"""Which model writes each stream. It changes only between segments. This has no I/O, threads or clock."""

import math
from dataclasses import dataclass

from streamd.audio import SAMPLE_RATE
from streamd.engine.scheduling.admission import Admission
from streamd.engine.scheduling.ensemble import Ensemble, Readiness, Role
from streamd.engine.stream.options import Passes
from streamd.engine.stream.state import StreamState
from streamd.engine.stream.track import Due
from streamd.errors import SettingsError
from streamd.models.contract import Guidance, language_code

# A stream moves up if the workers would then be no busier than the first share, and down when they pass the second.
# The rest is for sockets and voice detection, and for the streams that have yet to reach a pause and move.
_ROOMY = 0.7
_CROWDED = 0.85
_REVIEW_S = 1.0
_CALM_S = 10.0  # After a stream has had to move down, none moves up for this long.
_PATIENCE_S = 5.0  # A stream that may move up waits this long for an ordinary pause.
_BRIEF_PAUSE_SAMPLES = SAMPLE_RATE // 5  # A stream that must move ends its segment at a pause this long.


@dataclass(slots=True)
class _Route:
    passes: Passes
    writer: Role | None = None  # Of the open span, or the last.
    lacks_language: bool = False  # Whether its last speech was in a language that the better model lacks.
    checked: tuple[Guidance, Role, bool] | None = None  # Whether that model takes that guidance.


class Routing:
    """Recordings can wait, so they always get the best model. Live streams get the better one while it has places."""

    def __init__(self, ensemble: Ensemble, admission: Admission, workers: int) -> None:
        self._ensemble, self._admission, self._workers = ensemble, admission, workers
        self._routes: dict[StreamState, _Route] = {}
        self._places: dict[StreamState, float] = {}  # When each was given, oldest first.
        self._waiting: dict[StreamState, None] = {}  # These would take a place.
        self._review_at_s = self._calm_at_s = -math.inf

    @property
    def streams(self) -> list[StreamState]:
        return list(self._routes)

    @property
    def next_s(self) -> float:
        return self._review_at_s if self._places or self._waiting else math.inf

    def writer_of(self, stream: StreamState) -> Role | None:
        return self._routes[stream].writer

    def passes_of(self, stream: StreamState) -> Passes:
        return self._routes[stream].passes if stream in self._routes else Passes.FIRST

    def enter(self, stream: StreamState, passes: Passes) -> None:
        self._routes[stream] = _Route(passes)
        if Role.BETTER in {*self._ensemble.pools, *self._ensemble.loading}:
            stream.track.allow_declining()

    def leave(self, stream: StreamState) -> None:
        self.rest(stream)
        del self._routes[stream]

    def finish(self, stream: StreamState) -> None:
        """The stream has had its last final."""
        self._move(stream, None)
        self.rest(stream)

    def rest(self, stream: StreamState) -> None:
        """The stream has fallen quiet."""
        self._places.pop(stream, None)
        self._waiting.pop(stream, None)

    def declined(self, stream: StreamState) -> None:
        """The better model has given back audio that it cannot write, and the first takes the rest of the span."""
        self._routes[stream].lacks_language = True
        self._move(stream, Role.FIRST)
        self.rest(stream)

    def wrote(self, stream: StreamState, language: str) -> None:
        route, better = self._routes[stream], self._ensemble.pools.get(Role.BETTER)
        if better and better.model.languages and route.writer is Role.FIRST:
            route.lacks_language = language not in better.model.languages

    def choose(self, stream: StreamState, due: Due, now_s: float) -> Role | None:
        """The model for the step that is due, or None if that is still loading.

        Raises `SettingsError` if the stream needs the second pass's model, and that cannot take it.
        """
        route, ensemble = self._routes[stream], self._ensemble
        if route.writer and (not stream.track.begins_speech or ensemble.pools[route.writer].is_stepping(stream)):
            return route.writer
        guidance = stream.guidance_for(due)
        if route.writer and stream.captions.has_words and self._takes(route, route.writer, guidance):
            return route.writer  # The segment is held open, perhaps in the middle of a number.
        if stream.error:
            role = Role.FIRST  # It is being turned away, and gets the words that it has sent from the quickest model.
        elif route.passes is Passes.BEST and ensemble.readiness(Role.REFINE) is not Readiness.ABSENT:
            role = Role.REFINE
            if role in ensemble.pools and not self._takes(route, role, guidance):
                ensemble.pools[role].model.check(guidance)
        elif Role.BETTER in ensemble.loading and not stream.is_live:
            role = Role.BETTER
        else:
            role = Role.BETTER if self._deserves_better(stream, guidance, now_s) else Role.FIRST
        if role not in ensemble.pools:
            return None
        self._move(stream, role)
        return role

    def _deserves_better(self, stream: StreamState, guidance: Guidance, now_s: float) -> bool:
        route = self._routes[stream]
        if Role.BETTER not in self._ensemble.pools:
            if Role.BETTER in self._ensemble.loading:
                self._waiting[stream] = None
            return False
        if not self._suits_better(route, guidance):
            self.rest(stream)
            return False
        if stream.is_live and stream not in self._places:
            self._waiting[stream] = None
            self._give_places(now_s)
        return not stream.is_live or stream in self._places

    def _suits_better(self, route: _Route, guidance: Guidance) -> bool:
        is_lacked = route.lacks_language and language_code(guidance.language) == "auto"
        return not is_lacked and self._takes(route, Role.BETTER, guidance)

    def _takes(self, route: _Route, role: Role, guidance: Guidance) -> bool:
        if not (route.checked and route.checked[0] is guidance and route.checked[1] is role):
            try:
                self._ensemble.pools[role].model.check(guidance)
                route.checked = (guidance, role, True)
            except SettingsError:
                route.checked = (guidance, role, False)
        return route.checked[2]

    def _move(self, stream: StreamState, role: Role | None) -> None:
        route = self._routes[stream]
        if route.writer is not role and route.writer in self._ensemble.pools:
            self._ensemble.pools[route.writer].remove(stream)
        route.writer = role
        stream.track.hurry(None)

    def retire(self, role: Role) -> list[StreamState]:
        """Returns the streams that this model has begun to write."""
        begun = [stream for stream, route in self._routes.items() if route.writer is role]
        if role is Role.BETTER:
            self._waiting.clear()
        return begun

    def review(self, now_s: float) -> None:
        """Fit the places to the load, and have the streams that are on the wrong model end their segments soon."""
        if now_s < self.next_s:
            return
        self._review_at_s = now_s + _REVIEW_S
        if Role.BETTER not in self._ensemble.pools:
            return
        while len(self._places) > self._room(now_s, _CROWDED):
            self._waiting = {self._places.popitem()[0]: None} | self._waiting
            self._calm_at_s = now_s + _CALM_S
        self._give_places(now_s)
        for stream in [*self._places, *self._waiting]:
            if stream in self._places:
                must_move = self.writer_of(stream) is Role.FIRST and now_s >= self._places[stream] + _PATIENCE_S
            else:
                must_move = self.writer_of(stream) is Role.BETTER
            # A client that follows turns would take the end of a segment for the end of one.
            stream.track.hurry(_BRIEF_PAUSE_SAMPLES if must_move and stream.turns is None else None)

    def _give_places(self, now_s: float) -> None:
        is_alone = self._admission.active_streams <= 1
        while self._waiting and (is_alone or now_s >= self._calm_at_s):
            if len(self._places) + 1 > self._room(now_s, _ROOMY):
                return
            del self._waiting[stream := next(iter(self._waiting))]
            if self._suits_better(self._routes[stream], stream.guidance.current):
                self._places[stream] = now_s

    def _room(self, now_s: float, share: float) -> float:
        """How many of the active streams the better model can take. It was chosen because it can carry one."""
        first, better = (self._ensemble.pools[role].cost.stream_cost(now_s) for role in (Role.FIRST, Role.BETTER))
        active = self._admission.active_streams
        if better <= first:
            return math.inf
        return max((self._workers * share - active * first) / (better - first), float(active <= 1))
