"""Which positions of a window each update encodes again, and which keep their state for good."""

from streamd.models.streaming.pacing import Pacing

_STEPS_PER_DEEP = 4


class Freezer:
    """A quick update encodes the new positions and a few before them. A deep one encodes all that is not frozen.

    Positions count from the start of the window.
    """

    def __init__(self, pacing: Pacing, position_ms: int) -> None:
        self._pacing, self._position_ms = pacing, position_ms
        self._encoded = self._frozen = self.last_deep = 0

    @property
    def is_deep(self) -> bool:
        """Whether no audio has been encoded since the last deep update."""
        return self.last_deep == self._encoded

    def advance(self, length: int, *, deep: bool, live: bool) -> tuple[int, bool]:
        """The first position to encode now that the window has this length, and whether the update is deep."""
        first = max(0, self._encoded - self._pacing.overlap_ms // self._position_ms)
        freeze_after_ms = self._freeze_after_ms(length, deep, live)
        if freeze_after_ms is not None:
            first, self.last_deep = min(first, self._frozen), length
            if length * self._position_ms >= self._pacing.young_ms:
                self._frozen = max(self._frozen, length - freeze_after_ms // self._position_ms)
        self._encoded = length
        return first, freeze_after_ms is not None

    def freeze(self) -> None:
        """Keep all that has been encoded, after a deep update."""
        self._frozen = self._encoded

    def _freeze_after_ms(self, length: int, deep: bool, live: bool) -> int | None:
        """If this update is deep, how much audio must follow a position for it to freeze."""
        pacing, step_ms = self._pacing, (length - self._encoded) * self._position_ms
        # A long step brings its own context, so it is cheapest to make it deep and to freeze most of it at once.
        if step_ms >= pacing.long_step_ms:
            return pacing.long_step_freeze_after_ms if live else pacing.file_freeze_after_ms
        if deep or not self._encoded:
            return pacing.freeze_after_ms
        # Longer steps mean a busy machine. Deep updates are then further apart, which also gives most positions more
        # audio to follow them.
        spacing_ms = min(max(pacing.deep_every_ms, _STEPS_PER_DEEP * step_ms), pacing.deep_at_least_every_ms)
        if (length - self.last_deep) * self._position_ms < spacing_ms:
            return None
        return max(pacing.freeze_after_ms - (spacing_ms - pacing.deep_every_ms), pacing.busy_freeze_after_ms)
