"""Chooses what answers Whisper's requests: the fused kernels, or ONNX Runtime."""

import logging

from streamd.errors import ModelError, SettingsError, one_line
from streamd.kernels.targets import Target
from streamd.models.whisper.checkpoint import Checkpoint
from streamd.models.whisper.requests import Backend, Kernels, Precision
from streamd.models.whisper.vocabulary import Vocabulary
from streamd.runtime.damage import DamageError
from streamd.runtime.providers import Runtime

log = logging.getLogger(__name__)

_CONTEST = "streamd.models.whisper.fused.contest"
_FALLBACK = "using ONNX Runtime in place of the fused kernels: %s"


def choose_target(checkpoint: Checkpoint, runtime: Runtime, precision: Precision, kernels: Kernels) -> Target | str:
    """The instruction set to run the fused kernels with, or the reason not to use them."""
    if kernels == "onnx":
        return "kernels is set to onnx"
    if runtime.on_gpu or runtime.fixed_shapes:
        return "they run only on the CPU"
    if precision != "int8":
        return f"they compute in int8, and the precision is {precision}"
    try:
        from streamd.kernels.processor import usable_targets
        from streamd.kernels.trial import objection
        from streamd.models.whisper.fused.backend import PROGRAM, unsupported
    except (ImportError, OSError) as error:
        return f"Numba's llvmlite does not load ({one_line(error)})"
    if reason := unsupported(checkpoint):
        return f"they cannot run this model, as {reason}"
    targets = usable_targets()
    if not targets:
        return "this processor has neither AVX2 nor ARM's dot products"
    if kernels == "fused":
        return targets[0]
    try:
        return objection(PROGRAM, _CONTEST, targets[0], runtime.cache) or targets[0]
    except DamageError:
        raise
    except ModelError as error:
        log.warning(_FALLBACK, str(error))
        return str(error)


def load_backend(
    checkpoint: Checkpoint,
    vocabulary: Vocabulary,
    runtime: Runtime,
    precision: Precision,
    kernels: Kernels,
    audio_cells: int,
) -> Backend:
    """`audio_cells` is how many cells of audio a slot must hold."""
    target = choose_target(checkpoint, runtime, precision, kernels)
    if isinstance(target, Target):
        from streamd.kernels.library import load_library
        from streamd.models.whisper.fused.backend import PROGRAM, FusedBackend

        try:
            library = load_library(PROGRAM, target, runtime.cache)
            return FusedBackend(checkpoint, vocabulary, library, runtime.cache, audio_cells)
        except ModelError as error:
            if kernels == "fused" or isinstance(error, DamageError):
                raise
            log.warning(_FALLBACK, error)
    elif kernels == "fused" and not runtime.on_gpu:
        raise SettingsError(f"cannot use the fused kernels: {target}; set kernels to auto")

    from streamd.models.whisper.onnx.backend import OnnxBackend

    return OnnxBackend(checkpoint, vocabulary, runtime, precision, audio_cells)


def describe_kernels(
    checkpoint: Checkpoint, runtime: Runtime, precision: Precision, kernels: Kernels, backend: Backend
) -> str:
    """Which kernels `backend` runs, or why it is ONNX Runtime. The rest is what `load_backend` was given."""
    target = choose_target(checkpoint, runtime, precision, kernels)
    if isinstance(target, str):
        return f"ONNX Runtime, not the fused kernels: {target}"
    if backend.name == "onnx":
        return "ONNX Runtime, as the fused kernels did not load; --kernels fused shows why"
    return f"fused, with {target.name}"
