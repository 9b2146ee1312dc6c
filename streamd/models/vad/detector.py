"""Voice activity: the probability that each block of audio is speech, for a batch of streams."""

import importlib.util
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, pairwise
from pathlib import Path

import numpy as np

from streamd.audio import Floats
from streamd.errors import ModelError
from streamd.models.hub import fetch_file
from streamd.models.vad.silero import BLOCK_SAMPLES as BLOCK_SAMPLES
from streamd.models.vad.silero import CONTEXT_SAMPLES, MEMORY_WIDTH, load_silero

log = logging.getLogger(__name__)

Spans = Sequence[tuple[int, int]]

_MUTED_BLOCKS = 64  # After this many blocks of only zeros, Silero has nothing more to learn from them.

_TARGET_PEAK = 0.25
_MAX_GAIN = 100.0
_PEAK_DECAY = 0.99  # For each block, which makes 2.7 dB a second.

_NOISE_RISE = 1.01  # The energy detector's noise floor may climb by this factor with each block.
_LOUDEST_OVER_NOISE = 30  # It is also never further than this factor below the newest block.
_SPEECH_OVER_NOISE = 10  # A block with this many times the noise's power has even odds of being speech.
_QUIETEST_RMS = 3e-5  # This is one step of 16-bit audio.


@dataclass
class VadState:
    memory: Floats = field(default_factory=lambda: np.zeros((2, MEMORY_WIDTH), np.float32))
    context: Floats = field(default_factory=lambda: np.zeros(CONTEXT_SAMPLES, np.float32))
    peak: float = 0.0
    muted_blocks: int = 0
    noise_rms: float = _QUIETEST_RMS


def find_silero(configured: Path | None) -> Path | None:
    """The configured file, else the one in the `silero-vad` package, else the hub's."""
    if configured is not None:
        if not configured.is_file():
            raise ModelError(f"vad_model {configured} is not a file")
        return configured
    # It is found without being imported, because importing it needs PyTorch.
    package = importlib.util.find_spec("silero_vad")
    if package and package.origin:
        for name in ("silero_vad_16k_op15.onnx", "silero_vad.onnx"):
            if (path := Path(package.origin).parent / "data" / name).is_file():
                return path
    downloaded = fetch_file("onnx-community/silero-vad", "onnx/model.onnx")
    if downloaded is None:
        log.warning(
            "Silero VAD was not found, so the model hears every loud sound, which costs more CPU; "
            "run: pip install --no-deps silero-vad"
        )
    return downloaded


class Vad:
    """Silero if there is a file for it, and signal energy if not."""

    def __init__(self, path: Path | None, cache_dir: Path | None = None) -> None:
        self._silero = load_silero(path, cache_dir) if path else None

    def detect(self, batch: Sequence[tuple[VadState, Floats]]) -> list[Floats]:
        """Each stream brings whole blocks, and gets a probability for each."""
        blocks = [(state, samples.reshape(-1, BLOCK_SAMPLES)) for state, samples in batch]
        if self._silero is None or not blocks:
            return [_by_energy(state, own) for state, own in blocks]
        states, counts = [state for state, _ in blocks], [len(own) for _, own in blocks]
        joined, spans = np.concatenate([own for _, own in blocks]), list(pairwise(accumulate(counts, initial=0)))
        wanted, heard = _unmuted(states, spans, joined), _with_context(states, spans, _levelled(states, spans, joined))
        probabilities = np.zeros(len(joined), np.float32)
        if rows := [row for row, indices in enumerate(wanted) if indices]:
            memory = np.stack([states[row].memory for row in rows], axis=1)
            found, memory = self._silero([heard[wanted[row]] for row in rows], memory)
            probabilities[list(chain.from_iterable(wanted))] = np.concatenate(found)
            for column, row in enumerate(rows):
                states[row].memory = memory[:, column].copy()
        return [probabilities[start:end] for start, end in spans]


# These take all the streams' blocks as one array, in which each stream has a span.


def _unmuted(states: Sequence[VadState], spans: Spans, blocks: Floats) -> list[list[int]]:
    """For each stream, the blocks that are worth hearing."""
    sounds, wanted = (blocks != 0).any(axis=1).tolist(), []
    for state, span in zip(states, spans, strict=True):
        indices = []
        for index in range(*span):
            state.muted_blocks = 0 if sounds[index] else state.muted_blocks + 1
            if state.muted_blocks < _MUTED_BLOCKS:
                indices.append(index)
        wanted.append(indices)
    return wanted


def _levelled(states: Sequence[VadState], spans: Spans, blocks: Floats) -> Floats:
    """Raises quiet audio, which Silero would miss. The models get the audio as it came."""
    centred: Floats = blocks - blocks.mean(axis=1, keepdims=True)  # An offset would pass for loudness.
    peaks, gains = np.abs(centred).max(axis=1).tolist(), []
    for state, (start, end) in zip(states, spans, strict=True):
        for peak in peaks[start:end]:
            state.peak = max(peak, state.peak * _PEAK_DECAY, _TARGET_PEAK / _MAX_GAIN)
            gains.append(min(max(_TARGET_PEAK, state.peak), 1.0) / state.peak)
    return centred * np.array(gains, np.float32)[:, None]


def _with_context(states: Sequence[VadState], spans: Spans, blocks: Floats) -> Floats:
    joined = np.empty((len(blocks), CONTEXT_SAMPLES + BLOCK_SAMPLES), np.float32)
    joined[:, CONTEXT_SAMPLES:] = blocks
    joined[1:, :CONTEXT_SAMPLES] = blocks[:-1, -CONTEXT_SAMPLES:]
    for state, (start, end) in zip(states, spans, strict=True):
        joined[start, :CONTEXT_SAMPLES], state.context = state.context, blocks[end - 1, -CONTEXT_SAMPLES:].copy()
    return joined


def _by_energy(state: VadState, blocks: Floats) -> Floats:
    probabilities = np.empty(len(blocks), np.float32)
    for index, rms in enumerate(blocks.std(axis=1).tolist()):
        state.noise_rms = max(min(rms, max(state.noise_rms * _NOISE_RISE, rms / _LOUDEST_OVER_NOISE)), _QUIETEST_RMS)
        probabilities[index] = rms**2 / (rms**2 + _SPEECH_OVER_NOISE * state.noise_rms**2)
    return probabilities
