"""Parakeet in plain NumPy, straight from the checkpoint. It shares nothing with the back ends, so it can judge them."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from streamd.audio import Floats
from streamd.models.parakeet.checkpoint import NORM_EPSILON, ParakeetCheckpoint
from streamd.models.parakeet.requests import EncodeFrames


def _sigmoid(x: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x), np.float32)


class PlainParakeet:
    """A back end that is slow, and holds one weight in memory at a time."""

    name, slot_bytes, max_batch = "plain", 1, 1

    def __init__(self, checkpoint: ParakeetCheckpoint, cells: int) -> None:
        self._weights, self._sizes, self._cells = checkpoint, checkpoint.sizes, cells

    def reserve(self, slots: int) -> None:
        # A cell holds a key, a value, and the input of the convolution.
        self._slots = np.zeros((slots, self._sizes.layers, 3, self._cells, self._sizes.width), np.float32)

    def claim_memory(self) -> None:
        """It keeps no working memory."""

    def encode(self, batch: Sequence[tuple[int, EncodeFrames]], threads: int = 1) -> list[Floats]:
        return [self._encode(self._slots[slot], request) for slot, request in batch]

    def predict(self, tokens: NDArray[np.int64], states: Floats, threads: int = 1) -> tuple[Floats, Floats]:
        x, after = self._weights["decoder.embedding.weight"][tokens], np.empty_like(states)
        for layer in range(self._sizes.decoder_layers):
            weight, bias = self._weights.lstm(layer)
            write, keep, new, show = np.split(np.hstack([x, states[:, layer, 0]]) @ weight.T + bias, 4, axis=1)
            after[:, layer, 1] = _sigmoid(keep) * states[:, layer, 1] + _sigmoid(write) * np.tanh(new)
            after[:, layer, 0] = x = _sigmoid(show) * np.tanh(after[:, layer, 1])
        return self._linear(x, "decoder.decoder_projector"), after

    def join(self, frames: Floats, predicted: Floats, threads: int = 1) -> Floats:
        return self._linear(np.maximum(frames + predicted, 0), "joint.head")

    def _encode(self, slot: Floats, request: EncodeFrames) -> Floats:
        x = self._subsample(request.mels)[int(request.has_lead) :]
        seen = np.arange(request.sees, request.end) % self._cells
        for layer, cells in enumerate(slot):
            name = f"encoder.layers.{layer}"
            x = x + self._feed_forward(x, name, 1)
            x = x + self._attend(self._norm(x, f"{name}.norm_self_att"), layer, cells, seen)
            x = x + self._convolve(self._norm(x, f"{name}.norm_conv"), layer, cells[2], seen)
            x = self._norm(x + self._feed_forward(x, name, 2), f"{name}.norm_out")
        return self._linear(x, "encoder_projector")

    def _subsample(self, mels: Floats) -> Floats:
        image = mels[:, :, None]
        for index in (0, 2, 5):
            taps, bias = self._weights.pair(f"encoder.subsampling.layers.{index}")
            patches = sliding_window_view(np.pad(image, ((1, 1), (1, 1), (0, 0))), (3, 3), axis=(0, 1))[::2, ::2]
            image = np.einsum("tbcij,cij->tbc", patches, taps[:, 0]) + bias
            if index:
                image = self._linear(image, f"encoder.subsampling.layers.{index + 1}")
            image = np.maximum(image, 0)
        weight, bias = self._weights.subsampling_output()
        return image.reshape(len(image), -1) @ weight.T + bias

    def _attend(self, x: Floats, layer: int, cells: Floats, seen: NDArray[np.int64]) -> Floats:
        name, rows = f"encoder.layers.{layer}.self_attn", len(x)

        def by_head(values: Floats) -> Floats:
            return values.reshape(len(values), self._sizes.heads, -1).transpose(1, 0, 2)

        cells[0, seen[-rows:]], cells[1, seen[-rows:]] = (self._linear(x, f"{name}.{kind}_proj") for kind in "kv")
        queries, reach = by_head(self._linear(x, f"{name}.q_proj")), len(seen)
        by_content = (queries + self._weights[f"{name}.bias_u"][:, None]) @ by_head(cells[0, seen]).mT
        keys = by_head(self._weights.distance_keys(layer, reach))
        by_distance = (queries + self._weights[f"{name}.bias_v"][:, None]) @ keys.mT
        distances = np.arange(reach - rows, reach)[:, None] - np.arange(reach)
        scores = by_content + by_distance[:, np.arange(rows)[:, None], reach - distances]
        weights = np.exp((scores - scores.max(axis=2, keepdims=True)) / math.sqrt(self._sizes.head_width))
        mixed = weights / weights.sum(axis=2, keepdims=True) @ by_head(cells[1, seen])
        return self._linear(mixed.transpose(1, 0, 2).reshape(x.shape), f"{name}.o_proj")

    def _convolve(self, x: Floats, layer: int, cells: Floats, seen: NDArray[np.int64]) -> Floats:
        name, (taps, bias) = f"encoder.layers.{layer}.conv", self._weights.depthwise(layer)
        values, gates = np.split(self._linear(x, f"{name}.pointwise_conv1"), 2, axis=1)
        cells[seen[-len(x) :]] = values * _sigmoid(gates)
        padded = np.pad(cells[seen], ((len(taps) // 2, len(taps) // 2), (0, 0)))
        x = np.einsum("twk,kw->tw", sliding_window_view(padded, len(taps), axis=0)[-len(x) :], taps) + bias
        return self._linear(x * _sigmoid(x), f"{name}.pointwise_conv2")

    def _feed_forward(self, x: Floats, name: str, which: int) -> Floats:
        """Half of the module's output, as a layer has two of them."""
        x = self._linear(self._norm(x, f"{name}.norm_feed_forward{which}"), f"{name}.feed_forward{which}.linear1")
        return self._linear(x * _sigmoid(x), f"{name}.feed_forward{which}.linear2") * np.float32(0.5)

    def _linear(self, x: Floats, name: str) -> Floats:
        weight, bias = self._weights.linear(name)
        return x @ weight.T + bias

    def _norm(self, x: Floats, name: str) -> Floats:
        gain, bias = self._weights.pair(name)
        x = (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + NORM_EPSILON)
        return np.asarray(x * gain + bias)
