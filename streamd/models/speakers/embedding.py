"""Turns speech into embeddings, which are alike for one voice. They are personal data: never store or log one."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.mel import FRAME_SAMPLES, HOP_SAMPLES, FilterBank
from streamd.audio.stft import rfft
from streamd.config import Settings
from streamd.errors import ModelError, one_line
from streamd.models.families import built_in
from streamd.models.speakers.checkpoint import read_checkpoint
from streamd.models.speakers.files import REMEDY, find_checkpoint
from streamd.runtime.cache import built_folder, fingerprint
from streamd.runtime.session import Session

VERSION = 1  # Of the graph, which is cached.
WIDTH = 192

_GRAPH = "campplus.onnx"
_BINS = 80
_FFT_SIZE = 512
_PRE_EMPHASIS = np.float32(0.97)
_MAX_FRAMES = 200
_LEAST_FRAMES = 40
_FRAMES_STEP = 20  # Inputs are repeated up to a multiple of this, so that many have one length and share a batch.
_MAX_BATCH = 8
_SCRIPTED_STEP_DB = 2


class Embedder(Protocol):
    def __call__(self, clips: Sequence[Floats]) -> Floats:
        """A unit vector for each clip, as [clips, WIDTH]. Several threads may call it at once."""


def load_embedder(settings: Settings) -> Embedder:
    """Blocks, perhaps for a download. Raises `ModelError` with the remedy."""
    if built_in(settings.speaker_model or settings.model):
        return by_loudness
    try:
        embedder = CamPlusPlus(find_checkpoint(settings), settings.cache_dir)
    except ModelError as error:
        raise ModelError(f"speakers cannot be labelled: {error}; {REMEDY}") from None
    return embedder


def by_loudness(clips: Sequence[Floats]) -> Floats:
    """The scripted model's voices are its tones at levels at least 3 dB apart."""
    peaks = np.array([np.abs(clip).max(initial=1e-5) for clip in clips])
    steps = np.round(20 * np.log10(peaks) / _SCRIPTED_STEP_DB).astype(int)
    vectors: Floats = np.eye(WIDTH, dtype=np.float32)[steps % WIDTH]
    return vectors


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), np.float32(1e-9))
    return scaled


class CamPlusPlus:
    def __init__(self, checkpoint: Path, cache_dir: Path) -> None:
        self._session = Session(_graph(checkpoint, cache_dir))
        mels = np.log1p(np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE) / 700)
        edges = np.linspace(np.log1p(20 / 700), mels[-1], _BINS + 2)
        triangles = [np.interp(mels, edges[index : index + 3], [0, 1, 0]) for index in range(_BINS)]
        self._filters = FilterBank(np.array(triangles, np.float32))
        self._window = (np.hanning(FRAME_SAMPLES) ** 0.85).astype(np.float32)
        try:
            self([np.zeros(SAMPLE_RATE, np.float32)])
        except Exception as error:  # The runtime's errors share no narrower base.
            raise ModelError(f"{checkpoint} is not CAM++ with {WIDTH} outputs ({one_line(error)})") from None

    def __call__(self, clips: Sequence[Floats]) -> Floats:
        """A long clip gets the mean of its parts."""
        by_length: dict[int, list[tuple[int, Floats]]] = defaultdict(list)
        for row, clip in enumerate(clips):
            features = self._features(clip)
            for part in np.array_split(features, -(-len(features) // _MAX_FRAMES)):
                frames = max(_LEAST_FRAMES, -(-len(part) // _FRAMES_STEP) * _FRAMES_STEP)
                by_length[frames].append((row, np.resize(part - part.mean(axis=0), (frames, _BINS))))
        sums = np.zeros((len(clips), WIDTH), np.float32)
        for parts in by_length.values():
            for first in range(0, len(parts), _MAX_BATCH):
                rows, batch = zip(*parts[first : first + _MAX_BATCH], strict=True)
                np.add.at(sums, list(rows), unit(self._session.run({"features": np.stack(batch)})["embeddings"]))
        return unit(np.nan_to_num(sums))

    def _features(self, clip: Floats) -> Floats:
        """Kaldi's filter bank, as [frames, bins]."""
        frames = sliding_window_view(np.pad(clip, (0, max(0, FRAME_SAMPLES - len(clip)))), FRAME_SAMPLES)[::HOP_SAMPLES]
        frames = frames - frames.mean(axis=1, keepdims=True)
        padded = np.zeros((len(frames), _FFT_SIZE), np.float32)
        padded[:, :FRAME_SAMPLES] = (frames - _PRE_EMPHASIS * np.hstack([frames[:, :1], frames[:, :-1]])) * self._window
        spectra = rfft(padded)
        features: Floats = np.log(np.maximum(self._filters(spectra.real**2 + spectra.imag**2), np.finfo("f4").eps))
        return features


def _graph(checkpoint: Path, cache_dir: Path) -> Path:
    def fill(folder: Path) -> None:
        from streamd.models.speakers.campplus import build  # It imports `onnx`, which is slow.

        try:
            (folder / _GRAPH).write_bytes(build(read_checkpoint(checkpoint), _BINS))
        except (KeyError, IndexError) as error:
            raise ModelError(f"{checkpoint} is not a checkpoint of CAM++ (it lacks {error})") from None

    try:
        with checkpoint.open("rb") as file:
            name = fingerprint(VERSION, hashlib.file_digest(file, "sha256").digest())
    except OSError as error:
        raise ModelError(f"cannot read {checkpoint}: {error.strerror}") from None
    return built_folder(cache_dir / f"speakers-{name}", fill) / _GRAPH
