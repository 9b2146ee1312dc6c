"""What a live stream costs a model, by the time that its latest steps took."""

import math

_STEP_OVERHEAD_S = 0.6  # A step costs about as much as this much more audio would, whatever its length.
_FULL_CADENCE_S = 0.6  # The engine is full when each active stream gets a step this often.
_MEMORY_S = 8.0
_PRIOR_AUDIO_S = 2.0  # The measurement at start-up counts as much as steps over this much audio.
_FULL_CADENCE_COST = (_FULL_CADENCE_S + _STEP_OVERHEAD_S) / _FULL_CADENCE_S


class CostMeter:
    def __init__(self, stream_cost: float) -> None:
        """`stream_cost` was measured at start-up. The meter goes back to it when there are no steps."""
        self._prior_s = _PRIOR_AUDIO_S * stream_cost / _FULL_CADENCE_COST
        self._spent_s = self._audio_s = self._measured_at_s = 0.0

    def stream_cost(self, now_s: float) -> float:
        """The share of a worker that one active stream needs in a full engine."""
        self._fade(now_s)
        return _FULL_CADENCE_COST * (self._spent_s + self._prior_s) / (self._audio_s + _PRIOR_AUDIO_S)

    def measure(self, steps_s: list[float], duration_s: float, now_s: float) -> None:
        """A worker took `duration_s` over live steps of these lengths."""
        self._fade(now_s)
        self._spent_s += duration_s
        self._audio_s += sum(steps_s) + _STEP_OVERHEAD_S * len(steps_s)

    def _fade(self, now_s: float) -> None:
        kept = math.exp(min(0.0, self._measured_at_s - now_s) / _MEMORY_S)
        self._spent_s, self._audio_s, self._measured_at_s = self._spent_s * kept, self._audio_s * kept, now_s
