"""Judges when a turn has ended, for every protocol that has turns. It has no I/O, threads or clock."""

from streamd.engine.stream.notices import TurnEnded
from streamd.events import Final


class Turns:
    """With a `gap_ms` of 0, each pause that ends speech ends a turn. With more, a turn ends that long after its last
    word, unless speech has started again by then. With None, no turn ends."""

    def __init__(self, gap_ms: int | None) -> None:
        self._gap_ms = gap_ms
        self._last_word_s: float | None = None  # It is None once that word's turn has ended.

    def said(self, finals: list[Final]) -> None:
        self._last_word_s = next((final.end for final in reversed(finals) if final.words), self._last_word_s)

    def paused(self, at_s: float) -> list[TurnEnded]:
        """Speech has ended by itself, and not at a flush. All its words have been said."""
        return [TurnEnded(at_s)] if self._gap_ms == 0 else []

    def quiet_until(self, until_s: float) -> list[TurnEnded]:
        """No speech started between the last that was decoded and `until_s`."""
        last_word_s = self._last_word_s
        if not self._gap_ms or last_word_s is None or until_s < last_word_s + self._gap_ms / 1000:
            return []
        self._last_word_s = None
        return [TurnEnded(last_word_s)]
