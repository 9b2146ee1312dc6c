"""Numerals, redaction and turns in the core, with a scripted model that spells its tones as English."""

import re

import numpy as np
import pytest
from english import English, said
from rig import Rig, scripted

from streamd import Final, Partial, Revision, Settings, Turn
from streamd.engine.scheduling.ensemble import Role
from streamd.engine.stream.notices import EndCause, JudgedTurn, SpeechEnded, TurnEnded, TurnMayEnd
from streamd.engine.stream.options import Passes
from streamd.engine.stream.track import Suspended
from streamd.errors import SettingsError
from streamd.events import Flushed
from streamd.models.speakers.embedding import load_embedder
from streamd.models.turns.judge import TurnPolicy

CARD = ("My card is four one one one.", 1.4, "Two, two, oh, oh", 0.3, "double five six seven", 1.0, "9 9 9 9.", 3)


def english_rig():
    rig = Rig(scripted(English()))
    rig.core.start_labelling(load_embedder(Settings(model="scripted")))
    return rig


def play(*parts, **options):
    rig = english_rig()
    caller = rig.call(said(*parts), **options)
    rig.finish()
    return caller


def finals(caller):
    return [final.text for final in caller.events(Final)]


def turns(caller):
    return [turn.text for turn in caller.events(Turn) if turn.state == "ended"]


def waits_s(caller):
    """From the last word of each turn to its end."""
    ends = [final.end for final in caller.events(Final)]
    ended = [turn.audio_end for turn in caller.events(Turn) if turn.state == "ended"]
    return [at_s - max(end for end in ends if end <= at_s) for at_s in ended]


@pytest.mark.parametrize("options", [{}, {"partials": False}, {"speed": 50}, {"turns": True}, {"speakers": "auto"}])
def test_a_number_in_groups_is_one_word_with_the_time_of_all(options):
    words = [word for final in play(*CARD).events(Final) for word in final.words]
    (final,) = play(*CARD, numerals=True, **options).events(Final)
    assert final.text == "My card is 4111220055679999."
    assert (final.words[-1].start, final.words[-1].end) == (words[3].start, words[-1].end)


def test_stable_text_only_grows():
    caller = play(*CARD[:-1], 1, "Write to john dot smith at gmail dot com", 1, numerals=True)
    assert finals(caller) == ["My card is 4111220055679999.", "Write to john.smith@gmail.com"]
    for final in caller.events(Final):
        stables = [each.stable for each in caller.events(Partial) if each.segment == final.segment]
        assert all(map(str.startswith, [*stables[1:], final.text], stables))
        assert stables[-1]


def test_only_an_unfinished_number_is_waited_for():
    caller = play("Two.", 2, "Three.", 1, "Thanks.", 1, "Bye.", 3, numerals=True)
    assert finals(caller) == ["2.", "3. Thanks.", "Bye."]
    delays_s = [at_s - event.end for at_s, event in caller.timed if isinstance(event, Final)]
    assert 1.5 < delays_s[0] < 1.9
    assert max(delays_s[1:]) < 0.9


def test_a_stream_that_asks_for_nothing_is_cut_at_each_pause():
    caller = play(*CARD)
    assert finals(caller) == [CARD[0], f"{CARD[2]} {CARD[4]}", CARD[6]]
    assert not caller.events(Turn)


def test_two_voices_do_not_share_a_number():
    rig = english_rig()
    group = "one two three four five six seven eight nine"
    caller = rig.call(np.concatenate([said(group, 1), said(group, 2) / 2]), numerals=True, speakers="auto")
    rig.finish()
    assert [(final.text, final.speaker) for final in caller.events(Final)] == [("123456789", 0), ("123456789", 1)]


def test_an_adapter_hears_that_speech_has_ended_only_after_the_number():
    caller = play(*CARD, numerals=True, notices=True, turn_gap_ms=1_000)
    kinds = [type(event) for event in caller.events(Final | SpeechEnded | TurnEnded)]
    assert kinds == [Final, SpeechEnded, SpeechEnded, SpeechEnded, TurnEnded]


@pytest.mark.parametrize("options", [{}, {"turns": True}, {"speakers": "auto"}, {"notices": True}])
def test_no_event_shows_a_card(options):
    caller = play(*CARD[:3], 2.5, *CARD[4:], "Two seats please.", 1, redact=frozenset({"pci"}), **options)
    assert finals(caller)[:2] == ["My card is [REDACTED]", "[REDACTED]."]
    shown = " ".join(event.text for event in caller.events(Partial | Final | Turn) if "seats" not in event.text)
    assert not re.search(r"\d|four|one|two|five|six|seven", shown, re.IGNORECASE)


def test_redaction_is_refused_where_numbers_cannot_be_read():
    with pytest.raises(SettingsError, match="redact cannot read the numbers of 'ja'"):
        play("Two.", redact=frozenset({"pci"}), language="ja")


@pytest.mark.parametrize("options", [{"numerals": True}, {"numerals": True, "turns": True}])
def test_a_revision_of_a_held_segment_has_all_its_words(options):
    rig = Rig(scripted(English()), refine_model="scripted")
    rig.core.start(Role.REFINE, scripted(English(str.upper)))
    caller = rig.call(said(*CARD, "Thanks.", 1), passes=Passes.BOTH, **options)
    rig.finish()
    assert [each.text for each in caller.events(Revision)] == ["MY CARD IS 4111220055679999.", "THANKS."]


@pytest.mark.parametrize(
    "unfinished",
    ["I would like to, um", "move some money to my", "My account number is.", "Yes. Um.", "It is one two."],
)
@pytest.mark.parametrize("threshold", [0.5, 0.7])
def test_a_turn_outlasts_a_pause_after_an_unfinished_phrase(unfinished, threshold):
    caller = play(unfinished, 1.4, "pay a bill.", 1, "Thanks.", 1, turns=True, turn_policy=TurnPolicy(threshold))
    assert [text.endswith("bill.") for text in turns(caller)] == [True, False]


@pytest.mark.parametrize("options", [{}, {"partials": False}, {"speed": 50}])
def test_the_words_set_the_wait(options):
    parts = ("What can I help you with?", 3, "Pay a bill.", 3, "Pay a bill", 3, "Pay a", 3, "It is one two", 3)
    caller = play(*parts, turns=True, **options)
    assert waits_s(caller) == pytest.approx([0.2, 0.2, 0.95, 2.1, 2.1], abs=0.08)
    events = [(each.turn, each.state) for each in caller.events(Turn)]
    assert events == [(turn, state) for turn in range(5) for state in ("started", "ended")]


def test_a_whole_card_number_ends_the_turn_at_the_usual_pause():
    assert waits_s(play(*CARD, turns=True)) == pytest.approx([0.6], abs=0.08)


def test_a_breath_between_digits_does_not_make_the_model_settle_them():
    caller = play("Hi,", 0.3, "it is one two", 0.3, "three", 0.3, "four", 3, turns=True, notices=True)
    assert len(caller.events(SpeechEnded)) == 2


def test_a_turn_starts_before_its_words_and_ends_after_its_finals():
    caller = play("Pay a", 1, "bill.", 1, turns=True)
    first, *_, last_final, last = caller.events(Partial | Final | Turn)
    assert (first.state, finals(caller), last_final.text) == ("started", ["Pay a", "bill."], "bill.")
    assert (type(last), last.state, last.text) == (Turn, "ended", "Pay a bill.")


def test_eagerness_and_the_timeout():
    policy = TurnPolicy(1.0, eager_threshold=0.5, timeout_s=2)
    caller = play("Yes.", 1, "Thanks.", 3, turns=True, notices=True, turn_policy=policy)
    kinds = [type(event) for event in caller.events(Final | Turn | TurnMayEnd)]
    assert kinds == [JudgedTurn, Final, TurnMayEnd, Final, TurnMayEnd, JudgedTurn]
    assert caller.events(Turn)[-1].cause is EndCause.TIMEOUT
    assert waits_s(caller) == pytest.approx([2], abs=0.08)


def held(**options):
    rig = Rig(scripted(English()))
    caller = rig.call(said("It is one two", 0.8), ends=False, numerals=True, turns=True, **options)
    rig.run(3)
    assert not caller.events(Final)
    return rig, caller


def test_a_flush_ends_a_held_number_and_its_turn():
    rig, caller = held()
    rig.core.mark(caller.stream, Flushed())
    rig.run(0.2)
    assert [type(event) for event in caller.events()[-3:]] == [Final, Turn, Flushed]
    assert turns(caller) == ["It is 12"]


def test_audio_that_stops_ends_them_too():
    rig, caller = held()
    rig.core.stall(caller.stream, rig.now_s)
    rig.run(0.4)
    assert not turns(caller)
    rig.run(0.4)
    assert turns(caller) == ["It is 12"]


def test_a_suspended_stream_leaves_a_held_number_to_the_next():
    rig, caller = held()
    rig.core.mark(caller.stream, Suspended())
    rig.finish()
    assert (finals(caller), turns(caller)) == ([], [])


def test_a_turn_without_pauses_is_bounded():
    caller = play("Pay a bill. " * 200, 1, turns=True, speed=50)
    assert len(turns(caller)) == 2
    assert " ".join(turns(caller)) == " ".join(["Pay a bill."] * 200)
