"""Chooses what answers Whisper's requests: the fused kernels, or ONNX Runtime."""

from typing import TYPE_CHECKING

from streamd.kernels.choosing import KernelChoice
from streamd.models.whisper.checkpoint import Checkpoint
from streamd.models.whisper.requests import Backend, Kernels, Precision
from streamd.models.whisper.vocabulary import Vocabulary
from streamd.runtime.providers import Runtime

if TYPE_CHECKING:
    from streamd.kernels.library import Library

FUSED = "streamd.models.whisper.fused"


def load_backend(
    checkpoint: Checkpoint,
    vocabulary: Vocabulary,
    runtime: Runtime,
    precision: Precision,
    kernels: Kernels,
    audio_cells: int,
) -> Backend:
    """`audio_cells` is how many cells of audio a slot must hold."""

    def fused(library: "Library") -> Backend:
        from streamd.models.whisper.fused.backend import FusedBackend

        return FusedBackend(checkpoint, vocabulary, library, runtime.cache, audio_cells)

    def onnx() -> Backend:
        from streamd.models.whisper.onnx.backend import OnnxBackend

        return OnnxBackend(checkpoint, vocabulary, runtime, precision, audio_cells)

    return KernelChoice(FUSED, checkpoint, runtime, precision, kernels).load(fused, onnx)
