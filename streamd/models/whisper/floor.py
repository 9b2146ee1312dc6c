"""The least time that Whisper could take on this machine, and what its features cost."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.mel import FRAME_SAMPLES, HOP_SAMPLES, LogMel
from streamd.audio.stft import hann
from streamd.models.whisper.model import Whisper
from streamd.models.whisper.onnx.features import GraphFeatures, log_mel_of_power
from streamd.models.whisper.onnx.layers import Layers
from streamd.models.whisper.tuning import POSITION_SAMPLES
from streamd.runtime.graph import Graph, ints
from streamd.runtime.providers import Runtime
from streamd.runtime.session import DeviceTensor, Session
from streamd.runtime.timing import least_seconds

_MATRIX_ROWS = 1_024


def matrix_rate(model: Whisper, runtime: Runtime) -> float:
    """Multiply-adds a second, in the model's own precision, on one of its feed-forward layers with many rows."""
    weight, bias = model.checkpoint["encoder.layers.0.fc1.weight"], model.checkpoint["encoder.layers.0.fc1.bias"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        g = Layers(path := Path(folder, "rate.onnx"), model.checkpoint, model.precision)
        x = g.input("x", g.dtype, [_MATRIX_ROWS, weight.shape[1]])
        g.output("y", g.linear(x, weight, bias), g.dtype, [_MATRIX_ROWS, len(weight)])
        g.save()
        session = runtime.session("rate", path, heavy=True)
        rows = DeviceTensor.of(np.ones((_MATRIX_ROWS, weight.shape[1]), g.dtype), runtime.device)
        return _MATRIX_ROWS * weight.size / least_seconds(lambda: session.run({"x": rows}, keep=["y"]), repeats=30)[0]


def floor_s(model: Whisper, rate: float, tokens_per_s: float) -> float:
    """For a second of audio: each position through the encoder's weights once, and each token through the decoder's."""
    checkpoint, square = model.checkpoint, model.checkpoint.width**2
    stem = 6 * checkpoint.mel_bins * checkpoint.width + 3 * square
    position = stem + (12 * checkpoint.encoder.layers + 2 * checkpoint.decoder.layers) * square
    token = 14 * checkpoint.decoder.layers * square + model.vocabulary.no_timestamps * checkpoint.width
    return (position * SAMPLE_RATE / POSITION_SAMPLES + token * tokens_per_s) / rate


def feature_times(bins: int, runtime: Runtime, samples: Floats, update_samples: int) -> dict[str, float]:
    """Seconds for one update's STFT and log-mel. ONNX Runtime has its own STFT only on the CPU."""
    g = Graph()
    signal = g.input("signal", np.float32, [1, "samples", 1])
    spectra = g("STFT", signal, np.int64(HOP_SAMPLES), hann(FRAME_SAMPLES), np.int64(FRAME_SAMPLES))
    log_mel_of_power(g, g("Squeeze", g("ReduceSumSquare", spectra, ints(3)), ints(0, 3)), bins)
    overlapping = np.resize(samples, (1, update_samples + FRAME_SAMPLES - HOP_SAMPLES, 1))
    chunk = np.resize(samples, update_samples)
    ways: dict[str, Callable[[], object]] = {
        "fftw": partial(LogMel(bins).push, chunk),
        "onnx": partial(LogMel(bins, GraphFeatures(bins, runtime)).push, chunk),
        "runtime_stft": partial(Session(g.serialised()).run, {"signal": overlapping}),
    }
    return {name: least_seconds(way, repeats=200)[0] for name, way in ways.items()}
