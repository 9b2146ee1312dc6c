"""Shows a transducer's features, and compares it with sherpa-onnx, the format's own implementation."""

import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.fbank import Fbank
from streamd.models.contract import Chunk, Guidance
from streamd.models.diagnostics import Benchmark, Diagnostics
from streamd.models.sherpa.model import Transducer

log = logging.getLogger(__name__)


class TransducerDiagnostics(Diagnostics):
    def __init__(self, model: Transducer) -> None:
        self._model = model

    def front_end(self) -> Fbank:
        return Fbank(self._model.layout.style, self._model.layout.mel_bins)

    def figures(self, benchmark: Benchmark) -> dict[str, Any]:
        samples, _, update, sizes, threads = benchmark
        try:
            peer = SherpaOnnx(self._model, threads)
        except ImportError:
            log.warning("to compare with sherpa-onnx, run: pip install sherpa-onnx")
            return {}
        return {"throughput": {size: _throughputs(self._model, peer, samples, size, update) for size in sizes}}


class SherpaOnnx:
    """Raises `ImportError` unless the `sherpa-onnx` package is installed."""

    def __init__(self, model: Transducer, threads: int) -> None:
        import sherpa_onnx

        self._tail = np.zeros(model.tail_samples, np.float32)
        paths = {part: str(path) for part, path in vars(model.files).items()}
        self._recogniser = sherpa_onnx.OnlineRecognizer.from_transducer(
            **paths, num_threads=threads, feature_dim=model.layout.mel_bins
        )

    def decode(self, clips: Sequence[Floats], step_samples: int, language: str | None = None) -> list[Any]:
        """Each clip's result."""
        *_, streams = self.steps(clips, step_samples, language)
        return [self._recogniser.get_result_all(stream) for stream in streams]

    def steps(self, clips: Sequence[Floats], step_samples: int, language: str | None = None) -> Iterator[list[Any]]:
        """Feed all the clips a step at a time, and decode the ready ones as a batch."""
        recogniser = self._recogniser
        streams = [recogniser.create_stream() for _ in clips]
        for stream in streams if language else ():
            stream.set_option("language", language)
        for first in range(0, max(map(len, clips)), step_samples):
            for stream, clip in zip(streams, clips, strict=True):
                if first < len(clip):
                    stream.accept_waveform(SAMPLE_RATE, clip[first : first + step_samples])
                if first < len(clip) <= first + step_samples:
                    stream.accept_waveform(SAMPLE_RATE, self._tail)
                    stream.input_finished()
            while ready := [stream for stream in streams if recogniser.is_ready(stream)]:
                recogniser.decode_streams(ready)
            yield streams


def _throughputs(
    model: Transducer, sherpa: SherpaOnnx, samples: Floats, streams: int, step_samples: int
) -> list[float]:
    """Ours and sherpa-onnx's, in seconds of audio a second, features included.

    They take turns at each step, so that a change in the machine's speed falls on both alike.
    """
    clips = [np.roll(samples, len(samples) * slot // streams) for slot in range(streams)]

    def ours() -> Iterator[None]:
        states = [model.open(slot, Guidance()) for slot in range(streams)]
        for first in range(0, len(samples), step_samples):
            parts, closes = [clip[first : first + step_samples] for clip in clips], first + step_samples >= len(samples)
            model.step([(state, Chunk(part, part, 0, closes)) for state, part in zip(states, parts, strict=True)])
            yield

    for _ in range(2):  # the first round warms both
        spent_s, runs = [0.0, 0.0], (ours(), sherpa.steps(clips, step_samples))
        for _ in range(0, len(samples), step_samples):
            for index, run in enumerate(runs):
                started_s = time.perf_counter()
                next(run)
                spent_s[index] += time.perf_counter() - started_s
    return [streams * len(samples) / SAMPLE_RATE / each for each in spent_s]
