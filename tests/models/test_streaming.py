"""The shared streaming logic, with positions of several lengths."""

import numpy as np
import pytest
from support import RATE

from streamd.audio.mel import LogMel
from streamd.models.contract import Guidance
from streamd.models.streaming.batching import run_together
from streamd.models.streaming.pacing import Pacing
from streamd.models.streaming.recovery import Recovery
from streamd.models.streaming.settling import Settler
from streamd.models.streaming.window import Window
from streamd.models.streaming.words import Token, TokenWord


@pytest.fixture(params=[20, 80])
def window(request):
    return Window(LogMel(80), request.param * RATE // 1_000, Pacing())


def hear(window, ms, *, voiced=True):
    noise = np.random.default_rng(0).normal(0, 0.1 if voiced else 0.001, ms * RATE // 1_000).astype(np.float32)
    window.append(noise, np.full_like(noise, voiced))


def word(window, text, ms):
    return TokenWord([Token(0, text.encode(), 1, window.span(ms), window.span(ms))])


def seconds(window, position):
    return position * window.position_samples / RATE


def test_a_cut_falls_in_the_pause(window):
    hear(window, 2_000)
    hear(window, 640, voiced=False)
    hear(window, 2_000)
    window.restart(window.span(800))
    for cut in (window.quietest, window.first_lull, window.clearest_pause):
        assert 2 <= seconds(window, cut(window.start, window.end)) <= 2.64


def test_a_quick_update_redoes_a_quarter_second_and_a_deep_one_what_is_not_frozen(window):
    def first_s(deep):
        return seconds(window, window.freezer.advance(window.end, deep=deep, live=True)[0])

    hear(window, 4_000)
    assert first_s(deep=False) == 0
    hear(window, 320)
    assert first_s(deep=False) == pytest.approx(3.76, abs=0.1)
    hear(window, 320)
    assert first_s(deep=True) == pytest.approx(3, abs=0.1)


def test_words_settle_with_their_times_once_enough_audio_follows(window):
    hear(window, 2_400)
    window.freezer.advance(window.end, deep=True, live=True)
    settler, words = Settler(window, Guidance()), [word(window, f" w{ms}", ms) for ms in (0, 400, 800, 2_000)]
    assert settler.ripe(words) == 2
    _, tentative = settler.settle(words, 2, "en", None)
    assert [(piece.start_sample, piece.end_sample) for piece in settler.hand_out()] == [(0, 6_400), (6_400, 12_800)]
    assert [piece.text for piece in tentative] == [" w800", " w2000"]
    assert settler.ripe(words[2:]) == 1  # Two updates now agree on it.


@pytest.mark.parametrize(("next_ms", "is_lost"), [(1_600, False), (2_000, True)])
def test_a_second_of_speech_between_words_is_a_loss(window, next_ms, is_lost):
    hear(window, 2_400)
    words = [word(window, " one", 0), word(window, " two", next_ms)]
    assert (Recovery(window).find_loss(words, closes=False, has_context=True) is not None) == is_lost


def test_a_request_that_is_not_served_waits_and_results_keep_their_order():
    def routine(*requests):
        answers = []
        for request in requests:
            answers.append((yield request))
        return answers

    def serve(waiting):
        batches.append([slot for slot, request in waiting if request == min(each for _, each in waiting)])
        return [(slot, request.upper()) for slot, request in waiting if slot in batches[-1]]

    batches = []
    assert run_together({7: routine("a", "b"), 2: routine("b"), 5: routine()}, serve) == [["A", "B"], ["B"], []]
    assert batches == [[7], [7, 2]]
