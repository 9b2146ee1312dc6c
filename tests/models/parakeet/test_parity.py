"""Holds the features and the float back ends to what scripts/fixtures/record_parakeet.py recorded of `transformers`."""

import numpy as np
import pytest
import random_parakeet
from support import FIXTURES, speech

from streamd.models.hub import fetch
from streamd.models.parakeet.checkpoint import ParakeetCheckpoint
from streamd.models.parakeet.features import LOOKAHEAD_SAMPLES, EmphasisedMel
from streamd.models.parakeet.onnx.backend import OnnxParakeet
from streamd.models.parakeet.reference import PlainParakeet
from streamd.models.parakeet.requests import FRAME_SAMPLES, MELS_PER_FRAME, EncodeFrames
from streamd.runtime.providers import Runtime

REFERENCE = dict(np.load(FIXTURES / "parakeet_reference.npz"))
FRAMES = int(REFERENCE["samples"]) // FRAME_SAMPLES
CELLS = 64
RANDOM = {"biased": {}, "bare": {"biased": False, "bins": 128}}


def features(bins, pieces=1):
    """Normalised over the whole clip."""
    samples, mel = np.pad(speech("sample")[: REFERENCE["samples"] - 1], (0, 1 + LOOKAHEAD_SAMPLES)), EmphasisedMel(bins)
    mels = np.concatenate([mel.push(piece) for piece in np.array_split(samples, pieces)])[: FRAMES * MELS_PER_FRAME]
    return (mels - mels.mean(axis=0)) / (mels.std(axis=0, ddof=1) + 1e-5)


def greedy(backend, sizes, frames):
    """The token and the duration of every step, blanks included."""
    states = np.zeros((1, sizes.decoder_layers, 2, sizes.decoder_width), np.float32)
    predicted, states = backend.predict(np.array([sizes.blank]), states)
    steps, frame = [], 0
    while frame < len(frames) and len(steps) < sizes.tokens_per_frame * len(frames):
        (logits,) = backend.join(frames[frame : frame + 1], predicted)
        token, duration = logits[: sizes.blank + 1].argmax(), sizes.durations[logits[sizes.blank + 1 :].argmax()]
        if token == sizes.blank:
            duration = max(duration, 1)
        else:
            predicted, states = backend.predict(np.array([token]), states)
        steps.append((token, duration))
        frame += duration
    return steps


def assert_gives_the_recording(backend, sizes, kind):
    backend.reserve(1)
    (frames,) = backend.encode([(0, EncodeFrames(features(sizes.mel_bins), 0, 0, FRAMES))])
    wanted = REFERENCE[f"{kind}_frames"]
    np.testing.assert_allclose(frames[:, :: REFERENCE["channel_stride"]], wanted, atol=1e-4 * np.abs(wanted).max())
    steps = greedy(backend, sizes, frames)
    assert steps == list(zip(REFERENCE[f"{kind}_tokens"], REFERENCE[f"{kind}_durations"], strict=True))
    assert any(token != sizes.blank for token, _ in steps)

    some = frames[:: REFERENCE["frame_stride"]]
    states = np.zeros((1, sizes.decoder_layers, 2, sizes.decoder_width), np.float32)
    for token, wanted in zip(REFERENCE["forced"], REFERENCE[f"{kind}_logits"].swapaxes(0, 1), strict=True):
        predicted, states = backend.predict(np.array([token]), states)
        logits = backend.join(some, np.repeat(predicted, len(some), axis=0))
        np.testing.assert_allclose(logits[:, -wanted.shape[1] :], wanted, atol=1e-3)


@pytest.mark.parametrize("pieces", [1, 501])
@pytest.mark.parametrize(("kind", "bins"), [("biased", 80), ("real", 128)])
def test_the_features_are_those_of_transformers(kind, bins, pieces):
    mels = features(bins, pieces)[:: REFERENCE["mel_stride"]]
    np.testing.assert_allclose(mels, REFERENCE[f"{kind}_features"], atol=5e-4)


@pytest.mark.parametrize("kind", RANDOM)
@pytest.mark.parametrize("name", ["plain", "onnx"])
def test_a_random_checkpoint_gives_the_frames_and_tokens_of_transformers(name, kind, tmp_path):
    checkpoint = ParakeetCheckpoint(random_parakeet.write(tmp_path / kind, **RANDOM[kind]))
    if name == "plain":
        backend = PlainParakeet(checkpoint, CELLS)
    else:
        backend = OnnxParakeet(checkpoint, Runtime("cpu", 1, tmp_path), "float32", CELLS)
    assert_gives_the_recording(backend, checkpoint.sizes, kind)


def test_the_real_checkpoint_gives_the_frames_and_tokens_of_transformers():
    """Its float graphs would take 2.5 GB, so the plain back end stands for them."""
    checkpoint = ParakeetCheckpoint(fetch("parakeet"))
    assert_gives_the_recording(PlainParakeet(checkpoint, CELLS), checkpoint.sizes, "real")
