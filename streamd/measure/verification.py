"""Compares a provider or the fused kernels with plain ONNX Runtime: outputs for the same inputs, then the text."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import cast

from rapidfuzz.distance import Levenshtein

from streamd.audio import Floats
from streamd.config import Settings
from streamd.engine.loading import Loaded, load
from streamd.events import Final
from streamd.measure import SAMPLE_MANIFEST
from streamd.measure.manifest import read_manifest
from streamd.measure.replay import replay
from streamd.measure.scoring import units
from streamd.models.whisper.model import Whisper
from streamd.models.whisper.requests import Backend, Decode, Encode, Prediction
from streamd.runtime.checked import CheckedSession

TOLERANCE = 0.05
"""Of a tensor's size, of its whole numbers, or of the words. Rounding stays well inside it, and a fault does not."""

_SURE = 0.7
_SAME_PEAK = 5  # Peaks this many positions apart mark the same tenth of a second.


@dataclass(frozen=True)
class Verification:
    tensors: dict[str, float]  # How much each output differs, by its graph and its name.
    words: int
    words_changed: int


def _words(loaded: Loaded, settings: Settings, samples: Floats) -> list[str]:
    events = replay(loaded, settings, samples, "auto", partials=True, timed=False)
    return units(" ".join(event.text for _, event in events if isinstance(event, Final)), "en")


class _Shadowed:
    """Gives each request to a back end and to a reference too, and keeps both predictions."""

    def __init__(self, backend: Backend, reference: Backend) -> None:
        self._backend, self._reference = backend, reference
        self.name, self.slot_bytes, self.max_batch = backend.name, backend.slot_bytes, backend.max_batch
        self.reserve, self.claim_memory = backend.reserve, backend.claim_memory
        self._pairs: list[tuple[Prediction, Prediction]] = []

    def encode(self, batch: Sequence[tuple[int, Encode]], threads: int = 1) -> None:
        self._reference.encode(batch)
        self._backend.encode(batch, threads)

    def decode(self, batch: Sequence[tuple[int, Decode]], threads: int = 1) -> list[list[Prediction]]:
        answers = self._backend.decode(batch, threads)
        for own, expected in zip(answers, self._reference.decode(batch), strict=True):
            self._pairs += zip(own, expected, strict=True)
        return answers

    def differences(self) -> dict[str, float]:
        """Tokens and peaks are compared only where the reference is sure, as rounding may break a near tie."""
        sure = [(own, expected) for own, expected in self._pairs if expected.probability >= _SURE] or self._pairs
        sizes: dict[str, list[float]] = {
            "token": [own.token != expected.token for own, expected in sure],
            "peak": [abs(own.peak - expected.peak) > _SAME_PEAK for own, expected in sure],
            "probability": [abs(own.probability - expected.probability) for own, expected in self._pairs],
            "end_probability": [abs(own.end_probability - expected.end_probability) for own, expected in self._pairs],
        }
        return {f"{self.name} kernels: {field}": fmean(each) for field, each in sizes.items() if each}


def verify(loaded: Loaded, settings: Settings, samples: Floats | None = None) -> Verification:
    """`loaded` must have `CheckedSession`s. Its text, and its kernels' predictions, are held to the float model's."""
    precision = "float32" if isinstance(loaded.model, Whisper) else settings.precision
    changes = {"provider": "cpu", "precision": precision, "features": "fftw", "kernels": "onnx"}
    plain_settings = settings.model_copy(update=changes)
    plain = load(plain_settings)
    sessions = {name: each for name, each in loaded.runtime.sessions.items() if isinstance(each, CheckedSession)}
    for session in sessions.values():
        session.checking = True
    shadowed = None
    if isinstance(loaded.model, Whisper) and isinstance(plain.model, Whisper) and loaded.model.backend.name != "onnx":
        shadowed = _Shadowed(loaded.model.backend, plain.model.backend)
        loaded.model.backend = cast(Backend, shadowed)
    if samples is None:
        samples = read_manifest(SAMPLE_MANIFEST)[0].samples()
    heard, expected = _words(loaded, settings, samples), _words(plain, plain_settings, samples)
    tensors = shadowed.differences() if shadowed else {}
    for graph, session in sessions.items():
        tensors |= {f"{graph}: {name}": size for name, size in session.differences().items()}
    return Verification(tensors, len(expected), Levenshtein.distance(expected, heard))
