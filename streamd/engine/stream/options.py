"""What a caller may ask of a stream."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal

from streamd.audio import Floats
from streamd.config import MAX_PROMPT_CHARACTERS, Fillers, Settings, checked_terms
from streamd.errors import SettingsError
from streamd.models.contract import Guidance
from streamd.models.speakers.clustering import MAX_SPEAKERS
from streamd.models.turns.judge import TurnPolicy
from streamd.text.numerals.cardinals import LANGUAGES
from streamd.text.numerals.redaction import Redaction
from streamd.text.scripts import primary_tag


class Passes(Enum):
    """Which models hear a stream. With no `refine_model`, all three mean the same."""

    FIRST = auto()
    BOTH = auto()  # The first model writes the finals, and the larger one revises them.
    BEST = auto()  # The larger model alone writes the finals.

    @classmethod
    def of(cls, *, partials: bool, revisions: bool) -> "Passes":
        """A stream that shows no early words loses nothing by waiting for the better ones."""
        if revisions:
            return cls.BOTH
        return cls.FIRST if partials else cls.BEST


@dataclass(frozen=True)
class StreamOptions:
    """None stands for the setting of that name."""

    language: str | None = None
    prompt: str | None = None
    terms: Sequence[str] | None = None
    translate: bool | None = None
    endpointing: bool | None = None
    partials: bool = True  # Without them, the result does not depend on how the audio is cut or paced.
    notices: bool = False  # Whether it gets every kind of `Notice`, and not only the public events.
    pause_ms: int | None = None  # It takes the place of `endpoint_ms`.
    turn_gap_ms: int | None = None  # When `TurnEnded` comes, as `Turns` explains.
    passes: Passes = Passes.FIRST
    replaces: bool = False  # Whether it takes the place of a stream that is about to end, and so needs no admission.
    fillers: Fillers | None = None
    speakers: int | Literal["auto"] | None = None  # How many voices to label. With None there are no labels.
    first_speaker: int = 0  # Labels count from this, so that a talk which another stream began has none twice.
    known_voices: Sequence[Floats] = field(default=(), compare=False, repr=False)  # Audio of the first labels' voices.
    relabels: bool = False  # Whether it gets `Speakers` events even though it gets no revisions.
    numerals: bool | None = None
    redact: frozenset[Redaction] = frozenset()
    turns: bool = False  # Whether it gets `Turn` events.
    turn_policy: TurnPolicy = field(default_factory=TurnPolicy)

    @property
    def gets_better_labels(self) -> bool:
        return self.relabels or self.passes is Passes.BOTH

    def check_speakers(self) -> None:
        is_count = type(self.speakers) is int and 1 <= self.speakers <= MAX_SPEAKERS
        if not is_count and self.speakers not in (None, "auto"):
            raise SettingsError(f"speakers must be auto, or a count from 1 to {MAX_SPEAKERS}")

    def guidance(self, settings: Settings) -> Guidance:
        """Raises `SettingsError` past a limit that holds for every model."""
        prompt = settings.prompt if self.prompt is None else self.prompt
        if len(prompt) > MAX_PROMPT_CHARACTERS:
            raise SettingsError(f"the prompt is longer than {MAX_PROMPT_CHARACTERS} characters; shorten it")
        terms = settings.terms if self.terms is None else checked_terms(self.terms)
        translate = settings.translate if self.translate is None else self.translate
        language = self.language or settings.language
        if self.redact and not translate and primary_tag(language) not in ("auto", *LANGUAGES):
            raise SettingsError(
                f"redact cannot read the numbers of {language[:40]!r}; it has {' '.join(sorted(LANGUAGES))}"
            )
        return Guidance(language, prompt, terms, translate, self.fillers or settings.fillers)
