"""Two scripted models under `auto`. The better one writes capitals, so a word shows who wrote it."""

import random
from dataclasses import replace
from itertools import groupby

import pytest
from rig import RATE, Guarded, Rig, script, scripted, talk

from streamd import Final, Partial, Revision
from streamd.engine.scheduling.ensemble import Role
from streamd.engine.scheduling.pool import Step
from streamd.engine.stream.options import Passes, StreamOptions
from streamd.errors import ModelError, SettingsError
from streamd.models.contract import MAX_DECLINED_SAMPLES, Update

BETTER = "scripted?upper=true"
COSTS = {"scripted": 0.05, BETTER: 0.15}


class Better(Guarded):
    """It has only English. With `dice`, it now and then gives back the words that it has not handed out."""

    languages = ("en",)

    def __init__(self, dice=None):
        super().__init__(BETTER)
        self.dice, self.declines = dice, 0

    def check(self, guidance):
        if guidance.translate or guidance.language not in ("auto", "en"):
            raise SettingsError("it has only English")

    def open(self, slot, guidance):
        state = super().open(slot, guidance)
        state.held = []
        return state

    def _read(self, state, chunk):
        update = super()._read(state, chunk)
        words, count = [*state.held, *update.settled], None if chunk.closes else -3
        if self.dice and words[1:] and self.dice.random() < 0.1:
            assert state.position - len(chunk.samples) - words[0].end_sample < MAX_DECLINED_SAMPLES
            self.declines += 1
            return Update(words[:1], [], "en", declined_from=words[0].end_sample)
        state.held = [] if chunk.closes else words[count:]
        return replace(update, settled=words[:count], tentative=[*state.held, *update.tentative])


class TwoModels(Rig):
    def __init__(self, better=None, *, loads=True, **settings):
        super().__init__(scripted(slots=40, stream_cost=0.1), **settings)
        self.better = scripted(better or Better(), slots=20, stream_cost=0.3)
        self.core.ensemble.loading.add(Role.BETTER)
        if loads:
            self.core.start(Role.BETTER, self.better)

    def _duration(self, job, spent_s):
        if not isinstance(job, Step):
            return 0.001
        return sum(COSTS.get(job.pool.model.name, 0.01) * (0.6 + len(part.chunk.samples) / RATE) for part in job.parts)


def writers(caller, since_s=0):
    finals = (event for at_s, event in caller.timed if isinstance(event, Final) and at_s >= since_s)
    return [model for model, _ in groupby(final.model for final in finals)]


def assert_whole(caller, words):
    assert [word.lower() for word in caller.words] == words
    assert all(final.text.isupper() == (final.model == BETTER) for final in caller.events(Final))
    times = [time for final in caller.events(Final) for word in final.words for time in (word.start, word.end)]
    assert times == sorted(times)


def test_a_crowd_gets_the_first_model_and_whoever_stays_goes_back_up():
    rig, words = TwoModels(), script(330)
    # These pauses are too short to end a segment, unless the stream must move.
    stayer, crowd = rig.call(talk(words, every=10, pause_s=0.3)), []
    rig.run(10)
    for _ in range(17):
        crowd.append(rig.call(talk(script(110), every=10, pause_s=0.3)))
        rig.run(1)
    rig.finish(*crowd)
    left_s = rig.now_s
    rig.finish()
    assert writers(stayer) == [BETTER, "scripted", BETTER]
    assert writers(stayer, left_s + 30) == [BETTER]
    assert all(len(writers(caller)) <= 3 for caller in crowd)
    for caller in [stayer, *crowd]:
        assert_whole(caller, words if caller is stayer else script(110))
        partials = [(at_s, event) for at_s, event in caller.timed if isinstance(event, Partial)]
        assert max(at_s - caller.start_s - partial.audio_end for at_s, partial in partials) < 2


@pytest.mark.parametrize("options", [{"language": "zh"}, {"translate": True}])
@pytest.mark.parametrize("partials", [True, False])
def test_what_the_better_model_cannot_take_goes_to_the_first(options, partials):
    rig = TwoModels()
    other, english = (rig.call(talk(script(9), every=3), partials=partials, **each) for each in (options, {}))
    rig.finish()
    assert (writers(other), writers(english)) == (["scripted"], [BETTER])


def test_a_new_language_changes_the_model_at_the_next_speech():
    rig = TwoModels()
    caller = rig.call(talk(script(30), every=10))
    rig.run(2)
    rig.core.retune(caller.stream, StreamOptions(language="zh"))
    rig.finish()
    assert [final.model for final in caller.events(Final)] == [BETTER, "scripted", "scripted"]


@pytest.mark.parametrize("loads", [True, False])
def test_while_the_better_model_loads_a_speaker_has_captions_and_a_file_waits(loads):
    rig, words = TwoModels(loads=False), script(60)
    speaker, file = rig.call(talk(words, every=10)), rig.call(talk(words, every=10), speed=50, partials=False)
    rig.run(10)
    assert speaker.words
    assert not file.words
    rig.core.start(Role.BETTER, rig.better) if loads else rig.core.lose(Role.BETTER, ModelError("no network"))
    rig.finish()
    assert (writers(speaker), writers(file)) == ((["scripted", BETTER], [BETTER]) if loads else (["scripted"],) * 2)
    assert_whole(speaker, words)
    assert_whole(file, words)


def test_a_segment_that_is_held_open_keeps_its_model():
    rig, words = TwoModels(loads=False), script(15)
    caller = rig.call(talk(words, every=5, pause_s=0.3), turns=True)
    rig.run(1)
    rig.core.start(Role.BETTER, rig.better)
    rig.finish()
    assert [final.text.split() for final in caller.events(Final)] == [words]


@pytest.mark.parametrize("seed", range(25))
def test_no_change_of_model_loses_or_doubles_a_word(seed):
    dice = random.Random(seed)
    better = Better(dice)
    rig, said = TwoModels(better, loads=False, refine_model="third"), {}
    rig.core.start(Role.REFINE, scripted(Guarded("scripted?upper=true&cost=0"), workers=1))
    for turn in range(14):
        if turn == 2:
            rig.core.start(Role.BETTER, rig.better)
        words = script(dice.randint(5, 70), dice.randrange(1_000))
        audio = talk(words, every=dice.randint(1, 25), pause_s=dice.choice([0.1, 0.3, 0.7, 3]))
        options = {"partials": dice.random() < 0.7, "endpointing": dice.random() < 0.9}
        caller = rig.call(audio, speed=dice.choice([1, 1, 20]), passes=dice.choice(list(Passes)[:2]), **options)
        said[caller] = words
        rig.run(dice.choice([0.1, 1, 3]))
    rig.finish()
    assert better.declines
    assert any(len(writers(caller)) > 1 for caller in said)
    for caller, words in said.items():
        assert_whole(caller, words)
        assert [word.lower() for word in caller.revised_words] == words
        assert {revision.model for revision in caller.events(Revision)} <= {"scripted?upper=true&cost=0"}
    assert [pool.slots_held for pool in rig.core.ensemble.pools.values()] == [0, 0, 0]
