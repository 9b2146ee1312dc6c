"""Runs the engine's core on a simulated clock, which jumps over the time that a daemon would spend waiting."""

import heapq
import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from streamd.engine.core import Core
from streamd.engine.scheduling.job import Job
from streamd.engine.stream.notices import Notice
from streamd.engine.stream.state import StreamState

Duration = Callable[[Job, float], float]
"""How long a job takes on the simulated clock, given how long it really took."""


def real_time(job: Job, spent_s: float) -> float:
    return spent_s


def no_time(job: Job, spent_s: float) -> float:
    return 0.0


class Simulation:
    """It stands where the driver stands in a daemon. Jobs run one by one, but overlap on the simulated clock."""

    def __init__(
        self, core: Core, duration: Duration = real_time, clock: Callable[[], float] = time.perf_counter
    ) -> None:
        """`clock` is what times the jobs."""
        self.now_s = 0.0
        self.jobs_s = 0.0  # The real time that has been spent inside jobs.
        self._core, self._duration, self._clock = core, duration, clock
        self._running: list[tuple[float, int, Job, Any]] = []
        self._numbers = itertools.count()

    def run_until(self, until_s: float) -> Iterator[tuple[StreamState, Notice]]:
        """Each event, while `now_s` is the time at which it arrives."""
        core = self._core
        while True:
            for stream in core.stalled(self.now_s):
                core.mark(stream, None)
            for job in core.plan(self.now_s):
                self._start(job)
            for stream in core.news():
                yield from ((stream, event) for event in core.read(stream))
            finish_s = self._running[0][0] if self._running else math.inf
            next_s = max(self.now_s, min(finish_s, core.next_s))
            self.now_s = min(next_s, until_s)
            if next_s > until_s:
                return
            if finish_s <= self.now_s:
                _, _, job, results = heapq.heappop(self._running)
                core.apply(job, results, self.now_s)

    def _start(self, job: Job) -> None:
        started_s = self._clock()
        results = job.run()
        spent_s = self._clock() - started_s
        self.jobs_s += spent_s
        heapq.heappush(self._running, (self.now_s + self._duration(job, spent_s), next(self._numbers), job, results))
