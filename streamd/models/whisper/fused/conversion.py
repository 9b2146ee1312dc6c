"""Converts a checkpoint to packed arrays, in the order in which the kernels read them."""

from collections.abc import Iterator

import numpy as np

from streamd.audio import Floats
from streamd.kernels.layout import BITS_PER_NAT, PANEL
from streamd.kernels.packing import PackedMatrix, pack_bytes, pack_rows, pack_sketch, pack_words, portable_product
from streamd.kernels.weight_file import NamedWeight
from streamd.models.whisper.checkpoint import Checkpoint
from streamd.models.whisper.requests import MASKED
from streamd.models.whisper.rotation import residual_rotation

_CAUTIOUS_QUANTILE = 0.9  # One error stands for every token's, so it is among the larger.

Linear = tuple[Floats, Floats]
"""A weight of [outputs, inputs], and a bias."""


class Conversion:
    """Folds into the weights whatever can be: layer normalisation's gain and bias, the rotation and fixed factors."""

    def __init__(self, checkpoint: Checkpoint, tokens: int) -> None:
        self._checkpoint, self._tokens = checkpoint, tokens
        self._rotation = residual_rotation(checkpoint.width)

    def __len__(self) -> int:
        return 10 + 4 * self._checkpoint.encoder.layers + 6 * self._checkpoint.decoder.layers

    def __iter__(self) -> Iterator[NamedWeight]:
        yield from self._encoder()
        yield from self._decoder()
        for side in ("encoder", "decoder"):
            yield f"{side}.places", portable_product(self._checkpoint[f"{side}.embed_positions.weight"], self._rotation)
        embeddings = self._checkpoint["decoder.embed_tokens.weight"][: self._tokens]
        yield "embeddings", portable_product(embeddings, self._rotation).astype(np.float16)

    def _linear(self, name: str, factor: float = 1.0) -> Linear:
        weight, has_bias = self._checkpoint[f"{name}.weight"], f"{name}.bias" in self._checkpoint
        bias = self._checkpoint[f"{name}.bias"] if has_bias else np.zeros(len(weight), np.float32)
        return weight * np.float32(factor), bias * np.float32(factor)

    def _normalised(self, norm: str, *linears: Linear) -> Linear:
        """Layers that read the normalised residual stream, as one matrix."""
        gain, shift = self._linear(norm)
        weight, bias = (np.concatenate(parts) for parts in zip(*linears, strict=True))
        return portable_product(weight * gain, self._rotation), bias + portable_product(weight, shift)

    def _reading(self, norm: str, *linears: Linear) -> PackedMatrix:
        return pack_bytes(*self._normalised(norm, *linears))

    def _writing(self, name: str) -> PackedMatrix:
        """A layer whose result is added to the residual stream."""
        weight, bias = self._linear(name)
        return pack_bytes(portable_product(self._rotation.T, weight), portable_product(self._rotation.T, bias))

    def _attention(self, name: str, *others: str) -> Iterator[NamedWeight]:
        queries = self._linear(f"{name}.q_proj", float(BITS_PER_NAT) * self._checkpoint.encoder.head_width**-0.5)
        rest = (self._linear(f"{name}.{other}") for other in others)
        yield f"{name}.project", self._reading(f"{name}_layer_norm", queries, *rest)
        yield f"{name}.merge", self._writing(f"{name}.out_proj")

    def _feed_forward(self, layer: str) -> Iterator[NamedWeight]:
        yield f"{layer}.expand", self._reading(f"{layer}.final_layer_norm", self._linear(f"{layer}.fc1"))
        yield f"{layer}.contract", self._writing(f"{layer}.fc2")

    def _encoder(self) -> Iterator[NamedWeight]:
        for name in ("encoder.conv1", "encoder.conv2"):
            weight, bias = self._linear(name)
            yield name, pack_words(weight.transpose(0, 2, 1).reshape(len(weight), -1), bias)
        yield "rotation", pack_words(self._rotation.T)
        for index in range(self._checkpoint.encoder.layers):
            yield from self._attention(f"encoder.layers.{index}.self_attn", "k_proj", "v_proj")
            yield from self._feed_forward(f"encoder.layers.{index}")
        layers = range(self._checkpoint.decoder.layers)
        names = [f"decoder.layers.{index}.encoder_attn.{kind}_proj" for index in layers for kind in "kv"]
        yield "cross", self._reading("encoder.layer_norm", *map(self._linear, names))

    def _decoder(self) -> Iterator[NamedWeight]:
        for index in range(self._checkpoint.decoder.layers):
            yield from self._attention(f"decoder.layers.{index}.self_attn", "k_proj", "v_proj")
            yield from self._attention(f"decoder.layers.{index}.encoder_attn")
            yield from self._feed_forward(f"decoder.layers.{index}")
        name = "proj_out.weight" if "proj_out.weight" in self._checkpoint else "decoder.embed_tokens.weight"
        weight = self._checkpoint[name][: self._tokens]
        # What all tokens share changes no probability, and would only use up levels.
        weight = np.pad((weight - weight.mean(axis=0)) * BITS_PER_NAT, ((0, -self._tokens % PANEL), (0, 0)))
        bias = np.where(np.arange(len(weight)) < self._tokens, np.float32(0), np.float32(MASKED))
        weight, bias = self._normalised("decoder.layer_norm", (weight, bias))
        # Normalised rows add up to zero, so a weight's mean does nothing either.
        weight -= weight.mean(axis=1, keepdims=True)
        sketch, errors = pack_sketch(weight, bias)
        yield "sketch", sketch
        yield "sketch_error", np.quantile(errors[: self._tokens], [_CAUTIOUS_QUANTILE]).astype(np.float32)
        yield "tokens", pack_rows(weight, bias)
