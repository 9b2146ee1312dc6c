"""Whether there is room for another stream."""

from enum import Enum, auto

from streamd.engine.scheduling.cost import CostMeter
from streamd.engine.scheduling.deadlines import Deadlines
from streamd.engine.stream.state import StreamState
from streamd.errors import CapacityError

MAX_OPEN_STREAMS = 4_096
QUIET_S = 15.0
"""A stream that has had no speech for this long no longer counts as active."""

_PROBATION_S = 5.0
_GRACE_S = 2.0  # A stream for which there is no room may finish its first words, and a place may free meanwhile.


class Admittance(Enum):
    SERVE = auto()
    WAIT = auto()
    TURN_AWAY = auto()


class Admission:
    """With `max_streams`, every open stream counts against it.

    Without it, only active streams count, against what the workers could carry at the speed of their latest steps.
    So silent clients and files cost no places, and a host that has slowed admits fewer.
    """

    def __init__(self, max_streams: int | None, workers: int, cost: CostMeter) -> None:
        """`cost` is the first model's, because any stream can move to that."""
        self._max_streams, self._workers, self._cost = max_streams, workers, cost
        self._probation_ends_s: dict[StreamState, float] = {}
        self._grace_ends_s: dict[StreamState, float] = {}
        self._graces: Deadlines[StreamState] = Deadlines()
        self._active: Deadlines[StreamState] = Deadlines()

    @property
    def streams(self) -> int:
        return len(self._probation_ends_s)

    @property
    def active_streams(self) -> int:
        return len(self._active)

    @property
    def next_s(self) -> float:
        return min(self._active.next_s, self._graces.next_s)

    def is_speaking(self, stream: StreamState) -> bool:
        return stream in self._active

    def capacity(self, now_s: float) -> int:
        if self._max_streams is not None:
            return self._max_streams
        return max(1, min(int(self._workers / self._cost.stream_cost(now_s)), MAX_OPEN_STREAMS))

    def check(self, now_s: float, *, live: bool) -> None:
        """Raises `CapacityError` if a new stream would be refused."""
        most = self._max_streams or MAX_OPEN_STREAMS
        if self.streams >= most:
            raise CapacityError(f"all {most} streams are in use; try again soon, or raise max_streams")
        if live and self._is_full(now_s):
            raise self.refusal()

    def _is_full(self, now_s: float) -> bool:
        return self._max_streams is None and self.active_streams >= self.capacity(now_s)

    def refusal(self) -> CapacityError:
        return CapacityError(
            f"{self.active_streams} streams are speaking, which is all that this machine can carry now; "
            "try again soon, or set max_streams"
        )

    def enter(self, stream: StreamState, now_s: float, *, replaces: bool) -> None:
        self._probation_ends_s[stream] = now_s if replaces else now_s + _PROBATION_S

    def leave(self, stream: StreamState) -> None:
        del self._probation_ends_s[stream]
        self._active.clear(stream)
        self._end_grace(stream)

    def speaks(self, stream: StreamState, now_s: float, *, has_paused: bool) -> Admittance:
        """Count a live stream's speech.

        Many streams may connect at once, before any has made a sound. So one that has only just connected is judged
        again at its first speech. An older stream is always served.
        """
        is_new = stream in self._grace_ends_s or now_s < self._probation_ends_s[stream]
        if is_new and stream not in self._active and self._is_full(now_s):
            ends_s = self._grace_ends_s.setdefault(stream, now_s + _GRACE_S)
            if has_paused or now_s >= ends_s:
                self._end_grace(stream)
                return Admittance.TURN_AWAY
            self._graces.set(stream, ends_s)
            return Admittance.WAIT
        self._end_grace(stream)
        self._active.set(stream, now_s + QUIET_S)
        return Admittance.SERVE

    def _end_grace(self, stream: StreamState) -> None:
        self._grace_ends_s.pop(stream, None)
        self._graces.clear(stream)

    def out_of_grace(self, now_s: float) -> list[StreamState]:
        return self._graces.expired(now_s)

    def fallen_quiet(self, now_s: float) -> list[StreamState]:
        return self._active.expired(now_s)
