"""What a stream asks of the device. It names its features, frames and predictor states by their places in its slot."""

from typing import NamedTuple

from streamd.audio import Floats
from streamd.audio.mel import HOP_SAMPLES
from streamd.models.parakeet.encoding import CELLS
from streamd.models.parakeet.features import LOOKAHEAD_SAMPLES
from streamd.models.parakeet.requests import FRAME_SAMPLES

ROW_SAMPLES = 1 + FRAME_SAMPLES - HOP_SAMPLES + 2 * LOOKAHEAD_SAMPLES
"""The audio from which one frame's features are computed. The first sample is for the pre-emphasis."""

FRAME_CELLS = 2 * CELLS
"""The encoded frames that a slot holds. Those that are heard alone come after the newest, and overwrite none in use."""

STATE_CELLS = 256
"""The predictor's states that a slot holds. Each new one takes the place of the oldest."""

STEPS = 24
"""How many labels a stream advances by in one run of the search's graph. A blank counts as one.

It must be below 32, because the CUDA provider cannot capture a Concat or a Split of more parts.
"""

NONE = -1
"""In place of a token, or of a state, which then holds zeros."""


class Heard(NamedTuple):
    """New audio, for `frames` whole frames from `first` on."""

    samples: Floats  # Each frame's row begins `FRAME_SAMPLES` after the last one's.
    first: int
    frames: int


class EncodeHeard(NamedTuple):
    """Take in new audio, and then do as `EncodeFrames` does. The encoded frames stay in the slot."""

    heard: Heard
    sees: int
    first: int
    end: int
    has_lead: bool
    source: int  # The frame whose features the first row gets.
    source_end: int  # Rows for the frames from this one on are masked.
    since: int  # Features are normalised by those from this frame up to `source_end`.

    @property
    def rows(self) -> int:
        return self.end - self.first


class Cursor(NamedTuple):
    """Where a search stands. Its fields are the columns of a graph's input."""

    state: int  # The cell of the predictor's state.
    free: int  # The cell for the next new state.
    frame: int  # The cell of the next frame to score.
    frames: int = 0  # How many there are from that one on.
    opens: int = 0  # Whether the text has no token yet.
    due: int = 0  # From this many frames on, a word is overdue.
    stays: int = 0  # How many tokens have been written at this frame.
    bias: int = 0  # A row of the table of biases.
    refused: int = NONE


class Advance(NamedTuple):
    """Feed some tokens to the predictor, and then search. Every token that is fed or found leaves a state in the slot.

    The answer is four lists of `STEPS` numbers: the label plus one or else zero, its log probability, how many frames
    the search has moved in all, and `stays`. The step that feeds the last token is the first to search. The token that
    the last step finds is not yet fed.
    """

    cursor: Cursor
    tokens: tuple[int, ...]


class Weigh(NamedTuple):
    """Feed a token, unless it is `NONE`, and score one frame. The answer is that of `ParakeetSearch.weigh`."""

    cursor: Cursor
    token: int
