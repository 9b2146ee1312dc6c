"""What a stream's decoding logic asks of a back end. A frame is one row of the encoder's output."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamd.audio import Floats

MELS_PER_FRAME = 8
FRAME_SAMPLES = 1_280
FRAME_MS = 80


@dataclass(frozen=True, slots=True)
class EncodeFrames:
    """Encode the frames from `first` to `end`, and store each layer's state for them in the stream's slot.

    Each of them attends to all the frames from `sees` to `end`, and the convolutions find zeros outside those. The
    frames before `first` are read from the slot as they were last stored. A slot is a ring in which frame f has cell
    f modulo the number of cells, so `end - sees` is at most that number.
    """

    mels: Floats  # Normalised. They may begin one frame before `first`, for the subsampling, which otherwise pads.
    sees: int
    first: int
    end: int

    @property
    def rows(self) -> int:
        return self.end - self.first

    @property
    def has_lead(self) -> bool:
        return len(self.mels) > self.rows * MELS_PER_FRAME


class Predict(NamedTuple):
    """Feed a token to the predictor. The answer is its output, and its new state."""

    token: int
    state: Floats  # [layers, 2, decoder width]: each layer's hidden and cell values.


class Join(NamedTuple):
    """Score encoded frames against one output of the predictor. The answer has a row of logits for each."""

    frames: Floats
    predicted: Floats


class ParakeetBackend(Protocol):
    """Runs the network. A row's result does not depend on what else is in its batch.

    Several threads may call it at once, but never for the same slot. `threads` is how many cores a call may use.
    """

    name: str
    slot_bytes: int
    max_batch: int  # The most streams that are worth stepping together.

    def reserve(self, slots: int) -> None:
        """Allocate the state afresh. Only while loading."""

    def claim_memory(self) -> None:
        """Take now any working memory that rare requests would take later. Safe while streams run."""

    def encode(self, batch: Sequence[tuple[int, EncodeFrames]], threads: int = 1) -> list[Floats]:
        """For each slot's request, [its rows, decoder width]: the frames as the joiner takes them."""

    def predict(self, tokens: NDArray[np.int64], states: Floats, threads: int = 1) -> tuple[Floats, Floats]:
        """For any number of rows, the outputs as the joiner takes them, and the new states."""

    def join(self, frames: Floats, predicted: Floats, threads: int = 1) -> Floats:
        """For any number of pairs of rows, the logits of the tokens with the blank last, and then of the durations."""


class Frames(Protocol):
    """A run of encoded frames: their numbers, or on a GPU only their places there."""

    def __len__(self) -> int: ...

    def __getitem__(self, part: slice, /) -> "Frames": ...


Request = EncodeFrames | Predict | Join
Result = TypeVar("Result")
Routine = Generator[Any, Any, Result]
"""Logic for one stream that pauses at each request, so that the requests of many streams can run as a batch."""
