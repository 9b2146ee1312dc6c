"""A model with its slots and its workers, and each stream's seat at it. It has no I/O, threads or clock."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol, cast

from streamd.audio import SAMPLE_RATE
from streamd.engine.loading import Loaded
from streamd.engine.scheduling.cost import CostMeter
from streamd.engine.scheduling.scheduler import SHORT, Claim, Queue, Scheduler
from streamd.engine.scheduling.slots import Slots
from streamd.engine.stream.fillers import FillerDropper
from streamd.engine.stream.guidance import differs_beyond_terms
from streamd.engine.stream.state import StreamState, Work
from streamd.engine.stream.track import Due, Need
from streamd.models.contract import Chunk, Guidance, Piece, Update

Stage = Literal["model", "refine"]

_SLOT_PATIENCE_S = 1.0  # While streams wait for slots, one holder is asked to end its segment this often.
_LIVE_SLOT_SHARE = 0.25  # Where there may be more streams than slots, this share is kept for live ones.


class Pass(Protocol):
    """What a stream's steps are for. It brings their audio, and takes their results."""

    def take(self, stream: StreamState, due: Due) -> Work: ...

    def apply(self, part: "Part", update: Update, model: str, now_s: float) -> None: ...

    def survives_failure(self, stream: StreamState) -> bool:
        """A step has raised."""


@dataclass(eq=False)
class Seat:
    """A stream's state in one model. It is made for the first speech, and again wherever the audio does not go on."""

    state: Any
    guidance: Guidance
    origin: int  # The heard sample that the model counts from.
    end: int
    fillers: FillerDropper = field(default_factory=FillerDropper)

    def tidied(self, update: Update, chunk: Chunk) -> Update:
        """The model's update without its fillers, and in heard samples."""
        declined_from = update.declined_from
        update = self.fillers.apply(update, self.guidance, closes=chunk.closes or declined_from is not None)
        if not self.origin:
            return update
        declined_from = None if declined_from is None else declined_from + self.origin
        settled, tentative = self._moved(update.settled), self._moved(update.tentative)
        return replace(update, settled=settled, tentative=tentative, declined_from=declined_from)

    def _moved(self, pieces: list[Piece]) -> list[Piece]:
        return [
            replace(piece, start_sample=piece.start_sample + self.origin, end_sample=piece.end_sample + self.origin)
            for piece in pieces
        ]


class Part(NamedTuple):
    """One stream's share of a step."""

    stream: StreamState
    seat: Seat
    chunk: Chunk
    end: int  # The heard sample at which the chunk ends.
    due_s: float
    serves: Pass


@dataclass(eq=False)
class Step:
    """A job: one batch through a model. Its updates count heard samples."""

    pool: "ModelPool"
    parts: list[Part]
    queue: Queue
    threads: int
    started_s: float

    @property
    def stage(self) -> Stage:
        return self.pool.stage

    @property
    def streams(self) -> list[StreamState]:
        return [part.stream for part in self.parts]

    def run(self) -> list[Update]:
        updates = self.pool.model.step([(part.seat.state, part.chunk) for part in self.parts], self.threads)
        return [part.seat.tidied(update, part.chunk) for update, part in zip(updates, self.parts, strict=True)]

    def apply(self, results: list[Update], now_s: float) -> None:
        self.pool.finish(self, now_s)
        # Only steps like those of a full engine say what a full engine can carry.
        if self.threads == 1 and self.queue in SHORT and all(part.chunk.live for part in self.parts):
            lengths_s = [len(part.chunk.samples) / SAMPLE_RATE for part in self.parts]
            self.pool.cost.measure(lengths_s, now_s - self.started_s, now_s)
        for part, update in zip(self.parts, results, strict=True):
            part.serves.apply(part, update, self.pool.model.name, now_s)

    def fail(self, now_s: float) -> list[StreamState]:
        self.pool.finish(self, now_s)
        return [part.stream for part in self.parts if not part.serves.survives_failure(part.stream)]


class Team:
    """Workers, and the pools that share them."""

    def __init__(self, stage: Stage, workers: int) -> None:
        self.stage = stage
        self.scheduler: Scheduler[StreamState] = Scheduler(workers, {})
        self.pools: list[ModelPool] = []

    def plan(self, now_s: float, *, anyone_live: bool) -> list[Step]:
        """A step for each free worker that has something to do."""
        steps = []
        while claims := self.scheduler.next_batch(now_s, anyone_live=anyone_live):
            # With fewer streams than cores, each step gets a share of the spare ones.
            sharers = min(sum(pool.slots_held for pool in self.pools), self.scheduler.workers)
            steps.append(cast(ModelPool, claims[0].model).step(claims, sharers, now_s))
        return steps


class ModelPool:
    """A stream has at most one step in flight here, and keeps its slot until that has returned."""

    def __init__(self, team: Team, loaded: Loaded, max_streams: int | None) -> None:
        self.stage, self.model, self.cost = team.stage, loaded.model, CostMeter(loaded.stream_cost)
        self._scheduler, self._step_cores = team.scheduler, loaded.step_cores
        team.scheduler.max_batches[self] = loaded.max_batch
        team.pools.append(self)
        has_enough = loaded.slots == 1 or loaded.slots >= (max_streams or math.inf)
        reserved = 0 if has_enough else max(1, int(loaded.slots * _LIVE_SLOT_SHARE))
        self._slots: Slots[StreamState] = Slots(loaded.slots, reserved)
        self._passes: dict[StreamState, Pass] = {}
        self._seats: dict[StreamState, Seat] = {}
        self._stepping: set[StreamState] = set()
        self._leaving: set[StreamState] = set()
        self._yield_at_s = math.inf

    @property
    def slots_held(self) -> int:
        return self._slots.held

    @property
    def has_free_worker(self) -> bool:
        return self._scheduler.free_workers > 0

    @property
    def next_s(self) -> float:
        return min(self._scheduler.next_s, self._yield_at_s)

    def is_stepping(self, stream: StreamState) -> bool:
        return stream in self._stepping

    def offer(self, stream: StreamState, serves: Pass, due: Due | None, now_s: float, *, live: bool) -> None:
        """Say what step `stream` could take now, if any."""
        self._passes[stream] = serves
        if due is None or stream in self._stepping:
            self._scheduler.withdraw(stream)
        elif self._slots.acquire(stream, live=live):
            self._scheduler.offer(stream, self, due.samples, now_s, closes=due.closes, live=live)
        elif self._yield_at_s == math.inf:
            self._yield_at_s = now_s + _SLOT_PATIENCE_S

    def grant_slots(self) -> list[StreamState]:
        """The streams that were waiting for a slot and now have one."""
        return self._slots.grant()

    def must_yield(self, now_s: float) -> StreamState | None:
        """A holder that should end its segment, because others have waited too long for a slot."""
        if not self._slots.has_waiters:
            self._yield_at_s = math.inf
        if now_s < self._yield_at_s:
            return None
        self._yield_at_s = now_s + _SLOT_PATIENCE_S
        return self._slots.next_to_yield(self._is_idle)

    def _is_idle(self, stream: StreamState) -> bool:
        """Whether it is waiting for its sender."""
        has_work = stream in self._stepping or self._scheduler.has_claim(stream)
        return not has_work and stream.track.need() is not Need.BACKLOG

    def step(self, claims: list[Claim[StreamState]], sharers: int, now_s: float) -> Step:
        """`sharers` steps may run at once."""
        parts = [self._part(claim) for claim in claims]
        return Step(self, parts, claims[0].queue, max(1, self._step_cores // sharers), now_s)

    def _part(self, claim: Claim[StreamState]) -> Part:
        stream, model, serves = claim.owner, self.model, self._passes[claim.owner]
        work = serves.take(stream, Due(claim.samples, claim.closes))
        seat = self._seats.get(stream)
        slot, is_new = self._slots.occupy(stream)
        if seat is None or differs_beyond_terms(seat.guidance, work.guidance) or seat.end != work.start:
            seat = self._seats[stream] = Seat(model.open(slot, work.guidance), work.guidance, work.start, work.start)
        elif is_new:
            model.move(seat.state, slot)
        if seat.guidance is not work.guidance:
            seat.guidance = work.guidance
            model.retune(seat.state, work.guidance)
        seat.end += len(work.chunk.samples)
        self._stepping.add(stream)
        return Part(stream, seat, work.chunk, seat.end, claim.since_s, serves)

    def finish(self, step: Step, now_s: float) -> None:
        """A step has returned, whether or not it failed."""
        self._scheduler.finish(step.queue, step.started_s, now_s)
        for stream, _, chunk, *_ in step.parts:
            self._stepping.remove(stream)
            if stream in self._leaving:
                self.remove(stream)
            elif chunk.closes:
                self._slots.rest(stream)

    def vacate(self, stream: StreamState) -> None:
        """Free the slot of a stream that has fallen quiet. It keeps what its model holds on the host."""
        if self._slots.is_resting(stream):
            self._slots.release(stream)

    def remove(self, stream: StreamState) -> None:
        """Forget a stream, and free its slot as soon as no worker uses it."""
        if self._passes.pop(stream, None):
            self._scheduler.forget(stream)
        self._seats.pop(stream, None)
        if stream in self._stepping:
            self._leaving.add(stream)
        else:
            self._leaving.discard(stream)
            self._slots.release(stream)
