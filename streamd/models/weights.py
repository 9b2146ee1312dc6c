"""Reads a checkpoint in the `transformers` layout: its configuration, and its weights from safetensors files."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
from safetensors import SafetensorError, safe_open

from streamd.audio import Floats
from streamd.config import Settings
from streamd.errors import ModelError, ProviderError, one_line
from streamd.models.blobs import identity, verify
from streamd.runtime.providers import Runtime

Precision = Literal["int8", "float32", "float16"]

PATTERNS = ("*.json", "merges.txt", "model.safetensors", "model-*.safetensors")
_SHARD_INDEX = "model.safetensors.index.json"


def read_json(path: Path) -> dict[str, Any]:
    verify(path)
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {one_line(error)}") from error
    if not isinstance(content, dict):
        raise ModelError(f"{path} does not hold a JSON object")
    return content


def model_type(folder: Path) -> object:
    """The architecture that the folder's configuration names, if it has one."""
    path = folder / "config.json"
    return read_json(path).get("model_type") if path.exists() or path.is_symlink() else None


def precision_for(settings: Settings, runtime: Runtime) -> Precision:
    if runtime.on_gpu and settings.precision == "int8":
        raise ProviderError("int8 weights run only on the CPU; use precision auto")
    return ("float16" if runtime.on_gpu else "int8") if settings.precision == "auto" else settings.precision


def _weight_files(folder: Path) -> list[Path]:
    if (folder / "model.safetensors").exists() or not (folder / _SHARD_INDEX).is_file():
        return [folder / "model.safetensors"]
    return [folder / name for name in sorted(set(read_json(folder / _SHARD_INDEX).get("weight_map", {}).values()))]


def is_whole(folder: Path) -> bool:
    def has(*names: str) -> bool:
        return all((folder / name).exists() for name in names)

    verify(folder / _SHARD_INDEX)
    has_weights = all(path.exists() for path in _weight_files(folder))
    return has_weights and has("config.json") and (has("tokenizer.json") or has("vocab.json", "merges.txt"))


class Safetensors:
    """Reads weights one at a time, so that converting them takes little memory."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.files = folder, _weight_files(folder)
        if not any(path.exists() for path in self.files):
            raise ModelError(f"{folder} has no model.safetensors; save the checkpoint again with transformers")
        self._homes: dict[str, tuple[Path, str]] = {}
        with suppress(ModelError):
            self._homes = self._find_homes()
        if self.seems_damaged():
            self.verify()

    def seems_damaged(self) -> bool:
        """A start whose built files are cached reads no more than this does."""
        return not self._homes

    def verify(self) -> None:
        """Mend downloaded weights that are damaged. It reads them all, so it is for when something is to be built."""
        verify(*self.files)
        self._homes = self._find_homes()

    def identity(self) -> list[object]:
        """Changes whenever the weights do, without reading gigabytes."""
        return [[identity(path) for path in self.files]]

    def _find_homes(self) -> dict[str, tuple[Path, str]]:
        """The file and the key of each weight."""
        homes: dict[str, tuple[Path, str]] = {}
        for path in self.files:
            try:
                with safe_open(path, "numpy") as file:
                    homes |= {key.removeprefix("model."): (path, key) for key in file.keys()}  # noqa: SIM118
            except (OSError, SafetensorError) as error:
                raise ModelError(f"cannot read {path}; fetch it again ({one_line(error)})") from error
        return homes

    def __contains__(self, name: str) -> bool:
        return name in self._homes

    def __getitem__(self, name: str) -> Floats:
        if name not in self._homes:
            raise ModelError(f"the checkpoint in {self.folder} lacks the weight {name}")
        path, key = self._homes[name]
        with safe_open(path, "numpy") as file:
            if file.get_slice(key).get_dtype() == "BF16":
                import ml_dtypes  # noqa: F401  (It teaches NumPy the type, and takes over a second to load.)
            return np.asarray(file.get_tensor(key), np.float32)
