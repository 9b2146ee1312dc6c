"""A Whisper checkpoint in the `transformers` layout: its sizes and its weights."""

import zlib
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from streamd.errors import ModelError
from streamd.models.blobs import find_blob, verify
from streamd.models.hub import fetch_file
from streamd.models.weights import Safetensors, read_json
from streamd.models.whisper import FAMILY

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


@dataclass(frozen=True)
class Stack:
    """The sizes of the encoder or the decoder."""

    layers: int
    heads: int
    head_width: int
    positions: int


class Checkpoint(Safetensors):
    def __init__(self, folder: Path) -> None:
        config = read_json(folder / "config.json")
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
        if not (folder / "tokenizer.json").exists():
            verify(folder / "merges.txt")
        super().__init__(folder)

    def seems_damaged(self) -> bool:
        """Every start also reads the one weight that tells the size."""
        if _TELLING_WEIGHT not in self:
            return True
        blob, measured = find_blob(self.files[0]), [FAMILY.short_names[size] for size in _MEASURED.values()]
        return blob is not None and blob.repository in measured and self.measured_as is None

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
        return [*super().identity(), self.encoder, self.decoder, self.alignment_heads]
