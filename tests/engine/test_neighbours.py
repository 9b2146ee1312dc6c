"""What other streams cost a live speaker, on a simulated clock."""

import numpy as np
import pytest
from rig import RATE, Guarded, Rig, script, scripted, talk

from streamd import Done, Final, Partial, Revision
from streamd.engine.scheduling.ensemble import Role
from streamd.engine.stream.options import Passes
from streamd.errors import CapacityError

WORDS = script(120)
SPEECH = talk(WORDS, every=10, pause_s=1.5)
SHORT_SENTENCES = talk(script(200), every=3)
ZEROS = np.zeros(100 * RATE, np.float32)
KEPT = 0.8


def heard_beside(count, audio, make_rig, **options):
    rig = make_rig()
    for _ in range(count):
        rig.call(audio, **options)
    rig.run(8)
    speaker = rig.call(SPEECH, passes=Passes.BOTH)
    rig.finish(speaker)
    assert speaker.words == WORDS
    return speaker


@pytest.mark.parametrize("slots", [4, 64])
@pytest.mark.parametrize(
    ("count", "audio", "options"),
    [
        (40, SHORT_SENTENCES, {"partials": False}),
        (40, SHORT_SENTENCES, {"partials": False, "speed": 1_000}),
        (8, ZEROS, {"endpointing": False}),
        (40, ZEROS, {"endpointing": False}),
    ],
    ids=["short sentences", "short sentences at once", "8 send zeros", "40 send zeros"],
)
def test_a_speaker_keeps_their_partials(slots, count, audio, options):
    def make_rig():
        return Rig(scripted(slots=slots, max_batch=8, stream_cost=0.3), step_s=0.06, cost=0.1)

    alone, beside = (heard_beside(each, audio, make_rig, **options) for each in (0, count))
    assert len(beside.events(Partial)) >= KEPT * len(alone.events(Partial))
    assert [final.text for final in beside.events(Final)] == [final.text for final in alone.events(Final)]


@pytest.mark.parametrize("every", [10, 0], ids=["with pauses", "with no pause"])
def test_a_speaker_keeps_their_revisions_beside_uploads(every):
    def make_rig():
        rig = Rig(refine_model="larger", second_cost=0.5)
        rig.core.start(Role.REFINE, scripted(Guarded("scripted?upper=true"), workers=1))
        return rig

    upload = talk(script(900), every=every)
    speaker = heard_beside(8, upload, make_rig, speed=1_000, partials=False, passes=Passes.BEST)
    assert len(speaker.events(Revision)) == len(speaker.events(Final))
    finals_s = [at_s for at_s, event in speaker.timed if isinstance(event, Final)]
    revisions_s = [at_s for at_s, event in speaker.timed if isinstance(event, Revision)]
    assert max(np.subtract(revisions_s, finals_s)) < 12


def test_a_recording_is_served_although_speakers_keep_every_worker_busy():
    rig = Rig(scripted(slots=16), step_s=0.06, cost=0.08, max_streams=16)
    for _ in range(12):
        rig.call(talk(script(300)))
    rig.run(5)
    command = rig.call(talk(script(5)), speed=1_000, partials=False)
    rig.finish(command, within_s=3)
    upload = rig.call(SPEECH, speed=1_000, partials=False)
    rig.finish(upload, within_s=60)
    assert (command.words, upload.words) == (script(5), WORDS)


def test_uploads_that_wait_for_a_slot_cut_no_word_of_those_that_have_one():
    rig = Rig(scripted(slots=2), cost=0.2)
    uploads = [rig.call(talk(WORDS), speed=1_000, partials=False) for _ in range(4)]
    rig.finish()
    assert len({tuple(upload.events(Final)) for upload in uploads}) == 1


def test_a_stream_without_endpointing_counts_only_while_it_speaks():
    rig = Rig()
    rig.call(np.concatenate([ZEROS[: 4 * RATE], talk(script(3)), ZEROS]), endpointing=False)
    counts = []
    for seconds in (3, 3, 20):
        rig.run(seconds)
        counts.append(rig.core.admission.active_streams)
    assert counts == [0, 1, 0]


@pytest.mark.parametrize("endpointing", [True, False])
@pytest.mark.parametrize("backlog_s", [0, 4])
def test_speakers_who_connect_at_once_get_their_words_before_they_are_turned_away(backlog_s, endpointing):
    rig = Rig(scripted(stream_cost=0.5))
    rig.core.first.cost.measure = lambda *_: None
    callers = [rig.call(talk(WORDS), backlog_s=backlog_s, endpointing=endpointing) for _ in range(7)]
    rig.finish()
    assert [caller.words for caller in callers[:4]] == [WORDS] * 4
    for caller in callers[4:]:
        assert caller.stream.error.code == "over_capacity"
        assert caller.words == WORDS[: len(caller.words)]
        assert caller.stream.received_samples / RATE - caller.events(Final)[-1].end < 0.25
        assert Done() not in caller.events()
        assert caller.timed[-1][0] < 3


def test_a_stream_that_has_sent_all_its_audio_is_not_turned_away():
    rig = Rig(scripted(stream_cost=2))
    rig.core.first.cost.measure = lambda *_: None
    rig.call(SPEECH, backlog_s=2)
    brief = rig.call(talk(script(9), every=3), backlog_s=10)
    rig.finish(brief, within_s=2)
    assert (brief.words, brief.events()[-1]) == (script(9), Done())


def test_a_speaker_is_not_turned_away_if_a_place_frees_during_their_first_words():
    rig = Rig(scripted(stream_cost=2))
    rig.core.first.cost.measure = lambda *_: None
    leaving, staying = rig.call(SPEECH), rig.call(SPEECH)
    rig.run(1)
    rig.core.close(leaving.stream)
    rig.finish()
    assert staying.words == WORDS


@pytest.mark.parametrize("settings", [{"max_streams": 1}, {}])
def test_a_stream_that_replaces_another_needs_no_place_of_its_own(settings):
    rig = Rig(scripted(stream_cost=2), **settings)
    rig.core.first.cost.measure = lambda *_: None
    rig.call(SPEECH)
    rig.run(1)
    with pytest.raises(CapacityError):
        rig.call(SPEECH)
    successor = rig.call(SPEECH, replaces=True)
    rig.finish()
    assert successor.words == WORDS
