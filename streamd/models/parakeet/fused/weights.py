"""Describes Parakeet's packed weights to its program."""

from pathlib import Path

from streamd.kernels.library import Library
from streamd.kernels.records import Float16s, Float32s, Table
from streamd.kernels.weight_file import WeightFile
from streamd.models.parakeet.checkpoint import ParakeetCheckpoint
from streamd.models.parakeet.fused.conversion import ParakeetConversion
from streamd.models.parakeet.fused.layout import Conformer, ConformerLayer, FeedForward, Filters, Predictor, Subsampling
from streamd.runtime.cache import fingerprint

VERSION = 2
"""Raise this when the conversion or the packing changes, so that caches are rebuilt."""

_REACH_STEP = 512  # Rings of up to this many cells share one file.


class ParakeetWeights:
    def __init__(self, checkpoint: ParakeetCheckpoint, library: Library, cache_dir: Path, cells: int) -> None:
        sizes, reach = checkpoint.sizes, cells + -cells % _REACH_STEP

        def convert() -> ParakeetConversion:
            checkpoint.verify()
            return ParakeetConversion(checkpoint, library, reach)

        key = fingerprint(VERSION, checkpoint.identity(), reach)
        self.file = file = WeightFile(cache_dir / f"parakeet-fused-{key}", convert)
        subsampling = Subsampling(
            mel_bins=sizes.mel_bins,
            channels=sizes.channels,
            first=self._filters("first"),
            second=self._filters("second"),
            second_mix=file.linear("second.mix"),
            third=self._filters("third"),
            third_mix=file.linear("third.mix"),
            output=file.linear("subsampling.output"),
        )
        layers = Table([self._layer(index) for index in range(sizes.layers)])
        self.encoder = Conformer(subsampling, layers, sizes.layers, sizes.taps, reach, file.linear("encoder.output"))
        self.predictor = Predictor(
            width=sizes.decoder_width,
            embeddings=Float16s(file.array("embeddings")),
            layers=Table([file.linear(f"predictor.{index}") for index in range(sizes.decoder_layers)]),
            depth=sizes.decoder_layers,
            output=file.linear("predictor.output"),
        )
        self.joiner = file.linear("joiner")

    def _filters(self, name: object) -> Filters:
        return Filters(Float32s(self.file.array(f"{name}.taps")), Float32s(self.file.array(f"{name}.biases")))

    def _layer(self, index: int) -> ConformerLayer:
        linear = self.file.linear
        return ConformerLayer(
            before=FeedForward(linear(f"{index}.expand1"), linear(f"{index}.contract1")),
            project=linear(f"{index}.project"),
            distances=self.file.matrix(f"{index}.distances", bits=16),
            merge=linear(f"{index}.merge"),
            gate=linear(f"{index}.gate"),
            depthwise=self._filters(index),
            mix=linear(f"{index}.mix"),
            after=FeedForward(linear(f"{index}.expand2"), linear(f"{index}.contract2")),
            gains=Float32s(self.file.array(f"{index}.gains")),
            shifts=Float32s(self.file.array(f"{index}.shifts")),
        )
