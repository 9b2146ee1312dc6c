"""Subtitles on the wall clock, when audio stops for a while and then comes late, or never."""

from types import SimpleNamespace

import pytest
from serving import daemon_here
from support import pcm, silence
from talks import audio, fetch, join, say

from streamd.rooms import clock

SENTENCE_S = 1.5
WORD_S = len(audio("baba")) / 32_000


@pytest.mark.parametrize(("stopped_s", "late_sentences"), [(63, 42), (63, 0), (63, 22), (6, 4)])
async def test_only_audio_that_never_comes_makes_a_break(tmp_path, monkeypatch, stopped_s, late_sentences):
    now = [1_700_000_000.0]
    monkeypatch.setattr(clock, "time", SimpleNamespace(time=lambda: now[0]))
    waits_s = [0] + [SENTENCE_S] * 2 + [SENTENCE_S + stopped_s] + [0] * late_sentences + [SENTENCE_S] * 3
    async with daemon_here(tmp_path) as daemon, join(daemon, "talk") as speaker:
        for wait_s in waits_s:
            now[0] += wait_s
            await speaker.send(pcm(silence(SENTENCE_S - WORD_S)))
            await say(speaker, "baba")
        plain, wall = [(await fetch(daemon, "talk", f".json{q}")).json()["segments"] for q in ("", "?clock=wall")]
    break_s = stopped_s - late_sentences * SENTENCE_S
    shifts_s = [new["start"] - old["start"] for new, old in zip(wall, plain, strict=True)]
    assert shifts_s == pytest.approx([0] * 3 + [break_s] * (len(waits_s) - 3), abs=SENTENCE_S + 0.1)
    assert max(times := [each["at"] - each["start"] for each in wall]) - min(times) < 2
