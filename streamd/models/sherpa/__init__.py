"""Streaming transducers in sherpa-onnx's format: Zipformer2, and NeMo's cache-aware models such as Nemotron."""

from dataclasses import astuple
from pathlib import Path
from typing import Any

from streamd.config import Settings
from streamd.models.blobs import verify
from streamd.models.contract import Family, Model
from streamd.models.sherpa.files import PATTERNS, find_files, is_whole
from streamd.runtime.providers import Runtime


def _load(settings: Settings, folder: Path, runtime: Runtime) -> Model[Any]:
    from streamd.models.sherpa.model import Transducer  # It imports `onnx`, which is slow to load.

    verify(*astuple(find_files(folder, settings.precision, on_gpu=runtime.on_gpu)))
    return Transducer(settings.model, folder, runtime, settings.precision)


FAMILY = Family(
    "a streaming transducer in sherpa-onnx's format",
    _load,
    holds=lambda folder: any(folder.glob("joiner*.onnx")),
    patterns=PATTERNS,
    is_whole=is_whole,
    batch_sizes=(1, 8, 32),
)
