"""Where the time goes: by stage and batch size, against the floor that the machine's matrix rate sets."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.mel import FRAME_SAMPLES, HOP_SAMPLES, LogMel
from streamd.audio.stft import hann
from streamd.engine.loading import Loaded
from streamd.models.contract import Chunk, Guidance
from streamd.models.vad.detector import BLOCK_SAMPLES, VadState
from streamd.models.whisper.model import Whisper
from streamd.models.whisper.onnx.features import GraphFeatures, log_mel_of_power
from streamd.models.whisper.onnx.layers import Layers
from streamd.models.whisper.requests import Backend, Decode, Encode, Prediction
from streamd.models.whisper.tuning import POSITION_SAMPLES
from streamd.runtime.graph import Graph, ints
from streamd.runtime.providers import Runtime
from streamd.runtime.session import DeviceTensor, Session, Tensors

_MATRIX_ROWS = 1_024
_PRODUCT_ROWS = (1, 6, 24, 96, 384)  # From one token to a batch of long updates.
_PRODUCT_LAYERS = 6  # Their weights are too many for the core's own cache, as in a real call.


class TimedSession(Session):
    spent_s = 0.0

    def run(self, inputs: Tensors, **options: Any) -> dict[str, Any]:
        started_s = time.perf_counter()
        outputs = super().run(inputs, **options)
        self.spent_s += time.perf_counter() - started_s
        return outputs


class _TimedBackend:
    """Times a back end that has no sessions to time."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.spent_s = {"encoder": 0.0, "decoder": 0.0}

    def encode(self, batch: Sequence[tuple[int, Encode]], threads: int = 1) -> None:
        started_s = time.perf_counter()
        self._backend.encode(batch, threads)
        self.spent_s["encoder"] += time.perf_counter() - started_s

    def decode(self, batch: Sequence[tuple[int, Decode]], threads: int = 1) -> list[list[Prediction]]:
        started_s = time.perf_counter()
        answers = self._backend.decode(batch, threads)
        self.spent_s["decoder"] += time.perf_counter() - started_s
        return answers


@contextmanager
def _timed_stages(loaded: Loaded) -> Iterator[dict[str, float]]:
    """Gives a table that, afterwards, holds the seconds that each of the model's stages took."""
    model, spent_s = loaded.model, defaultdict[str, float](float)
    sessions = {name: each for name, each in loaded.runtime.sessions.items() if isinstance(each, TimedSession)}
    for session in sessions.values():
        session.spent_s = 0.0
    if isinstance(model, Whisper) and model.backend.name != "onnx":
        backend, timed = model.backend, _TimedBackend(model.backend)
        model.backend = cast(Backend, timed)
        try:
            yield spent_s
        finally:
            model.backend = backend
        spent_s |= timed.spent_s
    else:
        yield spent_s
    for name, session in sessions.items():
        spent_s[name if name in ("encoder", "decoder", "joiner", "features") else "state"] += session.spent_s


def _best_s(job: Callable[[], object], repeats: int) -> float:
    """The least of several runs, because noise only ever adds."""
    times_s = []
    for _ in range(repeats):
        started_s = time.perf_counter()
        job()
        times_s.append(time.perf_counter() - started_s)
    return min(times_s)


def stage_times(
    loaded: Loaded, samples: Floats, language: str, streams: int, update_samples: int
) -> tuple[dict[str, float], str]:
    """Seconds for each second of audio, by stage, as `streams` streams step together; and the first one's text.

    Each starts at another place in `samples` and wraps around. `loaded` must have `TimedSession`s.
    """
    samples = np.pad(samples, (0, -len(samples) % update_samples))
    audio = [np.roll(samples, -(len(samples) * slot // streams)) for slot in range(streams)]
    states = [loaded.model.open(slot, Guidance(language)) for slot in range(streams)]
    listeners, text = [VadState() for _ in audio], ""
    vad_s = steps_s = 0.0
    with _timed_stages(loaded) as spent:
        for first in range(0, len(samples), update_samples):
            parts = [each[first : first + update_samples] for each in audio]
            started_s, closes = time.perf_counter(), first + update_samples == len(samples)
            probabilities = loaded.vad.listen(list(zip(listeners, parts, strict=True)))
            heard_s = time.perf_counter()
            speech = [own.repeat(BLOCK_SAMPLES) for own in probabilities]
            chunks = [Chunk(part, own, 0, closes, live=True) for part, own in zip(parts, speech, strict=True)]
            updates = loaded.model.step(list(zip(states, chunks, strict=True)), loaded.step_cores)
            text += "".join(piece.text for piece in updates[0].settled)
            vad_s, steps_s = vad_s + heard_s - started_s, steps_s + time.perf_counter() - heard_s
    stages = {"vad": vad_s, **spent, "host": steps_s - sum(spent.values()), "total": vad_s + steps_s}
    return {stage: spent_s * SAMPLE_RATE / len(samples) / streams for stage, spent_s in stages.items()}, text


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
        return _MATRIX_ROWS * weight.size / _best_s(lambda: session.run({"x": rows}, keep=["y"]), 30)


def kernel_rates(model: Whisper) -> dict[str, Any] | None:
    """The fused kernels' multiply-adds a second on one core: its peak, and the feed-forward products' by their rows."""
    if model.backend.name != "fused":
        return None
    from streamd.kernels import rates
    from streamd.models.whisper.fused.backend import FusedBackend

    backend = cast(FusedBackend, model.backend)
    layers = backend.weights.encoder.layers
    matrices = [layers[index].expand for index in range(min(backend.weights.encoder.depth, _PRODUCT_LAYERS))]
    products = {rows: rates.product_rate(backend.crew, matrices, rows) for rows in _PRODUCT_ROWS}
    return {"target": backend.library.target.name, "peak": rates.peak_rate(backend.library), "products": products}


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
    jobs: dict[str, Callable[[], object]] = {
        "fftw": partial(LogMel(bins).push, chunk),
        "onnx": partial(LogMel(bins, GraphFeatures(bins, runtime)).push, chunk),
        "runtime_stft": partial(Session(g.serialised()).run, {"signal": overlapping}),
    }
    return {name: _best_s(job, 200) for name, job in jobs.items()}


def update_costs(loaded: Loaded, clips: Sequence[Floats], language: str, update_samples: int) -> list[float]:
    """The CPU time of every update that leaves a stream with 4 to 7 s of audio, refreshes and all."""
    costs_s = []
    for clip in clips:
        state, vad_state = loaded.model.open(0, Guidance(language)), VadState()
        for end in range(update_samples, min(len(clip), 7 * SAMPLE_RATE) + 1, update_samples):
            part, started_s = clip[end - update_samples : end], time.process_time()
            speech = loaded.vad.listen([(vad_state, part)])[0].repeat(BLOCK_SAMPLES)
            loaded.model.step([(state, Chunk(part, speech, 0, closes=False, live=True))])
            if end >= 4 * SAMPLE_RATE:
                costs_s.append(time.process_time() - started_s)
    return costs_s
