"""One stream's audio on its way through the encoder: what each update encodes, and what that may attend to."""

from abc import ABC, abstractmethod
from functools import lru_cache

import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.mel import HOP_SAMPLES
from streamd.models.contract import Chunk
from streamd.models.parakeet.checkpoint import Architecture
from streamd.models.parakeet.features import LOOKAHEAD_SAMPLES, EmphasisedMel
from streamd.models.parakeet.requests import FRAME_MS, FRAME_SAMPLES, MELS_PER_FRAME, EncodeFrames, Frames, Routine
from streamd.models.parakeet.tuning import ParakeetTuning
from streamd.models.streaming.freezing import Freezer
from streamd.models.streaming.window import FrontEnd, Window

CELLS = 416
"""The frames whose state a slot holds."""

MOST_NEW_FRAMES = 128
"""In one update. With those that it encodes again, they leave room in a slot for their context."""

DEVIATION_GUARD = np.float32(1e-5)
_DITHER_SAMPLES = SAMPLE_RATE + 1  # The noise repeats, and so do results.
_CUT_OFF_FRAMES = 3  # Speech this near the end of a segment has been cut off.
_OVERHANG_SAMPLES = LOOKAHEAD_SAMPLES - HOP_SAMPLES  # A frame's last column reads this far past its end.


@lru_cache(maxsize=16)
def _dither(level: float, repeats: int) -> Floats:
    return np.tile(np.float32(level) * np.random.default_rng(0).standard_normal(_DITHER_SAMPLES, np.float32), repeats)


def normalised(mels: Floats, sample: Floats) -> Floats:
    """By the mean and deviation of `sample`."""
    if len(sample) < MELS_PER_FRAME:
        return np.zeros_like(mels)
    return np.asarray((mels - sample.mean(axis=0)) / (sample.std(axis=0, ddof=1) + DEVIATION_GUARD))


class EncodedAudio(ABC):
    """Frames count from the start of the stream's heard audio, with the silence that completes each segment."""

    def __init__(self, front_end: FrontEnd, tuning: ParakeetTuning) -> None:
        self.tuning = tuning
        self.window = Window(front_end, FRAME_SAMPLES, tuning)
        self.frames: Frames = range(0)  # The newest, as they were last encoded.
        self.first = 0  # The first of them.
        self._origin = 0  # No frame attends to one before this.
        self._samples = 0

    def append(self, chunk: Chunk) -> int:
        """Returns how many samples of silence it added, so that the end of a segment is the end of a frame."""
        window, silence = self.window, 0
        window.forget_before(window.end - window.span(self.tuning.statistics_ms))
        self._add(chunk.samples, chunk.speech, live=chunk.live)
        if chunk.closes:
            if window.count_voiced(window.end - _CUT_OFF_FRAMES, window.end):
                silence = self.tuning.closing_silence_ms * SAMPLE_RATE // 1_000
            silence += (_OVERHANG_SAMPLES - self._samples - silence) % FRAME_SAMPLES
            self._add(zeros := np.zeros(silence, np.float32), zeros, live=chunk.live)
        return silence

    def _add(self, samples: Floats, speech: Floats, *, live: bool) -> None:
        first = self._samples % _DITHER_SAMPLES
        noise = _dither(self.tuning.dither, 1 + (first + len(samples)) // _DITHER_SAMPLES)[first : first + len(samples)]
        self.window.append(samples + noise, speech, live=live)
        self._samples += len(samples)

    def begin(self, frame: int) -> None:
        """Make the audio before `frame` no context. All that follows it is encoded afresh."""
        self._origin, self.window.freezer = frame, Freezer(self.tuning, FRAME_MS)

    def update(self, *, deep: bool, closes: bool) -> Routine[int]:
        """Encode the newest audio, and as much before it as is due. Returns the first frame that has changed."""
        window, origin, end = self.window, self._origin, self.window.end
        first, _ = window.freezer.advance(end - origin, deep=deep or closes, live=window.is_live)
        first += origin
        if closes:
            window.freezer.freeze()
        if first < end:
            sees = max(origin, first - window.span(self.tuning.context_ms), end - CELLS)
            self.frames = yield from self._encode(sees, first, end)
            self.first = end - len(self.frames)
        return first

    def alone(self, start: int, end: int) -> Routine[Frames]:
        """These frames, as if they were a recording of their own. They borrow the slot's cells after the newest."""
        encoded = yield from self._encode_alone(start, end, self.window.end, self.window.span(self.tuning.mask_ms))
        return encoded[: end - start]

    @abstractmethod
    def _encode(self, sees: int, first: int, end: int) -> Routine[Frames]:
        """Returns the newest frames, up to `CELLS` of them."""

    @abstractmethod
    def _encode_alone(self, start: int, end: int, spare: int, masked: int) -> Routine[Frames]:
        """Encode them as the frames from `spare` on, with `masked` frames of zeros after them."""


class HostAudio(EncodedAudio):
    """Its features and its frames are arrays."""

    def __init__(self, sizes: Architecture, tuning: ParakeetTuning) -> None:
        super().__init__(EmphasisedMel(sizes.mel_bins), tuning)
        self._encoded: Floats = np.zeros((0, sizes.decoder_width), np.float32)

    def _encode(self, sees: int, first: int, end: int) -> Routine[Frames]:
        origin = self._origin
        encoded = yield EncodeFrames(self._mels(max(first - 1, origin), end, since=origin), sees, first, end)
        self._encoded = np.concatenate([self._encoded[: first - self.first], encoded])[-CELLS:]
        return self._encoded

    def _encode_alone(self, start: int, end: int, spare: int, masked: int) -> Routine[Frames]:
        mels = np.pad(self._mels(start, end, since=start), ((0, MELS_PER_FRAME * masked), (0, 0)))
        encoded: Floats = yield EncodeFrames(mels, spare, spare, spare + end - start + masked)
        return encoded

    def _mels(self, start: int, end: int, *, since: int) -> Floats:
        window = self.window
        first, last, oldest = (MELS_PER_FRAME * max(frame - window.start, 0) for frame in (start, end, since))
        return normalised(window.frames[first:last], window.frames[oldest:last])
