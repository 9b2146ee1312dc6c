"""A Whisper checkpoint in the `transformers` layout: its sizes and its weights."""

import json
import zlib
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from streamd.audio import Floats
from streamd.errors import ModelError, one_line
from streamd.models.blobs import find_blob, identity, verify
from streamd.models.hub import SHORT_NAMES, fetch_file

_SHARD_INDEX = "model.safetensors.index.json"
# OpenAI's checkpoints by width, decoder layers and mel bins.
_PARENTS = {
    (384, 4, 80): "tiny",
    (512, 6, 80): "base",
    (768, 12, 80): "small",
    (1024, 24, 80): "medium",
    (1280, 32, 80): "large-v2",
    (1280, 32, 128): "large-v3",
    (1280, 4, 128): "large-v3-turbo",
}
# The checkpoints that have been measured, by the CRC-32 of a weight that fine-tuning changes.
_MEASURED = {
    0x0C5FADF5: "tiny",
    0xBCDA860E: "base",
    0x1058B629: "small",
    0x3C78C633: "turbo",
}
_TELLING_WEIGHT = "decoder.layers.0.self_attn.v_proj.weight"


def read_json(path: Path) -> dict[str, Any]:
    verify(path)
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {one_line(error)}") from error
    if not isinstance(content, dict):
        raise ModelError(f"{path} does not hold a JSON object")
    return content


@dataclass(frozen=True)
class Stack:
    """The sizes of the encoder or the decoder."""

    layers: int
    heads: int
    head_width: int
    positions: int


class Checkpoint:
    """Reads weights one at a time, so that building graphs takes little memory."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        config = read_json(folder / "config.json")
        if config.get("model_type") != "whisper":
            raise ModelError(f"{folder} holds no Whisper checkpoint in the transformers layout")
        generation = folder / "generation_config.json"
        if generation.exists() or generation.is_symlink():
            config |= {key: value for key, value in read_json(generation).items() if value is not None}
        try:
            self.mel_bins: int = config["num_mel_bins"]
            self.width: int = config["d_model"]
            self.encoder = self._stack(config, "encoder", config["max_source_positions"])
            self.decoder = self._stack(config, "decoder", config["max_target_positions"])
            self.multilingual: bool = config.get("is_multilingual", config["vocab_size"] >= 51_865)
        except KeyError as error:
            raise ModelError(f"{folder / 'config.json'} lacks {error}") from error
        self.suppressed: list[int] = config.get("suppress_tokens") or []
        listed, layers = self._listed_heads(config), self.decoder.layers
        self.is_aligned = bool(listed)
        self.alignment_heads = listed or list(product(range(layers // 2, layers), range(self.decoder.heads)))
        self.files = self._weight_files()
        if not (folder / "tokenizer.json").exists():
            verify(folder / "merges.txt")
        self._homes: dict[str, tuple[Path, str]] = {}
        with suppress(ModelError):
            self._homes = self._find_homes()
        if self._seems_damaged():
            self.verify()

    def _seems_damaged(self) -> bool:
        """A start whose built files are cached reads only the list of weights, and the one that tells the size."""
        if _TELLING_WEIGHT not in self:
            return True
        blob, measured = find_blob(self.files[0]), [SHORT_NAMES[size] for size in _MEASURED.values()]
        return blob is not None and blob.repository in measured and self.measured_as is None

    def verify(self) -> None:
        """Mend downloaded weights that are damaged. It reads them all, so it is for when something is to be built."""
        verify(*self.files)
        self._homes = self._find_homes()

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

    def _stack(self, config: dict[str, Any], side: str, positions: int) -> Stack:
        heads = config[f"{side}_attention_heads"]
        return Stack(config[f"{side}_layers"], heads, self.width // heads, positions)

    def _listed_heads(self, config: dict[str, Any]) -> list[tuple[int, int]]:
        """The (layer, head) pairs that follow the audio. A tuned model keeps its parent's, but may not list them."""
        listed = config.get("alignment_heads")
        parent = _PARENTS.get((self.width, self.decoder.layers, self.mel_bins))
        if not listed and parent:
            path = fetch_file(f"openai/whisper-{parent}{'' if self.multilingual else '.en'}", "generation_config.json")
            listed = path and read_json(path).get("alignment_heads")
        pairs = [(layer, head) for layer, head in listed or []]
        # A distilled model may list its teacher's.
        return pairs if all(layer < self.decoder.layers and head < self.decoder.heads for layer, head in pairs) else []

    def _weight_files(self) -> list[Path]:
        if (self.folder / "model.safetensors").exists():
            return [self.folder / "model.safetensors"]
        if (self.folder / _SHARD_INDEX).exists():
            shards = read_json(self.folder / _SHARD_INDEX).get("weight_map", {}).values()
            return [self.folder / name for name in sorted(set(shards))]
        raise ModelError(f"{self.folder} has no model.safetensors; save the checkpoint again with transformers")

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

    @property
    def measured_as(self) -> str | None:
        """The size of OpenAI's whose weights these are, if it is one that has been measured."""
        return _MEASURED.get(zlib.crc32(self[_TELLING_WEIGHT].astype(np.float16).tobytes()))

    @property
    def translates(self) -> bool:
        """`turbo` and the distilled models, whose decoders were cut down, were trained again only to transcribe."""
        return self.multilingual and self.decoder.layers >= self.encoder.layers

    def identity(self) -> list[object]:
        """Changes whenever the weights or the sizes do, without reading gigabytes."""
        return [[identity(path) for path in self.files], self.encoder, self.decoder, self.alignment_heads]
