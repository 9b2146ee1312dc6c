"""Which frames a soak charges with a wait. The server's messages come at given times, so no clock is needed."""

from types import SimpleNamespace

import numpy as np
import pytest

from streamd.measure.soak.call import Call
from streamd.measure.soak.dialects import Result
from streamd.measure.soak.plan import Plan
from streamd.measure.soak.playlist import FRAME_S, Clip, Playlist

FIRST, SECOND = (1, 2), (18, 19)


def longest_wait_s(sounds, finals):
    """Takes the start and end of each voiced sound, and each final's time of arrival, start and end."""
    voiced = np.zeros(round(30 / FRAME_S), bool)
    for start_s, end_s in sounds:
        voiced[round(start_s / FRAME_S) : round(end_s / FRAME_S)] = True
    script = Playlist([Clip(SimpleNamespace(language="en"), b"", voiced)], 0, len(voiced), 0)
    call = Call(script, Plan(), "polite", np.random.default_rng(0))
    for at_s, start_s, end_s in finals:
        call._take(at_s, Result("final", "words", "", start_s, end_s))
    call.lasted_s = 30
    call.settle()
    return call.speech_waits()[1].max()


@pytest.mark.parametrize("at_s", [0.1, 2.4, 5, 25], ids=["before", "just after a final", "between", "after"])
def test_a_wordless_frame_is_charged_no_wait(at_s):
    assert longest_wait_s([FIRST, (at_s, at_s + FRAME_S), SECOND], [(2.3, *FIRST), (19.3, *SECOND)]) < 1.3


def test_a_late_final_is_charged_however_short_its_word():
    assert longest_wait_s([(5, 5.08)], [(19, 5, 5.08)]) == pytest.approx(14, abs=0.1)


@pytest.mark.parametrize(("at_s", "wait_s"), [(5, 14.3), (25, 5)])
def test_a_short_word_that_is_lost_is_charged(at_s, wait_s):
    sounds = [FIRST, (at_s, at_s + 0.16), (at_s + 0.24, at_s + 0.4), SECOND]
    assert longest_wait_s(sounds, [(2.3, *FIRST), (19.3, *SECOND)]) == pytest.approx(wait_s, abs=0.1)
