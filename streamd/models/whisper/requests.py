"""What a stream's decoding logic asks of the network. Cells and pages are counted within the stream's slot."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamd.audio import Floats

Ints = NDArray[np.int64]


class View(NamedTuple):
    """The audio cells that attention may see: pages, and a bias for each of their cells."""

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

    @property
    def rows(self) -> int:
        return len(self.tokens)


class Prediction(NamedTuple):
    """What the decoder expects after a token. Chances are probabilities."""

    token: int  # the best text token
    chance: float
    peak: int  # the position that it attends to
    end_chance: float
    sound_chance: float  # of a description such as "[Music]"
    no_speech_chance: float  # this and the languages mean something only after the start token
    language_chances: Floats


Result = TypeVar("Result")
Routine = Generator[Encode | Decode, list[Prediction], Result]
"""Logic for one stream that pauses at each request, so that the requests of many streams can run as a batch."""
