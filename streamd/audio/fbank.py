"""Kaldi-style filter-bank features, as streaming transducers are given them."""

from functools import cache
from typing import Literal

import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.mel import FRAME_SAMPLES, HOP_SAMPLES, FilterBank, slaney_filters
from streamd.audio.stft import Framer, hann, rfft

Style = Literal["icefall", "nemo"]

_FFT_SIZE = 512
_LEAD_SAMPLES = (FRAME_SAMPLES - HOP_SAMPLES) // 2
_PRE_EMPHASIS = np.float32(0.97)


@cache
def _window_and_filters(style: Style, bins: int) -> tuple[Floats, FilterBank]:
    if style == "nemo":
        return hann(FRAME_SAMPLES), FilterBank(slaney_filters(bins, _FFT_SIZE))
    mels = np.log1p(np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE) / 700)
    edges = np.linspace(np.log1p(20 / 700), np.log1p(7_600 / 700), bins + 2)
    filters = np.array([np.interp(mels, edges[index : index + 3], [0, 1, 0]) for index in range(bins)], np.float32)
    return (np.hanning(FRAME_SAMPLES) ** 0.85).astype(np.float32), FilterBank(filters)


class Fbank:
    """Frame t is centred on sample 160 t + 80."""

    def __init__(self, style: Style, bins: int) -> None:
        self._style, self.bins = style, bins
        self._window, self._filters = _window_and_filters(style, bins)
        self._framer = Framer(FRAME_SAMPLES, HOP_SAMPLES, _LEAD_SAMPLES, repeat_edge=True)

    def push(self, samples: Floats) -> Floats:
        """The frames that `samples` complete, as [frames, bins]."""
        frames = self._framer.push(samples)
        if self._style == "icefall":
            frames = frames - frames.mean(axis=1, keepdims=True)
        padded = np.zeros((len(frames), _FFT_SIZE), np.float32)
        padded[:, :FRAME_SAMPLES] = (frames - _PRE_EMPHASIS * np.hstack([frames[:, :1], frames[:, :-1]])) * self._window
        spectra = rfft(padded)
        power = self._filters(spectra.real**2 + spectra.imag**2)
        # sherpa-onnx 2 guards the logarithm as each model's own toolkit does.
        guarded = power + np.float32(2**-24) if self._style == "nemo" else np.maximum(power, np.finfo(np.float32).eps)
        features: Floats = np.log(guarded)
        return features

    def finish(self, silence_samples: int) -> Floats:
        """The last frames of a signal that ends with this much silence."""
        return self.push(np.zeros(silence_samples + (FRAME_SAMPLES - HOP_SAMPLES // 2 - _LEAD_SAMPLES), np.float32))
