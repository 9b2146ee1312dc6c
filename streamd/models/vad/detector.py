"""Voice activity: the probability that each block of audio is speech, for a batch of streams."""

import importlib.util
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from streamd.audio import Floats
from streamd.errors import ModelError
from streamd.models.hub import fetch_file
from streamd.models.vad.silero import BLOCK_SAMPLES as BLOCK_SAMPLES
from streamd.models.vad.silero import CONTEXT_SAMPLES, MEMORY_WIDTH, load_silero

log = logging.getLogger(__name__)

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
        if self._silero is None:
            return [_by_energy(state, own) for state, own in blocks]
        probabilities = [np.zeros(len(own), np.float32) for _, own in blocks]
        wanted = [_unmuted(state, own) for state, own in blocks]
        heard = [_with_context(state, _levelled(state, own)) for state, own in blocks]
        if rows := [row for row, indices in enumerate(wanted) if indices]:
            memory = np.stack([blocks[row][0].memory for row in rows], axis=1)
            found, memory = self._silero([heard[row][wanted[row]] for row in rows], memory)
            for column, row in enumerate(rows):
                probabilities[row][wanted[row]] = found[column]
                blocks[row][0].memory = memory[:, column].copy()
        return probabilities


def _unmuted(state: VadState, blocks: Floats) -> list[int]:
    """The blocks that are worth hearing."""
    indices = []
    for index, sounds in enumerate(np.count_nonzero(blocks, axis=1).tolist()):
        state.muted_blocks = 0 if sounds else state.muted_blocks + 1
        if state.muted_blocks < _MUTED_BLOCKS:
            indices.append(index)
    return indices


def _levelled(state: VadState, blocks: Floats) -> Floats:
    """Raises quiet audio, which Silero would miss. The models get the audio as it came."""
    centred: Floats = blocks - blocks.mean(axis=1, keepdims=True)  # An offset would pass for loudness.
    gains = np.empty((len(blocks), 1), np.float32)
    for index, peak in enumerate(np.abs(centred).max(axis=1).tolist()):
        state.peak = max(peak, state.peak * _PEAK_DECAY, _TARGET_PEAK / _MAX_GAIN)
        gains[index] = min(max(_TARGET_PEAK, state.peak), 1.0) / state.peak
    return centred * gains


def _with_context(state: VadState, blocks: Floats) -> Floats:
    joined = np.empty((len(blocks), CONTEXT_SAMPLES + BLOCK_SAMPLES), np.float32)
    joined[:, CONTEXT_SAMPLES:] = blocks
    joined[0, :CONTEXT_SAMPLES] = state.context
    joined[1:, :CONTEXT_SAMPLES] = blocks[:-1, -CONTEXT_SAMPLES:]
    state.context = blocks[-1, -CONTEXT_SAMPLES:].copy()
    return joined


def _by_energy(state: VadState, blocks: Floats) -> Floats:
    probabilities = np.empty(len(blocks), np.float32)
    for index, rms in enumerate(blocks.std(axis=1).tolist()):
        state.noise_rms = max(min(rms, max(state.noise_rms * _NOISE_RISE, rms / _LOUDEST_OVER_NOISE)), _QUIETEST_RMS)
        probabilities[index] = rms**2 / (rms**2 + _SPEECH_OVER_NOISE * state.noise_rms**2)
    return probabilities
