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
from streamd.engine.scheduling.ensemble import Readiness, Role
from streamd.engine.scheduling.job import Job
from streamd.engine.selection import candidates, load_better
from streamd.engine.stream.handle import Handle
from streamd.engine.stream.intake import Source
from streamd.engine.stream.options import StreamOptions
from streamd.engine.stream.state import StreamState
from streamd.engine.threads import Priority, WorkerLostError, Workers, in_background
from streamd.errors import ClosedError, ModelError, StreamdError, one_line
from streamd.models.hub import is_here
from streamd.models.speakers.embedding import Embedder, load_embedder

log = logging.getLogger(__name__)

HUNG_S = 300  # The largest model on a slow CPU needs a minute for its longest step.
_HUNG_CHECKS = 10
_TIMER_S = 0.001  # A timer may fire this much early, and a turn before its time would do nothing.
_WARM_LOAD_S = 10  # A model that takes longer is being built for the first time.
_LOAD_FAILURES = {
    Role.BETTER: "the better model did not load, so the first one writes everything: %s",
    Role.REFINE: "the larger model did not load, so there will be no revisions: %s",
}


class Driver:
    def __init__(
        self,
        loaded: Loaded,
        settings: Settings,
        observer: Observer | None = None,
        second: Callable[[Settings], Loaded] = load_second,
    ) -> None:
        """Further models load while streams already run. `second` loads that of the second pass."""
        self._second_name = settings.refine_model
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
        self._loading: dict[Role, asyncio.Future[Any]] = {}
        self._loaded = [loaded]
        self._load_embedder = partial(load_embedder, settings)
        self._embedder: asyncio.Future[Embedder] | None = None
        self._better = next((model.repository for model in candidates(settings, loaded)), None)
        if self._better:
            self._load_behind(Role.BETTER, partial(load_better, settings, loaded), Priority.NORMAL)
        if settings.refine_model is not None:
            self._load_behind(Role.REFINE, partial(second, settings), Priority.LOW)

    @property
    def streams(self) -> int:
        return self._core.admission.streams

    @property
    def capacity(self) -> int:
        """How many streams may be open if `max_streams` is set, and otherwise how many may speak, as of now."""
        return self._core.admission.capacity(time.monotonic())

    def readiness(self, role: Role) -> Readiness:
        return self._core.ensemble.readiness(role)

    @property
    def model_name(self) -> str:
        """The best model that a live stream can get now."""
        return self._core.ensemble.pools.get(Role.BETTER, self._core.first).model.name

    @property
    def best_model_name(self) -> str:
        """The model that writes recordings. They wait for one that is loading, but not for one that failed."""
        if self._second_name and self.readiness(Role.REFINE) is not Readiness.ABSENT:
            return self._second_name
        return self._better if self._better and self.readiness(Role.BETTER) is Readiness.LOADING else self.model_name

    async def warm(self) -> None:
        """Wait a little for a better model that needs no download, so that the first words get it too."""
        if self._better and is_here(self._better):
            await asyncio.wait([self._loading[Role.BETTER]], timeout=_WARM_LOAD_S)

    def claim_memory(self) -> None:
        """Blocks while the models take the working memory that rare steps would take later."""
        for loaded in self._loaded:
            if loaded.slots > 1:
                loaded.model.claim_memory()

    async def second_model(self) -> None:
        """Wait until any model for the second pass has loaded, and raise what kept it from loading."""
        if Role.REFINE in self._loading:
            await asyncio.shield(self._loading[Role.REFINE])

    async def prepare(self, options: StreamOptions) -> None:
        """Wait for the models that are loaded only when a stream needs them, and raise what kept one from loading.

        A stream that is opened without this waits for them instead, and fails with the same error.
        """
        options.check_speakers()
        if options.speakers is not None:
            await asyncio.shield(self._speaker_model())

    def _speaker_model(self) -> asyncio.Future[Embedder]:
        """After a failure, the next stream tries again."""
        if self._embedder is None:
            self._embedder = in_background(self._load_embedder)
            self._embedder.add_done_callback(self._start_labelling)
        return self._embedder

    def _start_labelling(self, loading: asyncio.Future[Embedder]) -> None:
        if error := loading.exception():
            self._embedder = None
            log.error("%s", error)
            fault = error if isinstance(error, StreamdError) else ModelError(f"the speaker model: {one_line(error)}")
            for state in self._core.labelling.streams:
                self._core.close(state, fault)
        elif not self._closed:
            self._workers["speakers"] = Workers(self._core.labelling.workers, "streamd-speakers")
            self._core.start_labelling(loading.result())
        self._wake()

    def check(self, options: StreamOptions) -> None:
        """Raises what `open` would."""
        self._check_running()
        self._core.check(options, time.monotonic())

    def open(self, source: Source, options: StreamOptions | None = None) -> Handle:
        self._check_running()
        state = self._core.open(options or StreamOptions(), time.monotonic())
        if state in self._core.labelling:
            self._speaker_model()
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

    def _load_behind(self, role: Role, loader: Callable[[], Loaded | None], priority: Priority) -> None:
        self._core.ensemble.loading.add(role)
        self._loading[role] = in_background(loader, priority)
        self._loading[role].add_done_callback(partial(self._start, role))

    def _start(self, role: Role, loading: asyncio.Future[Loaded | None]) -> None:
        if (error := loading.exception()) or (loaded := loading.result()) is None:
            if error:
                log.error(_LOAD_FAILURES[role], one_line(error))
            self._core.lose(role, ModelError("the model did not load"))
        elif not self._closed:
            if role is Role.REFINE:
                self._workers["refine"] = Workers(loaded.workers, "streamd-refine", Priority.LOW)
                log.info("the second pass is ready")
            else:
                self._loaded.append(loaded)
                log.info("%s is ready, and writes the speech that there is room for", loaded.model.name)
            self._core.start(role, loaded)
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
            self._core.lose(
                Role.REFINE, ModelError(f"the larger model's worker was lost ({reason}); open a new stream")
            )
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
