"""Loads and warms the models, and decides how they share the machine."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamd.audio import SAMPLE_RATE
from streamd.config import Settings
from streamd.errors import ModelError
from streamd.models.contract import Chunk, Model
from streamd.models.hub import fetch
from streamd.models.vad import BLOCK_SAMPLES, Vad, VadState, find_silero
from streamd.models.whisper.model import Whisper
from streamd.runtime.cores import usable_cores

log = logging.getLogger(__name__)

_STREAMS_PER_CORE = 8
_CPU_BATCH = 4  # a larger one saves little more, and its first stream waits for its last


@dataclass(frozen=True)
class Loaded:
    model: Model[Any]
    vad: Vad
    slots: int
    workers: int
    max_batch: int


def load(settings: Settings) -> Loaded:
    """Blocks for seconds, or for a download. Also checks the default language and prompt against the model."""
    if settings.provider not in ("auto", "cpu"):
        raise ModelError(f"provider {settings.provider} is not available; use --provider cpu")
    cores = settings.threads or usable_cores()
    slots = settings.max_streams or _STREAMS_PER_CORE * cores
    # A worker for each of two cores gives the most streams. With more cores, half form a pool that speeds each step.
    workers = min(slots, cores, max(2, cores // 2))
    model = Whisper(
        settings.model,
        fetch(settings.model),
        settings.cache_dir,
        precision="int8" if settings.precision == "auto" else settings.precision,
        slots=slots,
        threads=cores - workers + 1,
    )
    vad = Vad(find_silero(settings.vad_model))
    silence = np.zeros(SAMPLE_RATE // 2, np.float32)
    vad.listen([(VadState(), silence[:BLOCK_SAMPLES])])
    model.step([(model.open(0, settings.language, settings.prompt), Chunk(silence, silence + 1, 0, closes=True))])
    return Loaded(model, vad, slots, workers, _CPU_BATCH)
