"""Runs a transducer's files through sherpa-onnx, the format's own implementation, to compare with."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.models.contract import Chunk
from streamd.models.transducer.model import Transducer


class Sherpa:
    """Raises `ImportError` unless the `sherpa-onnx` package is installed."""

    def __init__(self, model: Transducer, threads: int) -> None:
        import sherpa_onnx

        self._tail = np.zeros(model.tail_samples, np.float32)
        paths = {part: str(path) for part, path in vars(model.files).items()}
        self._recogniser = sherpa_onnx.OnlineRecognizer.from_transducer(
            **paths, num_threads=threads, feature_dim=model.layout.mel_bins
        )

    def decode(self, clips: Sequence[Floats], step_samples: int, language: str | None = None) -> list[Any]:
        """Feed all the clips a step at a time, and decode the ready ones as a batch. Returns each one's result."""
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
        return [recogniser.get_result_all(stream) for stream in streams]


def throughputs(model: Transducer, sherpa: Sherpa, samples: Floats, streams: int, step_samples: int) -> list[float]:
    """Ours and sherpa-onnx's, in seconds of audio a second: the better of two turns each, features included."""
    clips = [np.roll(samples, len(samples) * slot // streams) for slot in range(streams)]

    def ours() -> None:
        states = [model.open(slot, "auto", "") for slot in range(streams)]
        for first in range(0, len(samples), step_samples):
            parts, closes = [clip[first : first + step_samples] for clip in clips], first + step_samples >= len(samples)
            model.step([(state, Chunk(part, part, 0, closes)) for state, part in zip(states, parts, strict=True)])

    best_s = [float("inf")] * 2
    jobs: list[Callable[[], object]] = [ours, lambda: sherpa.decode(clips, step_samples)]
    for index, job in [*enumerate(jobs)] * 2:
        started_s = time.perf_counter()
        job()
        best_s[index] = min(best_s[index], time.perf_counter() - started_s)
    return [streams * len(samples) / SAMPLE_RATE / each for each in best_s]
