"""Compares a provider or the fused kernels with plain ONNX Runtime: outputs for the same inputs, then the text."""

from dataclasses import dataclass

from rapidfuzz.distance import Levenshtein

from streamd.audio import Floats
from streamd.config import Settings
from streamd.engine.loading import Loaded, load
from streamd.events import Final
from streamd.measure import SAMPLE_MANIFEST
from streamd.measure.manifest import read_manifest
from streamd.measure.replay import replay
from streamd.measure.scoring import units
from streamd.runtime.checked import CheckedSession

TOLERANCE = 0.05
"""Of a tensor's size, of its whole numbers, or of the words. Rounding stays well inside it, and a fault does not."""


@dataclass(frozen=True)
class Verification:
    tensors: dict[str, float]  # How much each output differs, by its graph and its name.
    words: int
    words_changed: int


def _words(loaded: Loaded, settings: Settings, samples: Floats) -> list[str]:
    events = replay(loaded, settings, samples, "auto", partials=True, timed=False)
    return units(" ".join(event.text for _, event in events if isinstance(event, Final)), "en")


def verify(loaded: Loaded, settings: Settings, samples: Floats | None = None) -> Verification:
    """`loaded` must have `CheckedSession`s. Its text, and its kernels' predictions, are held to the float model's."""
    precision = "float32" if loaded.family.builds_graphs else settings.precision
    changes = {"provider": "cpu", "precision": precision, "features": "fftw", "kernels": "onnx"}
    plain_settings = settings.model_copy(update=changes)
    plain = load(plain_settings)
    sessions = {name: each for name, each in loaded.runtime.sessions.items() if isinstance(each, CheckedSession)}
    for session in sessions.values():
        session.checking = True
    kernel_differences = loaded.model.diagnostics().shadow(plain.model)
    if samples is None:
        samples = read_manifest(SAMPLE_MANIFEST)[0].samples()
    heard, expected = _words(loaded, settings, samples), _words(plain, plain_settings, samples)
    tensors = kernel_differences()
    for graph, session in sessions.items():
        tensors |= {f"{graph}: {name}": size for name, size in session.differences().items()}
    return Verification(tensors, len(expected), Levenshtein.distance(expected, heard))
