"""Random arrivals, flushes, closes and failures, with few slots and jobs that return in any order."""

import random
from collections import defaultdict

import numpy as np
import pytest
from rig import RATE, Guarded, script, scripted, talk

from streamd import Done, Final, Flushed, Revision, Settings
from streamd.engine.core import Core
from streamd.engine.scheduling.ensemble import Role
from streamd.engine.scheduling.pool import Step
from streamd.engine.stream.options import Passes, StreamOptions
from streamd.errors import ModelError

TICK_S = 0.1
LONGEST_WAIT_S = 12


class Client:
    def __init__(self, core, dice, now_s):
        self.words = script(dice.randint(1, 40), dice.randrange(1_000))
        self.audio = talk(self.words, every=dice.randint(1, 25), pause_s=dice.choice([0.1, 0.7, 3]))
        self.passes, partials = dice.choice(list(Passes)), dice.random() < 0.7
        options = StreamOptions(partials=partials, endpointing=dice.random() < 0.8, passes=self.passes)
        self.stream = core.open(options, now_s)
        self.frame = dice.choice([1, 1, 1, 20]) * int(TICK_S * RATE)
        self.is_live = partials and self.frame < RATE and self.passes is not Passes.BEST
        self.events, self.flushes, self.served_s = [], 0, now_s

    def act(self, core, dice):
        stream, sent = self.stream, self.stream.received_samples
        if dice.random() < 0.002:
            core.close(stream)
        elif sent == len(self.audio):
            core.mark(stream, Done())
        elif dice.random() < 0.1 and not self.audio[sent : sent + 2].any():  # Two flushes could destroy a word.
            core.mark(stream, Flushed())
            self.flushes += 1
        elif stream.has_room_for_audio():
            core.write(stream, self.audio[sent : sent + self.frame])

    def check(self):
        texts = {}
        for event in self.events:
            if isinstance(event, Final):
                assert event.segment == len(texts)
            elif isinstance(event, Revision):
                assert self.passes is Passes.BOTH
                assert event.text.lower() == texts[event.segment]
            if isinstance(event, Final | Revision):
                texts[event.segment] = event.text
        heard = " ".join(texts.values()).lower().split()
        assert heard == self.words[: len(heard)]
        if self.events[-1:] == [Done()]:
            assert heard == self.words
            assert self.events.count(Flushed()) == self.flushes
        return self.events[-1:] == [Done()]


def share_a_slot(job, other):
    return {(job.pool, part.seat.state.slot) for part in job.parts} & {
        (other.pool, part.seat.state.slot) for part in other.parts
    }


@pytest.mark.parametrize("seed", range(40))
def test_no_audio_is_lost_or_decoded_twice_no_slot_leaks_and_no_speaker_waits_without_bound(seed):
    dice = random.Random(seed)
    first = scripted(slots=dice.randint(2, 6), workers=dice.randint(1, 3), max_batch=dice.randint(1, 4))
    core = Core(first, Settings(refine_model="scripted"))
    core.first.cost.measure = lambda *_: None  # Every client is to be served, however slow the steps are.
    clients, running, decoded = {}, [], defaultdict(list)
    loads_at, arrivals = dice.randrange(60), sorted(dice.randrange(150) for _ in range(10))
    for tick in range(5_000):
        now_s = tick * TICK_S
        if tick == loads_at:
            core.start(Role.REFINE, scripted(Guarded("scripted?upper=true"), slots=2, workers=1))
        for _ in range(arrivals.count(tick)):
            client = Client(core, dice, now_s)
            clients[client.stream] = client
        for client in clients.values():
            if not client.stream.is_closed:
                client.act(core, dice)
        for _ in range(3):
            for job in core.plan(now_s):
                if isinstance(job, Step):
                    assert not any(share_a_slot(job, other) for other, _ in running if isinstance(other, Step))
                running.append((job, job.run()))
            for job, results in [entry for entry in running if dice.random() < 0.6]:
                running.remove((job, results))
                if dice.random() < 0.002:
                    core.fail(job, ModelError("the step failed"), now_s)
                    continue
                for part in job.parts if isinstance(job, Step) else []:
                    if job.stage == "model" or part.serves is not core.second:
                        decoded[part.stream] += [np.zeros(part.chunk.pause_samples), part.chunk.samples]
                        clients[part.stream].served_s = now_s
                core.apply(job, results, now_s)
        for stream in core.news():
            clients[stream].events += core.read(stream)
        for stream, client in clients.items():
            if stream.is_closed or not stream.track.waiting_samples:
                client.served_s = now_s
            assert not client.is_live or now_s - client.served_s < LONGEST_WAIT_S
        if tick > max(loads_at, *arrivals) and not running and all(stream.is_closed for stream in clients):
            break
    else:
        pytest.fail("a stream never ended")
    assert sum(client.check() for client in clients.values()) >= 3
    for stream, parts in decoded.items():
        if clients[stream].passes is not Passes.BEST:
            joined = np.concatenate(parts)
            assert np.array_equal(joined, clients[stream].audio[: len(joined)])
    assert (core.first.slots_held, core.ensemble.pools[Role.REFINE].slots_held, core.admission.streams) == (0, 0, 0)
