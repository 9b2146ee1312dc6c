"""Describes Whisper's packed weights to its program."""

from pathlib import Path

import numpy as np

from streamd.kernels.layout import PANEL
from streamd.kernels.records import Float16s, Float32s, Int8s, Int64s, Table
from streamd.kernels.weight_file import WeightFile
from streamd.models.whisper.checkpoint import Checkpoint
from streamd.models.whisper.fused.conversion import Conversion
from streamd.models.whisper.fused.layout import (
    FIRST_ALIGNED,
    LATER_ALIGNED,
    UNALIGNED,
    Attention,
    Decoder,
    Encoder,
    Layer,
)
from streamd.models.whisper.vocabulary import Vocabulary
from streamd.runtime.cache import fingerprint

VERSION = 3
"""Raise this when the conversion or the packing changes, so that caches are rebuilt."""

_BARRED = -1e30


class Weights:
    def __init__(self, checkpoint: Checkpoint, vocabulary: Vocabulary, cache_dir: Path) -> None:
        self.tokens = vocabulary.no_timestamps + 1
        key = fingerprint(VERSION, checkpoint.identity(), self.tokens)

        def convert() -> Conversion:
            checkpoint.verify()
            return Conversion(checkpoint, self.tokens)

        self.file = WeightFile(cache_dir / f"whisper-fused-{key}", convert)
        self.encoder, self.decoder = self._encoder(checkpoint), self._decoder(checkpoint, vocabulary)

    def _attention(self, name: str) -> Attention:
        return Attention(self.file.matrix(f"{name}.project"), self.file.matrix(f"{name}.merge"))

    def _layer(self, name: str) -> Layer:
        attention = self._attention(f"{name}.self_attn")
        return Layer(attention, self.file.matrix(f"{name}.expand"), self.file.matrix(f"{name}.contract"))

    def _encoder(self, checkpoint: Checkpoint) -> Encoder:
        depth = checkpoint.encoder.layers
        return Encoder(
            mel_bins=checkpoint.mel_bins,
            first_convolution=self.file.matrix("encoder.conv1", bits=16),
            second_convolution=self.file.matrix("encoder.conv2", bits=16),
            rotation=self.file.matrix("rotation", bits=16),
            places=Float32s(self.file.array("encoder.places")),
            layers=Table([self._layer(f"encoder.layers.{index}") for index in range(depth)]),
            depth=depth,
            cross=self.file.matrix("cross"),
        )

    def _decoder(self, checkpoint: Checkpoint, vocabulary: Vocabulary) -> Decoder:
        depth, sketch = checkpoint.decoder.layers, self.file.matrix("sketch", bits=2)
        alignment = np.full((depth, checkpoint.decoder.heads), UNALIGNED, np.int64)
        for layer, head in sorted(checkpoint.alignment_heads):
            alignment[layer, head] = LATER_ALIGNED if FIRST_ALIGNED in alignment[:layer, head] else FIRST_ALIGNED
        barred = np.zeros(sketch.panels * PANEL, np.float32)
        barred[vocabulary.end :] = barred[vocabulary.suppressed] = _BARRED
        return Decoder(
            embeddings=Float16s(self.file.array("embeddings")),
            places=Float32s(self.file.array("decoder.places")),
            layers=Table([self._layer(f"decoder.layers.{index}") for index in range(depth)]),
            cross=Table([self._attention(f"decoder.layers.{index}.encoder_attn") for index in range(depth)]),
            depth=depth,
            alignment=Int64s(alignment),
            sketch=sketch,
            sketch_error=Float32s(self.file.array("sketch_error")),
            token_levels=Int8s(self.file.array("tokens", "levels")),
            token_scales=Float32s(self.file.array("tokens", "scales")),
            token_biases=Float32s(self.file.array("tokens", "biases")),
            barred=Float32s(barred),
            sound_marks=Int64s(np.array(vocabulary.sound_marks, np.int64)),
            sound_mark_count=len(vocabulary.sound_marks),
            watched=Int64s(np.array(vocabulary.watched, np.int64)),
            watched_count=len(vocabulary.watched),
        )
