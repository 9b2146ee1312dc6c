"""Holds the GPU's path, run on the CPU provider, to the search on the host. The checkpoints are tiny and random."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import random_parakeet
from support import RATE, cut, speech

from streamd.engine.self_test import Proof, SelfTestError, self_test
from streamd.models.contract import Chunk, Guidance
from streamd.models.parakeet.model import Parakeet
from streamd.models.parakeet.resident.model import ResidentParakeet
from streamd.models.parakeet.resident.requests import STATE_CELLS, STEPS
from streamd.models.streaming.batching import run_together
from streamd.runtime.providers import Runtime
from streamd.runtime.session import Session

SLOTS = 4
STORY = speech("story")
UPDATE = RATE * 320 // 1_000


class Spy(Session):
    """Keeps what each run brings down. A graph that only stores does nothing in a `broken` shape."""

    def __init__(self, graph, *arguments):
        super().__init__(graph, *arguments)
        self.down, self.broken = [], lambda inputs: False

    def run(self, inputs, **options):
        if self.broken(inputs):
            return {}
        outputs = super().run(inputs, **options)
        self.down.append(sum(each.nbytes for each in outputs.values() if isinstance(each, np.ndarray)))
        return outputs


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


def test_half_precision_and_16_bit_audio_give_the_float_models_probabilities(load, host):
    """Words are not compared, as the least rounding tips a random model into another text."""
    found = []
    for model in (load("float16"), host):
        state = model.open(0, Guidance("en"))
        model.step([(state, chunks(STORY[: 6 * RATE], 3 * RATE)[0])])
        audio, search = state._audio, state._steering._search
        point = serve(model, search.begin(0, [5, 9]))
        weighings = (search.weigh(point._replace(frame=frame), audio.frames, 0) for frame in range(0, 36, 5))
        found.append([np.exp(serve(model, weighing)[0]) for weighing in weighings])
    assert np.abs(np.subtract(*found)).sum(axis=1).mean() < 0.03


def serve(model, routine):
    answer = model._serve if isinstance(model, ResidentParakeet) else partial(model._serve, 1)
    return model.runtime.in_turn(lambda: run_together({0: routine}, answer))[0]


def test_every_rule_of_the_search_holds_on_the_device(host, resident):
    """Long forced texts, a bias, a refused token, and a state that has been overwritten since."""
    trails = []
    for model in (resident, host):
        state = model.open(0, Guidance("en"))
        model.step([(state, chunks(STORY[: 16 * RATE], 8 * RATE)[0])])
        frames, search = state._audio.frames, state._steering._search
        bias = model._knowledge.letters.bias("en", names=False)
        start = serve(model, search.begin(3, [7 + index % 40 for index in range(STEPS + 3)]))
        trail = serve(model, search.run(start, frames, 0, None))
        first = next(point.token for point in trail if point.token)
        trail += serve(model, search.run(start, frames, 0, bias, refused=first.id))
        serve(model, search.run(serve(model, search.begin(0, [8] * STATE_CELLS)), frames[:2], 0, None))
        trails.append(trail + serve(model, search.run(start, frames, 0, bias)))
    got, wanted = ([(each.frame, each.spoke, each.token and each.token.id) for each in trail] for trail in trails)
    assert got == wanted and len(wanted) > 2 * STEPS
    np.testing.assert_allclose(*([each.score for each in trail] for trail in trails), atol=0.02)


def test_only_the_searchs_steps_come_down(resident):
    for session in resident.runtime.sessions.values():
        session.down.clear()
    play(resident, [(Guidance("en"), chunks(STORY[:RATE], UPDATE))])
    down = {name: max(each.down) for name, each in resident.runtime.sessions.items() if any(each.down)}
    assert down == {"search": 4 * STEPS * np.float32().nbytes}


def test_a_nan_reaches_neither_the_batch_nor_the_next_stream_in_its_slot(resident):
    clean = Guidance("en"), chunks(STORY[: 4 * RATE], 2 * RATE)
    (wanted,) = play(resident, [clean])
    assert_same(play(resident, [(Guidance("en"), chunks(STORY[: 4 * RATE] * np.nan, 2 * RATE)), clean])[1], wanted)
    assert_same(*play(resident, [clean]), wanted)


@pytest.mark.parametrize(
    ("graph", "is_broken", "named"),
    [
        ("search", lambda inputs: False, None),
        ("features", lambda inputs: len(inputs["rows"]) == 128, "features of 128 frames"),
        ("frame store", lambda inputs: inputs["rows"].shape[1] == 416, "encoder of 1x416x416, encoder of 1x416x256;"),
    ],
)
def test_the_self_test_finds_a_shape_that_the_sentence_never_reaches(load, host, graph, is_broken, named):
    model = load("float32", slots=1)
    model.runtime.sessions[graph].broken = is_broken
    with pytest.raises(SelfTestError, match=named) if named else nullcontext():
        assert self_test(model, "cuda", 1, lambda: host) is Proof.CPU
