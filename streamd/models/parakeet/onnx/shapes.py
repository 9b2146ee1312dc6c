"""The shapes that batches are padded to: hardly any on a CPU, and on a GPU a few fixed ones that fit its memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from streamd.models.parakeet.checkpoint import Architecture
from streamd.models.parakeet.onnx.rings import PARTS
from streamd.runtime.ladder import Ladder
from streamd.runtime.sizes import Sizes

_ENCODER_ROWS = (16, 48, 160)
_PAST = (256,)
_FULL_ENCODER_ROWS = 8_192  # With this many in a run, padding included, a larger batch gains nothing.

# A CPU sums a single row in another order than several, and a softmax in vectors of up to this many numbers.
_LEAST_ROWS = 2
_LANES = 16

# How many copies of each large tensor a run holds at its peak. They leave room for an arena to fragment.
_ROW_COPIES = 3
_IMAGE_COPIES = 4
_SCORE_COPIES = 8
_PAST_COPIES = 6


class Stretch(Protocol):
    """What a request to encode says of its frames. `EncodeFrames` explains it."""

    @property
    def sees(self) -> int: ...

    @property
    def first(self) -> int: ...

    @property
    def rows(self) -> int: ...


class Shape(NamedTuple):
    batch: int
    rows: int
    past: int


@dataclass(frozen=True)
class ParakeetShapes:
    encoder: Ladder = field(default_factory=Ladder)
    past: Sizes = field(default_factory=Sizes)

    @classmethod
    def fixed(
        cls, sizes: Architecture, cells: int, number_bytes: int, work_bytes: int, *, boxed: bool
    ) -> "ParakeetShapes":
        """TensorRT's shapes are `boxed`: it takes the memory for its largest batch with its longest rows."""
        image = 2 * sizes.mel_bins * sizes.channels  # What the first convolution makes of one frame.

        def fits(count: int, rows: int) -> bool:
            held = cells if boxed else rows
            row = _ROW_COPIES * sizes.layers * PARTS * sizes.width + _IMAGE_COPIES * image
            numbers = held * (row + _SCORE_COPIES * sizes.heads * (cells + held)) + _PAST_COPIES * cells * sizes.width
            return count * rows <= _FULL_ENCODER_ROWS and count * numbers * number_bytes <= work_bytes

        ladder = Ladder.fitting(Sizes.up_to(cells, *_ENCODER_ROWS), fits)
        return cls(ladder, Sizes.up_to(cells, *_PAST))

    def fit(self, requests: Sequence[Stretch]) -> Shape:
        """On a CPU, a row is rounded alike in every shape that it can get."""
        rows = max(_LEAST_ROWS, *(request.rows for request in requests))
        past = max(1, *(request.first - request.sees for request in requests))
        past = self.past.fit(past) if self.past.allowed else past + -past % _LANES
        return Shape(*self.encoder.fit(len(requests), rows), past)

    def needed_for(self, slots: int) -> list[Shape]:
        """Each shape that so many streams can bring about, largest first."""
        return [Shape(*each, past) for each in self.encoder.needed_for(slots) for past in reversed(self.past.allowed)]
