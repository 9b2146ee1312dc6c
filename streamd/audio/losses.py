"""The account of the audio that a recording lacks."""

from typing import Literal

from streamd.errors import AudioError

TOLERANCE_S = 0.25
"""Codecs pad and trim by less than this, and it holds hardly a word."""

_SAME_PLACE_S = 1.0
_MAX_PLACES_NAMED = 5


class Losses:
    def __init__(self) -> None:
        self.position_s = 0.0
        """The time that reading has reached, with its gaps."""
        self._holes: list[tuple[float, float]] = []  # Each is a start and a length.
        self._lost_s = 0.0
        self._faults: list[str] = []

    def add_hole(self, seconds: float, at_s: float | None = None) -> None:
        at_s = self.position_s if at_s is None else at_s
        self._lost_s += seconds
        if self._holes and at_s < sum(self._holes[-1]) + _SAME_PLACE_S:
            self._holes[-1] = (self._holes[-1][0], self._holes[-1][1] + seconds)
        elif seconds and len(self._holes) <= _MAX_PLACES_NAMED:
            self._holes.append((at_s, seconds))

    def add_cut(self, seconds: float | None, bound: Literal["about", "at least"] = "about") -> None:
        amount = f"{bound} {max(seconds, 0.1):.1f} s are" if seconds else "an unknown amount is"
        self.add_fault(f"it is cut short at {self.position_s:.1f} s, where {amount} missing")

    def add_fault(self, reason: str) -> None:
        if len(self._faults) < _MAX_PLACES_NAMED:
            self._faults.append(reason)

    def check(self) -> None:
        """Raises `AudioError` if audio is missing."""
        reasons = self._faults
        if self._lost_s > TOLERANCE_S:
            places = ", ".join(f"{at_s:.1f} s" for at_s, _ in self._holes[:_MAX_PLACES_NAMED])
            more = " and later" if len(self._holes) > _MAX_PLACES_NAMED else ""
            reasons = [f"it is damaged at {places}{more}, where about {self._lost_s:.1f} s are missing", *reasons]
        if reasons:
            raise AudioError("; ".join(reasons))
