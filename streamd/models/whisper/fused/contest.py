"""The work on which the fused kernels are tried against ONNX Runtime: a live update, in a small random Whisper."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from streamd.audio import Floats
from streamd.kernels.library import Library
from streamd.kernels.trial import Contestant
from streamd.models.whisper.checkpoint import Checkpoint
from streamd.models.whisper.fused.backend import FusedBackend
from streamd.models.whisper.onnx.backend import OnnxBackend
from streamd.models.whisper.requests import PAGE_CELLS, STEM_FRAMES, Backend, Decode, Encode, View
from streamd.models.whisper.vocabulary import Vocabulary
from streamd.runtime.providers import Runtime

_SPECIAL = ["endoftext", "startoftranscript", "en", "de", "translate", "transcribe", "startofprev", "nospeech"]
_POSITIONS = 100
_PAGES, _NEW_PAGES = 16, 3  # About five seconds of audio, and the part of it that an update encodes.
_DRAFT_TOKENS, _NEW_TOKENS = 12, 3


def random_whisper(
    folder: Path,
    draw: Callable[..., Floats],
    width: int,
    head_width: int,
    hidden: int,
    bins: int,
    depth: int,
    text: int,
) -> tuple[Checkpoint, Vocabulary]:
    """Write a checkpoint with about `text` tokens, whose weights come from `draw(*shape, spread=...)`."""

    def linear(name: str, outputs: int, *inputs: int) -> None:
        weights[f"{name}.weight"] = draw(outputs, *inputs, spread=np.prod(inputs) ** -0.5)
        weights[f"{name}.bias"] = draw(outputs, spread=0.1)

    def norm(name: str) -> None:
        weights[f"{name}.weight"], weights[f"{name}.bias"] = 1 + draw(width, spread=0.2), draw(width, spread=0.1)

    names = ["[", "(", ".", ",", *(f"t{index}" for index in range(text))]
    names += (f"<|{each}|>" for each in (*_SPECIAL, "notimestamps"))
    config = {"model_type": "whisper", "num_mel_bins": bins, "d_model": width, "vocab_size": len(names)}
    config |= {"max_source_positions": _POSITIONS, "max_target_positions": _POSITIONS, "is_multilingual": True}
    config |= {"suppress_tokens": [5, 6], "alignment_heads": [[layer, 0] for layer in range(depth)]}
    weights = {"decoder.embed_tokens.weight": draw(len(names), width, spread=2 * width**-0.5)}
    linear("encoder.conv1", width, bins, 3)
    linear("encoder.conv2", width, width, 3)
    for side, attentions in (("encoder", ["self_attn"]), ("decoder", ["self_attn", "encoder_attn"])):
        config |= {f"{side}_layers": depth, f"{side}_attention_heads": width // head_width}
        weights[f"{side}.embed_positions.weight"] = draw(_POSITIONS, width, spread=0.5)
        norm(f"{side}.layer_norm")
        for layer in (f"{side}.layers.{index}" for index in range(depth)):
            for attention in attentions:
                norm(f"{layer}.{attention}_layer_norm")
                for kind in ("q", "k", "v", "out"):
                    linear(f"{layer}.{attention}.{kind}_proj", width, width)
            norm(f"{layer}.final_layer_norm")
            linear(f"{layer}.fc1", hidden, width)
            linear(f"{layer}.fc2", width, hidden)
    ids = {name: token for token, name in enumerate(names)}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": ids}, "added_tokens": []}))
    save_file(weights, folder / "model.safetensors")
    checkpoint = Checkpoint(folder)
    return checkpoint, Vocabulary(checkpoint)


def _view(pages: int) -> View:
    return View(np.arange(pages), np.zeros((pages, PAGE_CELLS), np.float32))


def _encode(backend: Backend, frames: Floats, first_page: int, threads: int) -> None:
    cells = np.arange(first_page * PAGE_CELLS, len(frames))
    request = Encode(frames[cells], cells % _POSITIONS, cells, np.zeros(len(cells), np.float32), _view(first_page))
    backend.encode([(0, request)], threads)


def _update(backend: Backend, frames: Floats, threads: int) -> Floats:
    _encode(backend, frames, _PAGES - _NEW_PAGES, threads)
    requests = [Decode(list(range(_DRAFT_TOKENS)), 0, _DRAFT_TOKENS, _view(_PAGES))]
    requests += (Decode([token], _DRAFT_TOKENS + token, 1, _view(_PAGES)) for token in range(_NEW_TOKENS))
    predictions = [each for request in requests for each in backend.decode([(0, request)], threads)[0]]
    return np.hstack([(each.probability, *each.language_probabilities) for each in predictions])


def contestants(library: Library, folder: Path) -> list[Contestant]:
    random, cells = np.random.default_rng(0), _PAGES * PAGE_CELLS

    def draw(*shape: int, spread: float) -> Floats:
        return random.standard_normal(shape, np.float32) * np.float32(spread)

    whisper = random_whisper(folder, draw, width=384, head_width=64, hidden=1_536, bins=80, depth=2, text=4_000)
    frames = draw(cells, STEM_FRAMES, whisper[0].mel_bins, spread=1)
    fused = FusedBackend(*whisper, library, folder, cells)
    backends: list[Backend] = [fused, OnnxBackend(*whisper, Runtime("cpu", 1, folder), "int8", cells)]
    for backend in backends:
        backend.reserve(1)
        _encode(backend, frames, 0, 1)
    return [partial(_update, backend, frames) for backend in backends]
