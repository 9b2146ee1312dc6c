"""Checks at start-up that a model really transcribes. A driver or a kernel can compute nonsense with no error."""

import logging
import math
import wave
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from rapidfuzz.distance import Levenshtein

from streamd.audio import Floats
from streamd.errors import ProviderError
from streamd.models.contract import Chunk, Guidance, Model, Piece
from streamd.text.letters import letters_of

log = logging.getLogger(__name__)

RECORDING = Path(__file__).with_name("self_test.wav")
"""The first sentence of the sample, as 16-bit mono at the models' rate."""

TEXT = "Good morning, and welcome to the talk."

_STREAMS = 3  # They make a batch that needs padding.
_STEPS = 3  # The later ones read the state that the earlier ones wrote.
_TOLERANCE = 0.2  # Rounding may change this share of the letters.
_MOST_DISAGREEMENT = 0.15  # Eight-bit products misplace about 0.02 of the probability, and a deaf encoder 0.6.


class Proof(Enum):
    """What a self-test that did not fail has shown."""

    TEXT = "it wrote the known sentence"
    CHECKPOINT = "its predictions are those of a plain computation from the checkpoint"
    CPU = "it wrote what it writes on the CPU"
    NONE = "it does not write the English sentence, and there is nothing else to compare it with"


@runtime_checkable
class ChecksShapes(Protocol):
    def faulty_shapes(self, samples: Floats) -> list[str]:
        """Run every graph in every shape, and name those that disagree with the others. This overwrites slot 0."""


class SelfTestError(ProviderError):
    """The model's results are wrong."""


def cpu_self_test(model: Model[Any], language: str) -> Proof:
    """Costs one step of one stream, if the model knows English. Otherwise it is held to its checkpoint.

    `language` is the default one, which the model is known to take.
    """
    samples = _samples()
    state = model.open(0, Guidance("auto" if model.detects_language else language))
    (update,) = model.step([(state, Chunk(samples, np.ones_like(samples), 0, closes=True))])
    text = _text(update.settled)
    if not all(math.isfinite(piece.confidence) for piece in update.settled):
        fault = "gave confidences that are not numbers"
    elif _agree(text, TEXT):
        return Proof.TEXT
    elif (disagreement := model.disagreement(samples, TEXT)) is None:
        return _unproven(model, text)
    elif disagreement <= _MOST_DISAGREEMENT:
        return Proof.CHECKPOINT
    else:
        fault = "does not predict what its checkpoint does"
    raise SelfTestError(
        f"cpu failed its self-test: {model.name} wrote {text.strip()[:80]!r} for the sample, and {fault}; "
        "try --kernels onnx or precision float32"
    )


def self_test(model: Model[Any], provider: str, slots: int, on_cpu: Callable[[], Model[Any]]) -> Proof:
    """For a GPU. Raises `SelfTestError` unless `model` writes the recording's text, or what it writes on the CPU.

    `on_cpu` loads the same model there, with one slot. That is needed only for a model that does not know English.
    """
    proof = _test_text(model, provider, slots, on_cpu)
    if isinstance(model, ChecksShapes) and (faults := model.faulty_shapes(_samples())):
        raise SelfTestError(
            f"{provider} failed its self-test: {model.name} computes something else in its {', '.join(faults[:3])}; "
            "try precision float32 or another --provider"
        )
    return proof


def _test_text(model: Model[Any], provider: str, slots: int, on_cpu: Callable[[], Model[Any]]) -> Proof:
    texts = _transcribe(model, min(slots, _STREAMS))
    if all(_agree(text, TEXT) for text in texts):
        return Proof.TEXT
    (expected,) = _transcribe(on_cpu(), 1)
    for text in texts:
        if not _agree(text, expected):
            raise SelfTestError(
                f"{provider} failed its self-test: {model.name} wrote {text[:80]!r} for the sample, and "
                f"{expected[:80]!r} on the CPU; try precision float32 or another --provider"
            )
    return Proof.CPU if letters_of(expected) else _unproven(model, expected)


def _unproven(model: Model[Any], text: str) -> Proof:
    if not letters_of(text):
        log.warning("%s writes nothing for the sample, so the self-test cannot show that it works", model.name)
    return Proof.NONE


def _samples() -> Floats:
    with wave.open(str(RECORDING)) as file:
        return np.asarray(np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15, np.float32)


def _text(pieces: list[Piece]) -> str:
    return "".join(piece.text for piece in pieces)


def _transcribe(model: Model[Any], streams: int) -> list[str]:
    states, texts = [model.open(slot, Guidance()) for slot in range(streams)], [""] * streams
    for step, part in enumerate(np.array_split(_samples(), _STEPS), start=1):
        chunk = Chunk(part, np.ones_like(part), 0, closes=step == _STEPS)
        for index, update in enumerate(model.step([(state, chunk) for state in states])):
            texts[index] += _text(update.settled)
    return [text.strip() for text in texts]


def _agree(text: str, expected: str) -> bool:
    return Levenshtein.normalized_distance(letters_of(text), letters_of(expected)) <= _TOLERANCE
