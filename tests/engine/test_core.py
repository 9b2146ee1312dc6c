"""The core on a simulated clock: fairness, admission and slots."""

from dataclasses import replace

import numpy as np
import pytest
from rig import RATE, Guarded, Rig, script, scripted, talk

from streamd import Done, Final, Flushed, Partial
from streamd.engine.stream.notices import SpeechEnded, SpeechStarted, SpeechStopped, TurnEnded
from streamd.engine.stream.options import StreamOptions
from streamd.engine.stream.track import Suspended
from streamd.errors import CapacityError
from streamd.models.scripted import voice

MINUTE = talk(script(190))


def lags_s(caller):
    return [at_s - caller.start_s - event.audio_end for at_s, event in caller.timed if isinstance(event, Partial)]


def test_a_resumed_speakers_backlog_catches_up_on_a_full_engine():
    rig = Rig(scripted(slots=16), step_s=0.06, cost=0.08, max_streams=16)
    others = [rig.call(MINUTE) for _ in range(12)]
    rig.run(10)
    resumed = rig.call(talk(script(240)), backlog_s=25)
    rig.run(30)
    assert lags_s(resumed)[-1] < 2
    assert max(lag for other in others for lag in lags_s(other)) < 2.5


def test_uploads_leave_a_speaker_a_worker_and_are_all_served():
    rig = Rig(cost=0.1)
    speaker = rig.call(talk(script(90)))
    rig.run(1)
    uploads = [rig.call(MINUTE, speed=1_000, partials=False) for _ in range(4)]
    rig.finish()
    assert max(lags_s(speaker)) < 0.3
    assert all(upload.words == script(190) for upload in uploads)


def test_flushing_without_end_cannot_starve_a_partial():
    rig = Rig(scripted(workers=1, max_batch=1), step_s=0.1)
    speaker, flushers = rig.call(MINUTE), [rig.call(MINUTE) for _ in range(3)]
    for _ in range(150):
        for flusher in flushers:
            rig.core.mark(flusher.stream, None)
        rig.run(0.08)
    times_s = [at_s for at_s, _ in speaker.timed]
    assert len(times_s) > 8
    assert max(np.diff(times_s)) < 1.5


def test_a_host_that_has_slowed_admits_fewer_until_it_recovers():
    rig = Rig(scripted(slots=32, stream_cost=0.1), step_s=0.03, cost=0.05)
    for _ in range(6):
        rig.call(MINUTE)
    rig.run(10)
    assert 18 <= rig.core.admission.capacity(rig.now_s) <= 20
    rig.step_s, rig.costs["model"] = 0.15, 0.25
    rig.run(15)
    with pytest.raises(CapacityError, match="6 streams are speaking"):
        rig.call(MINUTE)
    rig.step_s, rig.costs["model"] = 0.03, 0.05
    rig.run(15)
    rig.call(MINUTE)


def test_max_streams_is_obeyed_whatever_the_load():
    rig = Rig(step_s=1.0, max_streams=3)
    rig.call(MINUTE), rig.call(MINUTE)
    rig.run(10)
    rig.call()
    with pytest.raises(CapacityError, match="all 3 streams"):
        rig.call()


def test_silent_clients_hold_nothing_and_are_served_when_they_speak():
    rig = Rig(scripted(slots=4, stream_cost=1.0))
    late_words = np.concatenate([np.zeros(8 * RATE, np.float32), talk(script(3))])
    silent = [rig.call(late_words) for _ in range(100)]
    rig.run(1)
    assert rig.core.first.slots_held == 0
    speaker = rig.call(talk(script(12)))
    rig.finish()
    assert speaker.words == script(12)
    assert all(caller.words == script(3) for caller in silent)


def test_a_stream_that_has_fallen_quiet_gives_its_slot_back():
    rig = Rig()
    caller = rig.call(talk(script(6), every=3, pause_s=20))
    rig.run(10)
    assert (rig.core.first.slots_held, rig.core.admission.active_streams) == (1, 1)
    rig.run(10)
    assert (rig.core.first.slots_held, rig.core.admission.active_streams) == (0, 0)
    rig.finish()
    assert caller.words == script(6)
    assert [final.start for final in caller.events(Final)] == [0, 20.96]


def test_closing_frees_the_place_and_the_slot_at_once():
    rig = Rig(scripted(slots=1), max_streams=1)
    caller = rig.call(MINUTE)
    rig.run(2.08)
    assert rig.core.first.slots_held == 1
    rig.core.close(caller.stream)
    assert (rig.core.first.slots_held, rig.core.admission.streams) == (0, 0)


def test_a_slot_is_not_given_away_while_a_worker_uses_it():
    rig = Rig(scripted(slots=1), step_s=3, max_streams=1)
    gone = rig.call(MINUTE)
    rig.run(2)
    rig.core.close(gone.stream)
    caller = rig.call(talk(script(2)))
    rig.finish()
    assert caller.words == script(2)
    assert caller.timed[0][0] > 6


def test_the_start_of_speech_does_not_wait_for_the_last_final():
    rig = Rig(step_s=2.0)
    caller = rig.call(talk(script(4), every=2), notices=True)
    rig.finish()
    cues = [(at_s, event) for at_s, event in caller.timed if isinstance(event, SpeechStarted | SpeechStopped)]
    assert [type(event) for _, event in cues] == [SpeechStarted, SpeechStopped] * 2
    assert all(at_s - event.at < 0.3 for at_s, event in cues)
    assert cues[2][0] < next(at_s for at_s, event in caller.timed if isinstance(event, SpeechEnded))


def test_voice_detection_runs_once_for_each_update_and_gathers_streams():
    rig = Rig()
    for _ in range(5):
        rig.call(voice(script(50)))
    rig.finish()
    batches = [streams for stage, streams in rig.counts.batches if stage == "vad"]
    assert len(batches) <= 55
    assert set(batches) == {5}


def test_new_guidance_applies_from_the_next_speech_and_keeps_the_times():
    rig = Rig()
    caller = rig.call(talk(script(6), every=3, pause_s=2), language="de")
    rig.run(0.8)
    rig.core.retune(caller.stream, StreamOptions("fr"))
    rig.finish()
    assert [(final.language, final.start) for final in caller.events(Final)] == [("de", 0), ("fr", 2.96)]


class Favouring(Guarded):
    """It writes a word in capitals if that is among the stream's terms, and counts the states that it has stepped."""

    def __init__(self):
        super().__init__()
        self.states = []

    def step(self, batch, threads=1):
        updates = super().step(batch, threads)
        for (state, _), update in zip(batch, updates, strict=True):
            self.states += [] if any(state is each for each in self.states) else [state]
            update.settled[:] = [
                replace(piece, text=piece.text.upper()) if piece.text.strip() in state.guidance.terms else piece
                for piece in update.settled
            ]
        return updates


@pytest.mark.parametrize("changing", [False, True], ids=["the same terms", "other terms each time"])
@pytest.mark.parametrize("every", [3, 0], ids=["with pauses", "with no pause"])
def test_terms_that_are_sent_after_every_frame_apply_and_keep_the_models_state(every, changing):
    rig = Rig(scripted(model := Favouring()))
    words = script(12)
    caller = rig.call(talk(words, every=every))
    rig.run(0.8)
    while not caller.stream.is_closed:
        rig.core.retune(caller.stream, StreamOptions(terms=[*words[6:], f"{rig.now_s * changing}"]))
        rig.run(0.08)
    assert caller.words == [*words[:6], *(word.upper() for word in words[6:])]
    assert len(model.states) == 1


def test_each_list_of_terms_applies_to_its_own_speech_when_the_sender_is_ahead():
    rig = Rig(scripted(Favouring()))
    caller = rig.call(ends=False, partials=False)
    for terms in (["baba"], ["babi"], []):
        rig.core.retune(caller.stream, StreamOptions(terms=terms))
        rig.core.write(caller.stream, voice(["baba", "babi"]))
        rig.core.mark(caller.stream, None)
    rig.run(1)
    assert caller.words == ["BABA", "babi", "baba", "BABI", "baba", "babi"]


@pytest.mark.parametrize("flushed", [False, True])
@pytest.mark.parametrize("endpointing", [True, False])
def test_a_suspended_stream_gets_every_final_but_that_of_its_open_segment(endpointing, flushed):
    rig = Rig()
    caller = rig.call(ends=False, endpointing=endpointing)
    for words, flushes in ((["baba", "babi"], True), (["dada", "dadi"], flushed)):
        rig.core.write(caller.stream, voice(words))
        if flushes:
            rig.core.mark(caller.stream, Flushed())
    rig.core.mark(caller.stream, Suspended())
    rig.finish()
    assert caller.words == ["baba", "babi", "dada", "dadi"][: 4 if flushed else 2]
    assert caller.events()[-1] == Done()


def test_a_translated_stream_gets_finals_only():
    rig = Rig(translate=True)
    caller = rig.call(talk(script(9)))
    rig.finish()
    assert caller.words == script(9)
    assert not caller.events(Partial)


def test_a_track_keeps_its_audio_until_every_reader_is_past_it():
    rig, position = Rig(), 0
    caller = rig.call(MINUTE, speed=1_000)
    track = caller.stream.track
    track.readers.append(lambda: position)
    rig.run(20)
    assert caller.events(Partial) and not caller.stream.has_room_for_audio()
    assert np.array_equal(track.read(0, track.received_samples), MINUTE[: track.received_samples])
    position = len(MINUTE)
    track.discard()
    rig.finish()
    assert caller.words == script(190)


@pytest.mark.parametrize(("gap_ms", "segments"), [(None, []), (0, [1, 2, 3]), (2_000, [2])])
def test_a_turn_ends_at_each_pause_or_after_a_gap_with_no_speech(gap_ms, segments):
    rig = Rig()
    audio = np.concatenate([talk(script(2), pause_s=pause_s) for pause_s in (1, 3, 1)])
    caller = rig.call(audio, notices=True, turn_gap_ms=gap_ms)
    rig.finish()
    kinds = [type(event) for event in caller.events(Final | TurnEnded)]
    assert [kinds[:at].count(Final) for at, kind in enumerate(kinds) if kind is TurnEnded] == segments


def test_speech_that_a_flush_cuts_off_ends_no_turn():
    rig = Rig()
    caller = rig.call(voice(script(4)), ends=False, notices=True, turn_gap_ms=0)
    rig.run(3)
    rig.core.mark(caller.stream, Flushed())
    rig.run(1)
    assert [type(event) for event in caller.events(SpeechEnded | TurnEnded | Flushed)] == [SpeechEnded, Flushed]
