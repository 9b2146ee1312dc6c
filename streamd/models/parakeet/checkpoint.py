"""A Parakeet TDT checkpoint in the `transformers` layout: its sizes, and its weights as back ends want them."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from streamd.audio import Floats
from streamd.errors import ModelError
from streamd.models.weights import Safetensors, read_json

NORM_EPSILON = 1e-5
_LONGEST_WAVE = 10_000.0
# Every published checkpoint has these, and no back end computes any others.
_FIXED = {"hidden_act": "relu"}
_FIXED_IN_ENCODER = {
    "hidden_act": "silu",
    "subsampler_hidden_act": "relu",
    "subsampling_factor": 8,
    "subsampling_conv_kernel_size": 3,
    "subsampling_conv_stride": 2,
}


@dataclass(frozen=True)
class Architecture:
    mel_bins: int
    channels: int  # Of the subsampling.
    layers: int
    width: int
    heads: int
    hidden: int  # The width inside a feed-forward module.
    taps: int  # Of the convolution along time.
    scales_input: bool
    decoder_layers: int
    decoder_width: int
    blank: int  # It is the last token.
    durations: tuple[int, ...]
    tokens_per_frame: int

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    @property
    def logits(self) -> int:
        return self.blank + 1 + len(self.durations)


def _read_architecture(path: Path) -> Architecture:
    config = read_json(path)
    try:
        encoder = config["encoder_config"]
        needs = [(config, _FIXED | {"blank_token_id": config["vocab_size"] - 1})]
        needs += [(encoder, _FIXED_IN_ENCODER | {"num_key_value_heads": encoder["num_attention_heads"]})]
        for section, values in needs:
            for key, value in values.items():
                if section.get(key, value) != value:
                    raise ModelError(f"{path} has {key} {section[key]!r}, and streamd can run only {value!r}")
        return Architecture(
            encoder["num_mel_bins"],
            encoder["subsampling_conv_channels"],
            encoder["num_hidden_layers"],
            encoder["hidden_size"],
            encoder["num_attention_heads"],
            encoder["intermediate_size"],
            encoder["conv_kernel_size"],
            encoder["scale_input"],
            config["num_decoder_layers"],
            config["decoder_hidden_size"],
            config["blank_token_id"],
            tuple(config["durations"]),
            config["max_symbols_per_step"],
        )
    except KeyError as error:
        raise ModelError(f"{path} lacks {error}") from error


class ParakeetCheckpoint(Safetensors):
    def __init__(self, folder: Path) -> None:
        self.sizes = _read_architecture(folder / "config.json")
        super().__init__(folder)

    def identity(self) -> list[object]:
        return [*super().identity(), self.sizes]

    def pair(self, name: str) -> tuple[Floats, Floats]:
        """A layer's weight as it is stored, and its bias, which is zero if it has none."""
        weight, bias = self[f"{name}.weight"], f"{name}.bias"
        return weight, self[bias] if bias in self else np.zeros(len(weight), np.float32)

    def linear(self, *names: str) -> tuple[Floats, Floats]:
        """Linear layers or pointwise convolutions of one input, as one weight of [outputs, inputs] and its bias."""
        weights, biases = zip(*map(self.pair, names), strict=True)
        return np.concatenate([each.reshape(len(each), -1) for each in weights]), np.concatenate(biases)

    def subsampling_output(self) -> tuple[Floats, Floats]:
        """The linear layer after the subsampling, with the encoder's input scale. It reads bin after bin."""
        weight, bias = self.pair("encoder.subsampling.linear")
        by_bin = weight.reshape(len(weight), self.sizes.channels, -1).transpose(0, 2, 1).reshape(weight.shape)
        scale = np.float32(math.sqrt(self.sizes.width) if self.sizes.scales_input else 1)
        return by_bin * scale, bias * scale

    def depthwise(self, layer: int) -> tuple[Floats, Floats]:
        """The convolution along time as [taps, width], and its bias, with the batch norm that follows folded in."""
        name = f"encoder.layers.{layer}.conv"
        (taps, bias), (gain, shift) = self.pair(f"{name}.depthwise_conv"), self.pair(f"{name}.norm")
        gain = gain / np.sqrt(self[f"{name}.norm.running_var"] + np.float32(NORM_EPSILON))
        return taps[:, 0].T * gain, (bias - self[f"{name}.norm.running_mean"]) * gain + shift

    def distance_keys(self, layer: int, reach: int) -> Floats:
        """A key for each distance from a query back to a frame, from `reach` down to `-reach`, as rows of all heads."""
        width = self.sizes.width
        angles = np.arange(reach, -reach - 1, -1)[:, None] * _LONGEST_WAVE ** (np.arange(0, width, 2) / -width)
        waves = np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(-1, width).astype(np.float32)
        return waves @ self[f"encoder.layers.{layer}.self_attn.relative_k_proj.weight"].T

    def lstm(self, layer: int) -> tuple[Floats, Floats]:
        """One layer of the predictor, from its input and then its hidden values to the gates i, f, g and o."""
        weights, biases = ([self[f"decoder.lstm.{a}_{b}h_l{layer}"] for b in "ih"] for a in ("weight", "bias"))
        return np.hstack(weights), biases[0] + biases[1]
