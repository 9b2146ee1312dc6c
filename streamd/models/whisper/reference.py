"""Whisper in plain NumPy, straight from the checkpoint. It shares nothing with the back ends, so it can judge them."""

import logging
import math
import re
from pathlib import Path

import numpy as np

from streamd.audio import Floats
from streamd.audio.mel import LogMel
from streamd.models.whisper.checkpoint import Checkpoint
from streamd.models.whisper.model import Whisper
from streamd.models.whisper.requests import Decode, Encode
from streamd.models.whisper.tuning import POSITION_SAMPLES
from streamd.models.whisper.window import PaddedWindow
from streamd.runtime.cache import built_folder, fingerprint

log = logging.getLogger(__name__)

VERSION = 2
"""Raise this when the question or the answer changes, so that caches are rebuilt."""

_LIKELIEST = 16  # After each token, the probabilities of this many text tokens are compared.
_NEGLIGIBLE = 1e-6  # Where no text token has this probability, any of them is as good a choice.
_EPSILON = 1e-5
_ANSWER = "probabilities.npz"


def disagreement(model: Whisper, samples: Floats, text: str, cache_dir: Path) -> float:
    """The share of probability that the back end misplaces as it reads `text`, as a mean over the tokens.

    The model need not know the text's language. This overwrites slot 0.
    """
    checkpoint, vocabulary = model.checkpoint, model.vocabulary
    window = PaddedWindow(LogMel(checkpoint.mel_bins, model.features), checkpoint.encoder.positions, model.tuning)
    window.append(heard := samples[: window.capacity * POSITION_SAMPLES], np.ones_like(heard))
    audio = window.encode(deep=True)
    words = [word.encode() for word in re.findall(r" \w+|\S", f" {text}")]
    tokens = vocabulary.opening(next(iter(vocabulary.languages)))
    tokens += [vocabulary.pieces.index(word) for word in words if word in vocabulary.pieces]

    def build(draft: Path) -> None:
        log.info("computing what %s should make of the self-test's recording, once", model.name)
        checkpoint.verify()
        exact = _Plain(checkpoint).probabilities(audio, tokens, vocabulary.no_timestamps + 1)
        allowed = np.setdiff1d(np.arange(vocabulary.end), vocabulary.suppressed)
        likeliest = allowed[np.argsort(exact[:, allowed])[:, -_LIKELIEST:]]
        np.savez(draft / _ANSWER, likeliest=likeliest, exact=exact[:, [*np.unique(likeliest), *vocabulary.watched]])

    key = fingerprint(VERSION, checkpoint.identity(), model.tuning, tokens, len(samples))
    with np.load(built_folder(cache_dir / f"self-test-{key}", build) / _ANSWER) as answer:
        likeliest, exact = answer["likeliest"], answer["exact"]
    asked = np.unique(likeliest)
    model.backend.encode([(0, audio)])
    (predictions,) = model.backend.decode([(0, Decode(tokens, 0, len(tokens), window.view(), asked=asked))])
    found = [
        [*each.asked_probabilities, each.end_probability, each.no_speech_probability, *each.language_probabilities]
        for each in predictions
    ]
    errors = np.array(found) - exact
    # The tokens that were not asked about count as one more.
    misplaced = (np.abs(errors).sum(axis=1) + np.abs(errors.sum(axis=1))) / 2
    # The back end also chooses the token. If that is none of the likeliest, the right probabilities count for nothing.
    is_stray = [each.token not in own for each, own in zip(predictions, likeliest, strict=True)]
    has_choice = exact[np.arange(len(exact)), np.searchsorted(asked, likeliest[:, -1])] > _NEGLIGIBLE
    misplaced[has_choice & is_stray] = 1
    return float(misplaced.mean())


def _softmax(scores: Floats) -> Floats:
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def _gelu(x: Floats) -> Floats:
    return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))))


class _Plain:
    """Holds one weight in memory at a time."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._weights = checkpoint

    def probabilities(self, audio: Encode, tokens: list[int], vocabulary_size: int) -> Floats:
        """Of every token, after each of `tokens`. `audio` is the first request of its window."""
        weights, heard = self._weights, self._encode(audio)
        embeddings = weights["decoder.embed_tokens.weight"]
        x = embeddings[tokens] + weights["decoder.embed_positions.weight"][: len(tokens)]
        causal = np.triu(np.full((len(x), len(x)), -np.inf, np.float32), 1)
        for layer in (f"decoder.layers.{index}" for index in range(weights.decoder.layers)):
            x = self._attend(x, f"{layer}.self_attn", weights.decoder.heads, causal)
            x = self._attend(x, f"{layer}.encoder_attn", weights.decoder.heads, audio.bias, heard)
            x = self._feed_forward(x, layer)
        outputs = weights["proj_out.weight"] if "proj_out.weight" in weights else embeddings  # noqa: SIM401
        return _softmax(self._norm(x, "decoder.layer_norm") @ outputs[:vocabulary_size].T)

    def _encode(self, audio: Encode) -> Floats:
        weights = self._weights
        taps = np.lib.stride_tricks.sliding_window_view(audio.frames, 3, axis=1)
        hidden = _gelu(self._linear(taps.reshape(audio.rows, 3, -1), "encoder.conv1"))
        hidden[audio.positions == 0, 0] = 0  # This is the second convolution's padding.
        x = _gelu(self._linear(hidden.transpose(0, 2, 1).reshape(audio.rows, -1), "encoder.conv2"))
        x += weights["encoder.embed_positions.weight"][audio.positions]
        for layer in (f"encoder.layers.{index}" for index in range(weights.encoder.layers)):
            x = self._feed_forward(self._attend(x, f"{layer}.self_attn", weights.encoder.heads, audio.bias), layer)
        return self._norm(x, "encoder.layer_norm")

    def _linear(self, x: Floats, name: str) -> Floats:
        weight = self._weights[f"{name}.weight"]
        product = x @ weight.reshape(len(weight), -1).T
        return product + self._weights[f"{name}.bias"] if f"{name}.bias" in self._weights else product

    def _norm(self, x: Floats, name: str) -> Floats:
        x = (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + _EPSILON)
        return np.asarray(x * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"])

    def _attend(self, x: Floats, name: str, heads: int, bias: Floats, heard: Floats | None = None) -> Floats:
        normed = self._norm(x, f"{name}_layer_norm")
        source = normed if heard is None else heard
        queries, keys, values = (
            self._linear(rows, f"{name}.{kind}_proj").reshape(len(rows), heads, -1).transpose(1, 0, 2)
            for kind, rows in (("q", normed), ("k", source), ("v", source))
        )
        mixed = _softmax(queries @ keys.transpose(0, 2, 1) / math.sqrt(keys.shape[-1]) + bias) @ values
        return x + self._linear(mixed.transpose(1, 0, 2).reshape(x.shape), f"{name}.out_proj")

    def _feed_forward(self, x: Floats, layer: str) -> Floats:
        hidden = _gelu(self._linear(self._norm(x, f"{layer}.final_layer_norm"), f"{layer}.fc1"))
        return x + self._linear(hidden, f"{layer}.fc2")
