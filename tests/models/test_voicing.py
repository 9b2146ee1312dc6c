"""The probability of no speech that each word of a recording carries."""

import dataclasses

import numpy as np
import pytest
from support import RATE, silence, speech

from streamd.models.contract import Chunk, Guidance, Piece
from streamd.models.vad.voicing import Voicing


def chunk(samples, probability, closes=False):
    return Chunk(samples, np.full_like(samples, probability), 0, closes, live=False)


def test_a_word_is_judged_by_its_own_audio_however_long_the_stream():
    voicing = Voicing()
    for probability in [0.9] * 100 + [0.2, 0.2, 0.2, 0.7]:
        voicing.hear(chunk(np.zeros(RATE + 7, np.float32), probability))
    places = [(90, 91), (101.5, 102), (103.5, 104), (200, 201)]
    pieces = voicing.judged([Piece(" word", int(start * RATE), int(end * RATE), 1) for start, end in places])
    assert [piece.no_speech_probability for piece in pieces] == pytest.approx([0.1, 0.8, 0.3, 0.3])


def test_a_whisper_whose_own_probability_is_not_trusted_takes_the_detectors(loaded, monkeypatch):
    def probabilities(model):
        heard = chunk(np.concatenate([speech("sentence"), silence(0.3)]), 0.55, closes=True)
        (update,) = model.step([(model.open(0, Guidance("en")), heard)])
        return [piece.no_speech_probability for piece in update.settled]

    assert 0 < max(probabilities(loaded.model)) < 0.2
    monkeypatch.setattr(loaded.model, "tuning", dataclasses.replace(loaded.model.tuning, knows_no_speech=False))
    assert min(probabilities(loaded.model)) == pytest.approx(0.45)
