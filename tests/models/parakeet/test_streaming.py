"""The real model on a simulated clock: what it writes of ordinary and of awkward speech."""

from itertools import pairwise

import numpy as np
import pytest
from support import RATE, errors, said, silence, speech, trimmed, words

from streamd import Final, Partial
from streamd.errors import SettingsError
from streamd.measure.replay import replay
from streamd.models.contract import Chunk, Guidance, Piece
from streamd.models.parakeet.noise import NoiseGate


@pytest.fixture(scope="module")
def hear(parakeet, settings):
    def hear(*parts, language="en", live=False, kind=Final, **changed):
        own = settings.model_copy(update=changed)
        events = replay(parakeet, own, np.concatenate(parts), language, partials=live, timed=False)
        return [event for _, event in events if isinstance(event, kind)]

    return hear


def text(finals):
    return " ".join(final.text for final in finals)


def test_live_text_is_right_and_its_stable_part_only_grows(hear):
    events = hear(speech("sample"), live=True, kind=Partial | Final)
    finals = [event for event in events if isinstance(event, Final)]
    assert errors(text(finals), said("sample")) <= 1
    assert len(events) > 3 * len(finals)
    for before, after in pairwise(events):
        if isinstance(before, Partial):
            assert getattr(after, "stable", after.text).startswith(before.stable)
    times = [time for final in finals for word in final.words for time in (word.start, word.end)]
    assert times == sorted(times)


def test_halting_speech_loses_no_phrase_and_gains_no_ending(hear):
    samples = speech("story")
    fluent = [word for final in hear(samples) for word in final.words][:36]
    pieces = np.split(samples[: round(fluent[-1].end * RATE)], [round(word.start * RATE) for word in fluent[4::4]])
    halting = text(hear(*(part for at, piece in enumerate(pieces) for part in (piece, silence(1 + at % 3)))))
    assert errors(halting, " ".join(word.word for word in fluent)) <= 5
    assert halting.count(".") <= 3


@pytest.mark.parametrize("name", ["yes", "stop", "hello"])
def test_a_lone_word_between_digital_silences_is_written(hear, name):
    assert words(text(hear(silence(1), trimmed(name), silence(1)))) == words(said(name))


def test_a_repeated_sentence_is_written_each_time(hear):
    assert words(text(hear(*[speech("sentence"), silence(0.8)] * 3))) == words(said("sentence")) * 3


def test_finals_name_the_language_and_follow_a_change(hear):
    finals = hear(speech("german"), silence(1), speech("sentence"), silence(1), speech("spanish"), language="auto")
    assert list(dict.fromkeys(final.language for final in finals)) == ["de", "en", "es"]


def test_a_language_that_it_lacks_is_refused_by_name_and_never_becomes_nonsense(hear, parakeet):
    with pytest.raises(SettingsError, match="has no language 'zh'"):
        parakeet.model.check(Guidance("zh-CN"))
    assert text(hear(speech("chinese"), language="auto")).strip() == ""


@pytest.mark.parametrize("guidance", [{"terms": ("Kathryn Smyth",)}, {"prompt": "Our guest today is Kathryn Smyth."}])
def test_a_term_or_a_prompts_name_is_spelt_as_given(hear, guidance):
    assert "Kathryn Smyth" not in text(hear(speech("name")))
    assert "Kathryn Smyth" in text(hear(speech("name"), **guidance))


def test_terms_leave_ordinary_words_alone(hear):
    assert text(hear(speech("plan"), terms=("IT", "US", "C#", ".NET"))) == text(hear(speech("plan")))


def test_a_streams_state_stays_bounded(parakeet):
    model, samples = parakeet.model, speech("story")[: 8 * RATE]
    state = model.open(0, Guidance("en"))
    for _ in range(8):
        model.step([(state, Chunk(samples, np.ones_like(samples), 0, closes=False, live=False))], 2)
    assert state._window.end - state._window.start <= 480
    assert len(state._trail) < 130


@pytest.mark.parametrize(
    ("heard", "voice", "is_kept"),
    [
        ([(" Yeah", 0.4)], 0.7, False),
        ([(" Yeah", 0.4)], 0.99, True),
        ([(" Oh", 0.15)], 0.99, False),
        ([(" Stop", 0.95)], 0.7, True),
        ([(" Ha", 0.8), (" ha", 0.9), (" ha!", 0.9)], 0.99, False),
        ([(" Ha", 0.8), (" ha,", 0.9), (" good", 0.9)], 0.99, True),
    ],
)
def test_the_gate_keeps_out_what_is_made_of_a_noise(heard, voice, is_kept):
    pieces, chunk = [Piece(word, 0, 1, sure) for word, sure in heard], Chunk(silence(1), silence(1) + voice, 0, True)
    assert NoiseGate().admit(chunk, pieces, []) == (pieces if is_kept else [], [])
