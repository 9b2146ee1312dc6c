"""Converts a checkpoint to packed arrays, in the order in which the kernels read them."""

from collections.abc import Iterator

import numpy as np

from streamd.audio import Floats
from streamd.kernels.layout import BITS_PER_NAT, LANES, PANEL
from streamd.kernels.library import Library
from streamd.kernels.packing import PackedLinear, PackedMatrix, pack_bytes, pack_words, portable_product
from streamd.kernels.records import Float32s
from streamd.kernels.weight_file import NamedWeight
from streamd.models.parakeet.checkpoint import ParakeetCheckpoint

_LONGEST_WAVE = 10_000.0
_LEAST_SQUARE, _LEAST_SHARE = np.float32(1e-30), np.float32(1e-4)  # These keep a gain above zero.

Pair = tuple[Floats, Floats]
"""A weight of [outputs, inputs] and its bias, or a normalisation's gain and bias."""


def _interleaved(pair: Pair, parts: int, run: int) -> Pair:
    """Reorder outputs that are in `parts` equal parts, so that the parts take turns to give `run` outputs."""
    order = np.arange(len(pair[0])).reshape(parts, -1, run).transpose(1, 0, 2).ravel()
    return pair[0][order], pair[1][order]


def _balance(weight: Floats) -> Floats:
    """A gain for each input, by which its weights are divided. The rounding errors of the two then matter least."""
    squares = np.square(weight).sum(axis=0)
    balance: Floats = np.sqrt(np.sqrt(squares / max(squares.mean(), _LEAST_SQUARE) + _LEAST_SHARE))
    return balance


class ParakeetConversion:
    """Folds into the weights whatever can be: normalisations' gains and biases, the spreading and fixed factors."""

    def __init__(self, checkpoint: ParakeetCheckpoint, library: Library, reach: int) -> None:
        self._checkpoint, self._sizes, self._library, self._reach = checkpoint, checkpoint.sizes, library, reach

    def __len__(self) -> int:
        return 12 + 13 * self._sizes.layers + self._sizes.decoder_layers

    def __iter__(self) -> Iterator[NamedWeight]:
        checkpoint = self._checkpoint
        for index in range(self._sizes.layers):
            yield from self._between_products(index)
        yield from self._subsampling()
        for index in range(self._sizes.layers):
            yield from self._layer(index)
        norm = f"encoder.layers.{self._sizes.layers - 1}.norm_out"
        yield "encoder.output", self._pack(checkpoint.linear("encoder_projector"), norm, bits=16)
        yield "embeddings", checkpoint["decoder.embedding.weight"].astype(np.float16)
        for index in range(self._sizes.decoder_layers):
            yield f"predictor.{index}", self._pack(_interleaved(checkpoint.lstm(index), 4, LANES), bits=16)
        yield "predictor.output", self._pack(checkpoint.linear("decoder.decoder_projector"), bits=16)
        weight, bias = checkpoint.linear("joint.head")
        spare = -len(weight) % PANEL
        yield "joiner", self._pack((np.pad(weight, ((0, spare), (0, 0))), np.pad(bias, (0, spare))))

    def _pack(self, pair: Pair, norm: str | None = None, bits: int = 8, factor: float = 1) -> PackedLinear:
        weight, bias = np.array(pair[0], order="C"), pair[1]
        size = weight.shape[1]
        balance = _balance(weight) * np.random.default_rng(0).choice(np.array([-1, 1], np.float32), size)
        gains, shifts = self._checkpoint.pair(norm) if norm else (np.ones(size, np.float32), np.zeros(size, np.float32))
        # Spreading twice multiplies by the length of a block.
        inverse = np.float32(factor / (size & -size)) / balance
        self._library.call("spread_weights", Float32s(weight), len(weight), size, Float32s(inverse))
        packed = (pack_words if bits == 16 else pack_bytes)(weight, bias * np.float32(factor))
        return PackedLinear(gains * balance, shifts * balance, *packed)

    def _subsampling(self) -> Iterator[NamedWeight]:
        for stage, index in (("first", 0), ("second", 2), ("third", 5)):
            taps, biases = self._checkpoint.linear(f"encoder.subsampling.layers.{index}")
            yield f"{stage}.taps", taps.reshape(-1, LANES, taps.shape[1]).transpose(0, 2, 1)
            yield f"{stage}.biases", biases
            if index:
                pair = self._checkpoint.linear(f"encoder.subsampling.layers.{index + 1}")
                yield f"{stage}.mix", self._pack(pair, bits=16)
        yield "subsampling.output", self._pack(self._checkpoint.subsampling_output(), bits=16)

    def _between_products(self, index: int) -> Iterator[NamedWeight]:
        """These lie apart, so that each matrix is followed by the next, which is prefetched."""
        checkpoint, name = self._checkpoint, f"encoder.layers.{index}"
        yield f"{index}.distances", self._distances(f"{name}.self_attn")
        yield from zip((f"{index}.taps", f"{index}.biases"), checkpoint.depthwise(index), strict=True)
        yield from zip((f"{index}.gains", f"{index}.shifts"), checkpoint.pair(f"{name}.norm_out"), strict=True)

    def _layer(self, index: int) -> Iterator[NamedWeight]:
        checkpoint, name = self._checkpoint, f"encoder.layers.{index}"
        yield from self._feed_forward(index, 1)
        weight, bias = checkpoint.linear(*(f"{name}.self_attn.{kind}_proj" for kind in "qkv"))
        bias[: self._sizes.width] += checkpoint[f"{name}.self_attn.bias_u"].ravel()
        for part in (weight, bias):
            part[: self._sizes.width] *= self._score_scale()
        yield f"{index}.project", self._pack((weight, bias), f"{name}.norm_self_att")
        yield f"{index}.merge", self._pack(checkpoint.linear(f"{name}.self_attn.o_proj"))
        gate = _interleaved(checkpoint.linear(f"{name}.conv.pointwise_conv1"), 2, PANEL // 2)
        yield f"{index}.gate", self._pack(gate, f"{name}.norm_conv")
        yield f"{index}.mix", self._pack(checkpoint.linear(f"{name}.conv.pointwise_conv2"))
        yield from self._feed_forward(index, 2)

    def _feed_forward(self, index: int, which: int) -> Iterator[NamedWeight]:
        name = f"encoder.layers.{index}"
        expand, contract = (self._checkpoint.linear(f"{name}.feed_forward{which}.linear{each}") for each in (1, 2))
        yield f"{index}.expand{which}", self._pack(expand, f"{name}.norm_feed_forward{which}")
        yield f"{index}.contract{which}", self._pack(contract, factor=0.5)

    def _score_scale(self) -> np.float32:
        return np.float32(BITS_PER_NAT / np.sqrt(np.float32(self._sizes.head_width)))

    def _distances(self, name: str) -> PackedMatrix:
        """A query carries its bias for content, so what its bias for distance differs by is a term of each key."""
        width, heads = self._sizes.width, self._sizes.heads
        distances = np.arange(self._reach, -self._reach - 2 * PANEL, -1)
        angles = distances[:, None] * _LONGEST_WAVE ** (np.arange(0, width, 2) / -width)
        waves = np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(-1, width).astype(np.float32)
        keys = portable_product(waves, self._checkpoint[f"{name}.relative_k_proj.weight"].T)
        by_head = keys.reshape(len(keys), heads, -1).transpose(1, 0, 2)
        rest = (self._checkpoint[f"{name}.bias_v"] - self._checkpoint[f"{name}.bias_u"]) * self._score_scale()
        biases = np.concatenate([portable_product(*pair) for pair in zip(by_head, rest, strict=True)])
        return pack_words(by_head.reshape(len(biases), -1), biases)
