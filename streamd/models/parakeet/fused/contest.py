"""The work on which the fused kernels are tried against ONNX Runtime: a live update, in a small random Parakeet."""

import json
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from streamd.audio import Floats
from streamd.kernels.library import Library
from streamd.kernels.trial import Contestant
from streamd.models.parakeet.checkpoint import ParakeetCheckpoint
from streamd.models.parakeet.fused.backend import FusedParakeet
from streamd.models.parakeet.onnx.backend import OnnxParakeet
from streamd.models.parakeet.requests import MELS_PER_FRAME, EncodeFrames, ParakeetBackend
from streamd.runtime.providers import Runtime

_WIDTH, _HEADS, _HIDDEN, _LAYERS, _TAPS = 512, 4, 2_048, 2, 9
_BINS, _CHANNELS, _DECODER_WIDTH, _TOKENS, _DURATIONS = 80, 64, 256, 1_000, [0, 1, 2]
_FRAMES, _NEW_FRAMES = 128, 16  # About ten seconds of audio, and the part of it that an update encodes.


def _shapes() -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    stages = "encoder.subsampling"
    shapes |= {f"{stages}.layers.{index}.weight": (_CHANNELS, 1, 3, 3) for index in (0, 2, 5)}
    shapes |= {f"{stages}.layers.{index}.weight": (_CHANNELS, _CHANNELS, 1, 1) for index in (3, 6)}
    shapes[f"{stages}.linear.weight"] = _WIDTH, _CHANNELS * _BINS // MELS_PER_FRAME
    layer: dict[str, tuple[int, ...]] = {
        **{f"norm_{part}.weight": (_WIDTH,) for part in ("feed_forward1", "self_att", "conv", "feed_forward2", "out")},
        **{f"feed_forward{which}.linear1.weight": (_HIDDEN, _WIDTH) for which in (1, 2)},
        **{f"feed_forward{which}.linear2.weight": (_WIDTH, _HIDDEN) for which in (1, 2)},
        **{f"self_attn.{kind}_proj.weight": (_WIDTH, _WIDTH) for kind in ("q", "k", "v", "o", "relative_k")},
        **{f"self_attn.bias_{kind}": (_HEADS, _WIDTH // _HEADS) for kind in "uv"},
        **{f"conv.norm.{part}": (_WIDTH,) for part in ("weight", "running_mean", "running_var")},
        "conv.pointwise_conv1.weight": (2 * _WIDTH, _WIDTH, 1),
        "conv.depthwise_conv.weight": (_WIDTH, 1, _TAPS),
        "conv.pointwise_conv2.weight": (_WIDTH, _WIDTH, 1),
    }
    shapes |= {f"encoder.layers.{index}.{name}": shape for index in range(_LAYERS) for name, shape in layer.items()}
    for side in ("ih", "hh"):
        shapes[f"decoder.lstm.weight_{side}_l0"] = 4 * _DECODER_WIDTH, _DECODER_WIDTH
        shapes[f"decoder.lstm.bias_{side}_l0"] = (4 * _DECODER_WIDTH,)
    return shapes | {
        "encoder_projector.weight": (_DECODER_WIDTH, _WIDTH),
        "decoder.embedding.weight": (_TOKENS, _DECODER_WIDTH),
        "decoder.decoder_projector.weight": (_DECODER_WIDTH, _DECODER_WIDTH),
        "joint.head.weight": (_TOKENS + len(_DURATIONS), _DECODER_WIDTH),
    }


def _random_parakeet(folder: Path, random: np.random.Generator) -> ParakeetCheckpoint:
    def draw(shape: tuple[int, ...]) -> Floats:
        if len(shape) == 1:
            return 0.5 + random.random(shape, np.float32)
        return random.standard_normal(shape, np.float32) * np.float32(np.prod(shape[1:]) ** -0.5)

    encoder = {"hidden_size": _WIDTH, "num_attention_heads": _HEADS, "intermediate_size": _HIDDEN}
    encoder |= {"num_hidden_layers": _LAYERS, "conv_kernel_size": _TAPS, "scale_input": False}
    encoder |= {"num_mel_bins": _BINS, "subsampling_conv_channels": _CHANNELS}
    config = {"encoder_config": encoder, "durations": _DURATIONS, "max_symbols_per_step": 1, "num_decoder_layers": 1}
    config |= {"blank_token_id": _TOKENS - 1, "vocab_size": _TOKENS, "decoder_hidden_size": _DECODER_WIDTH}
    (folder / "config.json").write_text(json.dumps(config))
    save_file({name: draw(shape) for name, shape in _shapes().items()}, folder / "model.safetensors")
    return ParakeetCheckpoint(folder)


def _update(backend: ParakeetBackend, mels: Floats, first: int, threads: int) -> Floats:
    [frames] = backend.encode([(0, EncodeFrames(mels[first * MELS_PER_FRAME :], 0, first, _FRAMES))], threads)
    predicted, _ = backend.predict(np.array([1]), np.zeros((1, 1, 2, _DECODER_WIDTH), np.float32), threads)
    powers = np.exp(backend.join(frames, predicted.repeat(len(frames), axis=0), threads))
    probabilities: Floats = powers / powers.sum(axis=1, keepdims=True)
    return probabilities


def contestants(library: Library, folder: Path) -> list[Contestant]:
    random = np.random.default_rng(0)
    checkpoint = _random_parakeet(folder, random)
    mels = random.standard_normal((_FRAMES * MELS_PER_FRAME, _BINS), np.float32)
    fused = FusedParakeet(checkpoint, library, folder, _FRAMES)
    backends: list[ParakeetBackend] = [fused, OnnxParakeet(checkpoint, Runtime("cpu", 1, folder), "int8", _FRAMES)]
    for backend in backends:
        backend.reserve(1)
        _update(backend, mels, 0, 1)
    return [partial(_update, backend, mels, _FRAMES - _NEW_FRAMES) for backend in backends]
