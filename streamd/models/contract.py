"""What the engine asks of a model family."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from streamd.audio import Floats


@dataclass(frozen=True, slots=True)
class Guidance:
    """What a stream tells the model about its speech, and asks of its text."""

    language: str = "auto"
    prompt: str = ""
    terms: tuple[str, ...] = ()  # names and jargon that decoding favours
    translate: bool = False  # whether the text is to be in English, whatever is spoken


@dataclass(frozen=True, slots=True)
class Chunk:
    """The next audio of a stream. The engine leaves out long pauses, so a model counts only the samples it is given."""

    samples: Floats
    speech: Floats  # for each sample, the probability that it is speech
    pause_samples: int  # how much was left out just before this chunk
    closes: bool  # whether every word must be settled now, because the segment ends here
    live: bool = True  # whether anyone sees tentative words; if not, steps are long and only settled words count


@dataclass(frozen=True, slots=True)
class Piece:
    """A word as decoded: `text` keeps its leading space, so that joining pieces gives the transcript."""

    text: str
    start_sample: int
    end_sample: int
    confidence: float
    no_speech_probability: float | None = None  # Of the audio that it came from. Only chunks that are not live need it.


@dataclass(frozen=True, slots=True)
class Update:
    """The result of a step. `settled` follows the words of earlier updates and is never revised."""

    settled: list[Piece]
    tentative: list[Piece]
    language: str


State = TypeVar("State")


class Model(Protocol[State]):
    """`step` runs on worker threads, several at once but never twice for one state.

    `open`, `retune` and `move` run on the event loop, so they must be cheap.
    """

    name: str
    slot_bytes: int
    max_batch: int  # the most streams that are worth stepping together
    live_cost: float  # the CPU of a live stream, over that of one step through the same length of audio

    def reserve(self, slots: int) -> None:
        """Allocate the pools afresh, and on a GPU run every shape once. Only while loading."""

    def claim_memory(self) -> None:
        """Take now any working memory that rare steps would take later. Safe while streams run."""

    def open(self, slot: int, guidance: Guidance) -> State:
        """A new stream's state, which owns `slot` of the model's pools until the engine gives it to another.

        Raises `SettingsError` for guidance that the model cannot take.
        """

    def retune(self, state: State, guidance: Guidance) -> None:
        """Take `guidance`, which differs from the state's own only in its terms, between any two steps.

        Settled words, the language, the context and the audio stay. The next step prepares the terms.
        """

    def move(self, state: State, slot: int) -> None:
        """Go on in `slot`, which holds nothing of this stream's. The last chunk has closed a segment."""

    def step(self, batch: Sequence[tuple[State, Chunk]], threads: int = 1) -> list[Update]:
        """Advance each stream by its chunk. `threads` is how many cores the step may use."""
