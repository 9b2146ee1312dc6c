"""Chooses what answers Parakeet's requests: the fused kernels, or ONNX Runtime."""

from typing import TYPE_CHECKING

from streamd.kernels.choosing import KernelChoice
from streamd.models.parakeet.checkpoint import ParakeetCheckpoint
from streamd.models.parakeet.requests import ParakeetBackend
from streamd.models.weights import Precision
from streamd.runtime.providers import Runtime

if TYPE_CHECKING:
    from streamd.kernels.library import Library

FUSED = "streamd.models.parakeet.fused"


def load_backend(
    checkpoint: ParakeetCheckpoint, runtime: Runtime, precision: Precision, kernels: str, cells: int
) -> ParakeetBackend:
    """`cells` is how many frames a slot must hold."""

    def fused(library: "Library") -> ParakeetBackend:
        from streamd.models.parakeet.fused.backend import FusedParakeet

        return FusedParakeet(checkpoint, library, runtime.cache, cells)

    def onnx() -> ParakeetBackend:
        from streamd.models.parakeet.onnx.backend import OnnxParakeet

        return OnnxParakeet(checkpoint, runtime, precision, cells)

    return KernelChoice(FUSED, checkpoint, runtime, precision, kernels).load(fused, onnx)
