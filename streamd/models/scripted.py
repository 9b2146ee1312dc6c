"""A model with no network, for testing and loading everything around one. It reads words that are written as tones.

A word is two tones at once, one for each of its syllables, and it counts if more than half of it is heard. So however
the audio is cut between two streams, each word belongs to exactly one of them.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import parse_qsl

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from streamd.audio import SAMPLE_RATE, Floats
from streamd.errors import ModelError, SettingsError, one_line
from streamd.models.contract import Chunk, Family, Guidance, Model, Piece, Update
from streamd.models.vad.voicing import Voicing
from streamd.text.scripts import primary_tag

NAME = "scripted"

_SYLLABLES = [consonant + vowel for consonant in "bdfgklvz" for vowel in "aiou"]
WORDS = [first + second for first in _SYLLABLES for second in _SYLLABLES]

WORD_SAMPLES = 3_920  # Half of it is no whole number of 10 ms frames, so a cut between frames is never a tie.
WORD_PERIOD_SAMPLES = 5_120
_TONES_HZ = np.array([[300], [1_800]]) + 40 * np.arange(len(_SYLLABLES))
_TONE_LEVEL = 0.2
_AUDIBLE_LEVEL = 0.05
_LEAST_GAP_SAMPLES = 400
_SPECTRUM_SAMPLES = 1_600


def voice(words: Iterable[str]) -> Floats:
    """Audio that says `words`, which come from `WORDS`, at about three a second."""
    angles = 2 * np.pi * np.arange(WORD_SAMPLES) / SAMPLE_RATE
    numbers = [WORDS.index(word) for word in words]
    audio = np.zeros((len(numbers), WORD_PERIOD_SAMPLES), np.float32)
    for row, number in zip(audio, numbers, strict=True):
        first, second = divmod(number, len(_SYLLABLES))
        row[:WORD_SAMPLES] = _TONE_LEVEL * (
            np.cos(angles * _TONES_HZ[0, first]) + np.cos(angles * _TONES_HZ[1, second])
        )
    return audio.ravel()


def _word(sound: Floats) -> str:
    spectrum = np.abs(np.fft.rfft(sound[:_SPECTRUM_SAMPLES]))
    first, second = spectrum[_TONES_HZ * _SPECTRUM_SAMPLES // SAMPLE_RATE].argmax(axis=1)
    return WORDS[int(first) * len(_SYLLABLES) + int(second)]


class Script(BaseModel):
    """How the model behaves. It follows the model's name as a query: `scripted?cost=0.1&upper=true`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    cost: float = Field(0.0, ge=0, le=100)  # The seconds that a step waits for each second of its audio.
    load_s: float = Field(0.0, ge=0, le=600)
    upper: bool = False  # Whether it writes capitals, so that its text differs from another pass's.


@dataclass
class Reading:
    """One stream's state."""

    slot: int
    language: str
    position: int = 0  # The first sample of `unread`.
    unread: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    voicing: Voicing = field(default_factory=Voicing)


class Scripted(Model[Reading]):
    slot_bytes = 1
    max_batch = 32

    def __init__(self, name: str = NAME) -> None:
        self.name = name
        try:
            self._script = Script.model_validate(dict(parse_qsl(name.partition("?")[2])))
        except ValidationError as error:
            raise ModelError(f"the scripted model takes cost, load_s and upper ({one_line(error)})") from None
        time.sleep(self._script.load_s)

    def check(self, guidance: Guidance) -> None:
        language = primary_tag(guidance.language)
        if language != "auto" and not (language.isalpha() and len(language) <= 3):
            raise SettingsError(f"{self.name} has no language {language[:40]!r}; use auto or a code such as en")

    def open(self, slot: int, guidance: Guidance) -> Reading:
        language = primary_tag(guidance.language)
        return Reading(slot, "en" if language == "auto" else language)

    def move(self, state: Reading, slot: int) -> None:
        state.slot = slot

    def step(self, batch: Sequence[tuple[Reading, Chunk]], threads: int = 1) -> list[Update]:
        if self._script.cost:
            time.sleep(self._script.cost * sum(len(chunk.samples) for _, chunk in batch) / SAMPLE_RATE)
        return [self._read(state, chunk) for state, chunk in batch]

    def _read(self, state: Reading, chunk: Chunk) -> Update:
        """A word settles once quiet follows it, or the segment closes."""
        audio = np.concatenate([state.unread, chunk.samples])
        audible = np.flatnonzero(np.abs(audio) > _AUDIBLE_LEVEL)
        sounds = np.split(audible, np.flatnonzero(np.diff(audible) > _LEAST_GAP_SAMPLES) + 1) if len(audible) else []
        update, read = Update([], [], state.language), len(audio)
        for sound in sounds:
            start, end = int(sound[0]), int(sound[-1]) + 1
            may_go_on = not chunk.closes and len(audio) - end <= _LEAST_GAP_SAMPLES and end - start < SAMPLE_RATE
            if may_go_on:
                read = start
            if end - start > WORD_SAMPLES // 2:
                word = _word(audio[start:end])
                piece = Piece(
                    f" {word.upper() if self._script.upper else word}",
                    state.position + start,
                    state.position + end,
                    1.0,
                )
                (update.tentative if may_go_on else update.settled).append(piece)
        state.position, state.unread = state.position + read, audio[read:]
        state.voicing.hear(chunk)
        return replace(update, settled=state.voicing.judged(update.settled))


FAMILY = Family("words that are written as tones", lambda settings, *_: Scripted(settings.model), built_in_as=NAME)
