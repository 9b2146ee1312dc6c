"""The filter for mains hum, which every model hears through."""

import numpy as np
import pytest
from support import RATE, cut, speech

from streamd.audio.hum import HumFilter


def hum(hertz, samples):
    angles = 2 * np.pi * hertz * np.arange(samples) / RATE
    return (0.2 * np.sin(angles) + 0.1 * np.sin(2 * angles + 1) + 0.1 * np.sin(3 * angles + 2)).astype(np.float32)


@pytest.mark.parametrize("hertz", [49.9, 50, 60, 60.1])
def test_hum_and_its_overtones_fall_by_30_db_under_speech_in_any_chunking(hertz):
    voice = speech("story") / 8
    noise = hum(hertz, len(voice))
    cleaned = HumFilter().push(voice + noise)
    assert (cleaned - voice)[2 * RATE :].std() < noise.std() / 30
    assert np.array_equal(cleaned, np.concatenate(list(map(HumFilter().push, cut(voice + noise, 777)))))


@pytest.mark.parametrize("name", ["story", "spanish", "sample"])
def test_speech_passes_unchanged(name):
    assert np.array_equal(HumFilter().push(speech(name)), speech(name))


def test_muting_a_hum_leaves_silence():
    cleaned = HumFilter().push(np.concatenate([hum(50, 2 * RATE), np.zeros(RATE, np.float32)]))
    assert not cleaned[2 * RATE + RATE // 5 :].any()
