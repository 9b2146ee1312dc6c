"""Parakeet TDT as a streaming model. docs/parakeet.md explains the method."""

from pathlib import Path
from typing import Any

from streamd.config import Settings
from streamd.models.contract import Family, KnownModel, Model
from streamd.models.weights import model_type, precision_for
from streamd.runtime.providers import Runtime

_REPOSITORY = "nvidia/parakeet-tdt-0.6b-v3"
_CODES = "bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk"
_LANGUAGES = tuple(_CODES.split())


def _load(settings: Settings, folder: Path, runtime: Runtime) -> Model[Any]:
    if runtime.fixed_shapes:
        from streamd.models.parakeet.resident.model import ResidentParakeet

        return ResidentParakeet(settings.model, folder, runtime, precision_for(settings, runtime))

    from streamd.models.parakeet.model import Parakeet

    return Parakeet(settings.model, folder, runtime, precision_for(settings, runtime), kernels=settings.kernels)


FAMILY = Family(
    "a Parakeet TDT checkpoint in the transformers layout",
    _load,
    holds=lambda folder: model_type(folder) == "parakeet_tdt",
    short_names={"parakeet": _REPOSITORY},
    builds_graphs=True,
    known=[KnownModel("parakeet", _REPOSITORY, 17.0, 3.0, 1.0, 2.5, len(_LANGUAGES), _LANGUAGES)],
    batch_sizes=(1, 2, 4),
)
