"""Keeps a model's packed weights in one cached file, which every process maps, and describes them to the kernels."""

import json
import logging
import math
import mmap
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from streamd.kernels.memory import map_file
from streamd.models.whisper.checkpoint import Checkpoint
from streamd.models.whisper.fused.conversion import Conversion
from streamd.models.whisper.fused.kernels.layout import (
    FIRST_ALIGNED,
    LATER_ALIGNED,
    PANEL,
    STEP_BYTES,
    UNALIGNED,
    Attention,
    Decoder,
    Encoder,
    Layer,
    Matrix,
)
from streamd.models.whisper.fused.kernels.records import Float16s, Float32s, Int8s, Int64s, Table
from streamd.models.whisper.fused.packing import Packed
from streamd.models.whisper.vocabulary import Vocabulary
from streamd.runtime.cache import built_folder, fingerprint

log = logging.getLogger(__name__)

VERSION = 3
"""Raise this when the conversion or the packing changes, so that caches are rebuilt."""

_BARRED = -1e30


def _write(folder: Path, checkpoint: Checkpoint, tokens: int) -> None:
    log.info("packing the weights for the kernels, once")
    checkpoint.verify()
    conversion, index = Conversion(checkpoint, tokens), {}
    with (folder / "weights.bin").open("wb") as file:
        for name, part in tqdm(conversion, desc="packing weights", unit="matrix", leave=False, disable=None):
            arrays = part._asdict() if isinstance(part, Packed) else {"values": part}
            for field, values in arrays.items():
                file.write(bytes(-file.tell() % STEP_BYTES))
                index[f"{name}.{field}"] = file.tell(), values.dtype.name, values.shape
                file.write(np.ascontiguousarray(values).data)
    (folder / "index.json").write_text(json.dumps(index))


class Weights:
    def __init__(self, checkpoint: Checkpoint, vocabulary: Vocabulary, cache_dir: Path) -> None:
        self.tokens = vocabulary.no_timestamps + 1
        key = fingerprint(VERSION, checkpoint.identity(), self.tokens)
        folder = built_folder(cache_dir / f"whisper-fused-{key}", lambda draft: _write(draft, checkpoint, self.tokens))
        self._index = json.loads((folder / "index.json").read_bytes())
        self._bytes = map_file(folder / "weights.bin")
        self.encoder, self.decoder = self._encoder(checkpoint), self._decoder(checkpoint, vocabulary)

    def touch(self) -> None:
        """Map every page of the file now."""
        np.frombuffer(self._bytes, np.uint8)[:: mmap.PAGESIZE].max()

    def _array(self, name: str, field: str = "values") -> NDArray[Any]:
        offset, dtype, shape = self._index[f"{name}.{field}"]
        return np.frombuffer(self._bytes, dtype, math.prod(shape), offset).reshape(shape)

    def _matrix(self, name: str, bits: int = 8) -> Matrix:
        scales, biases, levels = (self._array(name, field) for field in Packed._fields)
        inputs = 8 * levels.size // len(scales) // bits
        return Matrix(Int8s(levels), bits, Float32s(scales), Float32s(biases), inputs, len(scales) // PANEL)

    def _attention(self, name: str) -> Attention:
        return Attention(self._matrix(f"{name}.project"), self._matrix(f"{name}.merge"))

    def _layer(self, name: str) -> Layer:
        attention = self._attention(f"{name}.self_attn")
        return Layer(attention, self._matrix(f"{name}.expand"), self._matrix(f"{name}.contract"))

    def _encoder(self, checkpoint: Checkpoint) -> Encoder:
        depth = checkpoint.encoder.layers
        return Encoder(
            mel_bins=checkpoint.mel_bins,
            first_convolution=self._matrix("encoder.conv1", bits=16),
            second_convolution=self._matrix("encoder.conv2", bits=16),
            rotation=self._matrix("rotation", bits=16),
            places=Float32s(self._array("encoder.places")),
            layers=Table([self._layer(f"encoder.layers.{index}") for index in range(depth)]),
            depth=depth,
            cross=self._matrix("cross"),
        )

    def _decoder(self, checkpoint: Checkpoint, vocabulary: Vocabulary) -> Decoder:
        depth, sketch = checkpoint.decoder.layers, self._matrix("sketch", bits=2)
        alignment = np.full((depth, checkpoint.decoder.heads), UNALIGNED, np.int64)
        for layer, head in sorted(checkpoint.alignment_heads):
            alignment[layer, head] = LATER_ALIGNED if FIRST_ALIGNED in alignment[:layer, head] else FIRST_ALIGNED
        barred = np.zeros(sketch.panels * PANEL, np.float32)
        barred[vocabulary.end :] = barred[vocabulary.suppressed] = _BARRED
        return Decoder(
            embeddings=Float16s(self._array("embeddings")),
            places=Float32s(self._array("decoder.places")),
            layers=Table([self._layer(f"decoder.layers.{index}") for index in range(depth)]),
            cross=Table([self._attention(f"decoder.layers.{index}.encoder_attn") for index in range(depth)]),
            depth=depth,
            alignment=Int64s(alignment),
            sketch=sketch,
            sketch_error=Float32s(self._array("sketch_error")),
            token_levels=Int8s(self._array("tokens", "levels")),
            token_scales=Float32s(self._array("tokens", "scales")),
            token_biases=Float32s(self._array("tokens", "biases")),
            barred=Float32s(barred),
            sound_marks=Int64s(np.array(vocabulary.sound_marks, np.int64)),
            sound_mark_count=len(vocabulary.sound_marks),
            watched=Int64s(np.array(vocabulary.watched, np.int64)),
            watched_count=len(vocabulary.watched),
        )
