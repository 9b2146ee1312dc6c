"""Compares a provider with the CPU: every graph's outputs on the same inputs, and then the text."""

from dataclasses import dataclass

from rapidfuzz.distance import Levenshtein

from streamd.config import Settings
from streamd.engine.loading import Loaded, load
from streamd.events import Final
from streamd.measure import SAMPLE_MANIFEST
from streamd.measure.manifest import read_manifest
from streamd.measure.replay import replay
from streamd.measure.scoring import units
from streamd.models.whisper.model import Whisper
from streamd.runtime.checked import CheckedSession

TOLERANCE = 0.05
"""Of a tensor's size, of its whole numbers, or of the words. Rounding stays well inside it, and a fault does not."""


@dataclass(frozen=True)
class Verification:
    tensors: dict[str, float]  # by graph and output
    words: int
    words_changed: int


def _words(loaded: Loaded, settings: Settings) -> list[str]:
    events = replay(loaded, settings, read_manifest(SAMPLE_MANIFEST)[0].samples(), "auto", partials=True, timed=False)
    return units(" ".join(event.text for _, event in events if isinstance(event, Final)), "en")


def verify(loaded: Loaded, settings: Settings) -> Verification:
    """`loaded` must have `CheckedSession`s. The text is compared with that of the float model on the CPU."""
    sessions = {name: each for name, each in loaded.runtime.sessions.items() if isinstance(each, CheckedSession)}
    for session in sessions.values():
        session.checking = True
    heard = _words(loaded, settings)
    precision = "float32" if isinstance(loaded.model, Whisper) else settings.precision
    plain = settings.model_copy(update={"provider": "cpu", "precision": precision, "features": "fftw"})
    expected = _words(load(plain), plain)
    tensors = {
        f"{graph}: {name}": size for graph, each in sessions.items() for name, size in each.differences().items()
    }
    return Verification(tensors, len(expected), Levenshtein.distance(expected, heard))
