"""What `bench`, `doctor`, `inspect` and the self-test can learn of Parakeet."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.models.diagnostics import Benchmark
from streamd.models.kernel_diagnostics import KernelDiagnostics
from streamd.models.parakeet.backends import FUSED
from streamd.models.parakeet.checkpoint import Architecture
from streamd.models.parakeet.encoding import CELLS, normalised
from streamd.models.parakeet.features import EmphasisedMel
from streamd.models.parakeet.model import Parakeet
from streamd.models.parakeet.reference import PlainParakeet
from streamd.models.parakeet.requests import FRAME_SAMPLES, MELS_PER_FRAME, EncodeFrames, ParakeetBackend
from streamd.runtime.cache import built_folder, fingerprint

if TYPE_CHECKING:
    from streamd.models.parakeet.fused.backend import FusedParakeet

log = logging.getLogger(__name__)

VERSION = 1
"""Raise this when the self-test's question or answer changes, so that caches are rebuilt."""

_ANSWER = "probabilities.npy"
_FRAMES_PER_S = SAMPLE_RATE / FRAME_SAMPLES
_PRODUCT_ROWS = (1, 12, 48, 192)  # From one token to a batch of deep updates.
_UPDATE_ROWS = 12  # Those of a quick update.


class ParakeetDiagnostics(KernelDiagnostics[Parakeet]):
    package = FUSED
    stages: ClassVar = {"encode": "encoder", "predict": "decoder", "join": "joiner"}

    def front_end(self) -> EmphasisedMel:
        return EmphasisedMel(self.model.checkpoint.sizes.mel_bins)

    def figures(self, benchmark: Benchmark) -> dict[str, Any]:
        if not self.is_fused:
            return {}
        model, backend = self.model, cast("FusedParakeet", self.model.backend)
        figures = self.product_figures(_PRODUCT_ROWS, benchmark.threads)
        tokens = sum(len(model.pieces.encode_word(word)) for word in benchmark.text.split())
        work = _floor_work(model.checkpoint.sizes, tokens * SAMPLE_RATE / len(benchmark.samples))
        rows = (size * _UPDATE_ROWS for size in benchmark.batch_sizes)
        return figures | {
            "floor": work / figures["matrix_rate"],
            "encoder": {count: backend.parts(count, threads=benchmark.threads) for count in rows if count < CELLS},
        }

    def shadow(self, reference: Parakeet) -> Callable[[], dict[str, float]]:
        if not self.is_fused:
            return dict
        self.model.backend = shadowed = _Shadowed(self.model.backend, reference.backend)
        return shadowed.differences


def _floor_work(sizes: Architecture, tokens_per_s: float) -> float:
    """Multiply-adds for a second of audio, if each frame and each token met its weights once."""
    image = sizes.mel_bins * 5 // 8 * sizes.channels**2  # Two rows of a quarter of the bins, and one of an eighth.
    subsampling = image + sizes.mel_bins // MELS_PER_FRAME * sizes.channels * sizes.width
    layer = 4 * sizes.width * sizes.hidden + 7 * sizes.width**2
    frame = subsampling + sizes.layers * layer + sizes.width * sizes.decoder_width
    token = (8 * sizes.decoder_layers + 1) * sizes.decoder_width**2 + sizes.logits * sizes.decoder_width
    return frame * _FRAMES_PER_S + token * tokens_per_s


def _probabilities(logits: Floats, blank: int) -> Floats:
    powers = np.exp(logits[:, : blank + 1] - logits[:, : blank + 1].max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def disagreement(model: Parakeet, samples: Floats) -> float:
    """The share of probability that the back end misplaces, as a mean over the frames. This overwrites slot 0."""
    sizes = model.checkpoint.sizes
    mels = EmphasisedMel(sizes.mel_bins).push(samples)
    frames = len(mels) // MELS_PER_FRAME
    request = EncodeFrames(normalised(mels[: frames * MELS_PER_FRAME], mels), 0, 0, frames)

    def first_tokens(backend: ParakeetBackend) -> Floats:
        (encoded,) = backend.encode([(0, request)])
        nothing = np.zeros((1, sizes.decoder_layers, 2, sizes.decoder_width), np.float32)
        predicted, _ = backend.predict(np.array([sizes.blank]), nothing)
        # The blank is left out, as a deaf encoder would get that right for most frames.
        return _probabilities(backend.join(encoded, predicted.repeat(frames, axis=0)), sizes.blank - 1)

    def build(draft: Path) -> None:
        log.info("computing what %s should make of the self-test's recording, once", model.name)
        model.checkpoint.verify()
        (plain := PlainParakeet(model.checkpoint, frames)).reserve(1)
        np.save(draft / _ANSWER, first_tokens(plain))

    key = fingerprint(VERSION, model.checkpoint.identity(), len(samples))
    exact = np.load(built_folder(model.runtime.cache / f"self-test-{key}", build) / _ANSWER)
    return float(np.abs(first_tokens(model.backend) - exact).sum(axis=1).mean() / 2)


class _Shadowed:
    """Gives each request to a back end and to a reference too, and keeps how far their answers are apart."""

    def __init__(self, backend: ParakeetBackend, reference: ParakeetBackend) -> None:
        self._backend, self._reference = backend, reference
        self.name, self.slot_bytes, self.max_batch = backend.name, backend.slot_bytes, backend.max_batch
        self.reserve, self.claim_memory = backend.reserve, backend.claim_memory
        self._sizes: dict[str, list[float]] = {"encoder": [], "predictor": [], "joiner": []}

    def encode(self, batch: Sequence[tuple[int, EncodeFrames]], threads: int = 1) -> list[Floats]:
        answers = self._backend.encode(batch, threads)
        self._compare("encoder", np.concatenate(answers), np.concatenate(self._reference.encode(batch)))
        return answers

    def predict(self, tokens: Any, states: Floats, threads: int = 1) -> tuple[Floats, Floats]:
        answer = self._backend.predict(tokens, states, threads)
        self._compare("predictor", answer[0], self._reference.predict(tokens, states)[0])
        return answer

    def join(self, frames: Floats, predicted: Floats, threads: int = 1) -> Floats:
        answer = self._backend.join(frames, predicted, threads)
        self._compare("joiner", answer, self._reference.join(frames, predicted))
        return answer

    def differences(self) -> dict[str, float]:
        return {f"{self.name} kernels: {part}": fmean(sizes) for part, sizes in self._sizes.items() if sizes}

    def _compare(self, part: str, own: Floats, expected: Floats) -> None:
        self._sizes[part].append(float(np.abs(own - expected).mean() / np.abs(expected).max()))
