"""What a stream's decoding logic asks of a back end. Cells and KV pages are counted within the stream's slot."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamd.audio import Floats
from streamd.models.weights import Precision as Precision

Ints = NDArray[np.int64]
Kernels = Literal["auto", "fused", "onnx"]

PAGE_CELLS = 16
"""A cell holds one position's keys and values for every layer. State is read by the KV page."""

MASKED = -30_000.0
"""An attention bias that hides a cell, and that half precision can hold."""

STEM_FRAMES = 5
"""Position p is computed from the frames 2p - 2 to 2p + 2."""

MAX_ASKED = 2_048
"""The most tokens that one `Decode` may ask about."""


def pages_for(cells: int) -> int:
    return -(-cells // PAGE_CELLS)


class View(NamedTuple):
    """The audio cells that attention may see: KV pages, and a bias for each of their cells."""

    pages: Ints
    bias: Floats


@dataclass(frozen=True, slots=True)
class Encode:
    """Compute these rows against `past` and each other, and store them in `cells`."""

    frames: Floats
    positions: Ints
    cells: Ints
    bias: Floats
    past: View
    heard_rows: int = 0  # If any, so many first rows are neighbouring positions, and the rest's frames are all alike.

    @property
    def rows(self) -> int:
        return len(self.positions)


@dataclass(frozen=True, slots=True)
class Decode:
    """Feed `tokens` after the first `cached` ones, and predict what follows each of the last `wanted`."""

    tokens: list[int]
    cached: int
    wanted: int
    audio: View
    keep: bool = True  # whether the tokens enter the cache
    asked: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # text tokens whose probabilities are wanted too

    @property
    def rows(self) -> int:
        return len(self.tokens)


class Prediction(NamedTuple):
    """What the decoder expects after a token."""

    token: int  # the best text token
    probability: float
    peak: int  # the position that it attends to
    end_probability: float
    sound_probability: float  # of a description such as "[Music]"
    no_speech_probability: float  # this and the languages mean something only after the start token
    language_probabilities: Floats
    asked_probabilities: Floats  # of the request's `asked` tokens, in their order, whether or not they are suppressed


class Backend(Protocol):
    """Runs Whisper's network for batches of requests, each with its stream's slot.

    Several threads may call it at once, but never for the same slot. `threads` is how many cores a call may use.
    """

    name: str
    slot_bytes: int
    max_batch: int  # the most streams that are worth stepping together

    def reserve(self, slots: int) -> None:
        """Allocate the state afresh, and get ready for every request. Only while loading."""

    def claim_memory(self) -> None:
        """Take now any working memory that rare requests would take later. Safe while streams run."""

    def encode(self, batch: Sequence[tuple[int, Encode]], threads: int = 1) -> None:
        """Store each request's rows in its slot."""

    def decode(self, batch: Sequence[tuple[int, Decode]], threads: int = 1) -> list[list[Prediction]]:
        """For each request, a prediction for each of its wanted rows."""


Result = TypeVar("Result")
Routine = Generator[Encode | Decode, list[Prediction], Result]
"""Logic for one stream that pauses at each request, so that the requests of many streams can run as a batch."""
