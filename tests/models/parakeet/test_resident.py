"""Holds the GPU's path, run on the CPU provider, to the search on the host. The checkpoints are tiny and random."""

import numpy as np
import pytest
import random_parakeet
from support import RATE, cut, speech

from streamd.models.contract import Chunk, Guidance
from streamd.models.parakeet.model import Parakeet
from streamd.models.parakeet.resident.model import ResidentParakeet
from streamd.runtime.providers import Runtime
from streamd.runtime.session import Session

SLOTS = 4
STORY = speech("story")
UPDATE = RATE * 320 // 1_000


class Spy(Session):
    """Counts its runs and the bytes that they bring down. A `broken` shape does nothing."""

    def __init__(self, graph, *arguments):
        super().__init__(graph, *arguments)
        self.runs, self.down, self.broken = 0, 0, lambda inputs: False

    def run(self, inputs, **options):
        if self.broken(inputs):
            return self.last
        self.last = super().run(inputs, **options)
        self.runs += 1
        self.down += sum(each.nbytes for each in self.last.values() if isinstance(each, np.ndarray))
        return dict(self.last)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = random_parakeet.write(tmp_path_factory.mktemp("random"))
    cache = tmp_path_factory.mktemp("graphs")

    def load(precision=None, slots=SLOTS):
        if precision:
            model = ResidentParakeet("random", folder, Runtime("cpu", 1, cache, True, Spy), precision)
        else:
            model = Parakeet("random", folder, Runtime("cpu", 1, cache), "float32")
        model.reserve(slots)
        return model

    return load


@pytest.fixture(scope="module")
def host(load):
    return load()


@pytest.fixture(scope="module")
def resident(load):
    return load("float32")


def chunks(samples, size, *, closing_every=1_000, live=True):
    parts = cut(samples, size)
    return [
        Chunk(part, np.ones_like(part), RATE * (index % 3), part is parts[-1] or index % closing_every == 7, live)
        for index, part in enumerate(parts)
    ]


def play(model, streams):
    """Each stream is its guidance and its chunks, and they step as one batch. Returns every word of every update."""
    states, said = [model.open(slot, guidance) for slot, (guidance, _) in enumerate(streams)], [[] for _ in streams]
    for step in range(max(len(queue) for _, queue in streams)):
        live = [slot for slot, (_, queue) in enumerate(streams) if step < len(queue)]
        for slot, update in zip(
            live, model.step([(states[slot], streams[slot][1][step]) for slot in live]), strict=True
        ):
            said[slot] += update.settled + update.tentative
    return said


def assert_same(got, wanted):
    assert len(wanted) > 5
    assert [(each.text, each.start_sample, each.end_sample) for each in got] == [
        (each.text, each.start_sample, each.end_sample) for each in wanted
    ]
    np.testing.assert_allclose([each.confidence for each in got], [each.confidence for each in wanted], atol=5e-3)


STREAMS = {
    "live": (Guidance("en"), chunks(STORY[: 8 * RATE], UPDATE)),
    "any language": (Guidance(is_screened=True), chunks(STORY[RATE : 7 * RATE], 3_001, closing_every=11)),
    "terms": (Guidance("en", terms=("Thing", "sod", "a b")), chunks(STORY[: 6 * RATE], RATE)),
    "rings that wrap": (Guidance("en"), chunks(np.tile(STORY, 4)[: 80 * RATE], 10 * RATE, live=False)),
}


@pytest.mark.parametrize("kind", STREAMS)
def test_the_device_writes_the_hosts_words_at_the_same_times(host, resident, kind):
    assert_same(*play(resident, [STREAMS[kind]]), *play(host, [STREAMS[kind]]))


def test_a_batch_gives_its_single_streams_words(resident):
    streams = [
        (guidance, queue[:3] if kind == "rings that wrap" else queue) for kind, (guidance, queue) in STREAMS.items()
    ]
    for got, stream in zip(play(resident, streams), streams, strict=True):
        assert_same(got, *play(resident, [stream]))
