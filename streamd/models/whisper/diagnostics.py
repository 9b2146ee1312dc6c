"""What `bench`, `doctor` and `inspect` can learn of Whisper."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, ClassVar

from streamd.audio import SAMPLE_RATE
from streamd.audio.mel import LogMel
from streamd.models.diagnostics import Benchmark
from streamd.models.kernel_diagnostics import KernelDiagnostics
from streamd.models.whisper import floor
from streamd.models.whisper.backends import FUSED
from streamd.models.whisper.model import Whisper
from streamd.models.whisper.requests import Backend, Decode, Encode, Prediction

# The width, the encoder's layers and the decoder's layers of each size, from the least accurate to the most.
_SIZES = {
    "tiny": (384, 4, 4),
    "base": (512, 6, 6),
    "small": (768, 12, 12),
    "medium": (1_024, 24, 24),
    "turbo": (1_280, 32, 4),
    "large-v3": (1_280, 32, 32),
}
_TOKENS = 51_865
_DECODER_WEIGHT = 0.2  # A decoder's weight takes this share of the time that an encoder's does, in a second of speech.
_PRODUCT_ROWS = (1, 6, 24, 96, 384)  # From one token to a batch of long updates.
_SURE = 0.7
_SAME_PEAK = 5  # Peaks this many positions apart mark the same tenth of a second.


class WhisperDiagnostics(KernelDiagnostics[Whisper]):
    package = FUSED
    stages: ClassVar = {"encode": "encoder", "decode": "decoder"}

    def front_end(self) -> LogMel:
        return LogMel(self.model.checkpoint.mel_bins, self.model.features)

    def figures(self, benchmark: Benchmark) -> dict[str, Any]:
        model, samples = self.model, benchmark.samples
        if self.is_fused:
            figures = self.product_figures(_PRODUCT_ROWS, benchmark.threads)
        else:
            figures = {"matrix_rate": floor.matrix_rate(model, model.runtime)}
        tokens_per_s = len(model.vocabulary.encode(benchmark.text)) * SAMPLE_RATE / len(samples)
        features = floor.feature_times(model.checkpoint.mel_bins, model.runtime, samples, benchmark.update_samples)
        return figures | {"floor": floor.floor_s(model, figures["matrix_rate"], tokens_per_s), "features": features}

    def shadow(self, reference: Whisper) -> Callable[[], dict[str, float]]:
        if not self.is_fused:
            return dict
        self.model.backend = shadowed = _Shadowed(self.model.backend, reference.backend)
        return shadowed.differences

    def relative_costs(self) -> dict[str, float]:
        """Each size is scaled by its weights."""
        checkpoint = self.model.checkpoint
        own = _work(checkpoint.width, checkpoint.encoder.layers, checkpoint.decoder.layers)
        return {name: _work(*size) / own for name, size in _SIZES.items()}


def _work(width: int, encoder_layers: int, decoder_layers: int) -> float:
    return 12 * encoder_layers * width**2 + _DECODER_WEIGHT * (14 * decoder_layers * width**2 + _TOKENS * width)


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
