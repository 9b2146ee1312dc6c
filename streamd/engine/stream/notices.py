"""What the engine tells a protocol adapter besides the public events, in order with them. Times are seconds."""

from dataclasses import dataclass
from enum import Enum, auto

from streamd.events import Done, Final, Flushed, OfChannel, Partial, Revision, Speakers, Turn, Word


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


class EndCause(Enum):
    JUDGED = auto()
    TIMEOUT = auto()  # The pause or the turn was too long, or the audio stopped coming.
    FLUSH = auto()
    DONE = auto()


@dataclass(frozen=True, slots=True)
class JudgedTurn(Turn):
    """What an adapter's stream gets in place of a `Turn`. Only one that has ended has a `cause`."""

    start: float
    probability: float  # That the speaker had finished.
    cause: EndCause | None


@dataclass(frozen=True, slots=True)
class TurnMayEnd(OfChannel):
    """A pause has reached the eager threshold. All the turn's words so far are in finals."""

    at: float
    probability: float


_Public = Partial | Final | Revision | Speakers | Turn | Flushed | Done
Notice = _Public | SpeechStarted | SpeechStopped | SpeechEnded | TurnEnded | TurnMayEnd


class Turns:
    """Ends turns by a timer. With a `gap_ms` of 0, each pause that ends speech ends one. With more, it ends that long
    after its last word, unless speech has started again by then. With None, no turn ends."""

    def __init__(self, gap_ms: int | None) -> None:
        self._gap_ms = gap_ms
        self.is_held = False  # Whether later words wait in a segment that is held open.
        self._last_word_s: float | None = None  # It is None once that word's turn has ended.

    def said(self, finals: list[Final]) -> None:
        self._last_word_s = next((final.end for final in reversed(finals) if final.words), self._last_word_s)

    def paused(self, at_s: float) -> list[TurnEnded]:
        """Speech has ended by itself, and not at a flush. All its words have been said."""
        return [TurnEnded(at_s)] if self._gap_ms == 0 else []

    def quiet_until(self, until_s: float) -> list[TurnEnded]:
        """No speech started between the last that was decoded and `until_s`."""
        last_word_s = self._last_word_s
        if not self._gap_ms or self.is_held or last_word_s is None or until_s < last_word_s + self._gap_ms / 1000:
            return []
        self._last_word_s = None
        return [TurnEnded(last_word_s)]
