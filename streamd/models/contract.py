"""What the engine asks of a model family."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, Generic, TypeVar

from streamd.audio import SAMPLE_RATE, Floats
from streamd.config import Fillers, Settings
from streamd.errors import SettingsError
from streamd.models import weights
from streamd.models.diagnostics import Diagnostics
from streamd.runtime.providers import Runtime
from streamd.text.languages import OTHER_CODES
from streamd.text.scripts import primary_tag

MAX_DECLINED_SAMPLES = 8 * SAMPLE_RATE
"""How far before its chunk an update may decline audio."""


@dataclass(frozen=True, slots=True)
class Guidance:
    """What a stream tells the model about its speech, and asks of its text."""

    language: str = "auto"
    prompt: str = ""
    terms: tuple[str, ...] = ()  # names and jargon that decoding favours
    translate: bool = False  # whether the text is to be in English, whatever is spoken
    fillers: Fillers = "drop"  # what the engine does with "um" and "uh"; a model always writes them
    is_screened: bool = False  # whether another model watches for the languages that this one lacks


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
    language: str | None = None  # That of its update, if none is given. One step may hear two.


@dataclass(frozen=True, slots=True)
class Update:
    """The result of a step. `settled` follows the words of earlier updates and is never revised."""

    settled: list[Piece]
    tentative: list[Piece]
    language: str
    declined_from: int | None = None  # Another model must hear the audio from this sample on. The state is then spent.
    hesitates: bool = False  # Whether the last sound so far was a filler, which the engine has taken out.


class Threading(Enum):
    FIXED = auto()  # ONNX Runtime's threads are set when a graph loads.
    PER_STEP = auto()  # Each step takes as many cores as it is given.


State = TypeVar("State")


class Model(ABC, Generic[State]):
    """`step` runs on worker threads, several at once but never twice for one state.

    `check`, `open`, `retune` and `move` run on the event loop, so they must be cheap.
    """

    name: str
    slot_bytes: int
    max_batch: int  # The most streams that are worth stepping together.
    live_cost = 1.0  # The CPU of a live stream, over that of one step through the same length of audio.
    languages: Collection[str] = ()  # Their codes, or none if the model does not say.
    detects_language = False
    translates = False
    threading = Threading.FIXED

    def check(self, guidance: Guidance) -> None:
        """Raise `SettingsError` for guidance that the model cannot take. This changes nothing."""
        if guidance.translate and not self.translates:
            raise SettingsError(f"{self.name} was not trained to translate; use Whisper small, medium or large-v3")
        if self.languages and (code := language_code(guidance.language)) not in ("auto", *self.languages):
            choices = " ".join(sorted(self.languages))
            raise SettingsError(f"{self.name} has no language {code[:40]!r}; use auto or one of {choices}")

    def reserve(self, slots: int) -> None:
        """Allocate the pools afresh, and on a GPU run every shape once. Only while loading."""

    def claim_memory(self) -> None:
        """Take now any working memory that rare steps would take later. Safe while streams run."""

    @abstractmethod
    def open(self, slot: int, guidance: Guidance) -> State:
        """A new stream's state, which owns `slot` until the engine gives it to another. `guidance` has been checked."""

    def retune(self, state: State, guidance: Guidance) -> None:
        """Take `guidance`, which differs from the state's own only in its terms, between any two steps.

        Settled words, the language, the context and the audio stay. The next step prepares the terms.
        """

    def move(self, state: State, slot: int) -> None:
        """Go on in `slot`, which holds nothing of this stream's. The last chunk has closed a segment."""

    @abstractmethod
    def step(self, batch: Sequence[tuple[State, Chunk]], threads: int = 1) -> list[Update]:
        """Advance each stream by its chunk. `threads` is how many cores the step may use."""

    def identify(self, slot: int, samples: Floats, threads: int = 1) -> Mapping[str, float]:
        """The probability of each language for a few seconds of speech, if the model can tell. It overwrites `slot`."""
        return {}

    def disagreement(self, samples: Floats, text: str) -> float | None:
        """For the self-test: the share of probability that differs from a plain computation's, if there is one.

        The model need not know the language of `text`, which `samples` say. This overwrites slot 0.
        """
        return None

    def diagnostics(self) -> Diagnostics:
        return Diagnostics()


@dataclass(frozen=True)
class KnownModel:
    """A model that has been measured, so that `auto` can judge it before downloading it. docs/models.md has the run."""

    name: str
    repository: str
    errors: float  # In percent.
    cost: float  # The CPU of a live stream, over that of the fallback model's.
    memory_gb: float
    download_gb: float
    language_count: int
    languages: tuple[str, ...] = ()  # Their codes, if it lacks any of the fallback model's.
    translates: bool = False


@dataclass(frozen=True)
class Family:
    """A row of the table in `families.py`. Every start reads that, so heavy imports wait until `load` runs."""

    title: str  # What it takes, for a message.
    load: Callable[[Settings, Path, Runtime], Model[Any]]
    holds: Callable[[Path], bool] = lambda _: False  # Whether a folder is one of this family's.
    short_names: Mapping[str, str] = field(default_factory=dict)  # Each stands for a hub repository.
    patterns: Sequence[str] = weights.PATTERNS  # A repository often holds its weights in other formats too.
    is_whole: Callable[[Path], bool] = weights.is_whole  # Whether a download lacks nothing.
    builds_graphs: bool = False  # Whether streamd converts the weights itself, and so can have them in any precision.
    batch_sizes: Sequence[int] = (1, 2, 4, 8)  # Those that `bench` times.
    known: Sequence[KnownModel] = ()
    built_in_as: str = ""  # The name of a model that needs no files.


def language_code(tag: str) -> str:
    """The code by which models know a language tag."""
    return OTHER_CODES.get(code := primary_tag(tag), code)
