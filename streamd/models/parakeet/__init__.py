"""Parakeet TDT as a streaming model. docs/parakeet.md explains the method."""

from pathlib import Path
from typing import Any

from streamd.config import Settings
from streamd.models.contract import Family, Model
from streamd.models.weights import model_type, precision_for
from streamd.runtime.providers import Runtime


def _load(settings: Settings, folder: Path, runtime: Runtime) -> Model[Any]:
    from streamd.models.parakeet.model import Parakeet

    return Parakeet(settings.model, folder, runtime, precision_for(settings, runtime), kernels=settings.kernels)


FAMILY = Family(
    "a Parakeet TDT checkpoint in the transformers layout",
    _load,
    holds=lambda folder: model_type(folder) == "parakeet_tdt",
    short_names={"parakeet": "nvidia/parakeet-tdt-0.6b-v3"},
    builds_graphs=True,
    batch_sizes=(1, 2, 4),
)
