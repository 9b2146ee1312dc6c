"""Whisper as a streaming model. docs/whisper.md explains the method."""

from pathlib import Path
from typing import Any

from streamd.config import Settings
from streamd.models.contract import Family, KnownModel, Model
from streamd.models.weights import model_type, precision_for
from streamd.runtime.providers import Runtime

_MULTILINGUAL = ("tiny", "base", "small", "medium", "large-v2", "large-v3", "large-v3-turbo")
_ENGLISH_ONLY = ("tiny.en", "base.en", "small.en", "medium.en")
# These are the names in OpenAI's own package. On the hub, "large" is the first version and not the newest.
_OTHER_NAMES = {"turbo": "large-v3-turbo", "large": "large-v3", "large-v1": "large"}
_SIZES = {size: size for size in (*_MULTILINGUAL, *_ENGLISH_ONLY)} | _OTHER_NAMES

BASE = KnownModel("base", "openai/whisper-base", 23.4, 1.0, 0.3, 0.3, 99, translates=True)
_KNOWN = (
    KnownModel("tiny", "openai/whisper-tiny", 27.7, 0.7, 0.3, 0.15, 99, translates=True),
    BASE,
    KnownModel("small", "openai/whisper-small", 19.4, 3.5, 0.6, 1.0, 99, translates=True),
    KnownModel("turbo", "openai/whisper-large-v3-turbo", 14.9, 22.0, 1.3, 1.6, 100),
)


def _load(settings: Settings, folder: Path, runtime: Runtime) -> Model[Any]:
    from streamd.models.whisper.model import Whisper

    precision, graph_features = precision_for(settings, runtime), settings.features == "onnx"
    return Whisper(settings.model, folder, runtime, precision, kernels=settings.kernels, graph_features=graph_features)


FAMILY = Family(
    "a Whisper checkpoint in the transformers layout",
    _load,
    holds=lambda folder: model_type(folder) == "whisper",
    short_names={name: f"openai/whisper-{size}" for name, size in _SIZES.items()},
    builds_graphs=True,
    known=_KNOWN,
)
