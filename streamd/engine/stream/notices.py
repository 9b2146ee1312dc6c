"""What the engine tells a protocol adapter besides the public events, in order with them. Times are seconds."""

from dataclasses import dataclass

from streamd.events import Done, Final, Flushed, OfChannel, Partial, Revision, Word


@dataclass(frozen=True, slots=True)
class Draft(Partial):
    words: tuple[Word, ...]


@dataclass(frozen=True, slots=True)
class ScoredFinal(Final):
    """What an adapter's stream with no partials gets in place of a `Final` that has words."""

    no_speech_probability: float


@dataclass(frozen=True, slots=True)
class SpeechStarted(OfChannel):
    """Comes as soon as the voice detector finds speech, which may be before the finals of earlier speech."""

    at: float


@dataclass(frozen=True, slots=True)
class SpeechStopped(OfChannel):
    """Comes as soon as the voice detector or a flush ends speech. Its words follow, and then `SpeechEnded`."""

    at: float


@dataclass(frozen=True, slots=True)
class SpeechEnded(OfChannel):
    """Comes in one batch with the last `Final` of the speech. `at` includes the pause that ended it."""

    at: float


@dataclass(frozen=True, slots=True)
class TurnEnded(OfChannel):
    """Follows the turn's last `SpeechEnded`. `at` is that one's, or the end of the last word if a gap was asked for."""

    at: float


Notice = Partial | Final | Revision | Flushed | Done | SpeechStarted | SpeechStopped | SpeechEnded | TurnEnded
