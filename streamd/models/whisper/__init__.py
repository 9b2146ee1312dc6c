"""Whisper as a streaming model. docs/whisper.md explains the method."""

from pathlib import Path
from typing import Any

from streamd.config import Settings
from streamd.models.contract import Family, Model
from streamd.models.weights import model_type, precision_for
from streamd.runtime.providers import Runtime


def _load(settings: Settings, folder: Path, runtime: Runtime) -> Model[Any]:
    from streamd.models.whisper.model import Whisper

    precision, graph_features = precision_for(settings, runtime), settings.features == "onnx"
    return Whisper(settings.model, folder, runtime, precision, kernels=settings.kernels, graph_features=graph_features)


FAMILY = Family(
    "a Whisper checkpoint in the transformers layout",
    _load,
    holds=lambda folder: model_type(folder) == "whisper",
    short_names={size: f"openai/whisper-{size}" for size in ("tiny", "base", "small", "medium", "large-v3")}
    | {"turbo": "openai/whisper-large-v3-turbo"},
    builds_graphs=True,
)
