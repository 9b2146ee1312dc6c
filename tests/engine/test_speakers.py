"""Labels by voice in the core. The scripted model's voices are its tones at different levels."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rig import RATE, Guarded, Rig, script, scripted

from streamd import Done, Final, Flushed, Partial, Revision, Speakers
from streamd.engine.scheduling.ensemble import Role
from streamd.engine.speakers.coordinator import LabellingJob
from streamd.engine.stream.options import Passes
from streamd.errors import SettingsError
from streamd.measure.simulation import Simulation
from streamd.models.scripted import voice
from streamd.models.speakers.embedding import by_loudness

LEVELS = [1.0, 0.5, 2.0]
TURNS = [0, 1, 0, 2, 1, 0]
EACH = 12


def meeting(turns=TURNS, gap_s=0.3):
    """The audio, and each word with its voice. A gap of 0.3 s does not end the speech."""
    words, gap = script(EACH * len(turns)), np.zeros(int(gap_s * RATE), np.float32)
    parts = [(LEVELS[who] * voice(words[EACH * at : EACH * (at + 1)]), gap) for at, who in enumerate(turns)]
    return np.concatenate([part for pair in parts for part in pair]), list(
        zip(words, np.repeat(turns, EACH), strict=True)
    )


def labelling_rig(first=None, *, job_s=0.02, embedder=by_loudness, **settings):
    rig = Rig(first, **settings)
    rig.core.start_labelling(embedder)
    rig.simulation = Simulation(
        rig.core, lambda job, spent_s: job_s if isinstance(job, LabellingJob) else rig._duration(job, spent_s)
    )
    return rig


def labelled(caller):
    finals = caller.events(Final)
    assert all(word.speaker == final.speaker for final in finals for word in final.words)
    return [(word.word, word.speaker) for final in finals for word in final.words]


@pytest.mark.parametrize("partials", [True, False])
@pytest.mark.parametrize("gap_s", [0.3, 1.0])
def test_a_segment_ends_where_the_voice_changes(partials, gap_s):
    rig, (audio, truth) = labelling_rig(), meeting(gap_s=gap_s)
    caller = rig.call(audio, speakers="auto", partials=partials)
    rig.finish()
    assert labelled(caller) == truth
    assert [final.segment for final in caller.events(Final)] == list(range(len(TURNS)))
    for partial in caller.events(Partial):
        assert caller.events(Final)[partial.segment].text.startswith(partial.stable)
    assert isinstance(caller.events()[-1], Done)


def test_words_are_shown_as_early_as_without_labels_however_slow_those_are():
    def first_shown(**options):
        rig = labelling_rig(job_s=1.0)
        caller = rig.call(meeting()[0], **options)
        rig.finish()
        shown = reversed([(at_s, event) for at_s, event in caller.timed if isinstance(event, Partial | Final)])
        return {word: at_s for at_s, event in shown for word in event.text.split()}

    assert first_shown(speakers="auto") == first_shown()


def test_a_recording_gets_the_same_events_whatever_the_timing():
    results = []
    for job_s, speed in [(0.001, 50), (3.0, 2)]:
        rig = labelling_rig(job_s=job_s)
        caller = rig.call(meeting()[0], speakers="auto", partials=False, speed=speed, relabels=True)
        rig.finish()
        results.append(caller.events())
    assert results[0] == results[1]


def test_streams_share_a_job_and_keep_their_own_voices():
    rig, meetings = labelling_rig(job_s=0.3), [meeting(), meeting([0, 1, 1, 0]), meeting([0, 0, 1, 2])]
    callers = [rig.call(audio, speakers="auto") for audio, _ in meetings]
    plain = rig.call(meeting()[0])
    rig.finish()
    assert [labelled(caller) for caller in callers] == [truth for _, truth in meetings]
    assert {speaker for _, speaker in labelled(plain)} == {None}
    assert max(streams for stage, streams in rig.counts.batches if stage == "speakers") > 1


def test_a_flush_is_answered_after_the_labelled_final():
    rig, (audio, truth) = labelling_rig(job_s=2.0), meeting([0], gap_s=0)
    caller = rig.call(audio, speakers="auto", ends=False)
    rig.run(4.0)
    rig.core.mark(caller.stream, Flushed())
    rig.run(8)
    assert [type(event) for event in caller.events(Final | Flushed)] == [Final, Flushed]
    assert labelled(caller) == truth


def test_a_count_is_never_exceeded_and_labels_can_start_later():
    rig = labelling_rig()
    caller = rig.call(meeting()[0], speakers=2, first_speaker=5)
    rig.finish()
    assert {speaker for _, speaker in labelled(caller)} == {5, 6}


def test_known_voices_take_the_first_labels():
    rig, (audio, truth) = labelling_rig(), meeting()
    caller = rig.call(audio, speakers="auto", known_voices=[LEVELS[2] * voice(script(9))])
    rig.finish()
    assert labelled(caller) == [(word, (who + 1) % 3) for word, who in truth]


@pytest.mark.parametrize("speakers", [0, 21, True, "two", 2.0])
def test_a_bad_count_is_refused(speakers):
    with pytest.raises(SettingsError, match="speakers must be auto, or a count from 1 to 20"):
        Rig().call(speakers=speakers)


def test_a_stream_says_nothing_until_the_speaker_model_has_loaded():
    rig, (audio, truth) = Rig(), meeting()
    caller = rig.call(audio, speakers="auto")
    rig.run(10)
    assert not caller.events()
    rig.core.start_labelling(by_loudness)
    rig.finish()
    assert labelled(caller) == truth


def test_revisions_keep_the_labels():
    rig, (audio, truth) = labelling_rig(refine_model="scripted"), meeting()
    rig.core.start(Role.REFINE, scripted(Guarded("scripted?upper=true")))
    caller = rig.call(audio, speakers="auto", passes=Passes.BOTH)
    rig.finish()
    revised = [(word.word, word.speaker, each.speaker) for each in caller.events(Revision) for word in each.words]
    assert revised == [(word.upper(), who, who) for word, who in truth]


class Declining(Guarded):
    """It settles nothing after 6 s, and gives that audio back 2 s later."""

    def step(self, batch, threads=1):
        limit = int(6.03 * RATE)
        return [
            replace(
                update,
                settled=[piece for piece in update.settled if piece.end_sample <= limit],
                declined_from=limit if state.position > 8 * RATE else None,
            )
            for update, (state, _) in zip(super().step(batch, threads), batch, strict=True)
        ]


@pytest.mark.parametrize("partials", [True, False])
def test_labels_hold_when_another_model_hears_declined_audio(partials):
    rig, (audio, truth) = labelling_rig(), meeting()
    rig.core.start(Role.BETTER, scripted(Declining("scripted?load_s=0")))
    caller = rig.call(audio, speakers="auto", partials=partials)
    rig.finish()
    assert len({final.model for final in caller.events(Final)}) == 2
    assert labelled(caller) == truth


@pytest.mark.parametrize("passes", [Passes.FIRST, Passes.BOTH])
def test_only_a_stream_with_revisions_hears_of_a_better_label(passes):
    words, pause = script(12), np.zeros(RATE, np.float32)
    rig = labelling_rig()
    audio = np.concatenate([voice(words), pause, 0.5 * voice(words[:2]), pause, 0.5 * voice(words)])
    caller = rig.call(audio, speakers="auto", passes=passes)
    rig.finish()
    assert [final.speaker for final in caller.events(Final)] == [0, 0, 1]
    assert caller.events(Speakers) == ([Speakers({1: 1})] if passes is Passes.BOTH else [])


@settings(max_examples=12)
@given(
    st.lists(
        st.fixed_dictionaries({"partials": st.booleans(), "speed": st.sampled_from([1, 30])}), min_size=3, max_size=3
    ),
    st.sampled_from([0.01, 0.7, 6.0]),
    st.floats(0.5, 9),
)
def test_no_word_is_lost_to_slow_labels_scarce_slots_a_flush_or_a_neighbour_that_leaves(ways, job_s, at_s):
    rig, (audio, truth) = labelling_rig(scripted(slots=2), job_s=job_s, max_streams=3), meeting([0, 1, 0])
    leaving, flushed, plain = (rig.call(audio, speakers="auto", relabels=True, **way) for way in ways)
    rig.run(at_s)
    rig.core.close(leaving.stream)
    rig.core.mark(flushed.stream, Flushed())
    rig.finish()
    for caller in (flushed, plain):
        assert [word for word, speaker in labelled(caller) if speaker is not None] == [word for word, _ in truth]
    assert not rig.core.labelling.streams
