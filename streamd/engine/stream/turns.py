"""One stream's turns: when each starts, what it says, and where in a pause it ends. Times are seconds of audio."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Literal

from streamd.engine.stream.captions import seconds
from streamd.engine.stream.notices import Draft, EndCause, JudgedTurn, Notice, TurnMayEnd
from streamd.events import Final, Partial, Turn
from streamd.models.contract import Update
from streamd.models.turns.judge import Ending, TurnPolicy
from streamd.models.turns.phrases import LAST_WORDS, expects_digits
from streamd.text.scripts import joined

MAX_TURN_S = 180
"""A longer turn ends with its next final, so that its text is bounded."""


class TurnTracker:
    """A turn starts with its first word, and not with a sound."""

    def __init__(self, *, detailed: bool) -> None:
        """An adapter's stream is `detailed`, and gets `JudgedTurn` and `TurnMayEnd`."""
        self.policy: TurnPolicy | None = None  # Without one, no turn starts.
        self._detailed = detailed
        self._number = 0
        self._start_s: float | None = None  # It is None between turns.
        self._texts: list[str] = []
        self._words: deque[str] = deque(maxlen=LAST_WORDS)  # As the model wrote them, with nothing hidden.
        self._has_spoken = False  # Whether words or a filler have come since the last pause.
        self._ending: Ending | None = None  # It is set during a pause.
        self._quiet_from_s = self._heard_until_s = self._spoke_until_s = self._ended_s = 0.0
        self._is_eager = False
        self.is_in_number = False  # It is judged from tentative words too, and so only for a stream with partials.

    def hear(self, update: Update, language: str, *, live: bool) -> None:
        self._ending = None
        self._words += (piece.text for piece in update.settled)
        if self.policy and live:
            self.is_in_number = expects_digits([*self._words, *(piece.text for piece in update.tentative)], language)
        if update.settled or update.hesitates:
            self._has_spoken, self._is_eager = True, False

    def around(self, events: Iterable[Partial | Final], speech_from: int) -> Iterator[Notice]:
        """The events, with the start of a turn before its first words."""
        for event in events:
            if self._start_s is None and event.text and self.policy:
                words = event.words if isinstance(event, Draft | Final) else ()
                self._start_s = words[0].start if words else max(seconds(speech_from), self._ended_s)
                yield self._turn("started", event.text, event.end if isinstance(event, Final) else event.audio_end)
            yield event
            if isinstance(event, Final) and self._start_s is not None:
                self._texts.append(event.text)
                if event.end - self._start_s >= MAX_TURN_S:
                    yield from self.end(event.end, EndCause.TIMEOUT)

    def pause(self, quiet_from_s: float, heard_until_s: float, language: str, *, hesitates: bool) -> None:
        """A sound with no words starts the wait again, but not the timeout, so noise cannot keep a turn open."""
        self._ending, self._quiet_from_s = Ending.of(list(self._words), language, hesitates=hesitates), quiet_from_s
        self._heard_until_s = heard_until_s
        if self._has_spoken:
            self._spoke_until_s, self._has_spoken = quiet_from_s, False

    def _reaches_s(self, threshold: float | None) -> float:
        if not (self._ending and threshold):
            return math.inf
        return max(round(self._quiet_from_s + self._ending.wait_s(threshold), 3), self._heard_until_s)

    @property
    def _ends_at_s(self) -> float:
        if not (self._ending and self.policy):
            return math.inf
        timeout_s = max(self._spoke_until_s + self.policy.timeout_s, self._heard_until_s)
        return min(self._reaches_s(self.policy.threshold), timeout_s)

    @property
    def _eager_at_s(self) -> float:
        return self._reaches_s(self.policy.eager_threshold) if self.policy and not self._is_eager else math.inf

    @property
    def next_s(self) -> float:
        """If the quiet lasts this long, `quiet_until` has news, and the open segment must close before it."""
        return min(self._eager_at_s, self._ends_at_s)

    def quiet_until(self, until_s: float, cause: EndCause | None) -> Iterator[Notice]:
        """With a `cause`, the turn ends there at the latest."""
        eager_at_s, ends_at_s = self._eager_at_s, self._ends_at_s
        if eager_at_s <= min(until_s, ends_at_s):
            self._is_eager = True
            if self._detailed and self._start_s is not None:
                yield TurnMayEnd(eager_at_s, self._probability(eager_at_s))
        if self.policy and ends_at_s <= until_s:
            is_judged = ends_at_s == self._reaches_s(self.policy.threshold)
            yield from self.end(ends_at_s, EndCause.JUDGED if is_judged else EndCause.TIMEOUT)
        elif cause:
            yield from self.end(until_s, cause)

    def end(self, at_s: float, cause: EndCause) -> Iterator[Turn]:
        if self._start_s is not None:
            yield self._turn("ended", joined(self._texts), at_s, cause)
            self._number, self._ended_s = self._number + 1, at_s
        self._start_s, self._texts, self._ending, self._is_eager = None, [], None, False
        self._words.clear()
        self.is_in_number = False

    def _probability(self, at_s: float) -> float:
        return self._ending.probability(at_s - self._quiet_from_s) if self._ending else 0.0

    def _turn(self, state: Literal["started", "ended"], text: str, at_s: float, cause: EndCause | None = None) -> Turn:
        fields = (self._number, state, text, round(at_s, 3))
        if not self._detailed:
            return Turn(*fields)
        return JudgedTurn(*fields, self._start_s or 0.0, self._probability(at_s), cause)
