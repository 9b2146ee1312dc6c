"""Runs the core on the event loop and its jobs on threads. The clock and all the waiting are here."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from streamd.config import Settings
from streamd.engine.core import Core
from streamd.engine.loading import Loaded, load_second
from streamd.engine.observer import Observer
from streamd.engine.scheduling.job import Job
from streamd.engine.second_pass.coordinator import Readiness
from streamd.engine.stream.handle import Handle
from streamd.engine.stream.intake import Source
from streamd.engine.stream.options import StreamOptions
from streamd.engine.stream.state import StreamState
from streamd.engine.threads import Priority, WorkerLostError, Workers, in_background
from streamd.errors import ClosedError, ModelError, StreamdError, one_line

log = logging.getLogger(__name__)

HUNG_S = 300  # The largest model on a slow CPU needs a minute for its longest step.
_HUNG_CHECKS = 10
_TIMER_S = 0.001  # A timer may fire this much early, and a turn before its time would do nothing.


class Driver:
    def __init__(
        self,
        loaded: Loaded,
        settings: Settings,
        observer: Observer | None = None,
        second: Callable[[Settings], Loaded] = load_second,
    ) -> None:
        """If the settings name a larger model, `second` loads it while streams already run."""
        self.model_name, self._second_name = loaded.model.name, settings.refine_model
        self._core = Core(loaded, settings, observer)
        self._loop = asyncio.get_running_loop()
        self._workers = {"vad": Workers(1, "streamd-vad"), "model": Workers(loaded.workers, "streamd-model")}
        self._handles: dict[StreamState, Handle] = {}
        self._running: dict[asyncio.Future[Any], Job] = {}
        self._alarm: asyncio.Handle | None = None
        self._alarm_s = math.inf
        self._closed = False
        self._watchdog = self._loop.create_task(self._watch())
        self.failure: asyncio.Future[ModelError] = self._loop.create_future()  # It is set if the engine cannot go on.
        self._loading: asyncio.Future[Loaded] | None = None
        if settings.refine_model is not None:
            self._loading = in_background(partial(second, settings), Priority.LOW)
            self._loading.add_done_callback(self._start_second)

    @property
    def streams(self) -> int:
        return self._core.admission.streams

    @property
    def capacity(self) -> int:
        """How many streams may be open if `max_streams` is set, and otherwise how many may speak, as of now."""
        return self._core.admission.capacity(time.monotonic())

    @property
    def second_pass(self) -> Readiness:
        return self._core.second.readiness

    @property
    def best_model_name(self) -> str:
        """The model that writes recordings. They wait for a larger one that is loading, but not for one that failed."""
        return self._second_name if self._second_name and self.second_pass is not Readiness.ABSENT else self.model_name

    async def second_model(self) -> None:
        """Wait until any larger model has loaded, and raise what kept it from loading."""
        if self._loading:
            await asyncio.shield(self._loading)

    def check(self, options: StreamOptions) -> None:
        """Raises what `open` would."""
        self._check_running()
        self._core.check(options, time.monotonic())

    def open(self, source: Source, options: StreamOptions | None = None) -> Handle:
        self._check_running()
        state = self._core.open(options or StreamOptions(), time.monotonic())
        self._handles[state] = Handle(self._core, state, source, self._wake)
        return self._handles[state]

    def stop_revising(self) -> None:
        """Let the open streams end without the revisions that they still wait for."""
        self._core.second.stop_revising()
        self._wake()

    async def close(self) -> None:
        self._end_all(ClosedError("the engine has shut down"))
        for workers in self._workers.values():
            workers.close()
        # A step of the larger model may take many seconds, and nobody wants its result any more.
        steps = [future for future, job in self._running.items() if job.stage != "refine"]
        if steps and not self.failure.done():
            await asyncio.wait(steps)

    def _check_running(self) -> None:
        if self._closed:
            raise ClosedError("the engine has shut down")

    def _wake(self, by_s: float = 0) -> None:
        """Take a turn no later than `by_s`."""
        if by_s >= self._alarm_s or self._closed:
            return
        if self._alarm:
            self._alarm.cancel()
        self._alarm_s, delay_s = by_s, by_s - time.monotonic()
        if delay_s > 0:
            self._alarm = self._loop.call_later(delay_s + _TIMER_S, self._turn)
        else:
            self._alarm = self._loop.call_soon(self._turn)

    def _turn(self, finished: asyncio.Future[Any] | None = None) -> None:
        """The engine's loop: apply a job's result, plan, start the new jobs, and tell the callers."""
        now_s = time.monotonic()
        if self._alarm:
            self._alarm.cancel()
        self._alarm, self._alarm_s = None, math.inf
        try:
            if finished:
                self._apply(self._running.pop(finished), finished, now_s)
            if self._closed:
                return
            for state in self._core.stalled(now_s):
                self._handles[state].on_stall()
            for job in self._core.plan(now_s):
                future = self._workers[job.stage].submit(job.run)
                self._running[future] = job
                future.add_done_callback(self._turn)
        except Exception as error:  # The core may be half changed, and streams must not wait on it for ever.
            log.exception("the engine failed")
            self._fail(f"the engine failed ({one_line(error)})")
        self._tell()
        self._wake(self._core.next_s)

    def _tell(self) -> None:
        for state in self._core.news():
            handle = self._handles.pop(state) if state.is_closed else self._handles[state]
            handle.on_news()

    def _apply(self, job: Job, finished: asyncio.Future[Any], now_s: float) -> None:
        error = finished.exception()
        if error is None:
            self._core.apply(job, finished.result(), now_s)
        elif isinstance(error, WorkerLostError):
            self._lose_worker(job, str(error))
        else:
            log.error("a %s step failed for %d streams: %s", job.stage, len(job.streams), one_line(error))
            log.debug("the failed step", exc_info=error)
            fault = ModelError(f"the {job.stage} step failed; open a new stream ({one_line(error)})")
            self._core.fail(job, fault, now_s)

    def _start_second(self, loading: asyncio.Future[Loaded]) -> None:
        if error := loading.exception():
            log.error("the larger model did not load, so there will be no revisions: %s", one_line(error))
            self._core.lose_second(ModelError(one_line(error)))
        elif not self._closed:
            self._workers["refine"] = Workers(loading.result().workers, "streamd-refine", Priority.LOW)
            self._core.second.start(loading.result())
            log.info("the second pass is ready")
        self._wake()

    async def _watch(self) -> None:
        """It counts checks and not seconds, because a process that was suspended finds any single timer expired."""
        checks: dict[asyncio.Future[Any], int] = {}
        while True:
            await asyncio.sleep(HUNG_S / _HUNG_CHECKS)
            checks = {future: checks.get(future, 0) + 1 for future in self._running}
            for future in [future for future, count in checks.items() if count == _HUNG_CHECKS]:
                self._lose_worker(self._running[future], f"a {self._running[future].stage} step has run for {HUNG_S} s")

    def _lose_worker(self, job: Job, reason: str) -> None:
        if job.stage == "refine":
            log.error("the larger model's worker was lost (%s), so there will be no more revisions", reason)
            self._core.lose_second(ModelError(f"the larger model's worker was lost ({reason}); open a new stream"))
            self._wake()
        else:
            self._fail(f"a worker was lost ({reason})")

    def _fail(self, reason: str) -> None:
        if not self.failure.done():
            self.failure.set_result(ModelError(f"{reason}; start again"))
            self._end_all(self.failure.result())

    def _end_all(self, error: StreamdError) -> None:
        self._closed = True
        self._watchdog.cancel()
        if self._alarm:
            self._alarm.cancel()
        for state in self._handles:
            self._core.close(state, error)
        self._tell()
