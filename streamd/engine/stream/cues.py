"""What the engine tells a protocol adapter besides the public events, in order with them. Times are seconds."""

from dataclasses import dataclass

from streamd.events import Event, Final, Partial, Word


@dataclass(frozen=True, slots=True)
class Draft(Partial):
    words: tuple[Word, ...]


@dataclass(frozen=True, slots=True)
class ScoredFinal(Final):
    """What a stream with cues and no partials gets in place of a `Final` that has words."""

    no_speech_probability: float


@dataclass(frozen=True, slots=True)
class SpeechStarted:
    """Comes as soon as the voice detector hears speech, which may be before the finals of earlier speech."""

    at: float


@dataclass(frozen=True, slots=True)
class SpeechStopped:
    """Comes as soon as the voice detector or a flush ends speech. Its words follow, and then `SpeechEnded`."""

    at: float


@dataclass(frozen=True, slots=True)
class SpeechEnded:
    """Comes in one batch with the last `Final` of the speech. `at` includes the pause that ended it."""

    at: float


@dataclass(frozen=True, slots=True)
class Quiet:
    """There has been no speech since the last `SpeechEnded`, up to `at`."""

    at: float


Notice = Event | SpeechStarted | SpeechStopped | SpeechEnded | Quiet
