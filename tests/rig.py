"""The engine's core with scripted models and a simulated clock: no threads, no sockets and no waiting."""

import dataclasses
from collections import Counter
from functools import cache

import numpy as np

from streamd import Done, Final, Revision, Settings
from streamd.engine.core import Core
from streamd.engine.loading import load
from streamd.engine.observer import Observer
from streamd.engine.scheduling.pool import Step
from streamd.engine.stream.options import StreamOptions
from streamd.engine.stream.state import StreamPhase
from streamd.measure.simulation import Simulation
from streamd.models.scripted import WORDS, Scripted, voice

RATE = 16_000
TICK_S = 0.08


def script(count, first=0):
    return [WORDS[(first + 37 * index) % len(WORDS)] for index in range(count)]


def talk(words, *, every=0, pause_s=1.0):
    """The words, with a pause after each `every` of them."""
    every = every or len(words)
    pause = np.zeros(int(pause_s * RATE), np.float32)
    return np.concatenate(
        [part for at in range(0, len(words), every) for part in (voice(words[at : at + every]), pause)]
    )


@cache
def _scripted():
    return load(Settings(model="scripted", max_streams=1))


def scripted(model=None, *, slots=8, workers=2, max_batch=2, stream_cost=0.01):
    sizes = {"slots": slots, "workers": workers, "max_batch": max_batch, "stream_cost": stream_cost}
    return dataclasses.replace(_scripted(), model=model or Guarded(), **sizes)


class Guarded(Scripted):
    """It fails a test if a stream is stepped in a slot that another has used since."""

    def __init__(self, name="scripted"):
        super().__init__(name)
        self._tenants = {}

    def open(self, slot, guidance):
        state = super().open(slot, guidance)
        state.guidance, state.is_new = guidance, True
        return state

    def retune(self, state, guidance):
        super().retune(state, guidance)
        state.guidance = guidance

    def move(self, state, slot):
        super().move(state, slot)
        state.is_new = True

    def step(self, batch, threads=1):
        for state, _ in batch:
            assert state.is_new or self._tenants[state.slot] is state
            self._tenants[state.slot], state.is_new = state, False
        return super().step(batch, threads)


class Counts(Observer):
    def __init__(self):
        self.batches, self.outcomes = [], Counter()

    def ran(self, stage, streams, duration_s):
        self.batches.append((stage, streams))

    def refined(self, outcome, segments):
        super().refined(outcome, segments)
        self.outcomes[outcome] += segments


class Caller:
    """Sends its audio at `speed` times real time from `start_s` on, and notes when each event arrives."""

    def __init__(self, stream, audio, start_s, speed, ends):
        self.stream, self.audio, self.start_s, self.speed, self.ends = stream, audio, start_s, speed, ends
        self.timed = []

    def events(self, kind=object):
        return [event for _, event in self.timed if isinstance(event, kind)]

    @property
    def words(self):
        return [word for final in self.events(Final) for word in final.text.split()]

    @property
    def revised_words(self):
        texts = {event.segment: event.text for event in self.events(Final | Revision)}
        return " ".join(texts.values()).split()


class Rig:
    def __init__(self, first=None, *, step_s=0.01, cost=0.0, second_cost=0.0, **settings):
        """A step takes `step_s` for each of its streams, and `cost` for each second of its audio."""
        self.counts, self.callers = Counts(), {}
        self.step_s, self.costs = step_s, {"model": cost, "refine": second_cost}
        self.core = Core(first or scripted(), Settings(**settings), self.counts)
        self.simulation = Simulation(self.core, self._duration)

    def _duration(self, job, spent_s):
        if not isinstance(job, Step):
            return 0.001
        return sum(self.step_s + self.costs[job.stage] * len(part.chunk.samples) / RATE for part in job.parts)

    @property
    def now_s(self):
        return self.simulation.now_s

    def call(self, audio=(), *, speed=1.0, ends=True, backlog_s=0.0, **options):
        stream = self.core.open(StreamOptions(**options), self.now_s)
        self.callers[stream] = Caller(stream, audio, self.now_s - backlog_s, speed, ends)
        return self.callers[stream]

    def run(self, seconds):
        for _ in range(round(seconds / TICK_S)):
            for caller in self.callers.values():
                self._send(caller)
            for stream, event in self.simulation.run_until(self.now_s + TICK_S):
                self.callers[stream].timed.append((self.now_s, event))

    def finish(self, *callers, within_s=600):
        deadline_s = self.now_s + within_s
        while not all(caller.stream.is_closed for caller in callers or self.callers.values()):
            assert self.now_s < deadline_s
            self.run(TICK_S)

    def _send(self, caller):
        stream = caller.stream
        arrived = min(round((self.now_s - caller.start_s) * caller.speed * RATE), len(caller.audio))
        while stream.phase is StreamPhase.OPEN and (sent := stream.received_samples) < arrived:
            if not stream.has_room_for_audio():
                return
            self.core.write(stream, caller.audio[sent : min(arrived, sent + RATE)])
        if caller.ends and stream.received_samples == len(caller.audio):
            self.core.mark(stream, Done())
