"""Runs each graph in each shape that serving can bring about: to capture it, and to test it.

Every shape is a CUDA graph of its own, with kernels that were chosen for it, so one proves little of another.
"""

from collections.abc import Iterator

import numpy as np

from streamd.audio import Floats
from streamd.models.parakeet.onnx.shapes import Shape
from streamd.models.parakeet.requests import FRAME_SAMPLES
from streamd.models.parakeet.resident.audio import UnsentAudio
from streamd.models.parakeet.resident.decoder import SEARCHES, WEIGHINGS, ResidentDecoder
from streamd.models.parakeet.resident.encoder import AUDIO_ROWS, ResidentEncoder
from streamd.models.parakeet.resident.requests import NONE, Advance, Cursor, EncodeHeard, Heard, Weigh

_FRAMES = 12  # They are encoded in two halves, so that the second reads the first as its past.
_SCORED = (2, 7, 11)
_MOST_DISAGREEMENT = 0.15  # The share of the probability that may be misplaced.


def _chances(scores: Floats) -> Floats:
    """Of the tokens alone, as a deaf encoder would get the blank right for most frames."""
    powers = np.exp(scores[:-1] - scores[:-1].max())
    return np.asarray(powers / powers.sum())


class EveryShape:
    """It overwrites slot 0. Only the device's thread may use it."""

    def __init__(self, encoder: ResidentEncoder, decoder: ResidentDecoder, blank: int, slots: int) -> None:
        self._encoder, self._decoder, self._blank = encoder, decoder, blank
        # The largest come first, so that the others fit in the memory that they leave.
        self._shapes, self._audio_rows = encoder.network.shapes.needed_for(slots), AUDIO_ROWS.allowed[::-1]
        self._searches, self._weighings = SEARCHES.needed_for(slots), WEIGHINGS.needed_for(slots)

    def warm(self) -> None:
        for size in self._audio_rows:
            self._encoder.listen([(0, self._heard(np.zeros(0, np.float32)))], size)
        for shape in self._shapes:
            self._encoder.run([], shape)
        for size in self._searches:
            self._decoder.advance([], size)
        for size in self._weighings:
            self._decoder.weigh([], size)

    def faults(self, samples: Floats) -> list[str]:
        return [name for name, disagreement in self._trials(samples) if not disagreement <= _MOST_DISAGREEMENT]

    def _trials(self, samples: Floats) -> Iterator[tuple[str, float]]:
        """Other audio is heard before each, so that a graph that does nothing cannot pass on the last one's work."""
        heard, other = self._heard(samples[len(samples) // 3 :]), self._heard(samples[::-1])
        rows, weighing = self._audio_rows[-1], self._weighings[-1]
        shape = min(self._shapes, key=lambda each: each.batch * each.rows * each.past)

        def trial(rows: int, shape: Shape, weighing: int) -> Floats:
            self._encode(other, *smallest[:2])
            self._encode(heard, rows, shape)
            return np.array([_chances(self._weigh(frame, weighing)) for frame in _SCORED])

        smallest = rows, shape, weighing
        expected = trial(*smallest)
        trials = {f"features of {size} frames": (size, shape, weighing) for size in self._audio_rows}
        trials |= {f"encoder of {'x'.join(map(str, each))}": (rows, each, weighing) for each in self._shapes}
        trials |= {f"weighing of {size}": (rows, shape, size) for size in self._weighings}
        for name, sizes in trials.items():
            yield name, float(np.abs(trial(*sizes) - expected).sum(axis=1).mean() / 2)
        for size in self._searches:
            yield f"search of {size}", self._search_error(size)

    def _heard(self, samples: Floats) -> Heard:
        unsent, length = UnsentAudio(), _FRAMES * FRAME_SAMPLES + FRAME_SAMPLES // 2
        unsent.push(np.pad(samples[:length], (0, max(length - len(samples), 0))))
        return unsent.take()

    def _encode(self, heard: Heard, rows: int, shape: Shape) -> None:
        self._encoder.listen([(0, heard)], rows)
        for first, end in ((0, _FRAMES // 2), (_FRAMES // 2, _FRAMES)):
            self._encoder.run([(0, EncodeHeard(heard, 0, first, end, first > 0, first, end, 0))], shape)

    def _weigh(self, frame: int, size: int) -> Floats:
        ((scores, _),) = self._decoder.weigh([(0, Weigh(Cursor(NONE, 0, frame), self._blank))], size)
        return scores

    def _search_error(self, size: int) -> float:
        """Each label that the search finds must have the probability that the other graph gives it."""
        (steps,) = self._decoder.advance([(0, Advance(Cursor(NONE, 0, 0, _FRAMES), (self._blank,)))], size)
        errors, frame, state = [], 0, 0
        for label, score, moved, _ in zip(*steps, strict=True):
            if label:
                ((scores, _),) = self._decoder.weigh([(0, Weigh(Cursor(state, 0, frame), NONE))])
                errors.append(abs(np.exp(scores[int(label) - 1]) - np.exp(score)))
                frame, state = int(moved), state + (label - 1 != self._blank)
        return float(np.max(errors)) if errors else 1.0
