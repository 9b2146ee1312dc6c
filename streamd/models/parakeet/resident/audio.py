"""A stream's audio on its way to the device. The host keeps only the samples that have not yet been sent."""

import numpy as np

from streamd.audio import Floats
from streamd.models.parakeet.encoding import CELLS, EncodedAudio
from streamd.models.parakeet.features import LOOKAHEAD_SAMPLES
from streamd.models.parakeet.requests import FRAME_SAMPLES, MELS_PER_FRAME, Frames, Routine
from streamd.models.parakeet.resident.requests import ROW_SAMPLES, EncodeHeard, Heard
from streamd.models.parakeet.tuning import ParakeetTuning

_OVERLAP_SAMPLES = ROW_SAMPLES - FRAME_SAMPLES


class UnsentAudio:
    """Stands where a front end would. Its columns have no bins, and only tell the window how long it is."""

    bins = 0

    def __init__(self) -> None:
        self._samples: Floats = np.zeros(1 + LOOKAHEAD_SAMPLES, np.float32)
        self._first = self._frames = 0

    def push(self, samples: Floats) -> Floats:
        self._samples = np.concatenate([self._samples, samples])
        before, self._frames = self._frames, max(len(self._samples) - _OVERLAP_SAMPLES, 0) // FRAME_SAMPLES
        return np.empty(((self._frames - before) * MELS_PER_FRAME, 0), np.float32)

    def take(self) -> Heard:
        length = self._frames * FRAME_SAMPLES
        heard = Heard(self._samples[: length + _OVERLAP_SAMPLES], self._first, self._frames)
        self._samples, self._first, self._frames = self._samples[length:], self._first + self._frames, 0
        return heard


class ResidentAudio(EncodedAudio):
    """Its frames are ranges of their positions in the slot."""

    def __init__(self, tuning: ParakeetTuning) -> None:
        self._unsent = UnsentAudio()
        super().__init__(self._unsent, tuning)

    def _encode(self, sees: int, first: int, end: int) -> Routine[Frames]:
        since = max(self._origin, self.window.start)
        yield EncodeHeard(self._unsent.take(), sees, first, end, first > since, first, end, since)
        return range(max(self.first, end - CELLS), end)

    def _encode_alone(self, start: int, end: int, spare: int, masked: int) -> Routine[Frames]:
        last, since = spare + end - start + masked, max(start, self.window.start)
        yield EncodeHeard(self._unsent.take(), spare, spare, last, False, start, end, since)
        return range(spare, last)
