"""What the model hears: its features, where the voice detector found speech, and the audio rebuilt from the STFT."""

import io
import warnings
import wave
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.mel import FRAME_SAMPLES, HOP_SAMPLES
from streamd.audio.stft import OverlapAdd, Stft, hann
from streamd.config import Settings
from streamd.engine.loading import Loaded
from streamd.errors import ModelError
from streamd.events import Final, Word
from streamd.measure.replay import replay
from streamd.models.vad.detector import BLOCK_SAMPLES, VadState

SPEECH_PROBABILITY = 0.5
_ROW_S = 10
_MEAN_CHUNK_SAMPLES = 600


@dataclass(frozen=True)
class Inspection:
    features: Floats
    speech: Floats  # This has a probability for each block.
    words: list[Word]
    rebuilt: Floats
    feature_difference: float  # This is the largest between streaming and one shot.
    audio_difference: float


def inspect(loaded: Loaded, settings: Settings, samples: Floats) -> Inspection:
    padded = np.pad(samples, (0, BLOCK_SAMPLES + -len(samples) % BLOCK_SAMPLES))
    chunks = np.split(
        padded, np.sort(np.random.default_rng(0).integers(len(padded), size=len(padded) // _MEAN_CHUNK_SAMPLES))
    )
    streaming, one_shot = (loaded.model.diagnostics().front_end() for _ in range(2))
    if streaming is None or one_shot is None:
        raise ModelError(f"{loaded.model.name} has no features to show; choose a model that hears speech")
    features = np.concatenate([streaming.push(chunk) for chunk in chunks])
    stft, inverse = Stft(hann(FRAME_SAMPLES), HOP_SAMPLES), OverlapAdd(hann(FRAME_SAMPLES), HOP_SAMPLES)
    rebuilt = np.concatenate([inverse.push(stft.push(chunk)) for chunk in chunks])[: len(samples)]
    events = replay(loaded, settings, samples, settings.language, partials=False)
    return Inspection(
        features,
        loaded.vad.detect([(VadState(), padded)])[0],
        [word for _, event in events if isinstance(event, Final) for word in event.words],
        rebuilt,
        float(np.abs(features - one_shot.push(padded)).max()),
        float(np.abs(rebuilt - samples).max()),
    )


def as_wav(inspection: Inspection) -> bytes:
    with wave.open(out := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((inspection.rebuilt * 32768).round().clip(-32768, 32767).astype("<i2").tobytes())
    return out.getvalue()


def as_png(inspection: Inspection, start_s: float) -> bytes:
    """Ten seconds a row: features, a green bar under speech, and each word over its start."""
    frames, bins = _ROW_S * SAMPLE_RATE // HOP_SAMPLES, inspection.features.shape[1]
    rows, peak = -(-len(inspection.features) // frames), float(inspection.features.max())
    figure = Figure(figsize=(16, 2.4 * rows), layout="constrained")
    blocks_s = start_s + np.arange(len(inspection.speech)) * BLOCK_SAMPLES / SAMPLE_RATE
    low = float(np.percentile(inspection.features, 15))
    for row, (axes,) in enumerate(figure.subplots(rows, squeeze=False)):
        left_s, part = start_s + row * _ROW_S, inspection.features[row * frames : (row + 1) * frames]
        extent = (left_s, left_s + _ROW_S * len(part) / frames, 0, bins)
        axes.imshow(part.T, "magma", origin="lower", aspect="auto", extent=extent, vmin=low, vmax=peak)
        axes.fill_between(
            blocks_s, -0.08 * bins, -0.01 * bins, where=inspection.speech >= SPEECH_PROBABILITY, color="#17a34a"
        )
        for index, word in enumerate(inspection.words):
            if word.start // _ROW_S == row:
                at_s, height = start_s + word.start, bins * (1.04 + 0.11 * (index % 2))
                axes.vlines(at_s, 0, height, color="#7dd3fc", linewidth=0.6)
                axes.text(at_s, height, word.word, fontsize=9, parse_math=False, clip_on=True)
        axes.set(xlim=(left_s, left_s + _ROW_S), ylim=(-0.09 * bins, 1.27 * bins), yticks=[0, bins], ylabel="mel bin")
    figure.supxlabel("seconds")
    with warnings.catch_warnings(action="ignore"):  # Matplotlib warns of every script that its font lacks.
        figure.savefig(out := io.BytesIO(), format="png")
    return out.getvalue()
