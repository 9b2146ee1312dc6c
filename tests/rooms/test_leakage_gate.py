"""Real voices that leak between microphones which share no clock."""

import numpy as np
import pytest
from support import RATE, speech

from streamd.rooms.clock import WallClock
from streamd.rooms.leakage.gate import LeakageGate, Neighbours
from tests.audio.test_leakage import TURNS, in_room, talk

FRAME = RATE // 10
ROOMS = {
    "plain": {},
    "unequal gains": {"gains_db": (0, -8, 2), "delay_ms": 4},
    "reverberant": {"gains_db": (0, -4, 3), "delay_ms": 5, "reverberation": 0.7, "noise": 0.0005},
}


async def gated(heard, late=(0, 1_111, 4_999), clock_errors_s=(0, 0.6, -0.3)):
    """Each microphone begins `late` by some samples, and its clock is wrong too."""
    neighbours, gates, passed = Neighbours(3), [], [[np.zeros(count, np.float32)] for count in late]
    for channel in range(heard.shape[1]):
        (clock := WallClock()).carry_on(late[channel] / RATE + clock_errors_s[channel])
        gates.append(gate := LeakageGate(neighbours, clock, 0))
        gate._patience_s = -np.inf  # One task sends for them all, so none may wait.
        neighbours.add(str(channel), gate)
    for first in range(0, len(heard), FRAME):
        for channel, gate in enumerate(gates):
            passed[channel].append(await gate.take(heard[first + late[channel] :][:FRAME, channel]))
    return np.stack([np.concatenate([*passed[channel], gate.drain()]) for channel, gate in enumerate(gates)], axis=1)


def share(passed, heard, where):
    return ((passed == heard) & where).sum(axis=0) / where.sum(axis=0)


@pytest.mark.parametrize("room", ROOMS)
async def test_each_voice_stays_on_its_own_microphone(room):
    voices = talk([*TURNS, (2, "phone")], channels=3)
    heard, speaks = in_room(voices, **ROOMS[room]), np.abs(voices) > 0.02
    passed = await gated(heard)
    assert share(passed, heard, speaks).min() > 0.995
    assert share(passed, heard, speaks.any(axis=1, keepdims=True) & ~speaks).max() < 0.02


async def test_people_who_speak_at_once_are_both_kept():
    story = speech("story")
    voices = np.concatenate([talk(), np.stack([story, np.roll(story, 5 * RATE)], axis=1)])
    heard = in_room(voices, gains_db=(0, -6), delay_ms=3)
    assert share(await gated(heard), heard, np.abs(voices) > 0.02).min() > 0.97


async def test_a_quiet_voice_that_shares_no_sound_with_a_loud_one_is_untouched():
    loud = speech("story")
    heard = np.stack([loud, np.resize(talk().sum(axis=1), len(loud)) / 20], axis=1)
    assert (await gated(heard) == heard)[RATE:].all()
