"""What a pause ends. A model settles its words when a span closes, but the segment and the turn may last longer."""

import math
from collections.abc import Iterator

from streamd.audio import SAMPLE_RATE
from streamd.engine.stream.captions import Place
from streamd.engine.stream.notices import EndCause, Notice
from streamd.engine.stream.track import Reply, Stalled, Suspended
from streamd.engine.stream.turns import TurnTracker
from streamd.events import Done, Flushed
from streamd.models.contract import Update
from streamd.models.turns.judge import FIRST_LOOK_S

# An unfinished number holds its segment open for 1.5 s, and the voice detector is a little late for the next word.
_NUMBER_SAMPLES = round(1.6 * SAMPLE_RATE)
_FIRST_LOOK_SAMPLES = round(FIRST_LOOK_S * SAMPLE_RATE)
_CAUSES: dict[type, EndCause] = {Flushed: EndCause.FLUSH, Done: EndCause.DONE, Stalled: EndCause.TIMEOUT}


class Pauses:
    """Positions are samples. A stream with neither turns nor numerals never holds a segment open."""

    def __init__(self, segment_pause_samples: int | None, *, detailed: bool) -> None:
        self.segment_pause_samples = segment_pause_samples
        self.turns = TurnTracker(detailed=detailed)
        self.place = Place(0, 0, 0)  # That of the last step.
        self._held_until: int | None = None
        self._has_new_words = False
        self._number_until = 0
        self._spans = 0  # Those that have closed since a pause last ended a segment.

    @property
    def span_pause_samples(self) -> int | None:
        """The pause that closes a span. A model mishears digits if it must settle them at every breath."""
        pause = self.segment_pause_samples
        return min(pause, _FIRST_LOOK_SAMPLES) if pause and self.turns.policy and not self.turns.is_in_number else pause

    @property
    def holds_segment(self) -> bool:
        return self._held_until is not None

    @property
    def alarm(self) -> float:
        """The position at which the quiet next ends something."""
        return min(math.inf if self._held_until is None else self._held_until, self.turns.next_s * SAMPLE_RATE)

    def hear(self, update: Update, place: Place, language: str, *, live: bool) -> None:
        self.place, self._held_until = place, None
        self._has_new_words = self._has_new_words or bool(update.settled)
        self.turns.hear(update, language, live=live)

    def begin(self, quiet_from: int, language: str, *, hesitates: bool, in_number: bool) -> None:
        """The last step has closed its span. A sound with no words gives a number no more time."""
        self._spans += 1
        if self._has_new_words or hesitates:
            self._number_until, self._has_new_words = quiet_from + _NUMBER_SAMPLES, False
        if self.segment_pause_samples is None:
            return
        if self.turns.policy:
            self.turns.pause(quiet_from / SAMPLE_RATE, self.place.end / SAMPLE_RATE, language, hesitates=hesitates)
            self._held_until = quiet_from + self.segment_pause_samples
        if in_number:
            self._held_until = max(self._held_until or 0, self._number_until)

    def releases(self, until: int, reply: Reply | None) -> bool:
        """Whether a held segment must close. A suspended stream's does not, because its audio will be sent again."""
        if not self.holds_segment or isinstance(reply, Suspended):
            return False
        return reply is not None or until >= (self._held_until or 0) or until / SAMPLE_RATE >= self.turns.next_s

    def take_spans(self) -> int:
        """The segment has closed. Returns how many spans that ends."""
        spans, self._spans, self._held_until = self._spans, 0, None
        return spans

    def quiet_until(self, until: int, reply: Reply | None) -> Iterator[Notice]:
        if not self.holds_segment and not isinstance(reply, Suspended):
            yield from self.turns.quiet_until(until / SAMPLE_RATE, _CAUSES.get(type(reply)))
