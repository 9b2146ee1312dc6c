"""Runs a plan: a seat for each stream, a watch on the generator's own clock, and samples of the server's metrics."""

import asyncio
import gc
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import numpy as np

from streamd.errors import ServerError
from streamd.measure.soak.call import RETRY_S, Call, Destination, Manner
from streamd.measure.soak.plan import Plan
from streamd.measure.soak.playlist import FRAME_S, Clip, Playlist
from streamd.measure.soak.server import metrics_of, second_pass_outcomes
from streamd.measure.soak.upload import Upload, Uploader, uploader
from streamd.urls import without_secrets

_STAGGER_S = 0.73  # This is no multiple of any usual cadence, so streams do not come due together.
_LONGEST_STAGGER_S = 10
_SHORTEST_CALL_S = 1
_PULSE_S = 0.01
_SAMPLES, _LEAST_SAMPLE_GAP_S = 720, 0.5
_STATUS_CALLS, _STATUS_STREAMS, _STATUS_FRAMES = 4_096, 32, 250
METRICS = {
    "cpu_s": "process_cpu_seconds_total",
    "memory_bytes": "process_resident_memory_bytes",
    "gpu_memory_bytes": "streamd_gpu_memory_bytes",
}


@dataclass
class Run:
    plan: Plan
    began_s: float = field(default_factory=time.monotonic)
    calls: list[Call] = field(default_factory=list)
    uploads: list[Upload] = field(default_factory=list)
    behind_s: float = 0.0  # This is the most that the generator itself was late.
    second_pass: dict[str, int] = field(default_factory=dict)  # The server counted these outcomes of segments.
    server: dict[str, list[tuple[float, float]]] = field(default_factory=lambda: {name: [] for name in METRICS})

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self.began_s

    def status(self) -> str:
        """It looks only at the latest calls, so that it stays quick in a long run."""
        recent = self.calls[-_STATUS_CALLS:]
        latest = [call for call in recent if call.speech_s][-min(self.plan.streams, _STATUS_STREAMS) :]
        delays_s = sorted(delay_s for call in latest for delay_s in call.speech_s[-_STATUS_FRAMES:])
        status = f"p95 now {delays_s[len(delays_s) * 95 // 100]:.2f} s" if delays_s else "no result yet"
        troubles = sum(call.lasted_s > 0 and call.outcome in ("refused", "failed") for call in recent)
        return f"{status}, {troubles} refused or failed" if troubles else status


async def run_plan(target: Destination, clips: Sequence[Clip], plan: Plan, show: Callable[[Run], None]) -> Run:
    """`show` is called every second. Raises `ServerError` if the first connection cannot be made."""
    async with AsyncExitStack() as stack:
        frames, silence_frames = max(1, round(plan.upload_s / FRAME_S)), round(plan.silence_s / FRAME_S)
        scripts = [Playlist(clips, first, frames, silence_frames) for first in range(plan.uploads)]
        uploaders = [await stack.enter_async_context(uploader(target, script)) for script in scripts]
        before = await metrics_of(target) if plan.revisions else {}
        run = await _play(target, clips, plan, uploaders, show)
    if before:
        run.second_pass = second_pass_outcomes(before, await metrics_of(target))
    return run


async def _play(
    target: Destination, clips: Sequence[Clip], plan: Plan, uploaders: Sequence[Uploader], show: Callable[[Run], None]
) -> Run:
    gc.collect()
    gc.freeze()  # A collection that walked all the imported modules would put the schedule behind.
    run = Run(plan)
    uploading = [asyncio.wait_for(each(run.uploads), plan.duration_s) for each in uploaders]
    helpers = [asyncio.create_task(each) for each in (_pulse(run, show), _sample(run, target), *uploading)]
    seats = [asyncio.create_task(_seat(run, target, clips, seat)) for seat in range(plan.streams + plan.deaf)]
    try:
        await asyncio.gather(*seats)
    finally:
        for task in helpers + seats:
            task.cancel()
        await asyncio.gather(*helpers, *seats, return_exceptions=True)
        gc.unfreeze()
    return run


async def _seat(run: Run, target: Destination, clips: Sequence[Clip], seat: int) -> None:
    plan, random, first = run.plan, np.random.default_rng([run.plan.seed, seat]), seat
    await asyncio.sleep(seat * _STAGGER_S % min(_LONGEST_STAGGER_S, plan.duration_s / 4))
    ends_s = run.elapsed_s + plan.duration_s
    left_s = plan.duration_s
    while True:
        life_s = plan.churn_s * random.uniform(0.5, 1.5) if plan.churn_s else left_s
        manner: Manner = "polite" if seat < plan.streams else "deaf"
        if manner == "polite" and random.random() < plan.drops:
            manner, life_s = "drops", life_s * random.uniform(0.2, 1)
        frames = max(1, round(min(life_s, left_s) / FRAME_S))
        call = Call(Playlist(clips, first, frames, round(plan.silence_s / FRAME_S)), plan, manner, random)
        run.calls.append(call)
        await call.play(target)
        call.settle()
        if call is run.calls[0] and not call.connected:
            raise ServerError(f"cannot connect to {without_secrets(target.url)}: {call.reason}")
        if call.outcome in ("refused", "failed"):
            await asyncio.sleep(min(RETRY_S, ends_s - run.elapsed_s))
        first, left_s = first + len(call.script), ends_s - run.elapsed_s
        if left_s < _SHORTEST_CALL_S:
            return


async def _pulse(run: Run, show: Callable[[Run], None]) -> None:
    last_s = run.elapsed_s
    while True:
        await asyncio.sleep(_PULSE_S)
        now_s = run.elapsed_s
        run.behind_s = max(run.behind_s, now_s - last_s - _PULSE_S)
        if int(now_s) > int(last_s):
            show(run)
        last_s = now_s


async def _sample(run: Run, target: Destination) -> None:
    """A server that has no metrics is asked only once."""
    while (figures := await metrics_of(target)) or any(run.server.values()):
        for name, metric in METRICS.items():
            if metric in figures:
                run.server[name].append((run.elapsed_s, figures[metric]))
        await asyncio.sleep(max(_LEAST_SAMPLE_GAP_S, run.plan.duration_s / _SAMPLES))
